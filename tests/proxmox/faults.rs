//! Reads and waits when Proxmox or the network misbehaves.

use crate::calls::*;
use crate::support::check::*;
use crate::support::pve::{Fault, Job, Pace, Pve, Route};
use crate::support::replay::{Bpg, Telmate};
use crate::support::rig::{Rig, VMID};

#[tokio::test]
async fn a_poll_rides_out_each_passing_fault() {
    let rig = Rig::stuck(Job::Start, "default: 1m").await;
    let task = begin(&rig.client(), &vm("/status/start")).await;
    let faults = [
        Fault::TOO_MANY_REDIRECTIONS,
        Fault::Status(595, "Connection refused"),
        Fault::Status(596, "Connection timed out"),
        Fault::Status(502, "Bad Gateway"),
        Fault::Status(503, "Service Unavailable"),
        Fault::ResetBeforeActing,
        Fault::Truncated,
    ];
    for fault in &faults {
        rig.pve.inject(Route::TASK_POLL, 1, fault.clone());
        assert_running(&poll_once(&rig.client(), &task).await);
    }
    assert_eq!(rig.pve.count(Route::TASK_POLL), 2 * faults.len());
    assert_eq!(rig.proxy.metric("deadlined_retries_total", &[]).await, faults.len() as f64);
    assert!(rig.proxy.metric("deadlined_upstream_errors_total", &[]).await > 0.0);
}

#[tokio::test]
async fn a_ten_second_outage_in_mid_wait_is_invisible() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.pace(Job::Shutdown, Pace::Takes(secs(5)));
    let bpg = Bpg::new(&rig.client());
    let (outcome, ()) = tokio::join!(bpg.destroy(VMID), async {
        eventually("a poll", async || rig.pve.count(Route::TASK_POLL) > 0).await;
        rig.pve.outage(secs(10)).await;
    });
    outcome.unwrap();
    assert_eq!(rig.pve.power(VMID), None);
    assert_eq!(rig.pve.count(Route::SHUTDOWN), 1);
}

#[tokio::test]
async fn a_fault_that_lasts_to_the_deadline_is_named_in_the_cut() {
    let rig = Rig::stuck(Job::Start, "default: 2s, grace: 500ms").await;
    rig.pve.inject_forever(Route::TASK_POLL, Fault::TOO_MANY_REDIRECTIONS);
    let (outcome, elapsed) = timed(Bpg::new(&rig.client()).start(VMID)).await;
    assert_says(&outcome.unwrap_err(), &["exceeded its 2s budget", "599"]);
    assert_took(elapsed, BUDGET);
    let polls = rig.pve.count(Route::TASK_POLL);
    assert!((2..30).contains(&polls), "{polls} polls is no back-off");
}

#[tokio::test]
async fn an_outage_longer_than_its_limit_ends_the_wait() {
    let rig = Rig::stuck(Job::Start, "default: 1m, outage: 2s").await;
    let task = begin(&rig.client(), &vm("/status/start")).await;
    rig.pve.close_port();
    let (reply, elapsed) = timed(poll_once(&rig.client(), &task)).await;
    assert_says(&own_error(&reply).to_lowercase(), &["refused"]);
    assert_took(elapsed, secs(2));
}

#[tokio::test]
async fn a_redirect_loop_in_a_wait_ends_in_an_error_that_names_it() {
    let rig = Rig::stuck(Job::Create, "default: 2s, grace: 500ms").await;
    rig.pve.inject_forever(Route::TASK_POLL, Fault::RedirectLoop);
    let (outcome, elapsed) = timed(Telmate::new(&rig.client()).create(200)).await;
    assert_says(&outcome.unwrap_err(), &["deadlined: ", "redirect"]);
    assert_took(elapsed, BUDGET);
}

