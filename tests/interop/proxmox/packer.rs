//! Packer's `proxmox` builder: create, start, shut down, convert to a template.

use super::assert_shutdowns_stopped_after;
use crate::programs::{fixture, installed, run};
use crate::support::check::*;
use crate::support::pve::{Fault, Job, PASSWORD, Pace, Power, Route, USER};
use crate::support::rig::Rig;

/// The `vm_id` in `packer.json`.
const BUILT: u32 = 900;

async fn build(rig: &Rig) -> Result<String, String> {
    let mut packer = rig.proxy.shell(installed("bin/packer"));
    packer.args(["build", "-color=false"]).arg(fixture("proxmox/packer.json"));
    packer.env("PROXMOX_USERNAME", USER).env("PROXMOX_PASSWORD", PASSWORD);
    run(packer.env("CHECKPOINT_DISABLE", "1")).await
}

#[tokio::test]
async fn a_stuck_start_fails_after_one_budget_and_the_clean_up_passes() {
    let rig = Rig::stuck(Job::Start, "default: 3s").await;
    let output = build(&rig).await.unwrap_err();
    assert_says(&output, &["deadlined: start of VM 900 exceeded its 3s budget"]);
    assert_eq!(rig.pve.count(Route::START), 1);
    assert_eq!(rig.pve.power(BUILT), None);
}

#[tokio::test]
async fn a_stuck_shutdown_is_cut_alike_on_every_run_and_the_clean_up_passes() {
    let rig = Rig::stuck(Job::Shutdown, "default: 3s").await;
    for run in 1..=2 {
        let output = build(&rig).await.unwrap_err();
        // After each refused repeat it polls the first task again, which has been stopped by then.
        assert_says(&output, &["could not stop: received interrupt"]);
        assert_eq!(rig.proxy.events("operation cut").len(), run);
        assert_eq!(rig.pve.power(BUILT), None);
    }
    assert_shutdowns_stopped_after(&rig, 2, secs(3)).await;
}

#[tokio::test]
async fn create_and_start_are_cut_as_one_create() {
    let rig = Rig::start("default: 1m, create: 7s").await;
    rig.pve.pace(Job::Create, Pace::Takes(secs(3)));
    rig.pve.pace(Job::Start, Pace::Stuck);
    let output = build(&rig).await.unwrap_err();
    assert_says(&output, &["start of VM 900 exceeded its 7s budget (budgets.create"]);
}

#[tokio::test]
async fn a_599_a_reset_and_a_ten_second_outage_are_invisible() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.pace(Job::Create, Pace::Takes(secs(8)));
    rig.pve.inject(Route::TASK_POLL, 1, Fault::TOO_MANY_REDIRECTIONS);
    rig.pve.inject(Route::TASK_POLL, 1, Fault::ResetBeforeActing);
    let (output, ()) = tokio::join!(build(&rig), async {
        eventually("three polls", async || rig.pve.count(Route::TASK_POLL) >= 3).await;
        rig.pve.outage(secs(10)).await;
    });
    assert_says(&output.unwrap(), &["A template was created: 900"]);
    assert_eq!([Route::CREATE, Route::START].map(|route| rig.pve.count(route)), [1, 1]);
    assert_eq!(rig.pve.power(BUILT), Some(Power::Stopped));
}

#[tokio::test]
async fn a_start_whose_answer_is_lost_is_sent_once() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.inject(Route::START, 1, Fault::ResetAfterActing);
    // This version drops the error of a power POST, and goes on.
    build(&rig).await.unwrap();
    assert_eq!(rig.pve.count(Route::START), 1);
    assert_says(&rig.proxy.log(), &["start of VM 900 failed", "outcome is unknown"]);
}
