//! Helm, with both of its wait strategies.

use std::time::SystemTime;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::{BUDGET, Rig};
use crate::programs::{fixture, run};
use crate::support::check::*;
use crate::support::kube::objects::{DEPLOYMENT, FINALIZER, POD, REPLICA_SET, SECRET, held};
use crate::support::kube::{Api, ok};

#[tokio::test]
async fn a_stuck_install_fails_and_can_be_run_again_with_the_watcher() {
    stuck_install("watcher").await;
}

#[tokio::test]
async fn a_stuck_install_fails_and_can_be_run_again_with_legacy_polls() {
    stuck_install("legacy").await;
}

#[tokio::test]
async fn a_stuck_upgrade_is_rolled_back_with_the_watcher() {
    stuck_upgrade("watcher").await;
}

#[tokio::test]
async fn a_stuck_upgrade_is_rolled_back_with_legacy_polls() {
    stuck_upgrade("legacy").await;
}

async fn stuck_install(strategy: &str) {
    let rig = Rig::start("default: 5s").await;
    let output = helm(&rig, &format!("install app CHART --wait={strategy}")).await.unwrap_err();
    assert_cut(&rig, &output, "install", 1);
    assert_says(&output, &["web"]);
    assert_eq!(history(&rig).await, ["failed"]);

    let again = format!("upgrade --install app CHART --wait={strategy}");
    assert_cut(&rig, &helm(&rig, &again).await.unwrap_err(), "upgrade", 2);
    helm(&rig, &format!("{again} --set image=good")).await.unwrap();
    assert_eq!(history(&rig).await.last().unwrap(), "deployed");
}

async fn stuck_upgrade(strategy: &str) {
    let rig = Rig::start("default: 5s").await;
    helm(&rig, &format!("install app CHART --wait={strategy} --set image=good")).await.unwrap();
    let upgrade =
        format!("upgrade app CHART --wait={strategy} --set image=bad --rollback-on-failure");
    let output = helm(&rig, &upgrade).await.unwrap_err();
    assert_cut(&rig, &output, "upgrade", 2);
    assert_says(&output, &["has been rolled back"]);
    assert_eq!(history(&rig).await, ["superseded", "failed", "deployed"]);
    assert_eq!(image(&ok(rig.controller.get(DEPLOYMENT, "web").await)), "good");
}

#[tokio::test]
async fn a_stuck_first_install_is_rolled_back_to_nothing() {
    let rig = Rig::start("default: 5s").await;
    let output = helm(&rig, "install app CHART --rollback-on-failure").await.unwrap_err();
    assert_says(&output, &["deadlined: install of release", "has been uninstalled"]);
    assert_eq!(rig.controller.get(DEPLOYMENT, "web").await.status, 404);
    assert_eq!(history(&rig).await, [""; 0]);
}

#[tokio::test]
async fn a_test_of_one_release_is_not_cut_with_the_stuck_install_of_another() {
    let rig = Rig::start("default: 12s").await;
    let mut install = rig.program("helm");
    run(install.args(["install", "tested"]).arg(fixture("kubernetes/tested"))).await.unwrap();
    let exists = async |kind, name| rig.controller.get(kind, name).await.status == 200;
    let test = async {
        eventually("the install waits", async || exists(DEPLOYMENT, "web").await).await;
        run(rig.program("helm").args(["test", "tested"])).await
    };
    let (tested, ()) = tokio::join!(test, async {
        let output = helm(&rig, "install app CHART --wait").await.unwrap_err();
        assert_says(&output, &["deadlined: install of release"]);
        assert!(exists(POD, "check").await, "the test had not begun");
        rig.controller.set_status(POD, "check", json!({ "phase": "Succeeded" })).await;
    });
    assert_omits(&tested.unwrap(), &["deadlined"]);
}

#[tokio::test]
async fn a_hook_that_never_ends_is_cut() {
    let rig = Rig::start("default: 5s").await;
    let output = helm(&rig, "install app CHART --wait --set hook=true").await.unwrap_err();
    assert_cut(&rig, &output, "install", 1);
    assert_says(&output, &["migrate"]);
    assert_eq!(history(&rig).await, ["failed"]);
}

#[tokio::test]
async fn an_uninstall_that_a_finalizer_blocks_is_cut_with_the_watcher() {
    stuck_uninstall("watcher").await;
}

