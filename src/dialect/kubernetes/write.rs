//! A write that is a step, from its arrival to what its reply shows.

use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;

use super::address::Address;
use super::client::Client;
use super::goal::{Aim, Goal};
use super::kinds::Ending;
use super::machine::{Machine, Power, Replaces};
use super::object::{self, Object};
use super::{CREATE, DELETE, RESTART, SCALE, START, STOP, UPDATE, protobuf};
use crate::dialect::mutation::{Change, Mutation, Tracked};
use crate::dialect::{Context, Exchange, Reply, Request};
use crate::engine::{Action, Effect, Follow, Harm, Intent, Progress, Started, Work};

struct Write {
    intent: Intent,
}

pub fn is_step(address: &Address<'_>, request: &Request) -> bool {
    action(address, request).is_some()
}

/// `None` for a write that no client waits for.
pub fn exchange(address: &Address<'_>, cx: &Context<'_>) -> Option<Box<dyn Exchange>> {
    let action = action(address, cx.request).filter(|_| !is_dry_run(cx.request))?;
    let name = address.name.as_deref().map(str::to_owned).unwrap_or_else(|| {
        let metadata = Object::parse(cx.request.bytes()).unwrap_or_default().metadata;
        if metadata.name.is_empty() { metadata.generate_name + "*" } else { metadata.name }
    });
    let intent = intent(address, &name, action, cx.request);
    Some(Tracked::boxed(Write { intent: intent.clone() }, Some(intent), cx))
}

pub fn is_dry_run(request: &Request) -> bool {
    // A delete has its options in the body, and an eviction one level further down.
    let in_body = || {
        let json: Value = serde_json::from_slice(request.bytes()).unwrap_or_default();
        let asked = |options: &Value| options["dryRun"].get(0).is_some();
        asked(&json) || asked(&json["deleteOptions"]) || protobuf::is_dry_delete(request.bytes())
    };
    request.parameter("dryRun").is_some()
        || ((request.head.method == Method::DELETE || request.path().ends_with("/eviction"))
            && in_body())
}

fn action(address: &Address<'_>, request: &Request) -> Option<Action> {
    let ending = address.row().ending;
    let action = match (request.head.method.as_str(), &address.name, address.subresource) {
        ("POST", None, _) => CREATE,
        ("PUT" | "PATCH", Some(_), None) => UPDATE,
        ("PUT" | "PATCH", _, Some("scale")) => SCALE,
        ("DELETE", Some(_), None) | ("POST", _, Some("eviction")) => DELETE,
        ("PUT", _, Some(verb)) if matches!(ending, Ending::Machine) => {
            [START, STOP, RESTART].into_iter().find(|action| action.0 == verb)?
        }
        _ => return None,
    };
    match ending {
        Ending::Ignored => None,
        Ending::Immediate => (action == DELETE).then_some(action),
        _ => Some(action),
    }
}

fn intent(address: &Address<'_>, name: &str, action: Action, request: &Request) -> Intent {
    let effect = match action {
        CREATE => Effect::Create,
        DELETE => Effect::Delete,
        STOP => Effect::PowerOff,
        _ => Effect::Modify,
    };
    let mentions = |word: &str| memchr::memmem::find(request.bytes(), word.as_bytes()).is_some();
    let work = match (action, address.row().ending) {
        (DELETE | STOP, _) => Work::CleanUp,
        _ if Client::of(request) == Client::KubectlRolloutUndo => Work::CleanUp,
        // Harvester's provider annotates a VM in order to delete it.
        (UPDATE, Ending::Machine) => Work::Immediate,
        // Taking a finalizer off is how a stuck delete is ended.
        (UPDATE, _) if mentions("finalizers") || mentions("deletionTimestamp") => Work::Immediate,
        (CREATE, _) if address.plural == "services" && mentions("LoadBalancer") => Work::Awaited,
        (_, Ending::Judged(_, work)) => work,
        (_, Ending::Machine) => Work::Awaited,
        _ => Work::Immediate,
    };
    Intent { resource: address.resource(name), action, effect, work }
}

