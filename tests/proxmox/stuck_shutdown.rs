//! A `terraform destroy` of a VM that ignores ACPI shutdown.

use crate::calls::*;
use crate::support::check::*;
use crate::support::pve::{Fault, Job, Power, Route, TOKEN};
use crate::support::replay::{Bpg, Telmate};
use crate::support::rig::{Rig, VMID};

const RULE: &str = "default: 1m, rules: [{ match: { action: shutdown }, budget: 2s }]";
const FORCE_OFF: &str =
    "default: 1m, rules: [{ match: { action: shutdown }, budget: 8s, on_expiry: force_off }]";

#[tokio::test]
async fn is_cut_at_its_budget_and_its_task_is_stopped() {
    let rig = Rig::stuck(Job::Shutdown, RULE).await;
    let (outcome, elapsed) = timed(Bpg::new(&rig.client()).destroy(VMID)).await;
    let error = outcome.unwrap_err();
    assert_took(elapsed, BUDGET);

    rig.await_stopped_tasks(1).await;
    assert_says(
        &error,
        &[
            "deadlined: shutdown of VM 1301 exceeded its 2s budget (rule 1)",
            "last state: running",
            &format!("stop requested for task {}", rig.pve.stopped_tasks()[0]),
            "force_off",
            "; operation ",
        ],
    );
    assert_eq!(rig.pve.received(Route::TASK_STOP)[0].headers.get("Authorization"), Some(TOKEN));
    assert_eq!(rig.pve.count(Route::SHUTDOWN), 1);
    assert_eq!(rig.pve.power(VMID), Some(Power::Running));
}

#[tokio::test]
async fn every_run_is_cut_after_the_same_time_and_a_plan_works_in_between() {
    let rig = Rig::stuck(Job::Shutdown, RULE).await;
    let bpg = Bpg::new(&rig.client());
    for run in 1..=3 {
        assert_eq!(bpg.refresh(VMID).await.unwrap().unwrap()["status"], "running");
        let (outcome, elapsed) = timed(bpg.destroy(VMID)).await;
        assert_says(&outcome.unwrap_err(), &["exceeded its 2s budget"]);
        assert_took(elapsed, BUDGET);
        assert_eq!(rig.pve.count(Route::SHUTDOWN), run);
    }
    rig.await_stopped_tasks(3).await;
}

#[tokio::test]
async fn a_599_on_the_way_does_not_change_the_ending() {
    let rig = Rig::stuck(Job::Shutdown, RULE).await;
    rig.pve.inject(Route::TASK_POLL, 2, Fault::TOO_MANY_REDIRECTIONS);
    let (outcome, elapsed) = timed(Bpg::new(&rig.client()).destroy(VMID)).await;
    assert_says(&outcome.unwrap_err(), &["HTTP 408", "exceeded its 2s budget"]);
    assert_took(elapsed, BUDGET);
}

#[tokio::test]
async fn the_next_mutation_waits_until_the_task_has_let_go_of_its_lock() {
    let rig = Rig::stuck(Job::Shutdown, RULE).await;
    rig.pve.slow_down_task_stops(secs(1));
    let client = rig.client();
    cut(&run(&client, &vm("/status/shutdown"), "").await);

    assert_succeeded(&run(&client, &vm("/status/stop"), "").await);
    let sent = |route| rig.pve.received(route)[0].at;
    assert!(sent(Route::STOP) >= sent(Route::TASK_STOP) + secs(1));
}

#[tokio::test]
async fn on_expiry_leave_keeps_the_task_and_so_its_lock() {
    let rule =
        "default: 1m, rules: [{ match: { action: shutdown }, budget: 2s, on_expiry: leave }]";
    let rig = Rig::stuck(Job::Shutdown, rule).await;
    let client = rig.client();
    assert_omits(cut(&run(&client, &vm("/status/shutdown"), "").await), &["stop requested"]);

    assert_says(&run(&client, &vm("/status/stop"), "").await.text(), &["can't lock file"]);
    assert_eq!(rig.pve.count(Route::TASK_STOP), 0);
}

#[tokio::test]
async fn force_off_lets_the_destroy_succeed_within_the_budget() {
    let rig = Rig::stuck(Job::Shutdown, FORCE_OFF).await;
    Bpg::new(&rig.client()).destroy(VMID).await.unwrap();

    assert_eq!(rig.pve.power(VMID), None);
    let shutdown = &rig.pve.received(Route::SHUTDOWN)[0];
    let timeout: u32 = shutdown.param("timeout").unwrap().parse().unwrap();
    assert!((1..8).contains(&timeout), "the guest got {timeout} s");
    assert_eq!(shutdown.param("forceStop").unwrap(), "1");
    assert_eq!(rig.pve.count(Route::TASK_STOP), 0);
}

#[tokio::test]
async fn force_off_never_adds_force_or_raises_a_timeout() {
    let rig = Rig::start(FORCE_OFF).await;
    let forms = ["timeout=1800", "forceStop=0&timeout=1800", "forceStop=1&timeout=1"];
    for form in forms {
        assert_succeeded(&run(&rig.client(), &vm("/status/shutdown"), form).await);
    }
    let bodies: Vec<_> = rig.pve.received(Route::SHUTDOWN).into_iter().map(|it| it.body).collect();
    assert_eq!(bodies, forms.map(str::as_bytes));
}

#[tokio::test]
async fn telmate_fails_after_one_budget_and_its_clean_up_passes() {
    let rig = Rig::stuck(Job::Shutdown, RULE).await;
    let telmate = Telmate::new(&rig.client());
    let (outcome, elapsed) = timed(telmate.power(VMID, "shutdown")).await;

    assert_says(&outcome.unwrap_err(), &["deadlined: shutdown of VM 1301 exceeded its 2s budget"]);
    assert_eq!(rig.pve.count(Route::SHUTDOWN), 1);
    // The library pauses for 2 s before each of its two repeats.
    assert_took(elapsed, BUDGET + secs(4));

    telmate.destroy(VMID).await.unwrap();
    assert_eq!(rig.pve.power(VMID), None);
}

#[tokio::test]
async fn telmates_next_run_gets_a_whole_budget() {
    let rig = Rig::stuck(Job::Shutdown, RULE).await;
    let telmate = Telmate::new(&rig.client());
    for run in 1..=2 {
        let (outcome, elapsed) = timed(telmate.power(VMID, "shutdown")).await;
        assert_says(&outcome.unwrap_err(), &["exceeded its 2s budget"]);
        assert_took(elapsed, BUDGET + secs(4));
        assert_eq!(rig.pve.count(Route::SHUTDOWN), run);
    }
}

#[tokio::test]
async fn a_repeat_by_any_other_client_is_a_new_attempt() {
    let rig = Rig::stuck(Job::Shutdown, RULE).await;
    let script = rig.client().with("User-Agent", "python-requests/2.32");
    for _ in 0..2 {
        let (reply, elapsed) = timed(run(&script, &vm("/status/shutdown"), "")).await;
        cut(&reply);
        assert_took(elapsed, BUDGET);
    }
}
