//! Go clients put all of their requests on one HTTP/2 connection.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::rig::*;
use crate::support::check::*;
use crate::support::kube::objects::*;
use crate::support::kube::{UPSTREAM, ok};
use crate::support::replay::poll;

const PODS: &str = "/api/v1/namespaces/default/pods";
const STREAM_WINDOW: u32 = 1 << 16;

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    origin: String,
}

impl Connection {
    async fn open(rig: &Rig) -> Self {
        let stream = rig.proxy.client(UPSTREAM).offering("h2").connect().await.unwrap().stream;
        let mut builder = Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(STREAM_WINDOW);
        let (sender, connection) = builder.handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Self { sender, origin: format!("https://{}", rig.proxy.address(UPSTREAM)) }
    }

    /// Returns with the reply's head.
    async fn send(&self, method: &str, target: &str, body: &str) -> http::Response<Incoming> {
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{target}", self.origin))
            .header("authorization", format!("Bearer {ALICE}"))
            .header("content-type", "application/json")
            .body(Full::from(body.to_owned()));
        let reply = timeout(secs(20), self.sender.clone().send_request(request.unwrap())).await;
        reply.expect("the head arrives").unwrap()
    }

    async fn create_pod(&self) {
        let pod = POD.object("pod", json!({})).to_string();
        assert_eq!(self.send("POST", PODS, &pod).await.status(), 201);
    }
}

/// Each line of a body that ends cleanly.
async fn lines(reply: http::Response<Incoming>) -> Vec<Value> {
    let body = timeout(secs(20), reply.collect()).await.expect("the body ends").unwrap().to_bytes();
    serde_json::Deserializer::from_slice(&body).into_iter().map(Result::unwrap).collect()
}

#[tokio::test]
async fn a_watch_is_cut_and_its_connection_goes_on() {
    let rig = Rig::start("default: 2s").await;
    let connection = Connection::open(&rig).await;
    let (events, elapsed) = timed(async {
        connection.create_pod().await;
        let watch = format!("{PODS}?watch=true&fieldSelector=metadata.name%3Dpod");
        lines(connection.send("GET", &watch, "").await).await
    })
    .await;
    assert_eq!(events.iter().map(|event| &event["type"]).collect::<Vec<_>>(), ["ADDED", "ERROR"]);
    assert_says(&events[1].to_string(), &["deadlined: create of Pod default/pod"]);
    assert_took(elapsed, BUDGET);

    assert_eq!(connection.send("DELETE", &format!("{PODS}/pod"), "").await.status(), 200);
    // The upstream speaks HTTP/1.1, which needs what HTTP/2 sends as `:authority`.
    assert!(rig.kube.requests().iter().all(|request| request.headers.get("Host").is_some()));
}

#[tokio::test]
async fn a_stream_that_nobody_reads_holds_up_no_other_on_its_connection() {
    let rig = Rig::start("default: 2s").await;
    let connection = Connection::open(&rig).await;
    let data = json!({ "data": { "blob": "x".repeat(32 * STREAM_WINDOW as usize) } });
    ok(rig.controller.create_with(CONFIG_MAP, "big", data).await);
    let watch = format!("{}?watch=true", rig.controller.collection(CONFIG_MAP));
    let unread = connection.send("GET", &watch, "").await;
    assert_eq!(unread.status(), 200);

    let (reply, elapsed) = timed(async {
        connection.create_pod().await;
        let pod = format!("{PODS}/pod");
        poll(async || Some(connection.send("GET", &pod, "").await).filter(|it| it.status() != 200))
            .await
    })
    .await;
    assert_eq!(reply.status(), 408);
    assert_eq!(lines(reply).await[0]["reason"], "Timeout");
    assert_took(elapsed, BUDGET);
}
