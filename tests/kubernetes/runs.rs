//! What a spent run refuses, and what it must still let through.

use serde_json::json;

use crate::helm::Revision;
use crate::rig::*;
use crate::support::check::*;
use crate::support::kube::objects::*;
use crate::support::kube::{Api, cut, ok};

/// A client whose run has just been spent on the Deployment `web`.
async fn spent_run(rig: &Rig, before: impl AsyncFnOnce(&Api)) -> Api {
    let user = rig.user().with("X-Run-Id", "apply-1").with("X-Run-Timeout", "2s");
    let (reply, elapsed) = timed(async {
        before(&user).await;
        ok(user.create(DEPLOYMENT, "web").await);
        user.poll_to_error(DEPLOYMENT, "web").await
    })
    .await;
    assert_says(&cut(&reply), &["2s", "X-Run-Timeout"]);
    assert_took(elapsed, BUDGET);
    user
}

#[tokio::test]
async fn terraforms_state_backend_saves_and_unlocks() {
    let rig = Rig::start("default: 1m").await;
    let backend = spent_run(&rig, async |backend| {
        ok(backend.create_with(LEASE, "lock", json!({ "spec": { "holderIdentity": "me" } })).await);
    })
    .await;

    assert_eq!(backend.get(SECRET, "state").await.status, 404);
    let mut state = ok(backend.create(SECRET, "state").await);
    state["data"] = json!({ "tfstate": "e30=" });
    ok(backend.put(SECRET, "state", &state).await);
    let mut lock = ok(backend.get(LEASE, "lock").await);
    lock["spec"] = json!({});
    ok(backend.put(LEASE, "lock", &lock).await);

    assert_eq!(ok(rig.controller.get(SECRET, "state").await)["data"], state["data"]);
    assert_eq!(ok(rig.controller.get(LEASE, "lock").await)["spec"], json!({}));
}

#[tokio::test]
async fn new_waited_for_work_is_refused_unsent_and_clean_up_passes() {
    let rig = Rig::start("default: 1m").await;
    ok(rig.controller.create(DEPLOYMENT, "other").await);
    let user = spent_run(&rig, async |_| ()).await;

    cut(&user.create(PVC, "data").await);
    cut(&user.patch(DEPLOYMENT, "other", json!({ "spec": { "replicas": 2 } })).await);
    assert_eq!(rig.controller.get(PVC, "data").await.status, 404);
    assert!(rig.kube.received("PATCH", "/other").is_empty());

    ok(user.create(CONFIG_MAP, "notes").await);
    ok(user.delete(DEPLOYMENT, "web").await);
    assert_eq!(user.get(DEPLOYMENT, "web").await.status, 404);
    ok(user.with("X-Run-Id", "apply-2").create(PVC, "data").await);
}

#[tokio::test]
async fn helm_may_roll_back_but_not_install_or_upgrade() {
    let rig = Rig::start("default: 1m").await;
    let user = spent_run(&rig, async |_| ()).await;
    for (number, status) in [(1, "pending-install"), (2, "pending-upgrade")] {
        cut(&Revision::new(&user, "app", number).create_record(status).await);
    }
    assert!(rig.kube.received("POST", "/secrets").is_empty());

    let rollback = Revision::new(&user, "app", 3).begin("pending-rollback").await;
    let mut watch = rollback.watch().await;
    rig.controller.report_ready(DEPLOYMENT, "app", 1).await;
    assert_eq!(watch.until("MODIFIED").await["metadata"]["name"], "app");
    rollback.rewrite_record("deployed").await;
}
