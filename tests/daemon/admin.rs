//! The admin API, and `deadlined ops` as its client.

use std::process::Stdio;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;

use crate::rig::*;
use crate::support::check::*;
use crate::support::farm::{Answer, Style, Worker};
use crate::support::proxy::command;

/// A rig with one stuck start of VM 101, and that operation's id.
async fn stuck(budgets: &str) -> (Rig, Worker, String) {
    let rig = Rig::start(budgets).await;
    let worker = rig.launch(Style::ProxmoxPoll, JOB).await;
    let id = worker.operation.clone().unwrap();
    (rig, worker, id)
}

#[tokio::test]
async fn everything_but_health_and_metrics_needs_the_token() {
    let (rig, mut worker, id) = stuck("default: 10m").await;
    let (anyone, token, before) = (rig.proxy.admin(), admin_token(&rig.proxy), deadline(&worker));
    for open in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(anyone.get(open).await.status, 200, "{open}");
    }
    let wrong = ["", &token[1..], &format!("{token}0"), &"0".repeat(token.len())]
        .map(|token| anyone.with("Authorization", format!("Bearer {token}")));
    for client in wrong.iter().chain([&anyone]) {
        for (method, rest) in [
            ("GET", String::new()),
            ("GET", format!("/{id}")),
            ("POST", format!("/{id}/extend?by=1h")),
            ("POST", format!("/{id}/expire")),
        ] {
            let reply = client.send(method, &format!("/v1/operations{rest}"), "").await;
            assert_eq!(reply.status, 401, "{method} {rest}");
            assert_omits(&reply.text(), &[&id, "qemu"]);
        }
    }
    assert_eq!(worker.ask(JOB).await, Answer::Running);
    assert_eq!(deadline(&worker), before);
}

#[tokio::test]
async fn a_running_operation_is_listed_as_json_and_as_a_table_with_a_bar() {
    let (rig, worker, id) = stuck("default: 10m").await;
    let listing: Value = ops(&rig.proxy, &["--json"]).await.unwrap().parse().unwrap();
    let listed = &listing["operations"][0];
    let expected = json!({
        "id": id, "upstream": "proxmox", "kind": "update", "action": "start",
        "resource": "qemu/101", "outcome": null, "deadline": worker.deadline,
        "budget_seconds": 600.0, "setting": "budgets.default", "last_state": "running",
        "left_running": [],
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(listed.get(field), Some(value), "{field}");
    }
    assert_eq!(listing["total"], 1);

    let table = ops(&rig.proxy, &[]).await.unwrap();
    assert_says(&table, &[&id, "qemu/101", "[----------]", "of 10m", "running"]);
    rig.set_budgets("default: 100ms").await;
    assert_says(&ops(&rig.proxy, &[]).await.unwrap(), &["[##########]"]);
}

#[tokio::test]
async fn watch_shows_an_operation_that_begins_later() {
    let rig = Rig::start("default: 10m").await;
    let mut watch = command(rig.proxy.dir());
    watch.args(["ops", "--watch", "--state-dir", "state", "--admin"]);
    watch.arg(rig.proxy.address("admin").to_string()).stdout(Stdio::piped());
    let mut watch = watch.spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "no operations");
    rig.launch(Style::ProxmoxPoll, JOB).await;
    let shown = async { while !lines.next_line().await.unwrap().unwrap().contains("qemu/101") {} };
    timeout(secs(20), shown).await.expect("it is listed");
}

#[tokio::test]
async fn extend_saves_a_wait_and_outlasts_a_reload_and_a_restart() {
    let (mut rig, before, id) = stuck("default: 5s").await;
    ops(&rig.proxy, &["extend", &id, "10m"]).await.unwrap();
    rig.set_budgets("default: 1s").await;
    crash(&mut rig.proxy).await;

    let mut after = Style::ProxmoxPoll.worker(&rig.proxy);
    assert_eq!(after.ask(JOB).await, Answer::Running);
    assert_same_instant(deadline(&after), deadline(&before) - secs(4) + secs(600));
}

#[tokio::test]
async fn expire_cuts_every_kind_of_open_wait_and_no_other() {
    let rig = Rig::start("default: 10m").await;
    let mut spared = rig.launch(Style::ProxmoxPoll, JOB - 1).await;
    join_all((JOB..).zip(Style::ALL).map(async |(job, style)| {
        let mut worker = rig.launch(style, job).await;
        let (id, asked) = (worker.operation.clone().unwrap(), rig.farm.job(job).requests);
        let ((answer, ended), expired) =
            tokio::join!(async { (worker.wait(job).await, std::time::Instant::now()) }, async {
                eventually("it waits", async || rig.farm.job(job).requests > asked).await;
                ops(&rig.proxy, &["expire", &id]).await.unwrap();
                std::time::Instant::now()
            });
        assert_says(&cut(answer), &["expire", &id]);
        assert!(ended < expired + SLACK, "{style:?}");
    }))
    .await;
    assert_eq!(spared.ask(JOB - 1).await, Answer::Running);
}

