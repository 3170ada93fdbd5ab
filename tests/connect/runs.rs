//! The proxy user name, which names a run and gives it a total.

use crate::rig::*;
use crate::support::check::*;
use crate::support::proxy::Proxy;
use crate::support::pve::Route;

const CREATE: &str = "/api2/json/nodes/pve1/qemu";

#[tokio::test]
async fn jobs_that_share_a_credential_have_a_total_each() {
    let pve = stuck_node();
    let proxy = Proxy::start(&config(CONNECT, "default: 10m", &proxmox(&pve))).await;
    let job = |user| opened(&proxy, pve.address()).through(gateway(&proxy).as_user(user));
    let (short, long) = (job("short~2s:hunter2"), job("long~1h:hunter2"));
    assert_eq!(long.get(VERSION).await.status, 200);

    let (cut, elapsed) = timed(shut_down(&short)).await;
    assert_says(&cut.reason, &["exceeded its 2s budget", "for the whole run"]);
    assert_took(elapsed, secs(2));
    assert_says(&short.post(CREATE, "vmid=200").await.reason, &["was not sent"]);
    assert_eq!(long.post(CREATE, "vmid=201").await.status, 200);
    assert_eq!(short.with("X-Run-Id", "own").post(CREATE, "vmid=202").await.status, 200);
    assert_eq!(pve.count(Route::CREATE), 2);

    assert!(pve.requests().iter().all(|seen| seen.headers.get("Proxy-Authorization").is_none()));
    assert_omits(&proxy.log(), &["hunter2"]);
}

#[tokio::test]
async fn a_malformed_user_name_gets_the_apis_own_error() {
    let pve = stuck_node();
    let proxy = Proxy::start(&config(CONNECT, "default: 10m", &proxmox(&pve))).await;
    let client = opened(&proxy, pve.address()).through(gateway(&proxy).as_user("hunter2~soon:"));
    let reply = client.get(VERSION).await;
    assert_eq!((reply.status, pve.count(Route::VERSION)), (408, 0));
    assert_says(&reply.reason, &["the user name in HTTPS_PROXY", "job-42~50m"]);
    assert_omits(&proxy.log(), &["hunter2"]);
}
