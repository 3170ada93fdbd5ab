//! Waits that are not task polls: the guest's status, its agent and its config lock.

use tokio::time::sleep;

use crate::calls::*;
use crate::support::check::*;
use crate::support::pve::{Agent, Job, OTHER_TOKEN, Pace, Power, Route};
use crate::support::replay::{Bpg, POLL_INTERVAL, poll};
use crate::support::rig::{Rig, VMID};

const INTERFACES: &str = "/agent/network-get-interfaces";

async fn without_agent(budgets: &str) -> Rig {
    let rig = Rig::start(budgets).await;
    rig.pve.edit(VMID, |guest| guest.agent = Agent::Missing);
    rig
}

async fn under_ha(pace: Pace, budgets: &str) -> Rig {
    let rig = Rig::start(budgets).await;
    rig.pve.edit(VMID, |guest| guest.ha = true);
    rig.pve.pace(Job::Shutdown, pace);
    rig
}

/// A VM that is still locked when the task that created it has ended.
async fn locked_after_create(budgets: &str) -> (Rig, Bpg) {
    let rig = Rig::start(budgets).await;
    let bpg = Bpg::new(&rig.client());
    bpg.create(200).await.unwrap();
    rig.pve.edit(200, |guest| guest.lock = Some("create"));
    (rig, bpg)
}

#[tokio::test]
async fn the_status_poll_after_an_ha_request_is_cut_and_a_plan_then_works() {
    let rig = under_ha(Pace::Stuck, "default: 2s").await;
    let bpg = Bpg::new(&rig.client());
    let (outcome, elapsed) = timed(bpg.destroy(VMID)).await;
    assert_says(&outcome.unwrap_err(), &["VM 1301 exceeded its 2s budget", "last state: running"]);
    assert_took(elapsed, BUDGET);

    assert_eq!(bpg.refresh(VMID).await.unwrap().unwrap()["status"], "running");
    assert_eq!(rig.pve.count(Route::TASK_STOP), 0);
}

#[tokio::test]
async fn an_ha_request_that_is_carried_out_in_time_passes() {
    let rig = under_ha(Pace::Takes(secs(2)), "default: 10s").await;
    Bpg::new(&rig.client()).destroy(VMID).await.unwrap();
    assert_eq!(rig.pve.power(VMID), None);
}

#[tokio::test]
async fn the_status_poll_is_cut_when_a_guest_is_off_again_after_its_start() {
    let rig = Rig::start("default: 2s").await;
    let (reply, elapsed) = timed(async {
        assert_succeeded(&run(&rig.client(), &vm("/status/start"), "").await);
        rig.pve.edit(VMID, |guest| guest.power = Power::Stopped);
        poll_while(&rig.client(), &vm("/status/current"), 200).await
    })
    .await;
    assert_says(cut(&reply), &["VM 1301", "last state: stopped"]);
    assert_took(elapsed, BUDGET);
}

#[tokio::test]
async fn watching_a_guest_that_has_reached_its_state_is_never_cut() {
    let rig = Rig::start("default: 1s").await;
    let owner = rig.client();
    let monitor = owner.with("Authorization", OTHER_TOKEN);
    assert_succeeded(&run(&owner, &vm("/status/start"), "").await);
    for _ in 0..20 {
        for client in [&owner, &monitor] {
            let reply = client.get(&vm("/status/current")).await;
            assert_eq!(reply.status, 200, "{reply:?}");
        }
        sleep(POLL_INTERVAL).await;
    }
}

#[tokio::test]
async fn bpgs_agent_wait_is_ended_with_a_403() {
    let rig = without_agent("default: 2s").await;
    let bpg = Bpg::new(&rig.client());
    let (outcome, elapsed) = timed(async {
        bpg.start(VMID).await.unwrap();
        bpg.wait_for_addresses(VMID).await
    })
    .await;
    assert_says(&outcome.unwrap_err(), &["HTTP 403: deadlined: ", "agent", "its 2s budget"]);
    assert_took(elapsed, BUDGET);
}

#[tokio::test]
async fn an_agent_wait_on_refresh_is_timed_from_its_first_poll() {
    let rig = without_agent("default: 1m, rules: [{ match: { action: agent }, budget: 2s }]").await;
    let (reply, elapsed) = timed(poll_while(&rig.client(), &vm(INTERFACES), 500)).await;
    assert_eq!(reply.status, 403);
    assert_says(own_error(&reply), &["2s budget (rule 1"]);
    assert_took(elapsed, BUDGET);

    rig.pve.edit(VMID, |guest| guest.agent = Agent::Answers);
    assert_eq!(rig.client().get(&vm(INTERFACES)).await.status, 200);
}

#[tokio::test]
async fn go_proxmoxs_agent_wait_is_ended_with_a_500_that_it_does_not_poll_through() {
    let rig = without_agent("default: 2s").await;
    let client = rig.client().with("User-Agent", "go-proxmox/dev");
    let reply = poll(async || {
        let reply = client.get(&vm(INTERFACES)).await;
        (!reply.reason.contains("QEMU guest agent is not running")).then_some(reply)
    })
    .await;
    assert_eq!(reply.status, 500);
    assert_says(own_error(&reply), &["exceeded its 2s budget"]);
}

#[tokio::test]
async fn an_agent_ping_is_cut_with_words_that_bpg_does_not_poll_through() {
    let rig = without_agent("default: 2s").await;
    let ping = async || Some(rig.client().post(&vm("/agent/ping"), "").await);
    let (reply, elapsed) = timed(poll(async || ping().await.filter(|it| it.status != 500))).await;
    assert_says(cut(&reply), &["agent", "exceeded its 2s budget"]);
    assert_took(elapsed, BUDGET);
}

#[tokio::test]
async fn the_config_lock_poll_is_overdue_but_not_cut() {
    let (rig, bpg) = locked_after_create("default: 2s").await;
    let (ignored_errors, ()) = tokio::join!(bpg.wait_for_unlock(200), async {
        assert_eq!(rig.proxy.event("wait overdue").await["resource"], "qemu/200");
        sleep(secs(1)).await;
        rig.pve.edit(200, |guest| guest.lock = None);
    });
    assert_eq!(ignored_errors, [""; 0]);
    assert_eq!(rig.proxy.events("wait overdue").len(), 1);
    assert_eq!(rig.proxy.metric("deadlined_overdue_total", &[]).await, 1.0);
    assert_eq!(rig.proxy.metric("deadlined_cuts_total", &[]).await, 0.0);
}

#[tokio::test]
async fn force_cuts_the_config_lock_poll_until_the_lock_is_gone() {
    let rule = "default: 1m, rules: [{ match: { resource: qemu/200 }, budget: 2s, force: true }]";
    let (rig, bpg) = locked_after_create(rule).await;
    let (ignored_errors, ()) = tokio::join!(bpg.wait_for_unlock(200), async {
        rig.proxy.event("operation cut").await;
        rig.pve.edit(200, |guest| guest.lock = None);
    });
    assert_says(&ignored_errors[0], &["HTTP 408", "exceeded its 2s budget (rule 1"]);
}
