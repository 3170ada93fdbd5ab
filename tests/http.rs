//! `kind: http`, which knows no API. The simulated Proxmox serves as any HTTPS server.

mod support;

use support::check::*;
use support::client::{Client, Reply};
use support::proxy::Proxy;
use support::pve::{Fault, OTHER_TOKEN, Pve, Route, TOKEN};
use tokio::time::sleep;

const RESOURCE: &str = "/api2/json/version";

async fn start(budgets: &str) -> (Pve, Proxy, Client) {
    let server = Pve::start();
    let config = format!("budgets: {{ {budgets} }}\n{}", server.upstream("api", "http"));
    let proxy = Proxy::start(&config).await;
    let client = proxy.client("api").with("Authorization", TOKEN);
    (server, proxy, client)
}

/// Checks that `reply` is the proxy's RFC 9457 problem, and returns its detail.
#[track_caller]
fn problem(reply: &Reply, status: u16) -> String {
    assert_eq!(reply.status, status, "{reply:?}");
    assert_eq!(reply.header("Content-Type"), "application/problem+json");
    assert!(reply.header("Proxy-Status").starts_with("deadlined"), "{reply:?}");
    assert_eq!(reply.json()["status"], status);
    let detail = reply.json()["detail"].as_str().unwrap_or_default().to_owned();
    assert!(detail.starts_with("deadlined: "), "{reply:?}");
    detail
}

#[tokio::test]
async fn a_silent_read_gets_a_504_at_the_read_budget() {
    let (server, _proxy, client) = start("default: 1m, read: 2s").await;
    server.inject(Route::VERSION, 1, Fault::Silence);
    let (reply, elapsed) = timed(client.get(RESOURCE)).await;
    assert_says(&problem(&reply, 504), &["2s"]);
    assert_took(elapsed, secs(2));
}

#[tokio::test]
async fn every_request_of_a_spent_operation_gets_a_504() {
    let (server, _proxy, client) = start("default: 1m").await;
    let named = client.with("X-Operation-Id", "job-1").with("X-Operation-Timeout", "2s");
    let first = named.get(RESOURCE).await;
    assert_eq!((first.status, first.header("X-Operation-Id")), (200, "job-1"));
    sleep(millis(2200)).await;

    assert_says(&problem(&named.get(RESOURCE).await, 504), &["2s budget", "job-1"]);
    problem(&named.post("/api2/json/nodes/pve1/qemu", "vmid=200").await, 504);
    assert_eq!(server.count(Route::CREATE), 0);

    let others = [named.with("Authorization", OTHER_TOKEN), named.with("X-Operation-Id", "job-2")];
    for other in others.into_iter().chain([client]) {
        assert_eq!(other.get(RESOURCE).await.status, 200);
    }
}

#[tokio::test]
async fn a_request_that_is_open_at_its_operations_deadline_is_cut() {
    let (server, _proxy, client) = start("default: 2s, grace: 100ms").await;
    let named = client.with("X-Operation-Id", "job-1");
    let (reply, elapsed) = timed(async {
        assert_eq!(named.get(RESOURCE).await.status, 200);
        server.inject(Route::VERSION, 1, Fault::Silence);
        named.get(RESOURCE).await
    })
    .await;
    assert_says(&problem(&reply, 504), &["2s budget"]);
    assert_took(elapsed, secs(2));
}

#[tokio::test]
async fn repeated_reads_without_an_id_are_never_cut() {
    let (_server, _proxy, client) = start("default: 1s").await;
    for _ in 0..15 {
        assert_eq!(client.get(RESOURCE).await.status, 200);
        sleep(millis(200)).await;
    }
}

#[tokio::test]
async fn a_mutation_with_no_answer_is_sent_once() {
    let (server, _proxy, client) = start("default: 1m").await;
    server.inject(Route::CREATE, 1, Fault::ResetAfterActing);
    let reply = client.post("/api2/json/nodes/pve1/qemu", "vmid=200").await;
    assert_says(&problem(&reply, 502), &["outcome is unknown"]);
    assert_eq!(server.count(Route::CREATE), 1);
}

#[tokio::test]
async fn a_malformed_header_gets_a_400_that_names_it() {
    let (server, _proxy, client) = start("default: 1m").await;
    let client = client.with("X-Operation-Id", "job-1").with("X-Operation-Timeout", "soon");
    assert_says(&problem(&client.get(RESOURCE).await, 400), &["X-Operation-Timeout"]);
    assert_eq!(server.count(Route::VERSION), 0);
}

#[tokio::test]
async fn a_listener_can_do_without_tls() {
    let server = Pve::start();
    let upstream = server.upstream("api", "http");
    let proxy =
        Proxy::start(&format!("budgets: {{ default: 1m }}\n{upstream}    tls: off\n")).await;
    let reply = Client::http(proxy.address("api")).with("Authorization", TOKEN).get(RESOURCE).await;
    assert_eq!(reply.json()["data"]["release"], "9.0", "{reply:?}");
}
