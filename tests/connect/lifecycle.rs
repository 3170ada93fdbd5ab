//! Tunnels under a reload, a limit and a shutdown.

use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::rig::*;
use crate::servers::{assert_echoes, echo};
use crate::support::check::*;
use crate::support::client::Reply;
use crate::support::proxy::Proxy;
use crate::support::pve::{Fault, Pve, Route};
use crate::support::wire::Wire;

fn passing(destination: impl std::fmt::Display) -> String {
    format!("connect: {{ listen: '127.0.0.1:0', pass_through: '{destination}' }}")
}

async fn reload(proxy: &Proxy, config: &str) {
    let before = proxy.events("config reloaded").len();
    proxy.rewrite(config);
    eventually("a reload", async || proxy.events("config reloaded").len() > before).await;
}

#[tokio::test]
async fn a_reload_changes_the_routes_of_new_and_opened_tunnels() {
    let (first, second, server) = (Pve::start(), Pve::start(), echo().await);
    let proxy = Proxy::start(&config(CONNECT, "default: 1m", &proxmox(&first))).await;
    let client = opened(&proxy, first.address());
    let mut held = client.connect().await.unwrap();
    let mut ask = async || {
        held.write(&client.request("GET", VERSION, "")).await.unwrap();
        Reply::read(&mut held).await.unwrap()
    };
    assert_eq!(gateway(&proxy).refusal(server.address).await.status, 403);

    reload(&proxy, &config(&passing(server.address), "default: 1m", &proxmox(&first))).await;
    let mut passed = Wire::new(gateway(&proxy).open(server.address).await.unwrap().unwrap());
    assert_eq!(ask().await.status, 200);

    reload(&proxy, &config(CONNECT, "default: 1m", &proxmox(&second))).await;
    assert_says(&ask().await.reason, &["was not sent: no upstream at"]);
    for gone in [first.address(), server.address] {
        assert_eq!(gateway(&proxy).refusal(gone).await.status, 403);
    }
    assert_eq!(opened(&proxy, second.address()).get(VERSION).await.status, 200);
    assert_echoes(&mut passed).await;

    let listening = proxmox(&second) + ", listen: '127.0.0.1:0'";
    reload(&proxy, &config("", "default: 1m", &listening)).await;
    let address = proxy.address("connect");
    eventually("the port is closed", async || TcpStream::connect(address).await.is_err()).await;
}

#[tokio::test]
async fn a_wait_inside_a_tunnel_keeps_its_clock_across_a_reload() {
    let pve = stuck_node();
    let proxy = Proxy::start(&config(CONNECT, "default: 1h", &proxmox(&pve))).await;
    let shorten = async {
        eventually("a poll", async || pve.count(Route::TASK_POLL) > 0).await;
        reload(&proxy, &config(CONNECT, "default: 4s", &proxmox(&pve))).await;
    };
    let client = opened(&proxy, pve.address());
    let ((cut, elapsed), ()) = tokio::join!(timed(shut_down(&client)), shorten);
    assert_says(&cut.reason, &["exceeded its 4s budget"]);
    assert_took(elapsed, secs(4));
}

#[tokio::test]
async fn every_tunnel_counts_as_one_connection() {
    let (pve, server) = (Pve::start(), echo().await);
    let head = passing(server.address) + "\nlimits: { connections: 2 }";
    let proxy = Proxy::start(&config(&head, "default: 1m", &proxmox(&pve))).await;
    let client = opened(&proxy, pve.address());
    let held = (
        client.connect().await.unwrap(),
        gateway(&proxy).open(server.address).await.unwrap().unwrap(),
    );

    assert_says(&client.get(VERSION).await.text(), &["limit of 2 (limits.connections)"]);
    assert_says(&gateway(&proxy).refusal(server.address).await.reason, &["limit of 2"]);
    drop(held);
    eventually("room", async || client.get(VERSION).await.status == 200).await;
    eventually("no connection", async || proxy.metric("deadlined_connections", &[]).await == 0.0)
        .await;
}

#[tokio::test]
async fn a_shutdown_lets_busy_tunnels_finish_and_does_not_wait_for_idle_ones() {
    let (pve, server) = (Pve::start(), echo().await);
    let mut proxy =
        Proxy::start(&config(&passing(server.address), "default: 1m", &proxmox(&pve))).await;
    let client = opened(&proxy, pve.address());
    let _idle = client.connect().await.unwrap();
    let mut passed = Wire::new(gateway(&proxy).open(server.address).await.unwrap().unwrap());
    pve.inject(Route::CREATE, 1, Fault::Delay(secs(2)));

    let stop = async {
        eventually("the create", async || pve.count(Route::CREATE) == 1).await;
        proxy.signal("TERM").await;
        for _ in 0..30 {
            assert_echoes(&mut passed).await;
            sleep(millis(100)).await;
        }
    };
    let (created, ()) = tokio::join!(client.post("/api2/json/nodes/pve1/qemu", "vmid=200"), stop);
    assert_eq!(created.status, 200);
    assert!(proxy.exit().await.success());
    assert_omits(&proxy.log(), &["still in flight"]);
}
