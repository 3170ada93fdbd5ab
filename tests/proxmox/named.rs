//! Operations and runs that the client names in headers.

use std::time::{Instant, SystemTime};

use tokio::time::sleep;

use crate::calls::*;
use crate::support::check::*;
use crate::support::pve::{Guest, Job, OTHER_TOKEN, Pace, Route};
use crate::support::replay::{Telmate, vm_path};
use crate::support::rig::{Rig, VMID};

#[tokio::test]
async fn one_id_is_one_deadline_across_connections_and_vms() {
    let rig = Rig::stuck(Job::Start, "default: 5s").await;
    rig.pve.add(200, Guest::vm());
    let client = rig.client().with("X-Operation-Id", "deploy-7");
    let start = Instant::now();
    let first = client.post(&vm("/status/start"), "").await;
    sleep(SLACK).await;
    let second = run(&client, &vm_path(200, "/status/start"), "").await;

    assert_says(cut(&second), &["exceeded its 5s budget", "deploy-7"]);
    assert_took(start.elapsed(), secs(5));
    assert_eq!(second.header("X-Operation-Id"), "deploy-7");
    cut(&poll_once(&client, &upid(&first)).await);
}

#[tokio::test]
async fn another_caller_with_the_same_id_has_a_clock_of_its_own() {
    let rig = Rig::stuck(Job::Start, "default: 2s").await;
    let first = rig.client().with("X-Operation-Id", "deploy-7");
    let other_token = first.with("Authorization", OTHER_TOKEN);
    let other_run = first.with("X-Run-Id", "nightly");
    for caller in [first, other_token, other_run] {
        let (reply, elapsed) = timed(run(&caller, &vm("/status/start"), "")).await;
        cut(&reply);
        assert_took(elapsed, BUDGET);
    }
}

#[tokio::test]
async fn a_spent_operation_refuses_new_work_and_lets_clean_up_pass() {
    let rig = Rig::stuck(Job::Start, "default: 2s").await;
    rig.pve.pace(Job::Stop, Pace::Takes(millis(500)));
    let client = rig.client().with("X-Operation-Id", "deploy-7");
    cut(&run(&client, &vm("/status/start"), "").await);

    let refusal = client.post("/api2/json/nodes/pve1/qemu", "vmid=200").await;
    assert_says(cut(&refusal), &["not sent"]);
    assert_eq!(rig.pve.count(Route::CREATE), 0);
    assert_eq!(client.get(&vm("/config")).await.status, 200);
    assert_succeeded(&run(&client, &vm("/status/stop"), "").await);
}

#[tokio::test]
async fn the_timeout_header_replaces_the_configured_budgets() {
    let rig = Rig::start("default: 1s, rules: [{ match: { action: start }, budget: 1s }]").await;
    rig.pve.pace(Job::Start, Pace::Stuck);
    let client = rig.client().with("X-Operation-Id", "slow").with("X-Operation-Timeout", "3");
    let (reply, elapsed) = timed(async {
        let task = begin(&client, &vm("/status/start")).await;
        // It is read only when the operation opens.
        wait(&client.with("X-Operation-Timeout", "1h"), &task).await
    })
    .await;
    assert_says(cut(&reply), &["3s budget", "X-Operation-Timeout"]);
    assert_took(elapsed, secs(3));
}

#[tokio::test]
async fn the_timeout_header_is_capped() {
    let rig = Rig::stuck(Job::Start, "default: 1s, max: 2s").await;
    let client = rig.client().with("X-Operation-Id", "greedy").with("X-Operation-Timeout", "1h30m");
    let (reply, elapsed) = timed(run(&client, &vm("/status/start"), "")).await;
    assert_says(cut(&reply), &["2s budget"]);
    assert_took(elapsed, BUDGET);
}

#[tokio::test]
async fn an_inferred_operation_tells_both_sides_its_id_and_the_client_its_deadline() {
    let rig = Rig::stuck(Job::Start, "default: 10m").await;
    let before = SystemTime::now();
    let started = rig.client().post(&vm("/status/start"), "").await;
    let polled = poll_once(&rig.client(), &upid(&started)).await;

    let id = started.header("X-Operation-Id");
    assert_eq!(polled.header("X-Operation-Id"), id);
    for route in [Route::START, Route::TASK_POLL] {
        assert_eq!(rig.pve.received(route)[0].headers.get("X-Operation-Id"), Some(id));
    }
    let deadline = humantime::parse_rfc3339(polled.header("X-Operation-Deadline")).unwrap();
    // The header may be rounded down to a whole second.
    let ahead = deadline.duration_since(before).unwrap();
    assert!(ahead > secs(599) && ahead < secs(600) + SLACK, "{ahead:?}");
}

#[tokio::test]
async fn a_run_has_one_total_and_then_only_clean_up_passes() {
    let rig = Rig::stuck(Job::Start, "default: 1m").await;
    rig.pve.pace(Job::Create, Pace::Takes(SLACK));
    rig.pve.pace(Job::Destroy, Pace::Takes(millis(500)));
    let client = rig.client().with("X-Run-Id", "apply-42").with("X-Run-Timeout", "6s");
    let telmate = Telmate::new(&client);
    let (reply, elapsed) = timed(async {
        telmate.create(200).await.unwrap();
        run(&client, &vm("/status/start"), "").await
    })
    .await;
    assert_says(cut(&reply), &["6s budget", "X-Run-Timeout"]);
    assert_took(elapsed, secs(6));

    assert_says(&telmate.create(201).await.unwrap_err(), &["deadlined: ", "not sent"]);
    assert_eq!(rig.pve.count(Route::CREATE), 1);
    telmate.destroy(VMID).await.unwrap();
    assert_eq!(rig.pve.power(VMID), None);

    Telmate::new(&client.with("X-Run-Id", "apply-43")).create(201).await.unwrap();
}

#[tokio::test]
async fn a_malformed_header_is_refused_by_name() {
    let rig = Rig::start("default: 1m").await;
    let client = rig.client().with("X-Operation-Id", "op").with("X-Run-Id", "run");
    let long = "x".repeat(4000);
    for (header, value) in [
        ("X-Operation-Timeout", "soon"),
        ("X-Operation-Timeout", "-5"),
        ("X-Operation-Timeout", "5M"),
        ("X-Operation-Timeout", "does not exist"),
        ("X-Run-Timeout", "1.5.2h"),
        ("X-Operation-Id", "caf\u{e9}"),
        ("X-Run-Id", &long),
    ] {
        let reply = client.with(header, value).post(&vm("/status/start"), "").await;
        assert_says(own_error(&reply), &[header]);
        // bpg polls on through a 400, and never shows its text.
        assert_ne!(reply.status, 400);
    }
    assert_eq!(rig.pve.count(Route::START), 0);
}

#[tokio::test]
async fn an_id_cannot_make_an_error_read_as_gone() {
    let rig = Rig::stuck(Job::Start, "default: 1s").await;
    let client = rig.client().with("X-Operation-Id", "VM does not exist");
    let mut reply = client.post(&vm("/status/start"), "").await;
    // The id may be refused at once or be made harmless later.
    if reply.status == 200 {
        reply = wait(&client, &upid(&reply)).await;
    }
    own_error(&reply);
}
