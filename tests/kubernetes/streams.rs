//! Upgrades, logs, leases and controllers' watches have no budget and are never buffered.

use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::rig::*;
use crate::support::check::*;
use crate::support::client::Reply;
use crate::support::kube::lasting::renew_a_lease;
use crate::support::kube::objects::*;
use crate::support::kube::ok;

const SHORT_BUDGETS: &str = "default: 500ms, read: 3s, grace: 500ms";

#[tokio::test]
async fn exec_attach_and_port_forward_outlive_every_budget_in_both_protocols() {
    let rig = Rig::start(SHORT_BUDGETS).await;
    // A pod that this caller still waits for.
    ok(rig.user().create(POD, "pod").await);
    let mut tunnels = Vec::new();
    for subresource in ["exec", "attach", "portforward"] {
        for (method, protocol) in [("GET", "websocket"), ("POST", "SPDY/3.1")] {
            let client = rig.user().client.with("Connection", "Upgrade").with("Upgrade", protocol);
            let mut head =
                client.request(method, &rig.user().path(POD, &format!("pod/{subresource}")), "");
            let versions = "X-Stream-Protocol-Version: v5\r\nX-Stream-Protocol-Version: v4\r\n\r\n";
            head.splice(head.len() - 2.., versions.bytes());
            let mut wire = client.connect().await.unwrap();
            wire.write(&head).await.unwrap();
            let reply = Reply::read(&mut wire).await.unwrap();
            assert_eq!((reply.status, reply.header("Upgrade")), (101, protocol));

            let headers = rig.kube.received(method, subresource).remove(0).headers.0;
            let offered = headers
                .iter()
                .filter(|(name, _)| name.eq_ignore_ascii_case("X-Stream-Protocol-Version"));
            assert_eq!(offered.map(|(_, value)| value).collect::<Vec<_>>(), ["v5", "v4"]);
            tunnels.push(wire);
        }
    }
    for pause in [secs(0), secs(4)] {
        sleep(pause).await;
        for wire in &mut tunnels {
            wire.write(b"\x80\x03\x00ls").await.unwrap();
            assert_eq!(
                timeout(secs(10), wire.read_exactly(5)).await.unwrap().unwrap(),
                b"\x80\x03\x00ls"
            );
        }
    }
}

#[tokio::test]
async fn a_followed_log_gives_its_head_and_each_byte_at_once() {
    let rig = Rig::start(SHORT_BUDGETS).await;
    let user = rig.user();
    ok(user.create(POD, "pod").await);
    let mut wire = user.client.connect().await.unwrap();
    wire.write(&user.client.head("GET", &user.path(POD, "pod/log?follow=true"))).await.unwrap();
    assert_eq!(Reply::read_head(&mut wire).await.unwrap().status, 200);
    for pause in [secs(0), secs(4), secs(0)] {
        sleep(pause).await;
        ok(rig.controller.patch(POD, "pod", json!({})).await);
        assert_eq!(timeout(SLACK, wire.read_chunk()).await.unwrap().unwrap(), b".");
    }
}

#[tokio::test]
async fn a_controllers_watch_and_its_lease_outlive_ten_budgets() {
    let rig = Rig::start(SHORT_BUDGETS).await;
    let operator = rig.user().with("User-Agent", "operator/v1.0.0");
    let mut watch = operator.watch(DEPLOYMENT, "allowWatchBookmarks=true").await.unwrap();
    ok(operator.create(DEPLOYMENT, "web").await);
    assert_eq!(timeout(SLACK, watch.until("ADDED")).await.unwrap()["metadata"]["name"], "web");

    renew_a_lease(&operator, secs(6)).await;
    rig.controller.report_ready(DEPLOYMENT, "web", 1).await;
    assert_eq!(watch.until("MODIFIED").await["status"]["readyReplicas"], 1);
}

#[tokio::test]
async fn a_watch_that_nobody_reads_holds_up_no_other_request_and_loses_nothing() {
    // Together far more than the sockets on the way can hold.
    const EVENTS: usize = 24;
    let rig = Rig::start("default: 2s").await;
    let user = rig.user();
    let mut unread = user.watch(CONFIG_MAP, "").await.unwrap();
    let data = json!({ "data": { "blob": "x".repeat(1 << 20) } });
    for number in 0..EVENTS {
        ok(rig.controller.create_with(CONFIG_MAP, &format!("big-{number}"), data.clone()).await);
    }

    polled_to_a_cut(&user, POD, "pod", user.create(POD, "pod")).await;
    for number in 0..EVENTS {
        assert_eq!(unread.until("ADDED").await["metadata"]["name"], format!("big-{number}"));
    }
}
