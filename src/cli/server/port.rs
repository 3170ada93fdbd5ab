//! A socket that outlasts a reload, while what it serves is swapped.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::anyhow;
use arc_swap::ArcSwap;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::activation;

/// When dropped it takes no more requests, and finishes those that it has.
pub struct Port<T> {
    /// As configured, which may be port 0.
    listen: SocketAddr,
    pub address: SocketAddr,
    current: Arc<ArcSwap<T>>,
    _stop: DropGuard,
}

/// A port for a config that is not in force yet.
pub enum Claim<T> {
    Kept(Arc<Port<T>>),
    Bound { listen: SocketAddr, address: SocketAddr, socket: TcpListener },
}

impl<T> Port<T> {
    /// Whether it is at `listen` already. Port 0 names no socket, so it goes by what is served.
    pub fn fits(&self, listen: SocketAddr, serves_the_same: impl FnOnce(&T) -> bool) -> bool {
        self.address == listen || (self.listen == listen && serves_the_same(&self.current.load()))
    }
}

impl<T> Claim<T> {
    pub async fn bind(listen: SocketAddr, what: &str, setting: &str) -> anyhow::Result<Self> {
        let socket = bind(listen, what, setting).await?;
        Ok(Self::Bound { listen, address: socket.local_addr()?, socket })
    }

    pub fn address(&self) -> SocketAddr {
        match self {
            Self::Kept(port) => port.address,
            Self::Bound { address, .. } => *address,
        }
    }

    /// From now on the port serves `served`. A new one is given to `serve`.
    pub fn commit<F: Future<Output = ()> + Send + 'static>(
        self,
        served: Arc<T>,
        shutdown: &CancellationToken,
        serve: impl FnOnce(Arc<ArcSwap<T>>, TcpListener, CancellationToken) -> F,
    ) -> Arc<Port<T>> {
        match self {
            Self::Kept(port) => {
                port.current.store(served);
                port
            }
            Self::Bound { listen, address, socket } => {
                let (current, stop) = (Arc::new(ArcSwap::new(served)), shutdown.child_token());
                tokio::spawn(serve(current.clone(), socket, stop.clone()));
                Arc::new(Port { listen, address, current, _stop: stop.drop_guard() })
            }
        }
    }
}

pub async fn bind(address: SocketAddr, what: &str, setting: &str) -> anyhow::Result<TcpListener> {
    activation::listen(address).await.map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "stop the program that has it, or choose another port",
            ErrorKind::PermissionDenied => "choose a port above 1023",
            _ => "choose an address of this machine",
        };
        anyhow!(
            "{what} cannot listen on {address}: {error}; {remedy} with `{setting}` or --{setting}"
        )
    })
}
