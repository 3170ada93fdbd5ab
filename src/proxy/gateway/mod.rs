//! The CONNECT listener, for clients that are pointed at the proxy by `HTTPS_PROXY`. A tunnel to an
//! upstream is opened, and served as that upstream's own listener would serve it. A listed one is
//! passed through. No other is made.

mod opened;
mod pass;
mod routes;
mod user;

use std::convert::Infallible;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::header::{CONNECTION, PROXY_AUTHENTICATE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

pub use self::opened::Opened;
use self::routes::Route;
pub use self::routes::{Door, Gateway};
use self::user::User;
pub use self::user::user_name;
use super::conversation::{self, Entrance};
use super::listener::{self, Visitor};
use super::{egress, headers};
use crate::config::Destination;
use crate::dialect::{Cause, FaultKind, response, with_reason};
use crate::engine::printable;

/// The routes that the listener has now. A reload replaces them, for opened tunnels too.
pub type CurrentGateway = Arc<ArcSwap<Gateway>>;

enum Tunnel {
    Opened(Opened),
    Passed(TcpStream),
}

/// Why a tunnel is not made.
struct Refusal(StatusCode, Cause, String);

/// Serves CONNECT requests until `stop`. The requests in flight in its tunnels go on after that.
pub async fn serve(current: CurrentGateway, listener: TcpListener, stop: CancellationToken) {
    let proxy = current.load().proxy.clone();
    let limit = || current.load().max_connections;
    listener::admit(&proxy, listener, &stop, limit, |tcp, visitor| {
        connection(current.clone(), tcp, visitor)
    })
    .await;
}

async fn connection(current: CurrentGateway, tcp: TcpStream, visitor: Visitor) {
    let granted = Mutex::new(None::<(OnUpgrade, Tunnel)>);
    let service = service_fn(|mut request: Request<Incoming>| {
        let (current, visitor, granted) = (&current, &visitor, &granted);
        async move {
            Ok::<_, Infallible>(match grant(current, &request, visitor).await {
                Ok(tunnel) => {
                    *granted.lock() = Some((hyper::upgrade::on(&mut request), tunnel));
                    Response::default()
                }
                Err(refusal) => refusal.reply(visitor),
            })
        }
    });
    // Boxed, or every tunnel would carry this first connection's state for as long as it lasts.
    let mut connection = Box::pin(
        conversation::http1().serve_connection(TokioIo::new(tcp), service).with_upgrades(),
    );
    conversation::drive(&visitor.shutdown, connection.as_mut(), |it| it.graceful_shutdown()).await;
    drop(connection);

    let Some((upgrade, tunnel)) = granted.into_inner() else { return };
    let Ok(client) = upgrade.await.map(TokioIo::new) else { return };
    match tunnel {
        Tunnel::Opened(opened) => {
            conversation::converse(Either::Right(client), Entrance::Tunnel(opened), visitor).await;
        }
        Tunnel::Passed(server) => pass::copy(client, server, &visitor.shutdown).await,
    }
}

async fn grant(
    current: &CurrentGateway,
    request: &Request<Incoming>,
    visitor: &Visitor,
) -> Result<Tunnel, Refusal> {
    let destination = Destination::parse(&request.uri().to_string(), 443);
    let Some(destination) = destination.filter(|_| request.method() == Method::CONNECT) else {
        let why = "this port takes only CONNECT HOST:PORT: name it in HTTPS_PROXY, for https URLs";
        return Err(Refusal(StatusCode::BAD_REQUEST, Cause::Invalid, why.into()));
    };
    if egress::is_own(request.headers()) {
        let why = "HTTPS_PROXY leads this proxy back to itself: start it without that variable";
        let cause = Cause::Upstream(FaultKind::RedirectLoop);
        return Err(Refusal(StatusCode::LOOP_DETECTED, cause, why.into()));
    }
    let (gateway, user) = (current.load_full(), User::of(request.headers()));
    match gateway.route(&destination, &user) {
        // Anything else that is wrong is said inside, in the form that the API's clients show.
        Route::Open(door) => {
            Ok(Tunnel::Opened(Opened::new(current.clone(), door, gateway.labels(&user))))
        }
        Route::Pass if visitor.admitted => {
            pass::dial(&destination).await.map(Tunnel::Passed).map_err(|why| {
                let why = format!("cannot connect to {destination}: {why}");
                Refusal(StatusCode::BAD_GATEWAY, Cause::Upstream(FaultKind::Connect), why)
            })
        }
        Route::Pass => {
            gateway.proxy.telemetry.limit_refusal("connections");
            let limit = gateway.max_connections;
            let why = format!("the proxy is at its limit of {limit} (limits.connections)");
            Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, Cause::Overloaded, why))
        }
        Route::NeedsSecret => {
            let why = format!("{destination} passes only for the command that this proxy runs");
            Err(Refusal(StatusCode::PROXY_AUTHENTICATION_REQUIRED, Cause::Refused, why))
        }
        Route::Unlisted => {
            let why = format!("{destination} is no upstream, and is not in connect.pass_through");
            Err(Refusal(StatusCode::FORBIDDEN, Cause::Refused, why))
        }
    }
}

impl Refusal {
    fn reply(self, visitor: &Visitor) -> Response<Full<Bytes>> {
        let Self(status, cause, why) = self;
        let message = format!("deadlined: {}", printable(&why, 600));
        tracing::warn!(peer = %visitor.peer, error = message, "tunnel refused");
        let plain = response(status, "text/plain", format!("{message}\n"));
        // Go and Python show the reason phrase, and never the body.
        let mut response = with_reason(plain, &message).map(Full::new);
        let headers = response.headers_mut();
        headers::set_proxy_status(headers, Some(cause));
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            headers
                .insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"deadlined\""));
        }
        response
    }
}
