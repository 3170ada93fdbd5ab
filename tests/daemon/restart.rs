//! What a running operation keeps across `kill -9`, and what it must not catch afterwards.

use std::time::Instant;

use serde_json::json;
use tokio::time::sleep;

use crate::rig::*;
use crate::support::check::*;
use crate::support::farm::{Answer, SECRET, Style, Worker};
use crate::support::kube::objects::{DEPLOYMENT, SECRET as RECORD};
use crate::support::kube::sim::Kube;
use crate::support::kube::{self, Api, ok};
use crate::support::proxy::Proxy;

/// Long enough for a restart, and for a clock that restarted with it to be noticed.
const BUDGET: &str = "default: 8s";

async fn late_crash(proxy: &mut Proxy) {
    sleep(SLACK).await;
    crash(proxy).await;
}

/// Begins a job with these headers, restarts the proxy, and waits for the cut. Returns its message.
async fn resumed(style: Style, budgets: &str, headers: &[(&str, &str)]) -> String {
    let mut rig = Rig::start(budgets).await;
    let worker = |proxy: &Proxy| {
        let with = |client: crate::support::client::Client, (name, value): &(&str, &str)| {
            client.with(name, value)
        };
        Worker::new(style, headers.iter().fold(style.client(proxy), with))
    };
    let (start, mut before) = (Instant::now(), worker(&rig.proxy));
    before.launch(JOB).await;
    late_crash(&mut rig.proxy).await;

    let message = cut(worker(&rig.proxy).wait(JOB).await);
    assert_took(start.elapsed(), secs(8));
    assert_says(&message, &["exceeded its 8s budget", &before.operation.unwrap()]);
    assert_omits(&message, &[SECRET]);
    message
}

#[tokio::test]
async fn a_proxmox_task_keeps_its_deadline() {
    assert_says(&resumed(Style::ProxmoxPoll, BUDGET, &[]).await, &["start of VM 101"]);
}

#[tokio::test]
async fn a_vsphere_wait_that_names_only_its_collector_keeps_its_deadline() {
    assert_says(&resumed(Style::VsphereLongPoll, BUDGET, &[]).await, &["task-job-101"]);
}

#[tokio::test]
async fn a_named_operation_keeps_the_budget_that_it_asked_for() {
    let headers = [("X-Operation-Id", "deploy-7"), ("X-Operation-Timeout", "8s")];
    assert_says(&resumed(Style::KubernetesPoll, "default: 10m", &headers).await, &["deploy-7"]);
}

#[tokio::test]
async fn a_run_keeps_its_clock_for_work_that_begins_after_the_restart() {
    let mut rig = Rig::start("default: 10m").await;
    let worker = |proxy: &Proxy| {
        let client = Style::ProxmoxPoll.client(proxy);
        Worker::new(Style::ProxmoxPoll, client.with("X-Run-Id", "ci-7").with("X-Run-Timeout", "2m"))
    };
    let mut first = worker(&rig.proxy);
    first.launch(JOB).await;
    rig.farm.finish(JOB);
    crash(&mut rig.proxy).await;

    let mut second = worker(&rig.proxy);
    second.launch(JOB + 1).await;
    assert_same_instant(deadline(&second), deadline(&first));
}

#[tokio::test]
async fn a_helm_release_keeps_its_deadline() {
    let kube = Kube::start();
    let (url, ca_file) = (kube.url(), kube.pki.file("ca.crt"));
    let keys =
        format!("kind: kubernetes, listen: '127.0.0.1:0', url: '{url}', ca_file: {ca_file:?}");
    let config = format!("budgets: {{ {BUDGET} }}\nupstreams:\n  cluster: {{ {keys} }}");
    let mut proxy = Proxy::start(&config).await;
    let helm = |proxy: &Proxy| {
        let api = Api::new(proxy.client(kube::UPSTREAM), "default");
        api.bearing("token-alice").with("User-Agent", "Helm/4.2.0")
    };
    let start = Instant::now();
    let record =
        json!({ "metadata": { "labels": { "owner": "helm", "status": "pending-install" } } });
    ok(helm(&proxy).create_with(RECORD, "sh.helm.release.v1.app.v1", record).await);
    ok(helm(&proxy).apply(DEPLOYMENT, "app", "helm", json!({})).await);
    late_crash(&mut proxy).await;

    let message = helm(&proxy).watch(DEPLOYMENT, "").await.unwrap().cut().await;
    assert_says(&message, &["install of release default/app", "8s budget"]);
    assert_took(start.elapsed(), secs(8));
}

#[tokio::test]
async fn a_plan_after_a_restart_is_not_caught_by_the_interrupted_apply() {
    let mut rig = Rig::start("default: 2s").await;
    rig.launch(Style::KubernetesPoll, JOB).await;
    rig.launch(Style::ProxmoxPoll, JOB + 1).await;
    crash(&mut rig.proxy).await;

    let mut kubernetes = Style::KubernetesPoll.worker(&rig.proxy);
    let proxmox = Style::ProxmoxPoll.client(&rig.proxy);
    for _ in 0..8 {
        assert_eq!((kubernetes.ask(JOB).await, &kubernetes.operation), (Answer::Running, &None));
        let reply = proxmox.get("/api2/json/nodes/pve1/qemu/102/status/current").await;
        assert_eq!((reply.status, reply.headers.get("X-Operation-Id")), (200, None));
        sleep(millis(400)).await;
    }
    // The task itself is still known, so the reads were spared on purpose.
    cut(Style::ProxmoxPoll.worker(&rig.proxy).ask(JOB + 1).await);
}

#[tokio::test]
async fn a_task_that_ended_while_the_proxy_was_down_is_reported_as_it_is() {
    let mut rig = Rig::start("default: 2s").await;
    let styles = [Style::ProxmoxPoll, Style::VsphereLongPoll];
    for (id, style) in (JOB..).zip(styles) {
        rig.launch(style, id).await;
    }
    sleep(secs(1)).await;
    rig.proxy.kill().await;
    [JOB, JOB + 1].into_iter().for_each(|id| rig.farm.finish(id));
    sleep(secs(2)).await;
    rig.proxy.start_again().await;
    for (id, style) in (JOB..).zip(styles) {
        assert_eq!(style.worker(&rig.proxy).ask(id).await, Answer::Done, "{style:?}");
    }
}

#[tokio::test]
async fn a_restored_operation_takes_the_budget_of_the_new_config() {
    let mut rig = Rig::start("default: 10m").await;
    let before = rig.launch(Style::ProxmoxPoll, JOB).await;
    assert!(rig.proxy.terminate().await.success());
    rig.proxy.rewrite(&rig.config("default: 11m"));
    rig.proxy.start_again().await;

    let mut after = Style::ProxmoxPoll.worker(&rig.proxy);
    assert_eq!(after.ask(JOB).await, Answer::Running);
    assert_same_instant(deadline(&after), deadline(&before) + secs(60));
}
