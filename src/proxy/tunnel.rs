//! Consoles and other upgrades: after the 101, bytes are copied with no budget and no limit.

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::connection::Connection;
use crate::telemetry::OpenConnection;

pub async fn join(client: OnUpgrade, upstream: Box<Connection>, _open: OpenConnection) {
    if let (Ok(client), Some(mut upstream)) = tokio::join!(client, upstream.upgraded()) {
        // Either side may leave abruptly, and that is the usual end of a console.
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut upstream).await;
    }
}
