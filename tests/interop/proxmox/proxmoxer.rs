//! proxmoxer, with a ticket.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::assert_shutdowns_stopped_after;
use crate::programs::{fixture, installed, run};
use crate::support::check::*;
use crate::support::proxy::Proxy;
use crate::support::pve::{Fault, Guest, Job, PASSWORD, Pace, Power, Pve, Route, USER};
use crate::support::rig::{Rig, VMID};
use crate::support::sidecar::Workspace;

fn script(proxy: &Proxy) -> Command {
    let mut python = proxy.shell(installed("venv/bin/python"));
    python.arg(fixture("proxmox/tasks.py"));
    python.env("PROXMOX_USER", USER).env("PROXMOX_PASSWORD", PASSWORD);
    python
}

#[tokio::test]
async fn a_stuck_shutdown_is_cut_alike_on_every_run() {
    let rig = Rig::stuck(Job::Shutdown, "default: 3s").await;
    for _ in 0..2 {
        let output = run(script(&rig.proxy).arg("status/shutdown")).await.unwrap_err();
        assert_says(&output, &["408", "deadlined: shutdown of VM 1301 exceeded its 3s budget"]);
    }
    assert_shutdowns_stopped_after(&rig, 2, secs(3)).await;
}

#[tokio::test]
async fn an_endpoint_in_the_script_itself_is_cut_under_run() {
    let (workspace, pve) = (Workspace::new(), Pve::start());
    pve.add(VMID, Guest::vm().running());
    pve.pace(Job::Shutdown, Pace::Stuck);
    let (port, script) = (pve.address().port().to_string(), include_str!("fixed.py"));
    workspace.write(
        "fixed.py",
        &script.replace("PORT", &port).replace("USER", USER).replace("PASSWORD", PASSWORD),
    );
    let flags = format!(
        "--budget 3s --proxmox https://localhost:{port} --ca-file {}",
        pve.ca_file().display()
    );
    let output = run(workspace.run(&flags).arg(installed("venv/bin/python")).arg("fixed.py")).await;
    let cut = "shutdown of VM 1301 exceeded its 3s budget";
    assert_says(&output.unwrap_err(), &["ResourceException: 408", &format!("cut:\n  - {cut}")]);
    let ([shutdown], [stop]) =
        (&pve.received(Route::SHUTDOWN)[..], &pve.received(Route::TASK_STOP)[..])
    else {
        panic!("one shutdown, stopped once")
    };
    println!("stopped after {:?}", stop.at - shutdown.at);
    // The proxy's clock started a moment before Proxmox saw the request.
    assert_took(stop.at - shutdown.at, millis(2500));
}

#[tokio::test]
async fn three_steps_are_cut_as_one_update() {
    let rig = Rig::start("default: 6s").await;
    rig.pve.pace(Job::Shutdown, Pace::Takes(secs(2)));
    rig.pve.pace(Job::Config, Pace::Takes(secs(1)));
    rig.pve.pace(Job::Start, Pace::Takes(secs(5)));
    let steps = ["status/shutdown", "config?cores=4", "status/start"];
    let output = run(script(&rig.proxy).args(steps)).await.unwrap_err();
    assert_says(&output, &["shutdown: OK", "config: OK", "exceeded its 6s budget"]);
}

#[tokio::test]
async fn fifty_snapshots_are_not() {
    let rig = Rig::start("default: 3s").await;
    rig.pve.pace(Job::Snapshot, Pace::Takes(millis(100)));
    let steps = (0..50).map(|n| format!("snapshot?snapname=s{n}"));
    let output = run(script(&rig.proxy).args(steps).env("POLL_INTERVAL", "0.05")).await.unwrap();
    assert_eq!(output.matches("snapshot: OK").count(), 50);
}

