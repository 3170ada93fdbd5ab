//! The admin port: `/healthz` and `/metrics`.

use std::convert::Infallible;
use std::sync::Arc;

use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tower::ServiceBuilder;
use tower_http::set_header::SetResponseHeaderLayer;

use crate::proxy::Proxy;

/// Serves one connection.
pub async fn connection(proxy: Arc<Proxy>, tcp: TcpStream) {
    let shutdown = proxy.shutdown.clone();
    let text = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    let service = ServiceBuilder::new()
        .layer(SetResponseHeaderLayer::if_not_present(CONTENT_TYPE, text))
        .layer(SetResponseHeaderLayer::overriding(
            CACHE_CONTROL,
            HeaderValue::from_static("no-store"),
        ))
        .service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(route(&proxy, &request)))
        });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .serve_connection(TokioIo::new(tcp), TowerToHyperService::new(service));
    shutdown.run_until_cancelled(connection).await;
}

fn route<B>(proxy: &Proxy, request: &Request<B>) -> Response<String> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/healthz") => (StatusCode::OK, "ok\n".to_owned()),
        (&Method::GET | &Method::HEAD, "/metrics") => match proxy.telemetry.render_metrics() {
            Ok(metrics) => (StatusCode::OK, metrics),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        },
        _ => (StatusCode::NOT_FOUND, "try GET /healthz or GET /metrics\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
}
