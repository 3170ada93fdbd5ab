//! Terraform's Kubernetes provider, replayed: a change, then polls.

use serde_json::json;
use tokio::time::sleep;

use crate::rig::*;
use crate::support::check::*;
use crate::support::client::Reply;
use crate::support::kube::objects::*;
use crate::support::kube::{Api, cut, ok, protobuf};

/// The client of the typed resources.
fn provider(rig: &Rig) -> Api {
    let accept = format!("{}, application/json", protobuf::MEDIA_TYPE);
    rig.user().with("User-Agent", "HashiCorp/1.0 Terraform/1.15.5").with("Accept", accept)
}

/// Two reads in quick succession, which look just like polls.
async fn plan(provider: &Api, kind: Kind, name: &str) {
    for _ in 0..2 {
        ok(provider.get(kind, name).await);
    }
}

#[tokio::test]
async fn a_deployment_that_never_rolls_out_is_cut_and_a_plan_works_afterwards() {
    let rig = Rig::start("default: 2s").await;
    let provider = provider(&rig);
    let message =
        polled_to_a_cut(&provider, DEPLOYMENT, "web", provider.create(DEPLOYMENT, "web")).await;
    assert_says(
        &message,
        &[
            "create of Deployment default/web",
            "budgets.default",
            "0 of 1 replicas ready",
            "; operation ",
        ],
    );
    plan(&provider, DEPLOYMENT, "web").await;
    assert_eq!(rig.kube.received("POST", "/deployments").len(), 1);
    assert_eq!(rig.proxy.event("operation cut").await["resource"], "deployments.apps/default/web");
}

#[tokio::test]
async fn a_claim_that_never_binds_is_cut_and_its_events_can_be_listed() {
    let rig = Rig::start("default: 2s").await;
    let provider = provider(&rig);
    let message = polled_to_a_cut(&provider, PVC, "data", provider.create(PVC, "data")).await;
    assert_says(&message, &["default/data", "phase Pending"]);
    let events = "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3Ddata";
    ok(provider.client.get(events).await);
    plan(&provider, PVC, "data").await;
}

#[tokio::test]
async fn a_stuck_namespace_gets_a_whole_budget_on_every_destroy() {
    let rig = Rig::start("default: 1m, delete: 2s").await;
    ok(rig.controller.create_with(NAMESPACE, "old", held()).await);
    let provider = provider(&rig);
    for _ in 0..3 {
        plan(&provider, NAMESPACE, "old").await;
        let message =
            polled_to_a_cut(&provider, NAMESPACE, "old", provider.delete(NAMESPACE, "old")).await;
        assert_says(&message, &["delete of Namespace old", "budgets.delete", FINALIZER]);
    }
}

#[tokio::test]
async fn the_first_late_poll_gets_the_truth_if_it_is_final_and_the_cut_if_not() {
    let rig = Rig::start("default: 2s").await;
    let provider = provider(&rig);
    ok(rig.controller.create_with(PVC, "gone", held()).await);
    ok(provider.delete(PVC, "gone").await);
    for name in ["ready", "stuck"] {
        ok(provider.create(DEPLOYMENT, name).await);
        ok(provider.get(DEPLOYMENT, name).await);
    }
    sleep(BUDGET + secs(1)).await;
    rig.controller.report_ready(DEPLOYMENT, "ready", 1).await;
    rig.controller.remove_finalizers(PVC, "gone").await;

    assert_eq!(ok(provider.get(DEPLOYMENT, "ready").await)["status"]["readyReplicas"], 1);
    assert_eq!(provider.get(PVC, "gone").await.status, 404);
    cut(&provider.get(DEPLOYMENT, "stuck").await);
}

#[tokio::test]
async fn a_protobuf_create_is_named_from_its_reply_and_polled_in_json() {
    let rig = Rig::start("default: 2s").await;
    let provider = provider(&rig);
    let body = protobuf::encode(&POD.object("pod", json!({})));
    let sender = provider.client.with("Content-Type", protobuf::MEDIA_TYPE);
    let sender = sender.with("Content-Length", body.len());
    let create = async {
        let mut wire = sender.connect().await.unwrap();
        wire.write(&[sender.head("POST", &provider.collection(POD)), body.clone()].concat())
            .await
            .unwrap();
        Reply::read(&mut wire).await.unwrap()
    };
    let message = polled_to_a_cut(&provider, POD, "pod", create).await;
    assert_says(&message, &["create of Pod default/pod", "phase Pending"]);
    assert_eq!(rig.kube.received("POST", "/pods")[0].body, body);
}

async fn apply_manifest(rig: &Rig) -> Api {
    let agent = "terraform-provider-kubernetes_v3.1.0/v0.0.0 (linux/amd64) kubernetes/$Format";
    let provider = rig.user().with("User-Agent", agent);
    assert_eq!(provider.get(DEPLOYMENT, "web").await.status, 404);
    ok(provider.apply(DEPLOYMENT, "web", "Terraform", json!({})).await);
    provider
}

#[tokio::test]
async fn a_manifest_create_is_only_logged_because_a_cut_would_orphan_the_object() {
    let rig = Rig::start("default: 2s").await;
    assert_polls_pass(&apply_manifest(&rig).await, DEPLOYMENT, "web").await;
    assert_eq!(rig.proxy.event("wait overdue").await["resource"], "deployments.apps/default/web");
}

#[tokio::test]
async fn a_manifest_create_is_cut_under_force() {
    let rule = "{ match: { resource: 'deployments.apps/default/*' }, budget: 2s, force: true }";
    let rig = Rig::start(&format!("default: 1m, rules: [{rule}]")).await;
    let (reply, elapsed) =
        timed(async { apply_manifest(&rig).await.poll_to_error(DEPLOYMENT, "web").await }).await;
    assert_says(&cut(&reply), &["2s budget (rule 1"]);
    assert_took(elapsed, BUDGET);
}