#[tokio::test]
async fn a_redirect_loop_in_a_plain_read_ends_in_an_error_that_names_it() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.inject_forever(Route::VERSION, Fault::RedirectLoop);
    assert_says(own_error(&rig.client().get(VERSION).await), &["redirect"]);
    assert!(rig.pve.count(Route::VERSION) < 50);
}

#[tokio::test]
async fn a_redirect_within_the_upstream_is_followed() {
    let rig = Rig::start("default: 1m").await;
    for location in [VERSION.to_owned(), rig.pve.url() + VERSION] {
        rig.pve.inject(Route("GET", "/nodes"), 1, Fault::RedirectTo(location));
        let reply = rig.client().get("/api2/json/nodes").await;
        assert_eq!(reply.json()["data"]["release"], "9.0", "{reply:?}");
    }
}

#[tokio::test]
async fn a_redirect_to_another_origin_is_not_followed() {
    let (rig, elsewhere) = (Rig::start("default: 1m").await, Pve::start());
    let location = elsewhere.url() + VERSION;
    rig.pve.inject(Route::VERSION, 1, Fault::RedirectTo(location.clone()));
    assert_eq!(rig.client().get(VERSION).await.header("Location"), location);
    assert_eq!(elsewhere.requests().len(), 0);
}

#[tokio::test]
async fn a_silent_poll_is_cut_at_the_deadline_and_its_grace() {
    let rig = Rig::stuck(Job::Start, "default: 2s, grace: 1s").await;
    rig.pve.inject_forever(Route::TASK_POLL, Fault::Silence);
    let (reply, elapsed) = timed(run(&rig.client(), &vm("/status/start"), "")).await;
    assert_says(cut(&reply), &["exceeded its 2s budget"]);
    assert_took(elapsed, BUDGET + secs(1));
}

#[tokio::test]
async fn a_silent_read_is_cut_at_the_read_budget() {
    let rig = Rig::start("default: 1m, read: 2s").await;
    rig.pve.inject(Route::VERSION, 1, Fault::Silence);
    let (reply, elapsed) = timed(rig.client().get(VERSION)).await;
    assert_says(cut(&reply), &["2s"]);
    assert_took(elapsed, BUDGET);
    assert_eq!(rig.client().get(VERSION).await.status, 200);
}

#[tokio::test]
async fn a_plain_read_gets_two_retries_and_then_proxmoxs_own_reply() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.inject(Route::VERSION, 2, Fault::TOO_MANY_REDIRECTIONS);
    assert_eq!(rig.client().get(VERSION).await.status, 200);

    rig.pve.inject_forever(Route::VERSION, Fault::TOO_MANY_REDIRECTIONS);
    let reply = rig.client().get(VERSION).await;
    assert_eq!((reply.status, reply.reason.as_str()), (599, "Too many redirections"));
    assert_eq!(rig.pve.count(Route::VERSION), 6);
}

#[tokio::test]
async fn a_plain_read_and_an_unsent_mutation_outlast_an_outage_that_their_client_would_have() {
    for (method, path) in [("GET", VERSION.to_owned()), ("POST", vm("/status/shutdown"))] {
        let rig = Rig::start("default: 1m").await;
        rig.pve.close_port();
        tokio::task::yield_now().await;
        let retries = async || rig.proxy.metric("deadlined_retries_total", &[]).await;
        let client = rig.client();
        let (reply, ()) = tokio::join!(client.send(method, &path, ""), async {
            eventually("a third retry", async || retries().await > 2.0).await;
            rig.pve.open_port();
        });
        assert_eq!((reply.status, rig.pve.requests().len()), (200, 1), "{reply:?}");
    }
}

#[tokio::test]
async fn an_unreachable_proxmox_never_reads_as_a_vm_that_is_gone() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.close_port();
    assert_says(&own_error(&rig.client().get(&vm("/config")).await).to_lowercase(), &["refused"]);
    assert_says(&Telmate::new(&rig.client()).destroy(VMID).await.unwrap_err(), &["deadlined: "]);
}
