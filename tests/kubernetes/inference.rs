//! Which requests open an operation, which join it, and which are none of its business.

use serde_json::json;

use crate::rig::*;
use crate::support::check::*;
use crate::support::kube::objects::*;
use crate::support::kube::{cut, ok, own_error, protobuf};

#[tokio::test]
async fn a_generated_name_is_learned_from_the_reply() {
    let rig = Rig::start("default: 2s").await;
    let user = rig.user();
    let create =
        user.create_with(POD, "", json!({ "metadata": { "name": null, "generateName": "job-" } }));
    assert_says(
        &polled_to_a_cut(&user, POD, "job-x7k2p", create).await,
        &["Pod default/job-x7k2p"],
    );
}

#[tokio::test]
async fn dry_runs_and_rejected_changes_open_nothing() {
    let rig = Rig::start("default: 2s").await;
    ok(rig.controller.create_with(DEPLOYMENT, "web", held()).await);
    let user = rig.user();
    ok(user.patch(DEPLOYMENT, "web?dryRun=All", json!({ "spec": { "replicas": 3 } })).await);
    ok(user.delete(DEPLOYMENT, "web?dryRun=All").await);
    // client-go puts a delete's options in its body.
    ok(user.client.send("DELETE", &user.path(DEPLOYMENT, "web"), r#"{"dryRun":["All"]}"#).await);
    assert_eq!(user.create(DEPLOYMENT, "web").await.status, 409);
    assert_polls_pass(&user, DEPLOYMENT, "web").await;
}

#[tokio::test]
async fn a_status_write_opens_nothing() {
    let rig = Rig::start("default: 2s").await;
    ok(rig.controller.create(DEPLOYMENT, "web").await);
    rig.user().report_ready(DEPLOYMENT, "web", 0).await;
    assert_polls_pass(&rig.user(), DEPLOYMENT, "web").await;
}

#[tokio::test]
async fn a_scale_is_an_action_on_its_parent() {
    let rig = Rig::start("default: 1m, rules: [{ match: { action: scale }, budget: 2s }]").await;
    ok(rig.controller.create(DEPLOYMENT, "web").await);
    let user = rig.user();
    let scale = user.patch(DEPLOYMENT, "web/scale", json!({ "spec": { "replicas": 3 } }));
    let message = polled_to_a_cut(&user, DEPLOYMENT, "web", scale).await;
    assert_says(&message, &["scale of Deployment default/web", "0 of 3 replicas ready"]);
}

#[tokio::test]
async fn every_built_in_kind_with_a_final_state_is_cut_short_of_it() {
    let rig = Rig::start("default: 2s").await;
    let user = rig.user();
    let stuck = async |kind: Kind| {
        let message = polled_to_a_cut(&user, kind, "it", user.create(kind, "it")).await;
        assert_says(&message, &[&format!("create of {} default/it", kind.name), "last state: "]);
    };
    tokio::join!(stuck(STATEFUL_SET), stuck(DAEMON_SET), stuck(JOB), stuck(POD), stuck(SERVICE));
}

#[tokio::test]
async fn a_custom_resource_is_cut_on_an_answer_that_was_polled_past() {
    let rig = Rig::start("default: 2s").await;
    let user = rig.user();
    let message = polled_to_a_cut(&user, WIDGET, "stuck", user.create(WIDGET, "stuck")).await;
    assert_says(&message, &["create of widgets default/stuck"]);
}

#[tokio::test]
async fn a_late_answer_that_is_news_is_delivered_since_it_may_be_the_one_awaited() {
    let rig = Rig::start("default: 2s").await;
    let user = rig.user();
    ok(user.create(WIDGET, "slow").await);
    ok(user.get(WIDGET, "slow").await);
    tokio::time::sleep(BUDGET + secs(1)).await;
    rig.controller.set_status(WIDGET, "slow", json!({ "mood": "fine" })).await;
    assert_eq!(ok(user.get(WIDGET, "slow").await)["status"]["mood"], "fine");
}

#[tokio::test]
async fn an_object_with_no_state_can_be_read_back_for_ever() {
    let rig = Rig::start("default: 2s").await;
    ok(rig.user().create(SECRET, "init").await);
    assert_polls_pass(&rig.user(), SECRET, "init").await;
}

#[tokio::test]
async fn other_callers_and_other_programs_do_not_join() {
    let rig = Rig::start("default: 2s").await;
    let user = rig.user();
    let (bob, dashboard) = (user.bearing(BOB), user.with("User-Agent", "dashboard/1.0"));
    let create = async {
        let created = user.create(DEPLOYMENT, "web").await;
        ok(user.get(DEPLOYMENT, "web").await);
        created
    };
    ok(create.await);
    tokio::join!(
        assert_polls_pass(&bob, DEPLOYMENT, "web"),
        assert_polls_pass(&dashboard, DEPLOYMENT, "web")
    );
    cut(&user.get(DEPLOYMENT, "web").await);
}

#[tokio::test]
async fn clusters_behind_rancher_are_apart_and_keep_their_prefix() {
    let rule = "{ match: { resource: 'pods/default/pod@c-1' }, budget: 2s }";
    let rig = Rig::start(&format!("default: 1m, rules: [{rule}]")).await;
    let [one, two] = ["c-1", "c-2"].map(|cluster| rig.user().behind_rancher(cluster));
    ok(two.create(POD, "pod").await);
    tokio::join!(
        polled_to_a_cut(&one, POD, "pod", one.create(POD, "pod")),
        assert_polls_pass(&two, POD, "pod")
    );
    assert_eq!(
        rig.kube.received("POST", "/k8s/clusters/c-1/api/v1/namespaces/default/pods").len(),
        1
    );
}

#[tokio::test]
async fn a_read_outside_any_operation_keeps_its_encodings() {
    let rig = Rig::start("default: 2s").await;
    ok(rig.controller.create(POD, "pod").await);
    let accept = format!("{}, application/json", protobuf::MEDIA_TYPE);
    let reader = rig.user().with("Accept", &accept).with("Accept-Encoding", "gzip");
    let reply = reader.get(POD, "pod").await;
    assert_eq!(protobuf::decode(&reply.body)["metadata"]["name"], "pod");
    let headers = &rig.kube.received("GET", "/pod")[0].headers;
    assert_eq!(
        [headers.get("Accept"), headers.get("Accept-Encoding")],
        [Some(&*accept), Some("gzip")]
    );
}

#[tokio::test]
async fn a_malformed_header_is_a_bad_request() {
    let rig = Rig::start("default: 2s").await;
    let user = rig.user().with("X-Operation-Id", "a").with("X-Operation-Timeout", "soon");
    let reply = user.create(POD, "pod").await;
    assert_says(&own_error(&reply), &["X-Operation-Timeout"]);
    assert_eq!((reply.status, &reply.json()["reason"]), (400, &json!("BadRequest")));
    assert!(rig.kube.received("POST", "/pods").is_empty());
}
