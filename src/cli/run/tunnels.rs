//! The command's `HTTPS_PROXY`, which catches the clients whose endpoint no variable overrides.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::ensure;

use super::Run;
use super::discovery::Discovery;
use super::environment::{self, Changes, read};
use crate::cli::wiring;
use crate::config::{Config, ConnectConfig, Tunnel, UpstreamConfig};
use crate::proxy::egress;
use crate::state;
use crate::tls::Trust;

/// Adds the clouds that flags name, and a CONNECT listener that passes anything for the command.
pub fn add(run: &Run, config: &mut Config, found: &mut Discovery) -> anyhow::Result<()> {
    choose(run, &mut config.upstreams, found.configured)?;
    for mut cloud in run.upstreams.tunnelled()? {
        ensure!(
            !run.no_connect,
            "--{} needs HTTPS_PROXY: leave out --no-connect",
            cloud.kind.value
        );
        ensure!(!is_hindered(), "--{}: {HINDERED}", cloud.kind.value);
        if config.upstreams.iter().all(|it| it.url.destination() != cloud.url.destination()) {
            cloud.trust = environment::own_trust(&cloud)?;
            config.upstreams.push(cloud);
        }
    }
    if run.no_connect || config.upstreams.is_empty() {
        return Ok(());
    }
    if is_hindered() {
        found
            .left_alone
            .push(format!("an endpoint in a client's own code gets no deadline: {HINDERED}"));
        return Ok(());
    }
    let secret = Some(hex::encode(state::random()?));
    config.connect =
        Some(ConnectConfig { secret, ..ConnectConfig::new((Ipv4Addr::LOCALHOST, 0).into()) });
    Ok(())
}

/// Points the command at the CONNECT listener, and keeps it from going around that to an upstream.
pub fn point(config: &Config, address: SocketAddr, secret: &str, changes: &mut Changes) {
    // Python sends no password without a user name.
    let url = format!("http://run:{secret}@{}", wiring::reachable(address));
    let urls = || config.upstreams.iter().flat_map(UpstreamConfig::urls);
    let hides_upstream = |entry: &str| urls().any(|url| egress::exempts(entry, url.uri()));
    for (proxy, name, other) in
        [("HTTPS_PROXY", "NO_PROXY", "no_proxy"), ("https_proxy", "no_proxy", "NO_PROXY")]
    {
        changes.insert(proxy, url.clone().into());
        // The proxy itself still honours all of it, on its way out.
        let own = read(name).or_else(|| read(other)).unwrap_or_default();
        let entries = own.split(',').chain(["127.0.0.1"]);
        let kept: Vec<_> =
            entries.filter(|entry| !entry.is_empty() && !hides_upstream(entry)).collect();
        changes.insert(name, kept.join(",").into());
    }
}

const HINDERED: &str = "the command's way out cannot be followed; set HTTPS_PROXY to an http:// or \
                        socks5:// proxy, or give --no-connect";

/// Whether taking over `HTTPS_PROXY` would cut the command off from a proxy that it needs.
fn is_hindered() -> bool {
    let is_set = |names: [&str; 2]| names.into_iter().any(|name| read(name).is_some());
    !egress::is_usable()
        || (is_set(["ALL_PROXY", "all_proxy"]) && !is_set(["HTTPS_PROXY", "https_proxy"]))
}

/// Decides whose tunnels are opened. Any client may come through one, so a check that only one
/// client's variable turns off must not be off there.
fn choose(run: &Run, upstreams: &mut [UpstreamConfig], configured: usize) -> anyhow::Result<()> {
    let flagged = run.upstreams.trust()?.is_some();
    let has_cas = |it: &&UpstreamConfig| matches!(it.trust, Trust::Cas(_)) && it.lending.is_none();
    let with_cas: Vec<_> = upstreams.iter().filter(has_cas).map(|it| it.name.clone()).collect();
    for upstream in upstreams.iter_mut().skip(configured) {
        let unfit = match upstream.trust {
            Trust::Insecure => !flagged && upstream.lending.is_none(),
            // Another listener for the same API knows its CA.
            Trust::System => with_cas.contains(&upstream.name),
            _ => false,
        };
        if unfit {
            upstream.tunnel = Tunnel::Pass;
        }
    }
    Ok(())
}
