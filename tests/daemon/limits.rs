//! Each stated limit: the refusal past it, and what goes on regardless.

use futures_util::future::join_all;

use crate::rig::*;
use crate::support::check::*;
use crate::support::client::{Client, Reply};
use crate::support::farm::{Answer, Style, Worker};
use crate::support::pve::Route;
use crate::support::replay::{Bpg, vm_path};
use crate::support::rig::{Rig as PveRig, VMID};

const REFUSALS: &str = "deadlined_limit_refusals_total";

async fn limited(limits: &str, budget: &str) -> Rig {
    Rig::with_config(&format!("limits: {{ {limits} }}\nbudgets: {{ default: {budget} }}")).await
}

#[tokio::test]
async fn a_connection_past_the_limit_is_told_so_and_the_others_go_on() {
    let rig = limited("connections: 2", "10m").await;
    let mut first = rig.launch(Style::ProxmoxPoll, JOB).await;
    let second = rig.launch(Style::ProxmoxPoll, JOB + 1).await;
    assert_eq!(rig.proxy.metric("deadlined_connections", &[]).await, 2.0);
    for style in Style::ALL {
        let (refusal, elapsed) = timed(style.worker(&rig.proxy).begin(JOB + 2)).await;
        assert_says(&refusal.unwrap_err(), &["deadlined: ", "was not sent", "limits.connections"]);
        assert!(elapsed < SLACK);
    }
    assert_eq!(rig.farm.job(JOB + 2).requests, 0);
    assert_eq!(rig.proxy.metric(REFUSALS, &[("limit", "connections")]).await, 4.0);
    assert_eq!(first.ask(JOB).await, Answer::Running);

    drop(second);
    let has_room = async || rig.proxy.metric("deadlined_connections", &[]).await == 1.0;
    eventually("there is room", has_room).await;
    rig.launch(Style::ProxmoxPoll, JOB + 2).await;
}

#[tokio::test]
async fn a_full_table_refuses_new_work_passes_the_rest_and_moves_no_deadline() {
    let rig = limited("operations: 2", "10m").await;
    let mut live = rig.launch(Style::ProxmoxPoll, JOB).await;
    rig.launch(Style::VsphereLongPoll, JOB + 1).await;
    let before = deadline(&live);
    for style in Style::ALL {
        let refusal = style.worker(&rig.proxy).begin(JOB + 2).await.unwrap_err();
        assert_says(&refusal, &["deadlined: ", "was not sent", "limits.operations"]);
    }
    assert_eq!(rig.farm.job(JOB + 2).requests, 0);
    assert!(rig.proxy.metric(REFUSALS, &[("limit", "operations")]).await >= 4.0);

    let client = Style::ProxmoxPoll.client(&rig.proxy);
    for id in 200..220 {
        assert_eq!(client.with("X-Operation-Id", id).get(VERSION).await.status, 200);
        assert_eq!(client.delete(&vm_path(id, "")).await.status, 200);
        // A task that somebody else started.
        assert_eq!(Worker::new(Style::ProxmoxPoll, client.clone()).ask(id).await, Answer::Running);
    }
    assert_eq!(operations(&rig.proxy, "").await.len(), 2);
    assert_eq!(live.ask(JOB).await, Answer::Running);
    assert_eq!(deadline(&live), before);
}

#[tokio::test]
async fn an_operation_that_has_ended_makes_room() {
    let rig = PveRig::with_config("limits: { operations: 1 }\nbudgets: { default: 10m }").await;
    Bpg::new(&rig.client()).shutdown(VMID).await.unwrap();
    let create = async || rig.client().post("/api2/json/nodes/pve1/qemu", "vmid=200").await;
    assert_says(&create().await.reason, &["limits.operations"]);
    eventually("there is room", async || create().await.status == 200).await;
    assert_eq!(rig.pve.count(Route::CREATE), 1);
}

#[tokio::test]
async fn requests_that_the_upstream_rejects_as_unauthenticated_leave_no_state() {
    let rig = PveRig::with_config("limits: { operations: 20 }\nbudgets: { default: 10m }").await;
    let stranger = async |number: u32| {
        let client = rig.anonymous().with("Authorization", format!("PVEAPIToken=a@pve!{number}=x"));
        let client = client.with("X-Operation-Id", number).with("X-Run-Id", number);
        let client = client.with("X-Run-Timeout", "1h");
        client.post(&vm_path(number, "/status/start"), "").await.status
    };
    // Together they are more than the table holds.
    for first in [200, 300, 400] {
        assert_eq!(join_all((first..first + 10).map(stranger)).await, [401; 10]);
    }
    assert_eq!(operations(&rig.proxy, "?all").await.len(), 0);
    let empty = async || rig.proxy.metric("deadlined_live_operations", &[]).await == 0.0;
    eventually("nothing is in memory", empty).await;
    Bpg::new(&rig.client()).shutdown(VMID).await.unwrap();
}

#[tokio::test]
async fn headers_may_be_large_but_not_without_end() {
    let rig = Rig::start("default: 10m").await;
    let client = Style::ProxmoxPoll.client(&rig.proxy);
    assert_eq!(client.with("X-Padding", "a".repeat(100 << 10)).get(VERSION).await.status, 200);

    let mut wire = client.connect().await.unwrap();
    let head = client.with("X-Padding", "a".repeat(257 << 10)).head("GET", VERSION);
    // The proxy may answer and close before the last of it is written.
    let _ = wire.write(&head).await;
    assert_eq!(Reply::read(&mut wire).await.unwrap().status, 431);
}

#[tokio::test]
async fn a_body_too_large_to_inspect_is_passed_on_whole() {
    let rig = Rig::start("default: 10m").await;
    let object = format!(r#"{{"data":"{}","metadata":{{"name":"job-101"}}}}"#, "a".repeat(5 << 20));
    let client = Style::KubernetesPoll.client(&rig.proxy);
    let reply = client.post("/apis/apps/v1/namespaces/ci/deployments", &object).await;
    assert_eq!((reply.status, rig.farm.job(JOB).mutations), (201, 1));
}

#[tokio::test]
async fn a_chunked_body_too_large_to_give_a_length_is_refused_unsent() {
    let rig = PveRig::start("default: 10m").await;
    let client = rig.client().with("Transfer-Encoding", "chunked");
    let mut wire = client.connect().await.unwrap();
    wire.write(&client.head("PUT", &vm_path(VMID, "/config"))).await.unwrap();
    wire.write_chunk(&vec![b'a'; (4 << 20) + 1]).await.unwrap();
    let reply = Reply::read(&mut wire).await.unwrap();
    assert_says(&reply.reason, &["was not sent", "4 MiB", "Content-Length"]);
    assert_eq!(rig.pve.count(Route::RECONFIGURE), 0);
}

#[tokio::test]
async fn a_client_that_never_finishes_its_handshake_is_dropped_after_10s() {
    let rig = Rig::start("default: 10m").await;
    let ((), elapsed) = timed(async {
        let mut wire = Client::http(rig.proxy.address("proxmox")).connect().await.unwrap();
        let closed = tokio::time::timeout(secs(30), wire.read_to_close()).await;
        assert_eq!(closed.expect("it is dropped").unwrap(), b"");
    })
    .await;
    assert_took(elapsed, secs(10));
}
