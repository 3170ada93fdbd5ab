//! Where the tunnels of a config's CONNECT listener may lead.

use std::net::SocketAddr;

use super::front::{Builder, Front};
use crate::config::{ConnectConfig, Destination, Pattern, Tunnel, UpstreamConfig};
use crate::proxy::gateway::{Door, Gateway};
use crate::tls;

/// With a door for each URL of each upstream. These are the only names outside `tls.names` that the
/// CA ever signs: none is taken from a request.
pub fn routes(
    builder: &Builder<'_>,
    mut connect: ConnectConfig,
    configs: &[UpstreamConfig],
    fronts: &[Front],
) -> Result<Gateway, tls::Error> {
    let mut doors = Vec::new();
    for (config, Front { upstream, listing, .. }) in configs.iter().zip(fronts) {
        for origin in upstream.origins() {
            let opened = origin.is_https() && config.tunnel == Tunnel::Open;
            let host = origin.destination().host().to_owned();
            let tls = builder.authority.filter(|_| opened).map(|it| it.server_config(vec![host]));
            doors.push(Door::new(
                upstream.clone(),
                origin.clone(),
                config.tunnel,
                tls.transpose()?,
            ));
        }
        let own = listing.address.map(|address| own_listener(address, config.tls.names()));
        connect.pass_through.extend(own.into_iter().flatten());
    }
    Ok(Gateway::new(builder.proxy.clone(), builder.settings.max_connections, connect, doors))
}

/// Python sends even loopback through `HTTPS_PROXY`, and so must reach the other listeners by it.
fn own_listener(address: SocketAddr, names: &[String]) -> Vec<Pattern> {
    let host = match address {
        SocketAddr::V4(address) => address.ip().to_string(),
        SocketAddr::V6(address) => format!("[{}]", address.ip()),
    };
    let local = address.ip().is_loopback().then_some("localhost");
    let hosts = [&*host].into_iter().chain(local).chain(names.iter().map(String::as_str));
    hosts.map(|host| Pattern::Exactly(Destination::new(host, address.port()))).collect()
}
