//! Socket activation: systemd's sockets take the place of those with the same address.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::OnceLock;

use anyhow::{Context, ensure};
use listenfd::ListenFd;

use crate::config::Config;

/// Kept for as long as the process, to which descriptors are passed only once.
static PASSED: OnceLock<Vec<(SocketAddr, TcpListener)>> = OnceLock::new();

/// Takes over the sockets that were passed. Call it before any thread starts, as it changes the
/// environment.
pub fn adopt() -> anyhow::Result<()> {
    let (mut descriptors, mut passed) = (ListenFd::from_env(), Vec::new());
    for index in 0..descriptors.len() {
        let socket = descriptors.take_tcp_listener(index).context(
            "systemd passed something other than a TCP socket; write ListenStream=IP:PORT",
        )?;
        if let Some(socket) = socket {
            let peer = TcpStream::from(OwnedFd::from(socket.try_clone()?)).peer_addr();
            ensure!(peer.is_err(), "systemd passed a connection; write Accept=no");
            socket.set_nonblocking(true)?;
            passed.push((socket.local_addr()?, socket));
        }
    }
    PASSED.get_or_init(|| passed);
    Ok(())
}

/// Refuses a config that leaves a socket unserved: systemd would keep its clients waiting for ever.
pub fn check(config: Config) -> anyhow::Result<Config> {
    let wanted = config.addresses();
    for (address, _) in PASSED.get().into_iter().flatten() {
        ensure!(
            wanted.contains(address),
            "systemd passed a socket on {address}, where nothing in the config listens; \
             give ListenStream= and `listen` the same IP:PORT"
        );
    }
    Ok(config)
}

/// Listens on systemd's socket for this address or, if there is none, on a new one.
pub async fn listen(address: SocketAddr) -> io::Result<tokio::net::TcpListener> {
    match PASSED.get().into_iter().flatten().find(|(passed, _)| *passed == address) {
        Some((_, socket)) => tokio::net::TcpListener::from_std(socket.try_clone()?),
        None => tokio::net::TcpListener::bind(address).await,
    }
}
