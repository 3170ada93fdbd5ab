//! Accepting clients.

use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use hyper::server::conn::{http1, http2};
use hyper::upgrade::Upgraded;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::gateway::Opened;
use super::pipeline::{self, Client, Scheme, Way};
use super::{Proxy, Upstream};
use crate::telemetry::OpenConnection;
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
/// Connections past the limit that are told so. Any more are closed unanswered.
const TOLD: usize = 64;
const TOLD_WITHIN: Duration = Duration::from_secs(5);

/// The upstream that a listener serves now. A reload replaces it, for open connections too.
pub type Current = Arc<ArcSwap<Upstream>>;

/// One connection. It counts towards the limit for as long as this lasts.
pub(super) struct Visitor {
    pub peer: SocketAddr,
    /// Whether it was within the limit.
    pub admitted: bool,
    pub shutdown: CancellationToken,
    _open: OpenConnection,
}

/// How a connection finds its upstream.
pub(super) enum Entrance {
    Listener(Current),
    Tunnel(Opened),
}

/// Serves one upstream's clients until `stop`. Their requests in flight go on after that.
pub async fn serve(current: Current, listener: TcpListener, stop: CancellationToken) {
    let proxy = current.load().proxy.clone();
    let limit = || current.load().settings.max_connections;
    admit(&proxy, listener, &stop, limit, |tcp, visitor| {
        converse(Either::Left(tcp), Entrance::Listener(current.clone()), visitor)
    })
    .await;
}

/// Gives each connection a task of its own, as far as the limit allows.
pub(super) async fn admit<F: Future<Output = ()> + Send + 'static>(
    proxy: &Proxy,
    listener: TcpListener,
    stop: &CancellationToken,
    limit: impl Fn() -> usize,
    connection: impl Fn(TcpStream, Visitor) -> F,
) {
    accept(listener, stop, |tcp, peer| {
        let (open, limit) = (proxy.telemetry.connection(), limit());
        let admitted = open.count() <= limit;
        if open.count() > limit + TOLD {
            return proxy.telemetry.limit_refusal("connections");
        }
        // Fails only if the client has already gone.
        let _ = tcp.set_nodelay(true);
        let served =
            connection(tcp, Visitor { peer, admitted, shutdown: stop.child_token(), _open: open });
        if admitted {
            proxy.tasks.spawn(served);
        } else {
            tokio::spawn(timeout(TOLD_WITHIN, served));
        }
    })
    .await;
}

/// Calls `handle` with each connection, until `stop`.
pub async fn accept(
    listener: TcpListener,
    stop: &CancellationToken,
    handle: impl Fn(TcpStream, SocketAddr),
) {
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((tcp, peer)) => handle(tcp, peer),
            Err(error) => {
                // Usually out of file descriptors, which only time can cure.
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(250)).await;
            }
        }
    }
}

/// Serves the requests of one connection, or of one opened tunnel.
pub(super) async fn converse(
    tcp: Either<TcpStream, TokioIo<Upgraded>>,
    entrance: Entrance,
    visitor: Visitor,
) {
    let Visitor { peer, admitted, ref shutdown, .. } = visitor;
    let (upstream, tls) = match &entrance {
        Entrance::Listener(current) => (current.load_full(), current.load().tls.clone()),
        Entrance::Tunnel(opened) => (opened.upstream().clone(), opened.tls()),
    };
    // The connection may outlast this version of the upstream.
    let (name, proxy) = (upstream.name.clone(), upstream.proxy.clone());
    drop(upstream);
    let (stream, scheme, http2) = match tls {
        None => (Either::Right(tcp), Scheme::Http, false),
        Some(tls) => match timeout(HANDSHAKE_TIMEOUT, tls::Stream::accept(tls, tcp)).await {
            Ok(Ok(stream)) => {
                let http2 = stream.alpn_protocol() == Some(b"h2");
                (Either::Left(stream), Scheme::Https, http2)
            }
            Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                proxy.telemetry.handshake_failed();
                let advice = "clients must use https and trust the proxy's CA";
                return tracing::warn!(upstream = &*name, %peer, %error, advice, "TLS handshake failed");
            }
            // A port check, or a client that left.
            _ => return,
        },
    };
    let used = Arc::new(AtomicBool::new(false));
    let asked = used.clone();
    let entrance = Arc::new(entrance);
    let service = TowerToHyperService::new(tower::service_fn(move |mut request| {
        asked.store(true, Ordering::Relaxed);
        let (upstream, way) = match &*entrance {
            Entrance::Listener(current) => (current.load_full(), Way::Listener(scheme)),
            Entrance::Tunnel(opened) => opened.enter(&mut request),
        };
        Box::pin(pipeline::handle(upstream, Client { way, admitted }, request))
    }));
    let io = TokioIo::new(stream);
    if http2 {
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(HEADER_TIMEOUT)
            .max_header_list_size(MAX_HEADER_SIZE)
            .max_concurrent_streams(MAX_STREAMS)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
            .auto_date_header(false)
            .serve_connection(io, service);
        let mut served =
            Box::pin(drive(shutdown, connection, |connection| connection.graceful_shutdown()));
        // hyper has no header timeout for HTTP/2, and pings only a client that has spoken.
        if timeout(HEADER_TIMEOUT, &mut served).await.is_err() && used.load(Ordering::Relaxed) {
            served.await;
        }
        return;
    }
    let connection =
        http1().preserve_header_case(true).keep_alive(admitted).serve_connection(io, service);
    drive(shutdown, connection.with_upgrades(), |connection| connection.graceful_shutdown()).await;
}

pub(super) fn http1() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_header_size(MAX_HEADER_SIZE as usize)
        .title_case_headers(true)
        .auto_date_header(false);
    builder
}

/// Runs a connection to its end, which `wind_down` hastens at shutdown. Its error is the client's
/// leaving, or has been logged with its request.
pub(super) async fn drive<C: Future>(
    shutdown: &CancellationToken,
    connection: C,
    wind_down: fn(Pin<&mut C>),
) {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = shutdown.cancelled() => wind_down(connection.as_mut()),
    }
    connection.await;
}
