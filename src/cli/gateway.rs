//! The CONNECT listener that a config asks for.

use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::listeners::{Notice, bind};
use super::wiring;
use crate::config::{Destination, Pattern, Tunnel, UpstreamConfig};
use crate::dialect::Variable;
use crate::proxy::gateway::{self, CurrentGateway, Door, Gateway};
use crate::proxy::{Proxy, Upstream};
use crate::tls::{self, Authority};

pub struct Listening {
    /// As configured, which may be port 0.
    listen: SocketAddr,
    pub address: SocketAddr,
    current: CurrentGateway,
    stop: CancellationToken,
}

/// Ready to be put in force.
pub struct Plan {
    listen: SocketAddr,
    address: SocketAddr,
    /// `None` if it keeps the listener that there is.
    socket: Option<TcpListener>,
    gateway: Arc<Gateway>,
}

/// A door for each of an upstream's URLs. These are the only names outside `tls.names` that the CA
/// ever signs: none is taken from a request.
pub fn doors(
    configs: &[UpstreamConfig],
    upstreams: &[Arc<Upstream>],
    authority: &Authority,
) -> Result<Vec<Door>, tls::Error> {
    let mut doors = Vec::new();
    for (config, upstream) in configs.iter().zip(upstreams) {
        for origin in upstream.origins() {
            let tls = (origin.is_https() && config.tunnel == Tunnel::Open)
                .then(|| authority.server_config(vec![origin.destination().host().to_owned()]));
            doors.push(Door::new(
                upstream.clone(),
                origin.clone(),
                config.tunnel,
                tls.transpose()?,
            ));
        }
    }
    Ok(doors)
}

/// Python sends even loopback through `HTTPS_PROXY`, and so must reach the other listeners by it.
pub fn own_listener(address: SocketAddr, names: &[String]) -> Vec<Pattern> {
    let host = match wiring::reachable(address) {
        SocketAddr::V4(address) => address.ip().to_string(),
        SocketAddr::V6(address) => format!("[{}]", address.ip()),
    };
    let local = wiring::reachable(address).ip().is_loopback().then_some("localhost");
    let hosts = [&*host].into_iter().chain(local).chain(names.iter().map(String::as_str));
    hosts.map(|host| Pattern::Exactly(Destination::new(host, address.port()))).collect()
}

/// What points clients at a CONNECT listener. curl prefers the name in lower case, and Go the other.
pub fn variables(authority: &str) -> [Variable; 2] {
    let variable =
        |name| Variable { name, value: format!("http://{authority}"), clients: "any client" };
    ["HTTPS_PROXY", "https_proxy"].map(variable)
}

impl Plan {
    pub async fn new(
        open: Option<&Listening>,
        listen: SocketAddr,
        gateway: Gateway,
    ) -> anyhow::Result<Self> {
        let (address, socket) =
            match open.filter(|open| [open.listen, open.address].contains(&listen)) {
                Some(open) => (open.address, None),
                None => {
                    let socket = bind(listen, "the CONNECT listener", "connect").await?;
                    (socket.local_addr()?, Some(socket))
                }
            };
        Ok(Self { listen, address, socket, gateway: Arc::new(gateway) })
    }

    pub fn notice(&self) -> Notice {
        Notice {
            client_file: None,
            name: "connect".into(),
            description: format!("listening on http://{}", self.address),
            variables: variables(&wiring::reachable(self.address).to_string()).into(),
            address: Some(wiring::reachable(self.address)),
        }
    }

    pub fn commit(self, open: Option<Listening>, proxy: &Proxy) -> Option<Listening> {
        let Self { listen, address, socket, gateway } = self;
        let Some(socket) = socket else {
            return open.inspect(|open| open.current.store(gateway));
        };
        let (current, stop) = (Arc::new(ArcSwap::new(gateway)), proxy.shutdown.child_token());
        tokio::spawn(gateway::serve(current.clone(), socket, stop.clone()));
        Some(Listening { listen, address, current, stop })
    }
}

/// It takes no more tunnels, and finishes the requests that it has.
impl Drop for Listening {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
