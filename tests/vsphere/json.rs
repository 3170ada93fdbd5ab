//! VI/JSON, which has SOAP's methods and so its waits.

use serde_json::{Value, json};

use crate::capture::Message;
use crate::rig::{Act, Rig};
use crate::support::check::*;
use crate::support::client::Reply;

const ROOT: &str = "/sdk/vim25/8.0.1.0";
const WAIT: &str = "PropertyCollector/own/WaitForUpdatesEx";

fn object(kind: &str, id: &str) -> Value {
    json!({ "_typeName": "ManagedObjectReference", "type": kind, "value": id })
}

fn info(state: &str) -> Value {
    json!({ "_typeName": "TaskInfo", "state": state, "queueTime": "2027-01-02T17:00:00Z" })
}

/// A `Null` for the arguments makes a GET, and one for the result a call that hangs.
async fn call(rig: &Rig, member: &str, arguments: Value, result: Value) -> Reply {
    let headers = [("vmware-api-session-id", "t0ken"), ("Content-Type", "application/json")];
    let request = match arguments {
        Value::Null => Message::new(&format!("GET {ROOT}/{member}"), &headers, ""),
        _ => Message::new(&format!("POST {ROOT}/{member}"), &headers, &arguments.to_string()),
    };
    let reply = Message::new("200", &[], &result.to_string());
    rig.send(&request, if result.is_null() { Act::Hang } else { Act::Reply(reply) }).await
}

async fn watch(rig: &Rig, watched: Value, path: &str) {
    let create = "PropertyCollector/propertyCollector/CreatePropertyCollector";
    call(rig, create, json!({}), object("PropertyCollector", "own")).await;
    let spec = json!({ "propSet": [{ "pathSet": [path] }], "objectSet": [{ "obj": watched }] });
    let filter = object("PropertyFilter", "f");
    call(rig, "PropertyCollector/own/CreateFilter", json!({ "spec": spec }), filter).await;
}

#[tokio::test]
async fn a_stuck_task_is_cut_in_a_wait_and_in_a_read() {
    let (rig, task) = (Rig::start("default: 2s").await, object("Task", "task-1"));
    let found = json!([{ "obj": task, "propSet": [{ "name": "info", "val": info("running") }] }]);
    rig.set_truth(found.to_string());
    let (wait, elapsed) = timed(async {
        call(&rig, "VirtualMachine/vm-1/PowerOffVM_Task", json!({}), task.clone()).await;
        watch(&rig, task.clone(), "info").await;
        call(&rig, WAIT, json!({ "version": "1" }), Value::Null).await
    })
    .await;
    assert_took(elapsed, secs(2));
    for cut in [wait, call(&rig, "Task/task-1/info", Value::Null, info("running")).await] {
        assert_eq!((cut.status, cut.header("Content-Type")), (500, "application/json"));
        assert_eq!(cut.json()["_typeName"], "SystemError");
        let message = cut.json()["faultstring"].to_string();
        assert_says(&message, &["stop of VM vm-1", "last state: running; task task-1 may"]);
    }
    assert_eq!(
        rig.of_proxy()[0].target,
        format!("{ROOT}/PropertyCollector/own/RetrieveProperties")
    );
}

#[tokio::test]
async fn a_lost_event_is_delivered() {
    let (rig, vm) = (Rig::start("default: 1m").await, object("VirtualMachine", "vm-1"));
    let event = json!({
        "_typeName": "CustomizationSucceeded", "createdTime": "2027-01-02T17:03:00Z", "vm": { "vm": vm },
    });
    rig.set_truth(json!([event]).to_string());
    let (filter, events) =
        (json!({ "entity": { "entity": vm } }), object("EventHistoryCollector", "e"));
    let subscribe = "EventManager/EventManager/CreateCollectorForEvents";
    call(&rig, subscribe, json!({ "filter": filter }), events.clone()).await;
    watch(&rig, events, "latestPage").await;
    for (method, task) in [("CustomizeVM_Task", "task-1"), ("PowerOnVM_Task", "task-2")] {
        call(&rig, &format!("VirtualMachine/vm-1/{method}"), json!({}), object("Task", task)).await;
        call(&rig, &format!("Task/{task}/info"), Value::Null, info("success")).await;
    }
    let healed = call(&rig, WAIT, json!({ "version": "1" }), Value::Null).await.json();
    let page = &healed["filterSet"][0]["objectSet"][0]["changeSet"][0]["val"];
    assert_eq!(*page, json!({ "_typeName": "ArrayOfEvent", "_value": [event] }));
    assert_eq!([&healed["_typeName"], &healed["version"]], ["UpdateSet", "1"]);
}
