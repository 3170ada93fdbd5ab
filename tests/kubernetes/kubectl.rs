//! kubectl, replayed. No reply ends its watch, so the one GET before the watch is held instead.

use serde_json::json;
use tokio::time::sleep;

use crate::rig::*;
use crate::support::check::*;
use crate::support::client::Reply;
use crate::support::kube::objects::*;
use crate::support::kube::{Api, cut, ok};

const HOLD: &str = "hold_rollout_status: true";

/// One kubectl process.
fn kubectl(rig: &Rig, command: &str) -> Api {
    let kubectl = rig.user().with("User-Agent", "kubectl/v1.34.3 (linux/amd64) kubernetes/df11db1");
    let session = format!("00000000-0000-4000-8000-{:012x}", fastrand::u32(..));
    kubectl.with("Kubectl-Command", format!("kubectl {command}")).with("Kubectl-Session", session)
}

/// Sends the DELETE of a pod that a finalizer keeps. Returns the process.
async fn begin_delete(rig: &Rig) -> Api {
    ok(rig.controller.create_with(POD, "web-0", held()).await);
    let kubectl = kubectl(rig, "delete");
    ok(kubectl.delete(POD, "web-0").await);
    kubectl
}

/// Checks that `get` is held for a second, and answered as soon as `release` has happened.
async fn held_until(get: impl Future<Output = Reply>, release: impl Future) -> Reply {
    let ((reply, elapsed), _) = tokio::join!(timed(get), async {
        sleep(secs(1)).await;
        release.await
    });
    assert_took(elapsed, secs(1));
    reply
}

#[tokio::test]
async fn a_blocked_delete_is_cut_with_the_finalizer_named_on_every_run() {
    let rig = Rig::start("default: 2s").await;
    ok(rig.controller.create_with(CONFIG_MAP, "held", held()).await);
    for _ in 0..2 {
        let kubectl = kubectl(&rig, "delete");
        let (reply, elapsed) = timed(async {
            ok(kubectl.delete(CONFIG_MAP, "held").await);
            kubectl.get(CONFIG_MAP, "held").await
        })
        .await;
        assert_says(&cut(&reply), &["delete of ConfigMap default/held", "2s budget", FINALIZER]);
        assert_took(elapsed, BUDGET);
    }
}

#[tokio::test]
async fn the_hold_ends_with_the_real_404() {
    let rig = Rig::start("default: 1m").await;
    let kubectl = begin_delete(&rig).await;
    let reply =
        held_until(kubectl.get(POD, "web-0"), rig.controller.remove_finalizers(POD, "web-0")).await;
    assert_eq!((reply.status, reply.headers.get("Proxy-Status")), (404, None), "{reply:?}");
}

#[tokio::test]
async fn the_hold_ends_when_another_object_takes_the_name() {
    let rig = Rig::start("default: 1m").await;
    let kubectl = begin_delete(&rig).await;
    // In one write, so that the proxy has no chance to see a 404.
    let successor = json!({ "metadata": { "uid": "new", "deletionTimestamp": null } });
    let reply =
        held_until(kubectl.get(POD, "web-0"), rig.controller.patch(POD, "web-0", successor)).await;
    assert_eq!(ok(reply)["metadata"]["uid"], "new");
}

#[tokio::test]
async fn the_hold_ends_before_the_requests_own_timeout() {
    let rig = Rig::start("default: 1m").await;
    let kubectl = begin_delete(&rig).await;
    let (reply, elapsed) = timed(kubectl.get(POD, "web-0?timeout=15s")).await;
    assert_eq!(ok(reply)["metadata"]["finalizers"][0], FINALIZER);
    assert!((secs(1)..secs(15)).contains(&elapsed), "held for {elapsed:?}");
}

#[tokio::test]
async fn the_hold_ends_on_shutdown() {
    let mut rig = Rig::start("default: 1m").await;
    let kubectl = begin_delete(&rig).await;
    let exit = async { assert!(rig.proxy.terminate().await.success()) };
    let reply = held_until(kubectl.get(POD, "web-0"), exit).await;
    assert_eq!(ok(reply)["metadata"]["finalizers"][0], FINALIZER);
}

