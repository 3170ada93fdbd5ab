//! Which requests share a clock, and which budget it gets.

use tokio::time::sleep;

use crate::calls::*;
use crate::support::check::*;
use crate::support::pve::{Guest, Job, Pace, Power, Route};
use crate::support::replay::{Bpg, Telmate, vm_path};
use crate::support::rig::{Rig, VMID};

#[tokio::test]
async fn shutdown_reconfigure_and_start_are_cut_as_one_update() {
    let rig = Rig::start("default: 1m, update: 5s").await;
    rig.pve.pace(Job::Shutdown, Pace::Takes(secs(3)));
    rig.pve.pace(Job::Start, Pace::Takes(secs(4)));
    let (outcome, elapsed) = timed(Bpg::new(&rig.client()).update(VMID)).await;

    assert_says(&outcome.unwrap_err(), &["deadlined: ", "VM 1301", "exceeded its 5s budget"]);
    assert_took(elapsed, secs(5));
    let ids = [Route::SHUTDOWN, Route::RECONFIGURE, Route::START]
        .map(|step| rig.pve.received(step)[0].headers.get("X-Operation-Id").unwrap().to_owned());
    assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
}

#[tokio::test]
async fn an_update_that_fits_is_left_alone() {
    let rig = Rig::start("default: 10s").await;
    rig.pve.pace(Job::Shutdown, Pace::Takes(secs(1)));
    rig.pve.pace(Job::Start, Pace::Takes(secs(1)));
    Bpg::new(&rig.client()).update(VMID).await.unwrap();
    assert_eq!(rig.pve.power(VMID), Some(Power::Running));
}

#[tokio::test]
async fn fifty_quick_snapshots_never_add_up_to_a_timeout() {
    let rig = Rig::start("default: 3s").await;
    // Long enough for each to be seen running, which is when a cut could come.
    rig.pve.pace(Job::Snapshot, Pace::Takes(millis(150)));
    let client = rig.client();
    let ((), elapsed) = timed(async {
        for n in 0..50 {
            assert_succeeded(&run(&client, &vm("/snapshot"), &format!("snapname=s{n}")).await);
        }
    })
    .await;
    assert!(elapsed > secs(6));
    assert_eq!(rig.pve.count(Route::SNAPSHOT), 50);
}

#[tokio::test]
async fn the_delete_after_a_shutdown_has_a_clock_of_its_own() {
    let rig = Rig::start("default: 4s").await;
    rig.pve.pace(Job::Shutdown, Pace::Takes(millis(2500)));
    rig.pve.pace(Job::Destroy, Pace::Takes(millis(2500)));
    Bpg::new(&rig.client()).destroy(VMID).await.unwrap();
    assert_eq!(rig.pve.power(VMID), None);
}

#[tokio::test]
async fn a_stuck_create_is_cut_at_the_create_budget_and_sent_once() {
    let rig = Rig::stuck(Job::Create, "default: 1m, create: 2s").await;
    let (bpg, telmate) = (Bpg::new(&rig.client()), Telmate::new(&rig.client()));
    let (first, second) = tokio::join!(timed(bpg.create(200)), timed(telmate.create(201)));
    for (vmid, (outcome, elapsed)) in [(200, first), (201, second)] {
        assert_says(&outcome.unwrap_err(), &[&format!("create of VM {vmid} exceeded its 2s")]);
        assert_took(elapsed, BUDGET);
    }
    assert_eq!(rig.pve.count(Route::CREATE), 2);
}

#[tokio::test]
async fn a_long_step_with_its_own_rule_is_not_charged_to_the_operation() {
    let rig = Rig::start("default: 3s, rules: [{ match: { action: clone }, budget: 1m }]").await;
    rig.pve.pace(Job::Clone, Pace::Takes(secs(4)));
    rig.pve.pace(Job::Start, Pace::Takes(secs(1)));
    let bpg = Bpg::new(&rig.client());
    bpg.clone_vm(VMID, 200).await.unwrap();
    bpg.start(200).await.unwrap();
    assert_eq!(rig.pve.power(200), Some(Power::Running));
}

#[tokio::test]
async fn a_clone_belongs_to_the_new_vm() {
    let rules = "default: 1m, rules: [{ match: { resource: qemu/200 }, budget: 2s }]";
    let rig = Rig::stuck(Job::Clone, rules).await;
    let error = Bpg::new(&rig.client()).clone_vm(VMID, 200).await.unwrap_err();
    assert_says(&error, &["clone of VM 200 exceeded its 2s budget (rule 1"]);
}

#[tokio::test]
async fn the_first_matching_rule_wins() {
    let rules = r#"default: 2s, rules: [
        { match: { resource: "qemu/90*" }, budget: none },
        { match: { upstream: pve, resource: "qemu/9*" }, budget: 1s }]"#;
    let rig = Rig::start(rules).await;
    rig.pve.pace(Job::Start, Pace::Takes(secs(5)));
    let start = async |vmid| {
        rig.pve.add(vmid, Guest::vm());
        run(&rig.client(), &vm_path(vmid, "/status/start"), "").await
    };
    let (unlimited, ruled, default) = tokio::join!(start(900), start(910), start(100));
    assert_succeeded(&unlimited);
    assert_says(cut(&ruled), &["1s budget (rule 2"]);
    assert_says(cut(&default), &["2s budget"]);
}

#[tokio::test]
async fn a_slow_poller_is_cut_at_its_first_poll_past_the_deadline() {
    let rig = Rig::stuck(Job::Start, "default: 2s").await;
    let task = begin(&rig.client(), &vm("/status/start")).await;
    sleep(BUDGET + millis(200)).await;
    assert_says(cut(&poll_once(&rig.client(), &task).await), &["exceeded its 2s budget"]);
}

#[tokio::test]
async fn observe_mode_cuts_and_stops_nothing() {
    let rig = Rig::with_config("mode: observe\nbudgets: { default: 1s }").await;
    rig.pve.pace(Job::Shutdown, Pace::Takes(secs(3)));
    Bpg::new(&rig.client()).shutdown(VMID).await.unwrap();
    assert_eq!(rig.pve.count(Route::TASK_STOP), 0);
    assert_eq!(rig.proxy.event("wait overdue").await["resource"], "qemu/1301");
}
