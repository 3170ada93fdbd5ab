//! Telling systemd how the service is. With no `NOTIFY_SOCKET`, none of this does anything.

use std::ffi::OsStr;
use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use sd_notify::NotifyState;

use crate::engine::printable;

/// Requests wait while a message is sent, as they share its thread.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);
const SHORTEST_BEAT: Duration = Duration::from_millis(10);

/// Clients may come: every port is bound and the saved deadlines are back in force.
pub fn ready() {
    send(&[NotifyState::Ready, NotifyState::Status("serving")]);
}

pub fn reloading() {
    // `Type=notify-reload` tells by the time that this answers its signal.
    let time = NotifyState::monotonic_usec_now().ok();
    send(&[NotifyState::Reloading].into_iter().chain(time).collect::<Vec<_>>());
}

/// Ready either way, since a refused config leaves the old one in force.
pub fn reloaded(result: Result<(), String>) {
    let Err(why) = result else { return ready() };
    let status =
        format!("serving the old config; the new one is refused: {}", printable(&why, 600));
    send(&[NotifyState::Ready, NotifyState::Status(&status)]);
}

pub fn stopping() {
    send(&[NotifyState::Stopping, NotifyState::Status("finishing the requests in flight")]);
}

/// Spawn it on the thread that serves requests, so that it falls silent when that thread is stuck.
pub async fn watchdog() {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    loop {
        send(&[NotifyState::Watchdog]);
        tokio::time::sleep((limit / 3).max(SHORTEST_BEAT)).await;
    }
}

/// In place of `sd_notify::notify`, which can block for ever and knows no abstract address.
fn send(states: &[NotifyState<'_>]) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty()) else {
        return;
    };
    let message: String = states.iter().map(|state| format!("{state}\n")).collect();
    let sent = UnixDatagram::unbound().and_then(|socket| {
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        socket.send_to_addr(message.as_bytes(), &address(&name)?)
    });
    if let Err(error) = sent {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

fn address(name: &OsStr) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = name.as_encoded_bytes().strip_prefix(b"@") {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(name)
}