#[tokio::test]
async fn another_process_is_not_held() {
    let rig = Rig::start("default: 1m").await;
    begin_delete(&rig).await;
    let (reply, elapsed) = timed(kubectl(&rig, "get").get(POD, "web-0")).await;
    ok(reply);
    assert_took(elapsed, secs(0));
}

#[tokio::test]
async fn the_objects_of_one_delete_share_its_budget() {
    let rig = Rig::start("default: 6s").await;
    let kubectl = kubectl(&rig, "delete");
    let (reply, elapsed) = timed(async {
        for name in ["slow", "stuck"] {
            ok(rig.controller.create_with(POD, name, held()).await);
            ok(kubectl.delete(POD, name).await);
        }
        let (slow, ()) = tokio::join!(kubectl.get(POD, "slow"), async {
            sleep(secs(4)).await;
            rig.controller.remove_finalizers(POD, "slow").await;
        });
        assert_eq!(slow.status, 404, "{slow:?}");
        kubectl.get(POD, "stuck").await
    })
    .await;
    assert_says(&cut(&reply), &["default/stuck", "6s budget"]);
    assert_took(elapsed, secs(6));
}

#[tokio::test]
async fn rollout_status_is_held_only_by_the_setting() {
    let rig = Rig::start("default: 1m").await;
    ok(rig.controller.create(DEPLOYMENT, "web").await);
    let (reply, elapsed) = timed(kubectl(&rig, "rollout status").get(DEPLOYMENT, "web")).await;
    ok(reply);
    assert_took(elapsed, secs(0));
}

#[tokio::test]
async fn a_held_rollout_status_is_cut() {
    let rule = "default: 1m, rules: [{ match: { action: rollout }, budget: 2s }]";
    let rig = Rig::with_options(rule, HOLD).await;
    ok(rig.controller.create(DEPLOYMENT, "web").await);
    let (reply, elapsed) = timed(kubectl(&rig, "rollout status").get(DEPLOYMENT, "web")).await;
    assert_says(&cut(&reply), &["default/web", "2s budget", "0 of 1 replicas ready"]);
    assert_took(elapsed, BUDGET);
}

#[tokio::test]
async fn a_held_rollout_status_is_released_by_success_and_by_failure() {
    let rig = Rig::with_options("default: 1m", HOLD).await;
    for name in ["good", "bad"] {
        ok(rig.controller.create(DEPLOYMENT, name).await);
    }
    let status = async |name| kubectl(&rig, "rollout status").get(DEPLOYMENT, name).await;
    let good = held_until(status("good"), rig.controller.report_ready(DEPLOYMENT, "good", 1)).await;
    assert_eq!(ok(good)["status"]["readyReplicas"], 1);

    let failed = json!({ "observedGeneration": 1, "conditions": [
        { "type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded" },
    ] });
    let bad =
        held_until(status("bad"), rig.controller.set_status(DEPLOYMENT, "bad", failed.clone()))
            .await;
    assert_eq!(ok(bad)["status"], failed);
}

#[tokio::test]
async fn wait_gets_the_message_as_a_warning_and_the_next_process_a_whole_budget() {
    let rig = Rig::start("default: 2s").await;
    ok(rig.controller.create(DEPLOYMENT, "web").await);
    for _ in 0..2 {
        let kubectl = kubectl(&rig, "wait");
        let (message, elapsed) = timed(async {
            ok(kubectl.get(DEPLOYMENT, "web").await);
            kubectl.follow(DEPLOYMENT, "web").await.unwrap().cut().await
        })
        .await;
        assert_says(&message, &["default/web", "2s budget"]);
        assert_took(elapsed, BUDGET);
        let refusal = kubectl.follow(DEPLOYMENT, "web").await.unwrap_err();
        cut(&refusal);
        assert_says(refusal.header("Warning"), &["default/web", "2s budget"]);
    }
}

#[tokio::test]
async fn get_watch_outlives_ten_budgets() {
    let rig = Rig::start("default: 500ms, read: 3s, grace: 500ms").await;
    ok(kubectl(&rig, "create deployment").create(DEPLOYMENT, "web").await);
    let mut watch = kubectl(&rig, "get").follow(DEPLOYMENT, "web").await.unwrap();
    sleep(secs(6)).await;
    rig.controller.report_ready(DEPLOYMENT, "web", 1).await;
    assert_eq!(watch.until("MODIFIED").await["status"]["readyReplicas"], 1);
}
