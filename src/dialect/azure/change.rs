//! Mutations, whose replies say whether there is anything to wait for, and where.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use parking_lot::Mutex;

use super::address::{self, Path};
use super::status::{Meaning, Report, Word};
use super::{Azure, throttle};
use crate::dialect::actions::actions;
use crate::dialect::lapsing::Lapsing;
use crate::dialect::mutation::{Change, Mutation, Tracked};
use crate::dialect::{Context, Exchange, Failure, Next, Reply};
use crate::engine::{Action, Begun, Effect, Follow, Intent, Resource, Started, Work};

actions! {
    CREATE = "create",
    UPDATE = "update",
    DELETE = "delete",
    START = "start",
    STOP = "stop",
    DEALLOCATE = "deallocate",
    RESTART = "restart",
    OTHER = "other",
}

/// How long after a stop a `PATCH` may be what the VM was stopped for.
const STOPPED_FOR: Duration = Duration::from_secs(15 * 60);

/// The callers that have stopped a VM. azurerm does that to change a disk, which is another
/// resource, and never starts the VM again if that change is refused.
#[derive(Default)]
pub struct Stops(Mutex<Lapsing<()>>);

struct Write {
    azure: Arc<Azure>,
    path: Path,
    /// What the client gets in place of a 429.
    throttled: Option<Failure>,
}

pub fn exchange(azure: Arc<Azure>, cx: &Context<'_>) -> Box<dyn Exchange> {
    let mut path = Path::parse(cx.request.path());
    let verb = (cx.request.head.method == Method::POST).then(|| path.take_action()).flatten();
    let resource = path.resource();
    let is_changing = cx.engine.latest_step(cx.visit, resource.name()).is_some();
    let action =
        match (&cx.request.head.method, verb.map(|verb| verb.to_ascii_lowercase()).as_deref()) {
            (&Method::PUT, _) if !is_changing => CREATE,
            (&Method::PUT | &Method::PATCH, _) => UPDATE,
            (&Method::DELETE, _) => DELETE,
            (_, Some("start")) => START,
            (_, Some("stop" | "poweroff")) => STOP,
            (_, Some("deallocate")) => DEALLOCATE,
            (_, Some("restart")) => RESTART,
            _ => OTHER,
        };
    let mut intent = intent(action, resource);
    if azure.stops.may_be_for(cx) {
        intent.work = Work::CleanUp;
    }
    Tracked::boxed(Write { azure, path, throttled: None }, Some(intent), cx)
}

fn intent(action: Action, resource: Resource) -> Intent {
    let (effect, work) = match action {
        CREATE => (Effect::Create, Work::Awaited),
        // azurerm makes many a child resource by writing its parent again.
        UPDATE => (Effect::Rewrite, Work::Awaited),
        DELETE => (Effect::Delete, Work::CleanUp),
        STOP | DEALLOCATE => (Effect::PowerOff, Work::CleanUp),
        // Never refused: a POST may be the `listKeys` with which Terraform saves its state.
        _ => (Effect::Modify, Work::Immediate),
    };
    Intent { resource, action, effect, work }
}

impl Stops {
    fn note(&self, cx: &Context<'_>) {
        self.0.lock().insert(cx.visit.scope().caller(), (), cx.now + STOPPED_FOR, cx.now);
    }

    /// Whether this request may be the change that its caller stopped a VM for.
    fn may_be_for(&self, cx: &Context<'_>) -> bool {
        cx.request.head.method == Method::PATCH
            && self.0.lock().get(cx.visit.scope().caller(), cx.now).is_some()
    }
}

impl Write {
    /// Only the reply to a PUT tells a create from an update. A 202 may be either, and is taken for
    /// a create, which tends to have the longer budget.
    fn settle_kind(&self, begun: Begun, reply: &Reply, report: &Report, cx: &mut Context<'_>) {
        let existed = match reply.status() {
            StatusCode::OK => !report.is_provisioning("Creating"),
            StatusCode::ACCEPTED => report.is_provisioning("Updating"),
            _ => false,
        };
        let intent = intent(if existed { UPDATE } else { CREATE }, self.path.resource());
        cx.engine.amend(cx.visit, begun.step, intent, cx.now);
    }
}

impl Change for Write {
    fn accepted(&mut self, mutation: &Mutation, reply: &Reply, cx: &mut Context<'_>) {
        let Some(begun) = mutation.begun else { return };
        let (method, status) = (&cx.request.head.method, reply.status());
        if status == StatusCode::TOO_MANY_REQUESTS {
            // Nothing has begun. What is never refused is not given up on either.
            if !begun.further && method != Method::POST && !self.azure.stops.may_be_for(cx) {
                self.throttled = throttle::of_mutation(begun.step, reply, cx);
            }
            return;
        }
        let report = Report::of(reply);
        if method == Method::PUT && !begun.further {
            if !status.is_success() {
                // It shows neither, and a guess would give the client's next try the wrong budget.
                return;
            }
            self.settle_kind(begun, reply, &report, cx);
        }
        if status.is_success() && cx.engine.intent(begun.step).effect == Effect::PowerOff {
            self.azure.stops.note(cx);
        }
        let tasks = address::tasks(reply, &self.path.name());
        // azurerm ignores a delete's task, and reads the resource until it is gone.
        let follow = if method == Method::DELETE { Follow::Reads } else { Follow::Nothing };
        let is_busy = report.provisioning_state.as_ref().map(Word::meaning) == Some(Meaning::Busy);
        let started = match (status.as_u16(), tasks.first()) {
            (200..=202, Some(task)) => Started::Task(task, follow),
            (202, None) => Started::Pending,
            // Many a POST is a read, and no step.
            _ if cx.engine.intent(begun.step).action == OTHER => return,
            (200 | 201, None) if is_busy => Started::Pending,
            (200..=299, _) => Started::Done(follow),
            _ => Started::Failed,
        };
        if let (Started::Task(task, _), Some(second)) = (started, tasks.get(1)) {
            self.azure.aliases.add(second, task, cx);
        }
        mutation.confirm(started, cx);
    }

    fn last_word(&mut self, next: Next, _: &Mutation, _: &Context<'_>) -> Next {
        self.throttled.take().map_or(next, Next::Fail)
    }
}
