//! What an operator sees: log lines and metrics.

use serde_json::Value;

use crate::calls::*;
use crate::support::check::*;
use crate::support::pve::{Fault, Job, PASSWORD, Pace, Route, TOKEN, USER};
use crate::support::replay::{Bpg, task_path};
use crate::support::rig::{Rig, VMID};

const OPERATIONS: &str = "deadlined_operations_total";

#[track_caller]
fn assert_fields(event: &Value, fields: &[(&str, &str)]) {
    for (name, value) in fields {
        assert_eq!(event[name], *value, "{name} in {event}");
    }
}

#[tokio::test]
async fn a_cut_operation_is_logged_and_counted_once_however_often_it_is_polled() {
    let rig = Rig::stuck(Job::Start, "default: 2s").await;
    let task = begin(&rig.client(), &vm("/status/start")).await;
    let reply = wait(&rig.client(), &task).await;
    cut(&poll_once(&rig.client(), &task).await);

    let id = reply.header("X-Operation-Id");
    let labels = [("upstream", "pve"), ("kind", "update"), ("action", "start")];
    for message in ["operation opened", "operation cut"] {
        let event = rig.proxy.event(message).await;
        assert_fields(&event, &labels);
        assert_fields(&event, &[("operation", id), ("resource", "qemu/1301")]);
        assert_eq!(rig.proxy.events(message).len(), 1, "{message}");
    }
    assert_eq!(rig.proxy.event("operation cut").await["error"], cut(&reply));
    assert!(rig.proxy.log().lines().count() <= 4, "polls are not worth a line");

    let labels = [&labels[..], &[("outcome", "cut")]].concat();
    assert_eq!(rig.proxy.metric(OPERATIONS, &labels).await, 1.0);
    assert_eq!(rig.proxy.metric(OPERATIONS, &[]).await, 1.0);
    assert!(rig.proxy.metric("deadlined_cuts_total", &[]).await >= 1.0);
    let seconds = rig.proxy.metric("deadlined_operation_duration_seconds_sum", &[]).await;
    assert_took(std::time::Duration::from_secs_f64(seconds), BUDGET);
    assert_omits(&rig.proxy.metrics().await, &[id, "qemu/", "UPID", "terraform@pve"]);
}

#[tokio::test]
async fn a_destroy_is_an_update_and_then_a_delete() {
    let rig = Rig::start("default: 1m").await;
    Bpg::new(&rig.client()).destroy(VMID).await.unwrap();
    eventually("both end", async || rig.proxy.events("operation ended").len() == 2).await;

    let ended = rig.proxy.events("operation ended");
    for (kind, action) in [("update", "shutdown"), ("delete", "destroy")] {
        let labels = [("kind", kind), ("action", action), ("outcome", "succeeded")];
        assert_fields(ended.iter().find(|event| event["kind"] == kind).unwrap(), &labels);
        assert_eq!(rig.proxy.metric(OPERATIONS, &labels).await, 1.0);
    }
    assert_eq!(rig.proxy.events("operation opened").len(), 2);
}

#[tokio::test]
async fn an_operation_ends_by_itself_and_its_duration_leaves_out_the_idle_time() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.pace(Job::Shutdown, Pace::Takes(secs(1)));
    Bpg::new(&rig.client()).shutdown(VMID).await.unwrap();

    let ended = rig.proxy.event("operation ended").await;
    assert_fields(
        &ended,
        &[("kind", "update"), ("resource", "qemu/1301"), ("outcome", "succeeded")],
    );
    let seconds = rig.proxy.metric("deadlined_operation_duration_seconds_sum", &[]).await;
    assert_took(std::time::Duration::from_secs_f64(seconds), secs(1));
}

#[tokio::test]
async fn a_failed_task_and_a_lost_answer_have_outcomes_of_their_own() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.pace(Job::Start, Pace::FailsAfter(secs(0), "QEMU exited with code 1"));
    rig.pve.inject(Route::CREATE, 1, Fault::ResetAfterActing);
    let bpg = Bpg::new(&rig.client());
    bpg.start(VMID).await.unwrap_err();
    bpg.create(200).await.unwrap_err();

    eventually("both end", async || rig.proxy.metric(OPERATIONS, &[]).await == 2.0).await;
    for (action, outcome) in [("start", "failed"), ("create", "unknown")] {
        let labels = [("action", action), ("outcome", outcome)];
        assert_eq!(rig.proxy.metric(OPERATIONS, &labels).await, 1.0, "{labels:?}");
    }
}

#[tokio::test]
async fn the_log_says_when_a_client_gives_up_first() {
    let rig = Rig::stuck(Job::Start, "default: 1m").await;
    let client = rig.client();
    let task = begin(&client, &vm("/status/start")).await;
    rig.pve.inject(Route::TASK_POLL, 1, Fault::Silence);
    let mut wire = client.connect().await.unwrap();
    wire.write(&client.request("GET", &task_path(&task, "/status"), "")).await.unwrap();
    eventually("the poll arrives", async || rig.pve.count(Route::TASK_POLL) == 1).await;
    drop(wire);
    assert_eq!(rig.proxy.event("client gave up").await["upstream"], "pve");
}

#[tokio::test]
async fn no_credential_body_or_query_is_logged() {
    let rig = Rig::stuck(Job::Shutdown, "default: 1s").await;
    let client = rig.client().with("CSRFPreventionToken", "private-csrf");
    let login = format!("username={USER}&password={PASSWORD}");
    cut(&run(&client, &vm("/status/shutdown?note=private-query"), "note=private-body").await);

    rig.pve.inject(Route("POST", "/ticket"), 1, Fault::ResetAfterActing);
    own_error(&rig.anonymous().post("/api2/json/access/ticket", &login).await);
    rig.pve.inject_forever(Route::VERSION, Fault::RedirectLoop);
    own_error(&client.get("/api2/json/version?vncticket=private-query").await);
    rig.pve.inject(Route::RECONFIGURE, 1, Fault::ResetAfterActing);
    own_error(&client.send("PUT", &vm("/config?a=private-query"), "cipassword=private-body").await);

    rig.proxy.event("request failed").await;
    let secret = TOKEN.rsplit_once('=').unwrap().1;
    assert_omits(&(rig.proxy.log() + &rig.proxy.metrics().await), &["private-", secret, PASSWORD]);
}
