//! The REST API, under `/api` and `/rest`. Most calls block; `vmw-task=true` makes one a task.

use std::cell::Cell;
use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use percent_encoding::{percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use super::Vsphere;
use super::actions::{self, *};
use super::blocking::Blocking;
use super::fate::{self, Own};
use super::upkeep::{Chore, Upkeep};
use super::wire::{Reference, SEGMENT, on_behalf};
use crate::dialect::mutation::{Change, Mutation, Tracked};
use crate::dialect::poll::{self, Poll, Probe, Read, unclear};
use crate::dialect::{Context, Exchange, Failure, Reply, Request, Traffic};
use crate::engine::{
    Action, Digest, Effect, Expiry, Follow, Intent, Progress, Resource, Sighting, Started, Target,
    Wait, Work,
};

struct Step;

struct TaskPoll {
    task: String,
    cancelable: Cell<bool>,
}

pub fn exchange(
    vsphere: Arc<Vsphere>,
    login: Option<Digest>,
    cx: &mut Context<'_>,
) -> Box<dyn Exchange> {
    let request = cx.request;
    let path = segments(request);
    let action = request.parameter("action").or_else(|| request.parameter("~action"));
    let (method, action) = (&request.head.method, action.as_deref().unwrap_or(""));
    let asks = ["get", "list", "find", "query", "filter"].iter().any(|it| action.starts_with(it));
    match &path[..] {
        ["session"] | ["cis", "session"] => match *method {
            Method::DELETE => Upkeep::boxed(vsphere, login, Chore::LogOut, cx),
            Method::POST if !asks => Upkeep::boxed(vsphere, login, Chore::LogIn, cx),
            // The keep-alive.
            _ => Box::new(Read::new(cx)),
        },
        ["cis", "tasks", task] if request.is_read() => {
            let task = percent_decode_str(task).decode_utf8_lossy().into_owned();
            let wait = cx.engine.join(cx.visit, Target::Task(&task));
            Poll::boxed(TaskPoll { task, cancelable: Cell::default() }, wait, cx)
        }
        _ if request.is_read() => poll::read(cx),
        _ if asks => Box::new(Read::new(cx)),
        _ => match plan(&path, action, cx) {
            Some(intent) => Tracked::boxed(Step, Some(intent), cx),
            None => {
                let [area, service] = [0, 1].map(|at| path.get(at).copied().unwrap_or(""));
                Blocking::boxed(Reference::new(area, service), cx)
            }
        },
    }
}

/// The path below `/api`, `/rest` or `/rest/com/vmware`.
fn segments(request: &Request) -> Vec<&str> {
    let all: Vec<_> = request.path().split('/').filter(|it| !it.is_empty()).skip(1).collect();
    all.strip_prefix(&["com", "vmware"]).unwrap_or(&all).to_vec()
}

fn is_task(request: &Request) -> bool {
    request.parameter("vmw-task").is_some_and(|value| value == "true")
}

/// The step that a mutation begins. One that returns no task and changes no VM begins none.
fn plan(path: &[&str], action: &str, cx: &Context<'_>) -> Option<Intent> {
    let deletes = cx.request.head.method == Method::DELETE;
    let (action, resource) = match path {
        ["vcenter", "vm"] if action.ends_with("clone") => (CLONE, new_vm(cx.request)),
        ["vcenter", "vm"] => (CREATE, new_vm(cx.request)),
        ["vcenter", "ovf" | "vm-template", ..] if action == "deploy" => {
            (IMPORT, new_vm(cx.request))
        }
        ["vcenter", "vm", id, rest @ ..] => (vm_action(rest, action, deletes), known_vm(id, cx)),
        [area, rest @ ..] if is_task(cx.request) => {
            let name = format!("{area}/{}", rest.first().unwrap_or(&""));
            (if deletes { DESTROY } else { OTHER }, Resource::shared(&name, &name))
        }
        _ => return None,
    };
    let mut intent = actions::intent(action, resource);
    // A console's ticket or a guest's command leaves nothing to wait for.
    if action == OTHER && !is_task(cx.request) {
        intent.work = Work::Immediate;
    }
    Some(intent)
}

/// `/api` gives the verb in the query, and `/rest` at the end of the path.
fn vm_action(path: &[&str], action: &str, deletes: bool) -> Action {
    match (path, action) {
        ([], _) if deletes => DESTROY,
        ([], "relocate") => MIGRATE,
        (["power"], "start") | (["power", "start"], _) => START,
        (["power"], "stop") | (["power", "stop"], _) => STOP,
        (["power"], "reset") | (["power", "reset"], _) => RESET,
        (["power"], "suspend") | (["power", "suspend"], _) => SUSPEND,
        (["guest", "power"], "shutdown") => SHUTDOWN,
        (["guest", "power"], "reboot") => REBOOT,
        (["guest", "customization"], _) => CUSTOMIZE,
        (["hardware", ..], _) => CONFIG,
        _ => OTHER,
    }
}

fn new_vm(request: &Request) -> Resource {
    let body: Value = serde_json::from_slice(request.bytes()).unwrap_or_default();
    let places = ["/name", "/spec/name", "/deployment_spec/name"];
    let name = places.iter().find_map(|place| body.pointer(place)?.as_str());
    name.map_or_else(unnamed_vm, vm)
}

/// A reply's body, without the object that `/rest` wraps it in.
fn result(reply: &Reply) -> Option<Value> {
    let mut body = reply.json::<Value>().filter(|_| reply.status().is_success())?;
    Some(body.get_mut("value").map(Value::take).unwrap_or(body))
}

impl Change for Step {
    fn blocks(&self, request: &Request) -> bool {
        !is_task(request)
    }

    fn accepted(&mut self, mutation: &Mutation, reply: &Reply, cx: &mut Context<'_>) {
        let result = result(reply).unwrap_or_default();
        let id = result.as_str().or_else(|| result.pointer("/resource_id/id")?.as_str());
        let task = id.filter(|_| is_task(cx.request));
        let started = match task {
            Some(task) => Started::Task(task, Follow::Nothing),
            None if !reply.status().is_success() || result["succeeded"] == false => Started::Failed,
            None => Started::Done(Follow::Nothing),
        };
        let Some(step) = mutation.confirm(started, cx) else { return };
        let intent = cx.engine.intent(step).clone();
        if task.is_some() {
            Own::claim(step, cx);
        } else if let Some(id) = id.filter(|_| intent.effect == Effect::Create) {
            let resource = named_vm(id, intent.resource.name().trim_start_matches("vm/"));
            cx.engine.amend(cx.visit, step, Intent { resource, ..intent }, cx.now);
        }
    }
}

impl Probe for TaskPoll {
    const UNTRACKED: Traffic = Traffic::Poll;

    fn sight(&self, reply: &Reply, _: Option<Wait>, _: &Context<'_>) -> Sighting {
        let info = result(reply).unwrap_or_default();
        self.cancelable.set(info["cancelable"] == true);
        let status = info["status"].as_str().unwrap_or("");
        let progress = match status {
            "SUCCEEDED" => Progress::Succeeded,
            "FAILED" => Progress::Failed,
            "PENDING" | "RUNNING" => Progress::Unfinished,
            // govmomi takes it for the end, and other clients poll on.
            "BLOCKED" => Progress::Unclear(Digest::PUBLIC),
            _ => return unclear(reply),
        };
        Sighting::new(progress, status.to_ascii_lowercase())
    }

    fn adopt(&self, sighting: &Sighting, cx: &mut Context<'_>) -> Option<Wait> {
        let task = &self.task;
        let intent = Intent { work: Work::Adopted, ..actions::intent(OTHER, actions::task(task)) };
        (sighting.progress == Progress::Unfinished)
            .then(|| cx.engine.adopt(cx.visit, intent, Target::Task(task), cx.now))
    }

    fn learn(&self, wait: Option<Wait>, cx: &mut Context<'_>) {
        if let Some(wait) = wait {
            Own::set_cancelable(wait.step, self.cancelable.get(), cx);
        }
    }

    fn after_cut(
        &self,
        wait: Wait,
        expiry: &Expiry,
        failure: Failure,
        cx: &mut Context<'_>,
    ) -> Failure {
        let tasks = cx.request.path().trim_end_matches('/').rsplit_once('/').unwrap_or_default().0;
        let target = format!("{tasks}/{}?action=cancel", utf8_percent_encode(&self.task, SEGMENT));
        let cancel = http::Request::post(target).body(Bytes::new()).ok();
        let cancel = cancel.map(|cancel| on_behalf(cx.request, cancel));
        fate::decide(&self.task, (wait.step, expiry), cancel, failure, cx)
    }
}
