//! The admin port: health, metrics and addresses for anyone, and operations for holders of the token.

mod operations;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tower::ServiceBuilder;
use tower_http::set_header::SetResponseHeaderLayer;

pub use self::operations::Listing;
use crate::proxy::{self, Proxy, Upstream};
use crate::store::Store;

const MAX_CONNECTIONS: usize = 128;
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Admin {
    pub proxy: Arc<Proxy>,
    pub upstreams: Arc<ArcSwap<Vec<Arc<Upstream>>>>,
    pub store: Store,
    pub token: String,
    /// Where clients reach the proxy, as JSON.
    pub listeners: Arc<ArcSwap<String>>,
}

/// Everything that the admin port answers but success.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("try GET /healthz, /readyz, /metrics, /listeners or /v1/operations")]
    NoRoute,
    #[error("send `Authorization: Bearer` with the content of admin-token in the state directory")]
    NoToken,
    #[error("{0}")]
    BadRequest(String),
    #[error("there is no operation with that id")]
    NoOperation,
    #[error("that operation has ended")]
    Ended,
    #[error("several open operations have that id; give one of their keys: {0}")]
    Ambiguous(String),
    #[error("{0}")]
    NotReady(String),
    #[error("the history cannot be read: {0}")]
    Store(#[from] crate::store::Error),
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
}

impl Admin {
    /// Serves until shutdown.
    pub async fn serve(self, listener: TcpListener) {
        let (admin, room) = (Arc::new(self), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        proxy::accept(listener, &admin.proxy.shutdown, |tcp, _| {
            if let Ok(place) = room.clone().try_acquire_owned() {
                let connection = admin.clone().connection(tcp);
                tokio::spawn(async move { (connection.await, place) });
            }
        })
        .await;
    }

    async fn connection(self: Arc<Self>, tcp: TcpStream) {
        let text = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
        let service = ServiceBuilder::new()
            .layer(SetResponseHeaderLayer::if_not_present(CONTENT_TYPE, text))
            .layer(SetResponseHeaderLayer::overriding(
                CACHE_CONTROL,
                HeaderValue::from_static("no-store"),
            ))
            .service_fn(move |request: Request<_>| self.clone().answer(request.into_parts().0));
        // Its error is the client's leaving.
        let _ = http1::Builder::new()
            .timer(TokioTimer::new())
            .serve_connection(TokioIo::new(tcp), TowerToHyperService::new(service))
            .await;
    }

    async fn answer(self: Arc<Self>, request: Parts) -> Result<Response<String>, Infallible> {
        Ok(self.route(&request).await.unwrap_or_else(|error| {
            let mut response = Response::new(format!("{error}\n"));
            *response.status_mut() = error.status();
            response
        }))
    }

    async fn route(&self, request: &Parts) -> Result<Response<String>, Error> {
        let read = matches!(request.method, Method::GET | Method::HEAD);
        match request.uri.path() {
            "/healthz" if read => Ok(Response::new("ok\n".into())),
            "/readyz" if read => self.readiness().await.map(Response::new),
            "/metrics" if read => Ok(Response::new(self.proxy.telemetry.render_metrics()?)),
            "/listeners" if read => Ok(json(self.listeners.load().to_string())),
            path if path.starts_with("/v1/") => {
                let given = request.headers.get(AUTHORIZATION).map(HeaderValue::as_bytes);
                let given =
                    given.and_then(|given| given.strip_prefix(b"Bearer ")).unwrap_or_default();
                verify_slices_are_equal(given, self.token.as_bytes())
                    .map_err(|_| Error::NoToken)?;
                Ok(json(format!("{}\n", self.operations(request).await?)))
            }
            _ => Err(Error::NoRoute),
        }
    }

    /// Ready while every upstream can be reached.
    async fn readiness(&self) -> Result<String, Error> {
        if self.proxy.is_draining() {
            return Err(Error::NotReady("shutting down".into()));
        }
        let upstreams = self.upstreams.load_full();
        // In tasks of their own, so that a slow try ends, and moves on to the next URL.
        let probes = upstreams.iter().cloned().map(|upstream| {
            timeout(PROBE_TIMEOUT, tokio::spawn(async move { upstream.probe().await }))
        });
        let mut failures = Vec::new();
        for (upstream, probe) in upstreams.iter().zip(probes.collect::<Vec<_>>()) {
            match probe.await {
                Ok(Ok(Ok(()))) => {}
                Ok(Ok(Err(fault))) => failures.push(format!("{}: {fault}", upstream.name)),
                _ => failures
                    .push(format!("{}: no connection within {PROBE_TIMEOUT:?}", upstream.name)),
            }
        }
        if failures.is_empty() {
            Ok("ok\n".into())
        } else {
            Err(Error::NotReady(failures.join("\n")))
        }
    }
}

fn json(text: String) -> Response<String> {
    let mut response = Response::new(text);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

impl Error {
    fn status(&self) -> StatusCode {
        match self {
            Self::NoRoute | Self::NoOperation => StatusCode::NOT_FOUND,
            Self::NoToken => StatusCode::UNAUTHORIZED,
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::Ended | Self::Ambiguous(_) => StatusCode::CONFLICT,
            Self::NotReady(_) | Self::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Metrics(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}
