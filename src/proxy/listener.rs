//! Accepting clients.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::{Proxy, Upstream, pipeline};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Also how long a connection may be idle. Go's clients give theirs up after 90 s, and it has to
/// be the client that closes: a mutation that crosses the proxy's close would fail.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);

/// Serves one upstream's clients until shutdown.
pub async fn serve(upstream: Arc<Upstream>, listener: TcpListener, tls: Option<Arc<ServerConfig>>) {
    let tls = tls.map(TlsAcceptor::from);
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
        None => (Either::Right(tcp), "http"),
        Some(tls) => match Box::pin(timeout(HANDSHAKE_TIMEOUT, tls.accept(tcp))).await {
            Ok(Ok(stream)) => (Either::Left(stream), "https"),
            Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                let advice = "clients must use https and trust the proxy's CA";
                return tracing::warn!(upstream = &*upstream.name, %peer, %error, advice, "TLS handshake failed");
            }
            // A port check, or a client that left.
            _ => return,
        },
    };
    let service = tower::service_fn({
        let upstream = upstream.clone();
        move |request| Box::pin(pipeline::handle(upstream.clone(), scheme, request))
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .preserve_header_case(true)
        .title_case_headers(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
    let mut connection = pin!(connection.with_upgrades());
    // A connection's error is the client's leaving, or has been logged with its request.
    if upstream
        .proxy
        .shutdown
        .child_token()
        .run_until_cancelled(connection.as_mut())
        .await
        .is_none()
    {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
