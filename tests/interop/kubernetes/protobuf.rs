//! The real apiserver's protobuf, which does not share the simulator's beliefs about the format.

use super::{BUDGET, Rig};
use crate::support::check::*;
use crate::support::kube::objects::DEPLOYMENT;
use crate::support::kube::{ok, protobuf};

#[tokio::test]
async fn a_protobuf_watch_ends_with_an_error_in_protobuf() {
    let rig = Rig::start("default: 5s").await;
    let user = rig.user().with("Accept", protobuf::MEDIA_TYPE);
    let (message, elapsed) = timed(async {
        ok(user.create(DEPLOYMENT, "web").await);
        let mut watch = user.watch(DEPLOYMENT, "fieldSelector=metadata.name%3Dweb").await.unwrap();
        assert_says(watch.head.header("Content-Type"), &[protobuf::MEDIA_TYPE]);
        assert_eq!(watch.until("ADDED").await["metadata"]["name"], "web");
        watch.cut().await
    })
    .await;
    assert_says(&message, &[&rig.named("web"), "5s budget"]);
    assert_took(elapsed, BUDGET);
}
