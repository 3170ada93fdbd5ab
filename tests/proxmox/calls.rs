//! What a plain script does: start a task, poll it, read the error.

use std::time::Duration;

use crate::support::check::{assert_omits, secs};
use crate::support::client::{Client, Reply};
use crate::support::replay::{poll, task_path, vm_path};
use crate::support::rig::VMID;

/// The budget of most tests, which their configs spell `2s`.
pub const BUDGET: Duration = secs(2);

pub const VERSION: &str = "/api2/json/version";

/// Some client takes each of these to mean "gone", "done" or "try again".
const MISREAD: [&str; 8] = [
    "does not exist",
    "no such",
    "No such file",
    "unable to parse",
    "already exists",
    "already running",
    "got timeout",
    "got no worker upid",
];

/// A path below the rig's VM.
pub fn vm(rest: &str) -> String {
    vm_path(VMID, rest)
}

#[track_caller]
pub fn upid(reply: &Reply) -> String {
    let upid = reply.json()["data"].as_str().map(str::to_owned);
    upid.filter(|_| reply.status == 200).unwrap_or_else(|| panic!("no task in {reply:?}"))
}

pub async fn begin(client: &Client, target: &str) -> String {
    upid(&client.post(target, "").await)
}

pub async fn poll_once(client: &Client, upid: &str) -> Reply {
    client.get(&task_path(upid, "/status")).await
}

/// Polls until a reply says anything but "running".
pub async fn wait(client: &Client, upid: &str) -> Reply {
    poll(async || Some(poll_once(client, upid).await).filter(|reply| !is_running(reply))).await
}

/// Posts `form` and waits for the task.
pub async fn run(client: &Client, target: &str, form: &str) -> Reply {
    wait(client, &upid(&client.post(target, form).await)).await
}

/// Repeats a GET until the reply has another status than `status`.
pub async fn poll_while(client: &Client, target: &str, status: u16) -> Reply {
    poll(async || Some(client.get(target).await).filter(|reply| reply.status != status)).await
}

#[track_caller]
pub fn assert_running(reply: &Reply) {
    assert!(is_running(reply), "{reply:?}");
}

#[track_caller]
pub fn assert_succeeded(reply: &Reply) {
    assert_eq!(reply.json()["data"]["exitstatus"], "OK", "{reply:?}");
}

/// Checks that `reply` is a cut that every client stops at and shows. Returns its message.
#[track_caller]
pub fn cut(reply: &Reply) -> &str {
    assert_eq!(reply.status, 408, "{reply:?}");
    own_error(reply)
}

/// Checks the shape of any error that the proxy makes. Returns its message.
#[track_caller]
pub fn own_error(reply: &Reply) -> &str {
    let message = &reply.reason;
    assert!(message.starts_with("deadlined: ") && message.is_ascii(), "{reply:?}");
    assert!(reply.status >= 400 && ![404, 429, 502, 503, 504].contains(&reply.status), "{reply:?}");
    assert_eq!(reply.json(), serde_json::json!({ "data": false, "message": message }));
    assert!(reply.header("Content-Type").starts_with("application/json"), "{reply:?}");
    assert!(reply.header("Proxy-Status").starts_with("deadlined"), "{reply:?}");
    assert_omits(message, &MISREAD);
    message
}

fn is_running(reply: &Reply) -> bool {
    reply.status == 200 && reply.json()["data"]["status"] == "running"
}
