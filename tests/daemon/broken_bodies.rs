//! A request's body that breaks off is its client's doing, and not the proxy's or the upstream's.

use crate::rig::*;
use crate::support::check::*;
use crate::support::client::Reply;
use crate::support::farm::Style;

#[tokio::test]
async fn a_client_that_leaves_before_its_request_is_whole_is_no_failure() {
    let rig = Rig::start("default: 1m").await;
    let framings = [("Content-Length", "100", ""), ("Transfer-Encoding", "chunked", "64\r\n<Env")];
    for (name, value, sent) in framings {
        let client = Style::VsphereLongPoll.client(&rig.proxy).with(name, value);
        let mut wire = client.connect().await.unwrap();
        wire.write(&[&client.head("POST", "/sdk"), sent.as_bytes()].concat()).await.unwrap();
    }
    let metric = async |name| rig.proxy.metric(name, &[]).await;
    eventually("both have left", async || metric("deadlined_connections").await == 0.0).await;
    assert_omits(&rig.proxy.log(), &["WARN"]);
    assert_eq!(rig.farm.job(0).requests, 0);
}

#[tokio::test]
async fn a_malformed_body_gets_an_error_that_names_the_cause() {
    let rig = Rig::start("default: 1m").await;
    let client = Style::VsphereLongPoll.client(&rig.proxy).with("Transfer-Encoding", "chunked");
    let mut wire = client.connect().await.unwrap();
    wire.write(&[&client.head("POST", "/sdk")[..], b"size\r\n"].concat()).await.unwrap();
    let reply = Reply::read(&mut wire).await.unwrap();
    assert_says(&reply.text(), &["was not sent: its body could not be read", "chunk size"]);
    rig.proxy.event("request failed").await;
}
