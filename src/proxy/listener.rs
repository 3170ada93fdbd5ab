//! Accepting clients.

use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::pipeline::{self, Scheme};
use super::{Proxy, Upstream};
use crate::dialect::Protocol;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Also how long a connection may be idle. Go's clients give theirs up after 90 s, and it has to
/// be the client that closes: a mutation that crosses the proxy's close would fail.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
/// Each watch holds one. A client that needs more opens another connection.
const MAX_STREAMS: u32 = 1000;
/// The connection's window has room for all of them, so a stalled upload holds up no other.
const STREAM_WINDOW: u32 = 256 << 10;

/// Serves one upstream's clients until shutdown.
pub async fn serve(upstream: Arc<Upstream>, listener: TcpListener, tls: Option<ServerConfig>) {
    let tls = tls.map(|mut config| {
        let h2 = (upstream.profile.protocol == Protocol::Http2).then(|| b"h2".to_vec());
        config.alpn_protocols = h2.into_iter().chain([b"http/1.1".to_vec()]).collect();
        TlsAcceptor::from(Arc::new(config))
    });
    accept(&upstream.proxy, listener, |tcp, peer| {
        connection(upstream.clone(), tcp, peer, tls.clone())
    })
    .await;
}

/// Runs `handle` for each connection, in a task of its own, until shutdown.
pub async fn accept<F>(
    proxy: &Proxy,
    listener: TcpListener,
    handle: impl Fn(TcpStream, SocketAddr) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    while let Some(accepted) = proxy.shutdown.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((tcp, peer)) => drop(proxy.tasks.spawn(handle(tcp, peer))),
            Err(error) => {
                // Usually out of file descriptors, which only time can cure.
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(250)).await;
            }
        }
    }
}

async fn connection(
    upstream: Arc<Upstream>,
    tcp: TcpStream,
    peer: SocketAddr,
    tls: Option<TlsAcceptor>,
) {
    // Fails only if the client has already gone.
    let _ = tcp.set_nodelay(true);
    let (stream, scheme) = match tls {
        None => (Either::Right(tcp), Scheme::Http),
        Some(tls) => match Box::pin(timeout(HANDSHAKE_TIMEOUT, tls.accept(tcp))).await {
            Ok(Ok(stream)) => (Either::Left(stream), Scheme::Https),
            Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                let advice = "clients must use https and trust the proxy's CA";
                return tracing::warn!(upstream = &*upstream.name, %peer, %error, advice, "TLS handshake failed");
            }
            // A port check, or a client that left.
            _ => return,
        },
    };
    let http2 =
        matches!(&stream, Either::Left(tls) if tls.get_ref().1.alpn_protocol() == Some(b"h2"));
    let service = TowerToHyperService::new(tower::service_fn({
        let upstream = upstream.clone();
        move |request| Box::pin(pipeline::handle(upstream.clone(), scheme, request))
    }));
    let (io, shutdown) = (TokioIo::new(stream), upstream.proxy.shutdown.child_token());
    if http2 {
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(HEADER_TIMEOUT)
            .max_concurrent_streams(MAX_STREAMS)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
            .auto_date_header(false)
            .serve_connection(io, service);
        return Box::pin(drive(shutdown, connection, |connection| connection.graceful_shutdown()))
            .await;
    }
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .preserve_header_case(true)
        .title_case_headers(true)
        .auto_date_header(false)
        .serve_connection(io, service);
    drive(shutdown, connection.with_upgrades(), |connection| connection.graceful_shutdown()).await;
}

/// Runs a connection to its end, which `wind_down` hastens at shutdown. Its error is the client's
/// leaving, or has been logged with its request.
async fn drive<C: Future>(shutdown: CancellationToken, connection: C, wind_down: fn(Pin<&mut C>)) {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = shutdown.cancelled_owned() => wind_down(connection.as_mut()),
    }
    connection.await;
}