impl Change for Write {
    fn rewrite(&mut self, _: &Mutation, cx: &Context<'_>) -> Option<Request> {
        object::ask_for_json(cx.request)
    }

    fn accepted(&mut self, mutation: &Mutation, reply: &Reply, cx: &mut Context<'_>) {
        let Some(address) = &Address::of(cx.request) else { return };
        if !reply.status().is_success() {
            mutation.confirm(Started::Failed, cx);
            return;
        }
        let whole = address.subresource.is_none();
        let object = Object::parse(reply.bytes()).filter(|_| whole);
        if let Some(object) = object.as_ref().filter(|_| self.intent.action != DELETE) {
            if object.is_terminating() {
                // It changes an object that is on its way out, and the delete's wait goes on.
                return;
            }
            self.amend(mutation, address, object, reply.status(), cx);
        }
        let (aim, started, state) = self.outlook(address, object.as_ref(), cx);
        // On any error in that wait, the provider leaves the object out of its state.
        let orphans = self.intent.action == CREATE && Client::of(cx.request) == Client::Manifest;
        let goal = Goal {
            aim,
            uid: object.map(|object| object.metadata.uid).filter(|uid| !uid.is_empty()),
            harm: if orphans { Harm::Worse } else { Harm::None },
        };
        if let Some(step) = mutation.confirm(started, cx) {
            cx.engine.set_state(step, &state);
            goal.keep(step, cx);
        }
    }
}

impl Write {
    /// Only the reply has a generated name, and tells whether an apply created the object.
    fn amend(
        &mut self,
        mutation: &Mutation,
        address: &Address<'_>,
        object: &Object,
        status: StatusCode,
        cx: &mut Context<'_>,
    ) {
        let action = if status == StatusCode::CREATED { CREATE } else { self.intent.action };
        if let Some(begun) = mutation.begun.filter(|_| !object.metadata.name.is_empty()) {
            self.intent = intent(address, &object.metadata.name, action, cx.request);
            cx.engine.amend(cx.visit, begun.step, self.intent.clone(), cx.now);
        }
    }

    /// What is left to wait for, and the state so far.
    fn outlook(
        &self,
        address: &Address<'_>,
        object: Option<&Object>,
        cx: &Context<'_>,
    ) -> (Aim, Started<'static>, String) {
        let done = Started::Done(Follow::Nothing);
        if self.intent.action == DELETE {
            return match object {
                Some(object) if object.is_terminating() => {
                    (Aim::Gone, Started::Pending, super::kinds::terminating(object).state.into())
                }
                Some(_) => (Aim::Gone, done, String::new()),
                None => (Aim::Gone, Started::Pending, String::new()),
            };
        }
        if matches!(address.row().ending, Ending::Machine) {
            return (
                Aim::Machine(Mutex::new(self.machine(object, cx))),
                Started::Pending,
                String::new(),
            );
        }
        let sighting = object.map(|object| address.row().judge(object));
        let started = match sighting.as_ref().map(|sighting| sighting.progress) {
            Some(Progress::Succeeded) => done,
            Some(Progress::Perhaps(_)) => Started::Done(Follow::Reads),
            _ => Started::Pending,
        };
        (Aim::Ready, started, sighting.map(|sighting| sighting.state.into()).unwrap_or_default())
    }

    fn machine(&self, vm: Option<&Object>, cx: &Context<'_>) -> Machine {
        // Harvester's provider reads the instance between its update and the restart.
        let running = || {
            let earlier = cx.engine.latest_step(cx.visit, self.intent.resource.name())?;
            let Aim::Machine(machine) = &Goal::of(earlier, cx)?.aim else { return None };
            machine.lock().instance.clone()
        };
        match self.intent.action {
            START => Machine::wanting(Some(Power::On), Replaces::Nothing),
            RESTART => Machine::wanting(
                Some(Power::On),
                running().map_or(Replaces::Unseen, Replaces::Instance),
            ),
            STOP => Machine::wanting(Some(Power::Off), Replaces::Nothing),
            _ => Machine::wanting(vm.and_then(Power::asked_by), Replaces::Nothing),
        }
    }
}
