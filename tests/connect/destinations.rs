//! Which tunnels are opened, which pass and which are refused.

use crate::rig::*;
use crate::servers::{assert_echoes, echo};
use crate::support::check::*;
use crate::support::client::Client;
use crate::support::proxy::Proxy;
use crate::support::pve::{Fault, Pve, Route, TOKEN};
use crate::support::wire::Wire;

#[tokio::test]
async fn a_stuck_shutdown_is_cut_inside_a_tunnel() {
    let pve = stuck_node();
    let proxy = Proxy::start(&config(CONNECT, "default: 2s", &proxmox(&pve))).await;
    let (cut, elapsed) = timed(shut_down(&opened(&proxy, pve.address()))).await;
    assert_eq!(cut.status, 408);
    assert_says(&cut.reason, &["deadlined: shutdown of VM 1301 exceeded its 2s budget"]);
    assert_took(elapsed, secs(2));
    eventually("the task is stopped", async || pve.stopped_tasks().len() == 1).await;
    assert_says(
        proxy.banner(),
        &[&format!("export HTTPS_PROXY=http://{}", proxy.address("connect"))],
    );
}

#[tokio::test]
async fn a_destination_that_is_not_listed_is_refused_and_never_dialled() {
    let (pve, listed, other) = (Pve::start(), echo().await, echo().await);
    let head =
        format!("connect: {{ listen: '127.0.0.1:0', pass_through: ['{}'] }}", listed.address);
    let proxy = Proxy::start(&config(&head, "default: 1m", &proxmox(&pve))).await;
    let gateway = gateway(&proxy);
    for gateway in [gateway.clone(), gateway.as_user("job:"), gateway.as_user(":guess")] {
        for destination in [other.address, proxy.address("admin"), proxy.address("connect")] {
            let refusal = gateway.refusal(destination).await;
            assert_eq!(refusal.status, 403);
            assert_says(
                &refusal.reason,
                &[&format!("deadlined: {destination} is no upstream"), "pass_through"],
            );
            assert_eq!(refusal.header("Proxy-Status"), "deadlined; error=http_request_denied");
        }
    }
    assert_echoes(&mut Wire::new(gateway.open(listed.address).await.unwrap().unwrap())).await;
    assert_eq!((listed.seen().len(), other.seen().len()), (1, 0));
}

#[tokio::test]
async fn nothing_but_a_plain_connect_is_served() {
    let (pve, listed) = (Pve::start(), echo().await);
    let head = format!("connect: {{ listen: '127.0.0.1:0', pass_through: '{}' }}", listed.address);
    let proxy = Proxy::start(&config(&head, "default: 1m", &proxmox(&pve))).await;
    let (client, address) = (Client::http(proxy.address("connect")), listed.address);
    for (method, target) in [
        ("GET", format!("http://{address}/?token=hunter2")),
        ("GET", address.to_string()),
        ("CONNECT", format!("user:hunter2@{address}")),
        ("CONNECT", "/".to_owned()),
    ] {
        assert_eq!(client.send(method, &target, "").await.status, 400, "{method} {target}");
    }
    assert_eq!(listed.seen().len(), 0);
    assert_omits(&proxy.log(), &["hunter2"]);
}

#[tokio::test]
async fn a_host_other_than_the_tunnels_is_refused_in_the_apis_form() {
    let pve = Pve::start();
    let proxy = Proxy::start(&config(CONNECT, "default: 1m", &proxmox(&pve))).await;
    let (client, port) = (opened(&proxy, pve.address()), pve.address().port());
    for host in
        [format!("localhost:{port}"), format!("a@127.0.0.1:{port}"), "127.0.0.1".into(), "".into()]
    {
        let reply = client.with("Host", &host).get(VERSION).await;
        assert_eq!(reply.status, 408, "{host}");
        assert_says(&reply.reason, &["was not sent: its Host is not 127.0.0.1:"]);
    }
    assert_eq!(client.get(&format!("https://localhost:{port}{VERSION}")).await.status, 408);
    assert_eq!(pve.count(Route::VERSION), 0);
    assert_eq!(client.get(VERSION).await.status, 200);
}

