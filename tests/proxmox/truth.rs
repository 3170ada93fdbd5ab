//! What really happened comes before the deadline.

use tokio::time::sleep;

use crate::calls::*;
use crate::support::check::*;
use crate::support::pve::{Fault, Job, Pace, Route};
use crate::support::rig::Rig;

#[tokio::test]
async fn a_task_that_finished_after_the_last_poll_is_reported_as_finished() {
    let rig = Rig::stuck(Job::Shutdown, "default: 3s").await;
    let task = begin(&rig.client(), &vm("/status/shutdown")).await;
    assert_running(&poll_once(&rig.client(), &task).await);
    rig.pve.finish_tasks();
    sleep(secs(4)).await;

    assert_succeeded(&poll_once(&rig.client(), &task).await);
    assert_eq!(rig.client().get(&vm("/status/current")).await.json()["data"]["status"], "stopped");
    assert_eq!(rig.pve.count(Route::TASK_STOP), 0);
    assert_eq!(rig.proxy.metric("deadlined_cuts_total", &[]).await, 0.0);
}

#[tokio::test]
async fn a_task_that_failed_keeps_its_own_error() {
    let rig = Rig::start("default: 1s").await;
    rig.pve.pace(Job::Start, Pace::FailsAfter(millis(500), "QEMU exited with code 1"));
    let task = begin(&rig.client(), &vm("/status/start")).await;
    sleep(secs(2)).await;
    let reply = poll_once(&rig.client(), &task).await;
    assert_eq!(reply.json()["data"]["exitstatus"], "QEMU exited with code 1", "{reply:?}");
}

#[tokio::test]
async fn a_poll_that_is_open_at_the_deadline_has_its_grace() {
    let rig = Rig::start("default: 1s, grace: 10s").await;
    rig.pve.inject(Route::TASK_POLL, 1, Fault::Delay(secs(2)));
    assert_succeeded(&run(&rig.client(), &vm("/status/start"), "").await);
}

#[tokio::test]
async fn a_599_past_the_deadline_does_not_hide_a_finished_task() {
    let rig = Rig::start("default: 1s, grace: 10s").await;
    let task = begin(&rig.client(), &vm("/status/start")).await;
    sleep(secs(2)).await;
    rig.pve.inject(Route::TASK_POLL, 1, Fault::TOO_MANY_REDIRECTIONS);
    assert_succeeded(&poll_once(&rig.client(), &task).await);
}

#[tokio::test]
async fn a_task_that_finishes_after_its_cut_is_then_reported_as_finished() {
    let rig = Rig::stuck(Job::Start, "default: 1s").await;
    let task = begin(&rig.client(), &vm("/status/start")).await;
    cut(&wait(&rig.client(), &task).await);
    cut(&poll_once(&rig.client(), &task).await);
    rig.pve.finish_tasks();
    assert_succeeded(&poll_once(&rig.client(), &task).await);
}

#[tokio::test]
async fn a_task_that_nobody_waits_for_is_not_stopped() {
    let rig = Rig::stuck(Job::Shutdown, "default: 1s, grace: 100ms").await;
    let task = begin(&rig.client(), &vm("/status/shutdown")).await;
    sleep(secs(1) + SLACK).await;
    assert_eq!(rig.pve.running_tasks(), [task]);
}

#[tokio::test]
async fn an_answer_that_came_while_the_proxy_was_stopped_is_delivered() {
    let rig = Rig::start("default: 1s, grace: 4s").await;
    let task = begin(&rig.client(), &vm("/status/start")).await;
    sleep(secs(2)).await;
    rig.pve.inject(Route::TASK_POLL, 1, Fault::Delay(secs(3)));
    let stall = async {
        eventually("the poll is sent", async || rig.pve.count(Route::TASK_POLL) == 1).await;
        rig.proxy.signal("STOP").await;
        sleep(secs(5) + SLACK).await;
        rig.proxy.signal("CONT").await;
    };
    let client = rig.client();
    assert_succeeded(&tokio::join!(poll_once(&client, &task), stall).0);
}
