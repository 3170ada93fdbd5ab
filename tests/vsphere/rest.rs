//! `/api` and `/rest`.

use serde_json::json;

use crate::capture::Message;
use crate::rig::{Act, Rig};
use crate::support::check::*;
use crate::support::client::Reply;

const TASK: &str = "52f1:com.vmware.vcenter.vm";

async fn call(rig: &Rig, line: &str, body: &str, answer: Option<String>) -> Reply {
    let headers = [("vmware-api-session-id", "t0ken"), ("Content-Type", "application/json")];
    let act = answer.map_or(Act::Hang, |body| Act::Reply(Message::new("200", &[], &body)));
    rig.send(&Message::new(line, &headers, body), act).await
}

#[tokio::test]
async fn a_stuck_task_is_cut_in_each_apis_own_shape_and_cancelled() {
    let cut = async |root: &str, wrap: fn(serde_json::Value) -> serde_json::Value| {
        let rig = Rig::start("default: 2s, rules: [{ match: {}, on_expiry: cancel }]").await;
        let clone = format!("POST {root}/vcenter/vm?action=clone&vmw-task=true");
        call(&rig, &clone, r#"{"name":"web"}"#, Some(wrap(json!(TASK)).to_string())).await;
        let poll = format!("GET {root}/cis/tasks/{}", TASK.replace(':', "%3A"));
        let info = |status| Some(wrap(json!({ "status": status, "cancelable": true })).to_string());
        tokio::time::sleep(secs(2)).await;
        let cut = call(&rig, &poll, "", info("RUNNING")).await;
        assert_eq!(cut.status, 504);
        assert_says(&cut.reason, &["deadlined: clone of VM web exceeded its 2s budget", TASK]);
        assert_eq!(call(&rig, &poll, "", info("SUCCEEDED")).await.status, 200);

        eventually("the cancel is sent", async || !rig.of_proxy().is_empty()).await;
        let [cancel] = &rig.of_proxy()[..] else { panic!("one cancel") };
        assert_eq!(cancel.target, format!("{root}/cis/tasks/{TASK}?action=cancel"));
        assert_eq!(cancel.headers.get("vmware-api-session-id"), Some("t0ken"));
        assert_omits(&rig.proxy.log(), &["t0ken"]);
        cut
    };
    let (api, rest) = tokio::join!(cut("/api", |it| it), cut("/rest", |it| json!({ "value": it })));
    let messages =
        |it: &Reply| json!([{ "id": "deadlined", "default_message": it.reason, "args": [] }]);
    assert_eq!(api.json(), json!({ "error_type": "TIMED_OUT", "messages": messages(&api) }));
    let value = json!({ "messages": messages(&rest) });
    assert_eq!(
        rest.json(),
        json!({ "type": "com.vmware.vapi.std.errors.timed_out", "value": value })
    );
}

#[tokio::test]
async fn a_blocking_call_is_cut_on_the_clock_of_the_create_that_it_continues() {
    let rig = Rig::start("default: 1m, create: 4s, read: 1s").await;
    let deploy = "POST /rest/com/vmware/vcenter/ovf/library-item/id:7?~action=deploy";
    let made = json!({ "value": { "succeeded": true, "resource_id": { "id": "vm-9" } } });
    let (cut, elapsed) = timed(async {
        call(&rig, deploy, r#"{"deployment_spec":{"name":"web"}}"#, Some(made.to_string())).await;
        tokio::time::sleep(secs(1)).await;
        call(&rig, "POST /api/vcenter/vm/vm-9/power?action=start", "", None).await
    })
    .await;
    assert_says(&cut.reason, &["start of VM web (vm-9)", "budgets.create", "outcome is unknown"]);
    assert_took(elapsed, secs(4));
    assert_eq!(rig.of_clients().len(), 2);
}
