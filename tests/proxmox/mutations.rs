//! A mutation is sent at most once and is seen through to its reply.

use std::time::Instant;

use tokio::time::sleep;

use crate::calls::*;
use crate::support::check::*;
use crate::support::pve::{Fault, Job, Route};
use crate::support::replay::{Bpg, Telmate};
use crate::support::rig::{Rig, VMID};

fn lost_answers() -> [Fault; 9] {
    [
        Fault::ResetBeforeActing,
        Fault::ResetAfterActing,
        Fault::Truncated,
        Fault::Silence,
        Fault::StatusAfterActing(502, "Bad Gateway"),
        Fault::StatusAfterActing(504, "Gateway Timeout"),
        Fault::StatusAfterActing(596, "Connection timed out"),
        Fault::StatusAfterActing(597, "Broken pipe"),
        Fault::StatusAfterActing(599, "Too many redirections"),
    ]
}

#[tokio::test]
async fn a_lost_answer_is_an_unknown_outcome_and_no_provider_sends_the_create_again() {
    let rig = Rig::start("default: 2s, read: 2s").await;
    let (bpg, telmate) = (Bpg::new(&rig.client()), Telmate::new(&rig.client()));
    for (n, fault) in (0..).zip(lost_answers()) {
        rig.pve.inject(Route::CREATE, 2, fault.clone());
        for outcome in <[_; 2]>::from(tokio::join!(bpg.create(200 + n), telmate.create(300 + n))) {
            let error = outcome.expect_err(&format!("{fault:?} passed for a success"));
            assert_says(&error, &["deadlined: ", "outcome is unknown"]);
        }
        assert_eq!(rig.pve.count(Route::CREATE), 2 * (n as usize + 1), "{fault:?}");
    }
}

#[tokio::test]
async fn put_and_delete_are_not_taken_for_safe_to_repeat() {
    let rig = Rig::start("default: 1m").await;
    for (route, target) in [(Route::RECONFIGURE, vm("/config")), (Route("DELETE", "/1301"), vm(""))]
    {
        // A pooled connection is where an HTTP client would retry by itself.
        assert_eq!(rig.client().get(VERSION).await.status, 200);
        rig.pve.inject(route, 1, Fault::ResetBeforeActing);
        assert_says(own_error(&rig.client().send(route.0, &target, "").await), &["is unknown"]);
        assert_eq!(rig.pve.count(route), 1);
    }
}

#[tokio::test]
async fn telmates_repeats_of_a_power_call_with_an_unknown_outcome_are_not_sent() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.inject(Route::SHUTDOWN, 1, Fault::ResetAfterActing);
    let error = Telmate::new(&rig.client()).power(VMID, "shutdown").await.unwrap_err();
    assert_says(&error, &["outcome is unknown"]);
    assert_eq!(rig.pve.count(Route::SHUTDOWN), 1);
}

#[tokio::test]
async fn a_mutation_that_never_left_says_so() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.close_port();
    let reply = rig.client().post(&vm("/status/start"), "").await;
    assert_says(own_error(&reply), &["not sent"]);
    assert_omits(&reply.reason, &["unknown"]);
}

#[tokio::test]
async fn a_redirect_of_a_mutation_is_passed_on_and_points_at_the_proxy() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.inject(Route::START, 1, Fault::RedirectLoop);
    let reply = rig.client().post(&vm("/status/start"), "").await;

    assert_eq!(reply.status, 307);
    let origin = format!("https://{}", rig.proxy.address("pve"));
    assert_eq!(reply.header("Location").trim_start_matches(&origin), vm("/status/start"));
    assert_eq!(rig.pve.count(Route::START), 1);
}

#[tokio::test]
async fn a_slow_mutation_gets_at_least_the_read_budget() {
    let rig = Rig::start("default: 1s, grace: 100ms, read: 1m").await;
    rig.pve.inject(Route::RECONFIGURE, 1, Fault::Delay(secs(3)));
    assert_eq!(rig.client().send("PUT", &vm("/config"), "cores=2").await.status, 200);
}

#[tokio::test]
async fn a_mutation_works_after_proxmox_has_closed_its_idle_connections() {
    let rig = Rig::start("default: 1m").await;
    assert_eq!(rig.client().get(VERSION).await.status, 200);
    sleep(millis(5000)).await;
    assert_succeeded(&run(&rig.client(), &vm("/status/stop"), "").await);
}

#[tokio::test]
async fn the_task_is_tracked_even_if_the_client_hangs_up_before_the_reply() {
    let rig = Rig::stuck(Job::Shutdown, "default: 5s").await;
    rig.pve.inject(Route::SHUTDOWN, 1, Fault::Delay(secs(1)));
    let client = rig.client();
    let start = Instant::now();
    let mut wire = client.connect().await.unwrap();
    wire.write(&client.request("POST", &vm("/status/shutdown"), "")).await.unwrap();
    eventually("the shutdown arrives", async || rig.pve.count(Route::SHUTDOWN) == 1).await;
    drop(wire);
    sleep(SLACK).await;

    cut(&wait(&client, &rig.pve.running_tasks()[0]).await);
    assert_took(start.elapsed(), secs(5));
    // A task first seen in a poll would have been left running.
    rig.await_stopped_tasks(1).await;
}