#[tokio::test]
async fn a_tunnels_certificate_is_good_for_its_upstreams_name_alone() {
    let pve = Pve::start();
    let url = format!("https://localhost:{}", pve.address().port());
    let proxy =
        Proxy::start(&config(CONNECT, "default: 1m", &keys("proxmox", &url, &pve.ca_file()))).await;
    let tunnel = gateway(&proxy).open(format!("LocalHost:{}", pve.address().port())).await;
    let client = Client::https(pve.address(), &proxy.ca_file());
    let error = client.secure(tunnel.unwrap().unwrap()).await.err().unwrap().to_string();
    assert_says(
        &error,
        &["not valid for name \"127.0.0.1\"", "only valid for DnsName(\"localhost\")"],
    );
    assert_eq!(gateway(&proxy).refusal(pve.address()).await.status, 403);
}

#[tokio::test]
async fn an_upstreams_path_is_sent_once_and_its_redirects_are_left_alone() {
    let pve = Pve::start();
    let keys = keys("http", &format!("{}/api2", pve.url()), &pve.ca_file());
    let proxy = Proxy::start(&config(CONNECT, "default: 1m", &keys)).await;
    let client = opened(&proxy, pve.address());
    assert_eq!(client.get(VERSION).await.json()["data"]["release"], "9.0");
    assert_says(&client.get("/other").await.text(), &["has its path"]);

    let location = format!("{}{VERSION}", pve.url());
    pve.inject(Route::CREATE, 1, Fault::RedirectTo(location.clone()));
    assert_eq!(
        client.post("/api2/json/nodes/pve1/qemu", "vmid=1").await.header("Location"),
        location
    );
}

#[tokio::test]
async fn a_clusters_tunnel_is_opened_only_on_request() {
    let server = Pve::start();
    let cluster = keys("kubernetes", &server.url(), &server.ca_file()) + ", listen: '127.0.0.1:0'";
    let proxy = Proxy::start(&config(CONNECT, "default: 1m", &cluster)).await;
    for _ in 0..2 {
        assert_eq!(unopened(&proxy, &server).get(VERSION).await.status, 200);
    }
    let [warning] = &proxy.events("tunnel not opened")[..] else { panic!("one warning") };
    assert_says(&warning.to_string(), &["api", "not enforced", "tunnel: open"]);

    let proxy = Proxy::start(&config(CONNECT, "default: 1m", &(cluster + ", tunnel: open"))).await;
    assert_eq!(
        opened(&proxy, server.address()).offering("http/1.1").get(VERSION).await.status,
        200
    );
    assert!(unopened(&proxy, &server).try_send("GET", VERSION, "").await.is_err());
}

#[tokio::test]
async fn an_upstreams_own_listener_can_be_reached_through_a_tunnel() {
    let pve = Pve::start();
    let keys = proxmox(&pve) + ", listen: '127.0.0.1:0'";
    let proxy = Proxy::start(&config(CONNECT, "default: 1m", &keys)).await;
    let client = proxy.client("api").through(gateway(&proxy)).with("Authorization", TOKEN);
    assert_eq!(client.get(VERSION).await.status, 200);
}

#[tokio::test]
async fn a_pass_through_that_is_down_is_named() {
    let (pve, down) = (Pve::start(), Pve::start());
    down.close_port();
    let head = format!("connect: {{ listen: '127.0.0.1:0', pass_through: '{}' }}", down.address());
    let proxy = Proxy::start(&config(&head, "default: 1m", &proxmox(&pve))).await;
    let refusal = gateway(&proxy).refusal(down.address()).await;
    assert_eq!(refusal.status, 502);
    assert_says(&refusal.reason, &[&format!("cannot connect to {}", down.address())]);
}
