//! `kind: ec2` on the wire, against a scripted API. `tests/interop` has the real client.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::rig::*;
use crate::servers::{Answer, Server, api};
use crate::support::check::*;
use crate::support::client::Client;
use crate::support::proxy::Proxy;
use crate::support::pve::{Certificate, Request};
use crate::support::replay::poll;

const SIGNATURE: &str = "AWS4-HMAC-SHA256 Credential=ASIAKEY/20270104/us-east-1/ec2/aws4_request, \
    SignedHeaders=accept-encoding;content-type;host;x-amz-security-token, Signature=0123abcd";

fn ec2(request: &Request) -> Option<Answer> {
    let stopping = "<R><instancesSet><item><instanceId>i-0abc</instanceId>\
        <instanceState><name>stopping</name></instanceState></item></instancesSet></R>";
    let throttled =
        "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>";
    match request.param("Action")?.as_str() {
        "RunInstances" => None,
        "DescribeInstanceStatus" => Some((503, Vec::new(), throttled.into())),
        _ => Some((200, Vec::new(), stopping.into())),
    }
}

async fn start() -> (Server<Request>, Proxy, Client) {
    start_with("default: 2s", ec2).await
}

async fn start_with(
    budgets: &str,
    script: fn(&Request) -> Option<Answer>,
) -> (Server<Request>, Proxy, Client) {
    let certificate = Certificate::new();
    let server = api(&certificate, script).await;
    let keys = keys("ec2", &format!("https://{}", server.address), &certificate.ca_file());
    let head = format!("{CONNECT}\naccess_log: true");
    let proxy = Proxy::start(&config(&head, budgets, &keys)).await;
    let client = opened(&proxy, server.address).with("Authorization", SIGNATURE);
    let client =
        client.with("X-Amz-Security-Token", "session-token").with("Accept-Encoding", "identity");
    (server, proxy, client)
}

#[tokio::test]
async fn a_stuck_stop_gets_the_400_and_the_next_refresh_does_not() {
    let (_server, proxy, client) = start().await;
    let describe = async || client.post("/", "Action=DescribeInstances&InstanceId.1=i-0abc").await;
    let (cut, elapsed) = timed(async {
        client.post("/", "Action=StopInstances&InstanceId.1=i-0abc").await;
        poll(async || Some(describe().await).filter(|reply| reply.status != 200)).await
    })
    .await;
    assert_eq!((cut.status, cut.header("Content-Type")), (400, "text/xml;charset=UTF-8"));
    assert_says(&cut.text(), &["<Code>OperationBudgetExceeded</Code><Message>deadlined: stop of"]);
    assert_took(elapsed, secs(2));
    assert_eq!(describe().await.status, 200);
    assert_omits(&proxy.log(), &["ASIAKEY", "0123abcd", "session-token"]);
    assert_says(proxy.banner(), &["export AWS_CA_BUNDLE="]);
}

#[tokio::test]
async fn all_that_is_signed_arrives_as_it_was_sent() {
    let (server, _proxy, client) = start().await;
    // The same host and port to the proxy, and another to a signature.
    let host = format!("127.0.0.1:0{}", server.address.port());
    let (target, form) = ("/?b=%7e&a=+", "InstanceId.1=i-0abc&Action=StopInstances&X=%2f");
    client.with("Host", &host).post(target, form).await;
    let [seen] = &server.seen()[..] else { panic!("one request") };
    assert_eq!((&*seen.target, &*seen.body), (target, form.as_bytes()));
    for (name, value) in [
        ("Host", &*host),
        ("Accept-Encoding", "identity"),
        ("Authorization", SIGNATURE),
        ("Content-Length", &form.len().to_string()),
        ("X-Amz-Security-Token", "session-token"),
    ] {
        assert_eq!(seen.headers.get(name), Some(value), "{name}");
    }
}

#[tokio::test]
async fn a_launch_with_no_answer_is_sent_once_and_says_how_to_find_it() {
    let (server, _proxy, client) = start().await;
    let reply = client.post("/", "Action=RunInstances&ClientToken=terraform-1").await;
    assert_eq!((reply.status, server.seen().len()), (400, 1));
    assert_says(
        &reply.text(),
        &["DeadlinedProxyError", "outcome is unknown", "client token terraform-1"],
    );
}

#[tokio::test]
async fn a_throttled_poll_is_the_clients_to_repeat() {
    let (server, _proxy, client) = start().await;
    client.post("/", "Action=StopInstances&InstanceId.1=i-0abc").await;
    let reply = client.post("/", "Action=DescribeInstanceStatus&InstanceId.1=i-0abc").await;
    assert_eq!((reply.status, server.seen().len()), (503, 2));
}

#[tokio::test]
async fn a_poll_that_meets_a_longer_outage_gets_the_5xx_that_its_client_will_retry() {
    let failing = |request: &Request| match request.param("Action")?.as_str() {
        "DescribeInstances" => Some((502, Vec::new(), String::new())),
        _ => ec2(request),
    };
    let (server, _proxy, client) = start_with("default: 1m, outage: 1s", failing).await;
    client.post("/", "Action=StopInstances&InstanceId.1=i-0abc").await;
    let reply = client.post("/", "Action=DescribeInstances&InstanceId.1=i-0abc").await;
    assert!(reply.status == 502 && server.seen().len() > 2, "{reply:?}");
}

#[tokio::test]
async fn a_read_rides_out_more_broken_connections_than_the_quick_retries_would() {
    static TRIES: AtomicUsize = AtomicUsize::new(0);
    let flaky = |request: &Request| ec2(request).filter(|_| TRIES.fetch_add(1, Relaxed) >= 4);
    let (server, _proxy, client) = start_with("default: 2s", flaky).await;
    let reply = client.post("/", "Action=DescribeTags").await;
    assert_eq!((reply.status, server.seen().len()), (200, 5));
}

#[tokio::test]
async fn a_read_whose_connections_keep_breaking_fails_after_the_outage_budget() {
    let (_server, _proxy, client) = start_with("default: 1m, outage: 2s", |_| None).await;
    let (reply, elapsed) = timed(client.post("/", "Action=DescribeTags")).await;
    assert_eq!(reply.status, 400);
    assert_says(&reply.text(), &["DeadlinedProxyError", "the connection broke"]);
    assert_took(elapsed, secs(2));
}
