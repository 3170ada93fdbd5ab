//! Consoles and other upgrades: after the 101, bytes are copied with no budget and no limit.

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::pool::Lease;
use crate::telemetry::OpenConnection;

/// The upstream's half.
pub struct Tunnel {
    upstream: OnUpgrade,
    /// Its connection has to live until it has handed over its socket.
    _lease: Lease,
}

impl Tunnel {
    pub fn new(upstream: OnUpgrade, lease: Lease) -> Self {
        Self { upstream, _lease: lease }
    }

    pub async fn join(self, client: OnUpgrade, _open: OpenConnection) {
        if let Ok((client, upstream)) = tokio::try_join!(client, self.upstream) {
            // Either side may leave abruptly, and that is the usual end of a console.
            let _ = tokio::io::copy_bidirectional(
                &mut TokioIo::new(client),
                &mut TokioIo::new(upstream),
            )
            .await;
        }
    }
}
