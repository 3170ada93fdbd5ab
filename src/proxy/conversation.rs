//! One client's connection: its TLS, and then its requests in HTTP/1 or HTTP/2.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::upgrade::Upgraded;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::gateway::Opened;
use super::listener::{Current, Visitor};
use super::pipeline::{self, Client, Scheme, Way};
use crate::engine::ConnectionId;
use crate::tls;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Also how long a connection may be idle. Go's clients give theirs up after 90 s, and it has to
/// be the client that closes: a mutation that crosses the proxy's close would fail.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
/// Each watch holds one. A client that needs more opens another connection.
const MAX_STREAMS: u32 = 1000;
/// The connection's window has room for all of them, so a stalled upload holds up no other.
const STREAM_WINDOW: u32 = 256 << 10;

/// A request's line and headers together. vCenter's and cloud tokens run to some KiB.
const MAX_HEADER_SIZE: u32 = 256 << 10;

type Socket = Either<TcpStream, TokioIo<Upgraded>>;
type Stream = Either<Box<tls::Stream<Socket>>, Box<Socket>>;

/// How a connection finds its upstream.
pub(super) enum Entrance {
    Listener(Current),
    Tunnel(Opened),
}

/// Serves the requests of one connection, or of one opened tunnel.
pub(super) async fn converse(socket: Socket, entrance: Entrance, visitor: Visitor) {
    // What is boxed here would otherwise be part of each connection's task for as long as it lasts.
    let Some(stream) = Box::pin(handshake(socket, &entrance, &visitor)).await else { return };
    let (scheme, http2) = match &stream {
        Either::Left(tls) => (Scheme::Https, tls.alpn_protocol() == Some(b"h2")),
        Either::Right(_) => (Scheme::Http, false),
    };
    let (used, entrance) = (Arc::new(AtomicBool::new(false)), Arc::new(entrance));
    let (asked, admitted) = (used.clone(), visitor.admitted);
    let connection = ConnectionId(fastrand::u32(..));
    let service = TowerToHyperService::new(tower::service_fn(move |mut request| {
        asked.store(true, Ordering::Relaxed);
        let (upstream, way) = match &*entrance {
            Entrance::Listener(current) => (current.load_full(), Way::Listener(scheme)),
            Entrance::Tunnel(opened) => opened.enter(&mut request),
        };
        Box::pin(pipeline::handle(upstream, Client { way, admitted, connection }, request))
    }));
    let (io, shutdown) = (TokioIo::new(stream), &visitor.shutdown);
    if http2 {
        let mut connection = Box::pin(self::http2().serve_connection(io, service));
        let mut served = pin!(drive(shutdown, connection.as_mut(), |it| it.graceful_shutdown()));
        // hyper has no header timeout for HTTP/2, and pings only a client that has spoken.
        if timeout(HEADER_TIMEOUT, &mut served).await.is_err() && used.load(Ordering::Relaxed) {
            served.await;
        }
    } else {
        let mut connection =
            Box::pin(http1().keep_alive(admitted).serve_connection(io, service).with_upgrades());
        drive(shutdown, connection.as_mut(), |it| it.graceful_shutdown()).await;
    }
}

async fn handshake(socket: Socket, entrance: &Entrance, visitor: &Visitor) -> Option<Stream> {
    let (upstream, tls) = match entrance {
        Entrance::Listener(current) => (current.load_full(), current.load().tls.clone()),
        Entrance::Tunnel(opened) => (opened.upstream(), opened.tls()),
    };
    let Some(tls) = tls else { return Some(Either::Right(socket.into())) };
    let accepted = timeout(HANDSHAKE_TIMEOUT, tls::Stream::accept(tls, socket)).await.ok()?;
    match accepted {
        Ok(stream) => return Some(Either::Left(stream)),
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            upstream.proxy.telemetry.handshake_failed();
            let (peer, advice) = (visitor.peer, "clients must use https and trust the proxy's CA");
            tracing::warn!(upstream = &*upstream.name, %peer, %error, advice, "TLS handshake failed");
        }
        // A port check, or a client that left.
        Err(_) => {}
    }
    None
}

pub(super) fn http1() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_header_size(MAX_HEADER_SIZE as usize)
        .preserve_header_case(true)
        .title_case_headers(true)
        .auto_date_header(false);
    builder
}

fn http2() -> http2::Builder<TokioExecutor> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .keep_alive_interval(HEADER_TIMEOUT)
        .max_header_list_size(MAX_HEADER_SIZE)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
        .auto_date_header(false);
    builder
}

/// Runs a connection to its end, which `wind_down` hastens at shutdown. Its error is the client's
/// leaving, or has been logged with its request.
pub(super) async fn drive<C: Future>(
    shutdown: &CancellationToken,
    mut connection: Pin<&mut C>,
    wind_down: fn(Pin<&mut C>),
) {
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = shutdown.cancelled() => wind_down(connection.as_mut()),
    }
    connection.await;
}
