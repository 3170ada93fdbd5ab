//! Tunnels that are not opened: bytes are copied, with no budget and no limit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;

use crate::config::Destination;
use crate::proxy::connect::CONNECT_TIMEOUT;
use crate::proxy::egress;

/// At shutdown, a tunnel that has been quiet for this long is taken to be an idle connection.
const QUIET: Duration = Duration::from_secs(2);
/// For each direction. A provider's download would take eight times the system calls with tokio's.
const BUFFER: usize = 64 << 10;

pub async fn dial(destination: &Destination) -> Result<TcpStream, String> {
    let uri = format!("https://{destination}").parse().map_err(|_| "it is no host name")?;
    timeout(CONNECT_TIMEOUT, egress::dial(&uri)).await.map_err(|_| "timed out")?
}

pub async fn copy(
    client: impl AsyncRead + AsyncWrite + Unpin,
    server: TcpStream,
    shutdown: &CancellationToken,
) {
    let moved = AtomicBool::new(true);
    let note = |_: &[u8]| moved.store(true, Ordering::Relaxed);
    let (mut client, mut server) =
        (InspectReader::new(client, note), InspectReader::new(server, note));
    let drained = async {
        shutdown.cancelled().await;
        moved.store(true, Ordering::Relaxed);
        while moved.swap(false, Ordering::Relaxed) {
            sleep(QUIET).await;
        }
    };
    // Either side may leave abruptly, and only the two of them know whether that matters.
    tokio::select! {
        _ = copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER) => {}
        () = drained => {}
    }
}
