//! Kubernetes: a simulated apiserver, and a client and scenarios that work on a real one too.
//!
//! Neither apiserver has controllers. A test plays them, over a connection that avoids the proxy.

mod api;
pub mod harvester;
pub mod hop;
pub mod lasting;
pub mod message;
pub mod objects;
pub mod pki;
pub mod protobuf;
pub mod sim;
mod watch;

use serde_json::Value;

#[allow(unused_imports, reason = "each test target uses a different part")]
pub use self::{api::Api, watch::Watch};
use super::check::{assert_omits, assert_says};
use super::client::Reply;

/// The name that `serve --kubeconfig` gives its upstream, and so the one that the tests use.
pub const UPSTREAM: &str = "cluster";

/// Harvester's provider tries again on the first two, and Terraform's reads the last as "gone".
const MISREAD: [&str; 3] = ["timeout waiting", "already exists", "not found"];

/// Checks that `reply` is a cut that a polling client stops at and shows. Returns its message.
#[track_caller]
pub fn cut(reply: &Reply) -> String {
    cut_as(reply, "Timeout")
}

#[track_caller]
pub fn cut_as(reply: &Reply, reason: &str) -> String {
    assert_eq!((reply.status, reply.json()["reason"].as_str()), (408, Some(reason)), "{reply:?}");
    assert_says(reply.header("Warning"), &["299 ", "deadlined: "]);
    own_error(reply)
}

/// Checks the shape of any error that the proxy makes. Returns its message.
#[track_caller]
pub fn own_error(reply: &Reply) -> String {
    assert!(reply.status >= 400 && ![404, 405, 410, 429].contains(&reply.status), "{reply:?}");
    assert!(reply.header("Content-Type").starts_with("application/json"), "{reply:?}");
    assert!(reply.header("Proxy-Status").starts_with("deadlined"), "{reply:?}");
    assert_eq!(reply.headers.get("Retry-After"), None);
    own_status(&reply.json(), reply.status)
}

#[track_caller]
fn own_status(status: &Value, code: u16) -> String {
    let expected = [("kind", "Status"), ("apiVersion", "v1"), ("status", "Failure")];
    assert!(expected.iter().all(|(key, value)| status[key] == *value), "{status}");
    assert_eq!(status["code"], code, "{status}");
    let message = status["message"].as_str().unwrap_or_default();
    assert!(message.starts_with("deadlined: ") && message.is_ascii(), "{status}");
    assert_omits(message, &MISREAD);
    message.to_owned()
}

/// The body of a reply that must be a success.
#[track_caller]
pub fn ok(reply: Reply) -> Value {
    assert!((200..300).contains(&reply.status), "{reply:?}");
    reply.json()
}
