//! Accepting clients.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::conversation::{Entrance, converse};
use super::{Proxy, Upstream};
use crate::telemetry::OpenConnection;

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
