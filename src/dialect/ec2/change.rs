//! The calls that change an instance.

use std::sync::Arc;

use super::instances::Instances;
use super::query::Query;
use super::waits::Goal;
use super::{Ec2, xml};
use crate::dialect::actions::actions;
use crate::dialect::mutation::{Change, Mutation, Tracked};
use crate::dialect::{Context, Exchange, Failure, Next, Reply};
use crate::engine::{Effect, Follow, Intent, Kind, Resource, Started, Target, Work, printable};

actions! {
    CREATE = "create",
    START = "start",
    STOP = "stop",
    REBOOT = "reboot",
    MODIFY = "modify",
    TERMINATE = "terminate",
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Run,
    Start,
    Stop,
    Reboot,
    Modify,
    Terminate,
}

struct Call {
    ec2: Arc<Ec2>,
    verb: Verb,
    /// What the client gets in place of a refusal that it would retry.
    spent: Option<Failure>,
}

pub fn exchange(
    ec2: Arc<Ec2>,
    verb: Verb,
    query: &Query<'_>,
    cx: &Context<'_>,
) -> Box<dyn Exchange> {
    let resource = match verb {
        Verb::Run => Some(Resource::shared("instance/new", "a new instance")),
        _ => query.instances().map(|instances| instances.resource()),
    };
    // A step of its own would take the place of the one that the client is yet to wait for.
    let interrupts = |resource: &Resource| {
        verb.goal().is_none()
            && cx.engine.find(cx.visit, Target::Resource(resource.name())).is_some()
    };
    match resource.filter(|resource| !interrupts(resource)) {
        Some(resource) => {
            Tracked::boxed(Call { ec2, verb, spent: None }, Some(verb.intent(resource)), cx)
        }
        None => Box::new(Mutation::untracked(cx)),
    }
}

impl Verb {
    pub fn of(action: &str) -> Option<Self> {
        Some(match action {
            "RunInstances" => Self::Run,
            "StartInstances" => Self::Start,
            "StopInstances" => Self::Stop,
            "RebootInstances" => Self::Reboot,
            "ModifyInstanceAttribute" | "ModifyInstanceCpuOptions" => Self::Modify,
            "TerminateInstances" => Self::Terminate,
            _ => return None,
        })
    }

    fn intent(self, resource: Resource) -> Intent {
        let (action, effect, work) = match self {
            Self::Run => (CREATE, Effect::Create, Work::Awaited),
            // Never refused: Terraform would plan no change, and so never start the instance.
            Self::Start => (START, Effect::Modify, Work::Immediate),
            Self::Stop => (STOP, Effect::PowerOff, Work::CleanUp),
            Self::Reboot => (REBOOT, Effect::Modify, Work::Immediate),
            Self::Modify => (MODIFY, Effect::Configure, Work::Immediate),
            Self::Terminate => (TERMINATE, Effect::Delete, Work::CleanUp),
        };
        Intent { resource, action, effect, work }
    }

    fn goal(self) -> Option<Goal> {
        match self {
            Self::Run => Some(Goal::Launched),
            Self::Start => Some(Goal::Started),
            Self::Stop => Some(Goal::Stopped),
            Self::Terminate => Some(Goal::Terminated),
            Self::Reboot | Self::Modify => None,
        }
    }
}

impl Change for Call {
    fn accepted(&mut self, mutation: &Mutation, reply: &Reply, cx: &mut Context<'_>) {
        let verb = self.verb;
        if let (Verb::Run, Some(begun)) = (verb, mutation.begun) {
            self.spent = self.ec2.shortages.judge(begun.step, reply, cx);
            let launched = xml::instances(reply.bytes()).unwrap_or_default();
            if let Some(instances) = Instances::new(launched.iter().map(|instance| &*instance.id)) {
                cx.engine.amend(cx.visit, begun.step, verb.intent(instances.resource()), cx.now);
            }
        }
        let started = match verb.goal() {
            _ if !reply.status().is_success() => Started::Failed,
            Some(_) => Started::Pending,
            None => Started::Done(Follow::Nothing),
        };
        if let Some((step, goal)) = mutation.confirm(started, cx).zip(verb.goal()) {
            cx.engine.set_note(step, Arc::new(goal));
        }
    }

    fn last_word(&mut self, next: Next, mutation: &Mutation, cx: &Context<'_>) -> Next {
        let Next::Fail(failure) = next else { return self.spent.take().map_or(next, Next::Fail) };
        let in_update = mutation.begun.is_some_and(|begun| {
            begun.further && cx.engine.summary(begun.step).kind == Some(Kind::Update)
        });
        let sent = cx.transit.sent.is_some();
        let left_stopped = "the instance may be left stopped";
        Next::Fail(match (self.verb, Query::of(cx.request).get("ClientToken")) {
            (Verb::Run, Some(token)) if sent => failure
                .and(format!("look for an instance with client token {}", printable(token, 64))),
            (Verb::Start, _) => failure.and(left_stopped),
            (Verb::Stop, _) if sent => failure.and(left_stopped),
            (Verb::Modify, _) if in_update => failure.and(left_stopped),
            _ => failure,
        })
    }
}
