//! The binary with a CONNECT listener, and one upstream that has no listener of its own.

use std::net::SocketAddr;
use std::path::Path;

use crate::support::client::{Client, Reply};
use crate::support::proxy::Proxy;
use crate::support::pve::{Guest, Job, Pace, Pve, TOKEN};
use crate::support::replay::{poll, task_path, vm_path};
use crate::support::rig::VMID;
use crate::support::tunnel::Gateway;

pub const VERSION: &str = "/api2/json/version";
pub const CONNECT: &str = "connect: 127.0.0.1:0";

/// `keys` are the upstream's, in YAML's flow style.
pub fn config(head: &str, budgets: &str, keys: &str) -> String {
    format!("{head}\nbudgets: {{ {budgets} }}\nupstreams:\n  api: {{ {keys} }}\n")
}

pub fn keys(kind: &str, url: &str, ca_file: &Path) -> String {
    format!("kind: {kind}, url: '{url}', ca_file: {ca_file:?}")
}

pub fn proxmox(pve: &Pve) -> String {
    keys("proxmox", &pve.url(), &pve.ca_file())
}

/// A node whose guest never shuts down.
pub fn stuck_node() -> Pve {
    let pve = Pve::start();
    pve.add(VMID, Guest::vm().running());
    pve.pace(Job::Shutdown, Pace::Stuck);
    pve
}

pub fn gateway(proxy: &Proxy) -> Gateway {
    Gateway::new(proxy.address("connect"))
}

/// Trusts the proxy's CA alone, so it works only if its tunnel is opened.
pub fn opened(proxy: &Proxy, server: SocketAddr) -> Client {
    Client::https(server, &proxy.ca_file()).through(gateway(proxy)).with("Authorization", TOKEN)
}

/// Trusts the node's CA alone, so it works only if its tunnel is not opened.
pub fn unopened(proxy: &Proxy, pve: &Pve) -> Client {
    Client::https(pve.address(), &pve.ca_file())
        .through(gateway(proxy))
        .with("Authorization", TOKEN)
}

/// Shuts the guest down, and returns the first reply that is no success.
pub async fn shut_down(client: &Client) -> Reply {
    let started = client.post(&vm_path(VMID, "/status/shutdown"), "").await;
    let Some(upid) = started.json()["data"].as_str().map(str::to_owned) else { return started };
    let status = task_path(&upid, "/status");
    poll(async || Some(client.get(&status).await).filter(|reply| reply.status != 200)).await
}
