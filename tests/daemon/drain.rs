//! SIGTERM, readiness and the access log.

use futures_util::future::join_all;

use crate::rig::*;
use crate::support::check::*;
use crate::support::farm::{Answer, Fault, Style};
use crate::support::pve::{self, Route};
use crate::support::replay::vm_path;
use crate::support::rig::{Rig as PveRig, VMID};

#[tokio::test]
async fn sigterm_takes_no_new_connection_and_finishes_and_records_a_mutation_in_flight() {
    let mut rig = PveRig::stuck(pve::Job::Start, "default: 10m").await;
    rig.pve.inject(Route::START, 1, pve::Fault::Delay(SLACK));
    let (client, start) = (rig.client(), vm_path(VMID, "/status/start"));
    let (reply, ()) = tokio::join!(client.post(&start, ""), async {
        eventually("the mutation arrives", async || rig.pve.count(Route::START) == 1).await;
        rig.proxy.signal("TERM").await;
        let (_, elapsed) =
            timed(eventually("the port closes", async || client.connect().await.is_err())).await;
        assert!(elapsed < SLACK, "it closed only with the last request");
    });
    assert_eq!(reply.status, 200, "{reply:?}");
    assert!(rig.proxy.exit().await.success());

    rig.proxy.start_again().await;
    let restored = &operations(&rig.proxy, "").await[0];
    assert_eq!(restored["id"], reply.header("X-Operation-Id"));
    assert_eq!(restored["task"], reply.json()["data"]);
}

#[tokio::test]
async fn a_successor_waits_for_what_the_draining_proxy_has_yet_to_write() {
    let mut rig = PveRig::stuck(pve::Job::Start, "default: 10m").await;
    rig.pve.inject(Route::START, 1, pve::Fault::Delay(SLACK));
    let (client, start) = (rig.client(), vm_path(VMID, "/status/start"));
    let (reply, mut old) = tokio::join!(client.post(&start, ""), async {
        eventually("the mutation arrives", async || rig.pve.count(Route::START) == 1).await;
        rig.proxy.signal("TERM").await;
        eventually("the port closes", async || client.connect().await.is_err()).await;
        rig.proxy.succeed().await
    });
    assert!(old.wait().await.unwrap().success());
    assert_eq!(operations(&rig.proxy, "").await[0]["task"], reply.json()["data"]);
    assert_omits(&rig.proxy.log(), &["in use"]);
}

#[tokio::test]
async fn an_idle_connection_does_not_hold_up_the_exit() {
    let mut rig = Rig::start("default: 10m").await;
    let _kept = join_all((JOB..).zip(Style::ALL).map(|(id, style)| rig.launch(style, id))).await;
    let (status, elapsed) = timed(rig.proxy.terminate()).await;
    assert!(status.success() && elapsed < SLACK, "{status} after {elapsed:?}");
}

#[tokio::test]
async fn a_request_that_never_ends_holds_up_the_exit_only_for_a_while() {
    let mut rig = Rig::start("default: 10m").await;
    rig.farm.plan(JOB, None, Some((1, Fault::Silence)));
    let mut worker = Style::ProxmoxPoll.worker(&rig.proxy);
    worker.begin(JOB).await.unwrap();
    let (answer, status) = tokio::join!(worker.ask(JOB), async {
        eventually("the poll arrives", async || rig.farm.job(JOB).requests == 2).await;
        rig.proxy.terminate().await
    });
    assert!(status.success(), "{status}");
    assert!(matches!(answer, Answer::Broken(_)), "{answer:?}");
}

#[tokio::test]
async fn it_is_ready_until_it_drains() {
    let rig = Rig::start("default: 10m").await;
    assert_eq!(rig.proxy.admin().get("/readyz").await.status, 200);
    let mut watch = rig.launch(Style::KubernetesWatch, JOB).await;
    let (answer, ()) = tokio::join!(watch.ask(JOB), async {
        eventually("the watch is open", async || rig.farm.job(JOB).requests == 2).await;
        rig.proxy.signal("TERM").await;
        eventually("it is not ready", async || {
            let reply = rig.proxy.admin().try_send("GET", "/readyz", "").await;
            !reply.is_ok_and(|reply| reply.status == 200)
        })
        .await;
        rig.farm.finish(JOB);
    });
    assert_eq!(answer, Answer::Done);
}

#[tokio::test]
async fn the_access_log_is_off_until_a_reload_turns_it_on() {
    let rig = Rig::start("default: 10m").await;
    let mut worker = rig.launch(Style::ProxmoxPoll, JOB).await;
    let config = rig.config("default: 10m") + "access_log: true";
    reloaded(&rig.proxy, || rig.proxy.rewrite(&config)).await;
    assert!(rig.proxy.events("request").is_empty());

    assert_eq!(worker.ask(JOB).await, Answer::Running);
    let line = rig.proxy.event("request").await;
    assert_eq!((&line["upstream"], &line["status"]), (&"proxmox".into(), &200.into()));
    assert_says(&line.to_string(), &["GET", "/tasks/UPID:", &worker.operation.unwrap()]);
    assert_eq!(rig.proxy.events("request").len(), 1);
}