#[tokio::test]
async fn an_uninstall_that_a_finalizer_blocks_is_cut_with_legacy_polls() {
    stuck_uninstall("legacy").await;
}

async fn stuck_uninstall(strategy: &str) {
    let rig = Rig::start("default: 5s").await;
    let uninstall = format!("uninstall app --wait={strategy} --debug");
    for _ in 0..20 {
        helm(&rig, "install app CHART").await.unwrap();
        ok(rig.controller.patch(DEPLOYMENT, "web", held()).await);
        let (output, elapsed) = timed(helm(&rig, &uninstall)).await;
        // On a busy machine, with or without a proxy, Helm's watcher may take objects that it has
        // not looked at yet for deleted. Then there is no wait to cut.
        if output.as_ref().is_ok_and(|it| it.contains("desiredStatus=NotFound resourceCount=0")) {
            rig.controller.remove_finalizers(DEPLOYMENT, "web").await;
            continue;
        }
        let subject = format!("deadlined: uninstall of release {}", rig.named("app"));
        assert_says(&output.unwrap_err(), &[&subject, "5s budget", FINALIZER]);
        assert!(elapsed >= BUDGET, "{elapsed:?}");
        return;
    }
    panic!("Helm never waited");
}

/// Runs Helm while the controller works.
async fn helm(rig: &Rig, arguments: &str) -> Result<String, String> {
    let mut helm = rig.program("helm");
    for argument in arguments.split(' ') {
        helm.arg(if argument == "CHART" { fixture("kubernetes/chart") } else { argument.into() });
    }
    tokio::select! {
        output = run(&mut helm) => output,
        () = roll_out_good_images(&rig.controller) => unreachable!(),
    }
}

/// Checks the message, and by the apiserver's clock how long the revision was pending.
#[track_caller]
fn assert_cut(rig: &Rig, output: &str, action: &str, revision: usize) {
    let subject = format!("deadlined: {action} of release {}", rig.named("app"));
    assert_says(output, &[&subject, "exceeded its 5s budget"]);
    let times = |path: String, wanted: &str| -> Vec<SystemTime> {
        let requests = rig.cluster.audit(&path).into_iter();
        requests.filter(|(verb, _)| verb == wanted).map(|(_, at)| at).collect()
    };
    let opened = times(rig.controller.collection(SECRET), "create")[revision - 1];
    let record = rig.controller.path(SECRET, &format!("sh.helm.release.v1.app.v{revision}"));
    let pending = times(record, "update").last().unwrap().duration_since(opened).unwrap();
    // Helm polls every 2 s, and its watcher backs off for about as long before it gives up.
    let expected = BUDGET - millis(500)..BUDGET + secs(4) + SLACK;
    assert!(expected.contains(&pending), "pending for {pending:?}");
}

/// The status of each revision.
async fn history(rig: &Rig) -> Vec<String> {
    let records = ok(rig.controller.list(SECRET, "labelSelector=owner%3Dhelm").await);
    let status = |record: &Value| record["metadata"]["labels"]["status"].as_str().unwrap().into();
    records["items"].as_array().unwrap().iter().map(status).collect()
}

async fn roll_out_good_images(api: &Api) {
    loop {
        // Slow enough that Helm really has to wait.
        sleep(millis(500)).await;
        let web = api.get(DEPLOYMENT, "web").await.json();
        let (metadata, spec) = (&web["metadata"], &web["spec"]);
        if image(&web) != "good" || web["status"]["observedGeneration"] == metadata["generation"] {
            continue;
        }
        // The legacy wait goes by the ReplicaSet.
        let owner = json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "name": "web", "uid": metadata["uid"], "controller": true,
        });
        let replica_set = json!({
            "metadata": { "labels": { "app": "web" }, "ownerReferences": [owner] },
            "spec": { "selector": spec["selector"], "template": spec["template"] },
        });
        let reply = api.create_with(REPLICA_SET, "web-good", replica_set).await;
        assert!([201, 409].contains(&reply.status), "{reply:?}");
        api.report_ready(REPLICA_SET, "web-good", 1).await;
        api.report_ready(DEPLOYMENT, "web", 1).await;
        let progressing = json!({ "conditions": [
            { "type": "Available", "status": "True" },
            { "type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable" },
        ] });
        api.set_status(DEPLOYMENT, "web", progressing).await;
    }
}

fn image(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]["image"]
}