#[tokio::test]
async fn show_gives_the_timeline_and_all_marks_what_a_cut_left_running() {
    let (mut rig, mut worker, id) = stuck("default: 10m").await;
    ops(&rig.proxy, &["extend", &id, "1m"]).await.unwrap();
    ops(&rig.proxy, &["expire", &id]).await.unwrap();
    cut(worker.wait(JOB).await);
    crash(&mut rig.proxy).await;

    let shown = operator(&rig.proxy).get(&format!("/v1/operations/{id}")).await.json();
    let events: Vec<_> =
        shown["timeline"].as_array().unwrap().iter().map(|it| &it["event"]).collect();
    assert_eq!(events, ["began", "extended", "expired", "cut"]);
    let task = shown["task"].as_str().unwrap();
    assert_eq!(shown["left_running"], json!([{ "resource": "qemu/101", "task": task }]));
    assert_says(&ops(&rig.proxy, &["show", &id]).await.unwrap(), &["extended", "by 1m", task]);
    assert_omits(&ops(&rig.proxy, &[]).await.unwrap(), &[&id]);
    let all = ops(&rig.proxy, &["--all"]).await.unwrap();
    assert_says(&all, &[&id, "LEFT RUNNING", &format!("qemu/101, task {task}")]);

    // A task that has been seen to end is nobody's worry any longer.
    rig.farm.finish(JOB);
    assert_eq!(Style::ProxmoxPoll.worker(&rig.proxy).ask(JOB).await, Answer::Done);
    assert_omits(&ops(&rig.proxy, &["--all"]).await.unwrap(), &["LEFT RUNNING"]);
}

#[tokio::test]
async fn a_mistaken_command_fails_with_its_cause() {
    let (mut rig, mut worker, id) = stuck("default: 10m").await;
    assert_says(&ops(&rig.proxy, &["extend", &id, "10"]).await.unwrap_err(), &["has no unit"]);
    let reply = operator(&rig.proxy).post(&format!("/v1/operations/{id}/extend?by=5M"), "").await;
    assert_eq!(reply.status, 400);
    assert_says(&ops(&rig.proxy, &["show", "nobody"]).await.unwrap_err(), &["no operation"]);
    rig.set_budgets("default: 1s").await;
    cut(worker.wait(JOB).await);
    assert_says(&ops(&rig.proxy, &["extend", &id, "1m"]).await.unwrap_err(), &["has ended"]);
    rig.proxy.kill().await;
    assert_says(&ops(&rig.proxy, &[]).await.unwrap_err(), &["no proxy answers"]);
}

#[tokio::test]
async fn an_id_that_two_callers_share_must_be_told_apart_by_its_key() {
    let rig = Rig::start("default: 10m").await;
    let named =
        |style: Style| Worker::new(style, style.client(&rig.proxy).with("X-Operation-Id", "a/b c"));
    let (mut one, mut other) = (named(Style::ProxmoxPoll), named(Style::KubernetesPoll));
    one.launch(JOB).await;
    other.launch(JOB + 1).await;
    let listed = operations(&rig.proxy, "").await;
    let key =
        listed.iter().find(|it| it["upstream"] == "proxmox").unwrap()["key"].as_str().unwrap();
    assert_says(&ops(&rig.proxy, &["expire", "a/b c"]).await.unwrap_err(), &[key]);

    ops(&rig.proxy, &["expire", key]).await.unwrap();
    cut(one.ask(JOB).await);
    assert_eq!(other.ask(JOB + 1).await, Answer::Running);
}

#[tokio::test]
async fn readiness_follows_the_upstream_and_health_does_not() {
    let rig = Rig::start("default: 10m").await;
    let admin = rig.proxy.admin();
    rig.farm.stop().await;
    // Each upstream keeps its last probe for a while, and one at start may have been in time.
    eventually("it names the upstream", async || {
        let reply = admin.get("/readyz").await;
        let is_named = |line: &str| line.starts_with("proxmox") && line.contains("refused");
        reply.status == 503 && reply.text().lines().any(is_named)
    })
    .await;
    assert_eq!(admin.get("/healthz").await.status, 200);
    rig.farm.restart(millis(0)).await;
    eventually("it is ready", async || admin.get("/readyz").await.status == 200).await;
}
