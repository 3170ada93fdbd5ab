//! A change followed by a watch of its object, as the Python client and Harvester's provider wait.

use tokio::time::sleep;

use crate::rig::*;
use crate::support::check::*;
use crate::support::kube::objects::*;
use crate::support::kube::{ok, protobuf};

const BY_NAME: &str = "fieldSelector=metadata.name%3Dweb";

#[tokio::test]
async fn a_watch_is_ended_at_the_deadline_by_an_error_event_with_the_last_state() {
    let rig = Rig::start("default: 2s").await;
    let user = rig.user();
    let three = serde_json::json!({ "spec": { "replicas": 3 } });
    let (message, elapsed) = timed(async {
        ok(user.create_with(DEPLOYMENT, "web", three).await);
        let mut watch = user.follow(DEPLOYMENT, "web").await.unwrap();
        rig.controller.report_ready(DEPLOYMENT, "web", 2).await;
        assert_eq!(watch.until("MODIFIED").await["status"]["readyReplicas"], 2);
        watch.cut().await
    })
    .await;
    assert_says(
        &message,
        &["create of Deployment default/web", "2s budget", "2 of 3 replicas ready"],
    );
    assert_took(elapsed, BUDGET);
}

#[tokio::test]
async fn a_reconnect_does_not_restart_the_clock() {
    let rig = Rig::start("default: 6s").await;
    ok(rig.controller.create_with(PVC, "web", held()).await);
    let user = rig.user();
    let (message, elapsed) = timed(async {
        ok(user.delete(PVC, "web").await);
        let first = user.follow(PVC, "web").await.unwrap();
        sleep(secs(4)).await;
        drop(first);
        user.watch(PVC, BY_NAME).await.unwrap().cut().await
    })
    .await;
    assert_says(&message, &["delete of", FINALIZER]);
    assert_took(elapsed, secs(6));
}

#[tokio::test]
async fn a_watch_that_has_seen_the_final_state_is_left_open() {
    let rig = Rig::start("default: 2s").await;
    ok(rig.user().create(DEPLOYMENT, "web").await);
    let mut watch = rig.user().follow(DEPLOYMENT, "web").await.unwrap();
    rig.controller.report_ready(DEPLOYMENT, "web", 1).await;
    sleep(BUDGET * 2).await;
    ok(rig.controller.delete(DEPLOYMENT, "web").await);
    assert_eq!(watch.until("DELETED").await["metadata"]["name"], "web");
}

#[tokio::test]
async fn a_protobuf_watch_gets_its_error_in_protobuf() {
    let rig = Rig::start("default: 2s").await;
    ok(rig.controller.create_with(PVC, "web", held()).await);
    let user = rig.user().with("Accept", protobuf::MEDIA_TYPE);
    let (message, elapsed) = timed(async {
        ok(user.delete(PVC, "web").await);
        let mut watch = user.watch(PVC, BY_NAME).await.unwrap();
        assert_says(watch.head.header("Content-Type"), &[protobuf::MEDIA_TYPE]);
        assert_eq!(watch.until("ADDED").await["metadata"]["name"], "web");
        watch.cut().await
    })
    .await;
    assert_says(&message, &["default/web", "2s budget", FINALIZER]);
    assert_took(elapsed, BUDGET);
}

#[tokio::test]
async fn the_error_never_lands_inside_an_event() {
    for accept in ["application/json", protobuf::MEDIA_TYPE] {
        let rig = Rig::start("default: 2s").await;
        let user = rig.user().with("Accept", accept);
        rig.kube.stall_events(true);
        ok(user.create(DEPLOYMENT, "web").await);
        let watch = user.watch(DEPLOYMENT, BY_NAME).await.unwrap();
        // Reading fails on anything but whole events.
        let (message, ()) = tokio::join!(watch.cut(), async {
            sleep(BUDGET + secs(1)).await;
            rig.kube.stall_events(false);
        });
        assert_says(&message, &["default/web", "2s budget"]);
    }
}