#[tokio::test]
async fn a_599_and_a_reset_are_invisible() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.inject(Route::TASK_POLL, 1, Fault::TOO_MANY_REDIRECTIONS);
    rig.pve.inject(Route::TASK_POLL, 1, Fault::ResetBeforeActing);
    run(script(&rig.proxy).arg("status/shutdown")).await.unwrap();
    assert_eq!((rig.pve.count(Route::SHUTDOWN), rig.pve.count(Route::TASK_POLL)), (1, 3));
}

async fn shutdown_through_an_outage(request_timeout: &str) -> Result<String, String> {
    let rig = Rig::start("default: 1m").await;
    rig.pve.pace(Job::Shutdown, Pace::Takes(secs(5)));
    let mut script = script(&rig.proxy);
    script.arg("status/shutdown").env("REQUEST_TIMEOUT", request_timeout);
    let outage = async {
        eventually("a poll", async || rig.pve.count(Route::TASK_POLL) > 0).await;
        rig.pve.outage(secs(10)).await;
    };
    tokio::join!(run(&mut script), outage).0
}

#[tokio::test]
async fn a_ten_second_outage_is_invisible_once_the_request_timeout_is_raised() {
    assert_says(&shutdown_through_an_outage("30").await.unwrap(), &["shutdown: OK"]);
}

#[tokio::test]
async fn a_ten_second_outage_outlasts_the_default_request_timeout() {
    assert_says(&shutdown_through_an_outage("5").await.unwrap_err(), &["Read timed out"]);
}

#[tokio::test]
async fn a_redirect_loop_and_a_silent_upstream_end_in_a_clean_error() {
    for (fault, cause) in [(Fault::RedirectLoop, "redirect"), (Fault::Silence, "3s budget")] {
        let rig = Rig::start("default: 3s, grace: 2s").await;
        rig.pve.inject_forever(Route::TASK_POLL, fault);
        let output = run(script(&rig.proxy).arg("status/start")).await.unwrap_err();
        assert_says(output.lines().last().unwrap(), &["ResourceException", "deadlined: ", cause]);
        assert_eq!(rig.pve.count(Route::START), 1);
    }
}

#[tokio::test]
async fn a_task_that_finished_between_two_polls_is_reported_as_finished() {
    let rig = Rig::start("default: 6s").await;
    rig.pve.pace(Job::Shutdown, Pace::Takes(secs(5)));
    run(script(&rig.proxy).arg("status/shutdown").env("POLL_INTERVAL", "7")).await.unwrap();
    assert_eq!(rig.pve.count(Route::TASK_POLL), 2);
    assert_eq!(rig.pve.power(VMID), Some(Power::Stopped));
}

/// fakepve was written by others, so it does not share the simulator's beliefs about Proxmox.
#[tokio::test]
async fn against_fakepve_force_off_works_and_a_stuck_shutdown_is_cut() {
    let mut fakepve = Command::new(installed("venv/bin/python"))
        .args(["-m", "fakepve", "--host", "127.0.0.1", "--port", "0", "--password", PASSWORD])
        .arg(fixture("proxmox/fakepve.json"))
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(fakepve.stdout.take().unwrap()).lines();
    let line = tokio::time::timeout(secs(60), lines.next_line()).await.unwrap().unwrap();
    let url = line.as_deref().and_then(|line| line.rsplit(' ').next()).expect("fakepve starts");
    let proxy = Proxy::start(&format!(
        "budgets:
  default: 1m
  rules: [{{ match: {{ action: shutdown }}, budget: 8s, on_expiry: force_off }}]
upstreams:
  pve: {{ kind: proxmox, listen: '127.0.0.1:0', url: '{url}', insecure: true }}"
    ))
    .await;

    // The cut comes last, because fakepve does not really stop a task.
    let steps =
        ["status/shutdown?forceStop=1&timeout=600", "status/start", "status/shutdown?timeout=600"];
    let output = run(script(&proxy).args(steps)).await.unwrap_err();
    assert_says(
        &output,
        &["shutdown: OK", "start: OK", "deadlined: shutdown of VM 1301 exceeded its 8s budget"],
    );
}
