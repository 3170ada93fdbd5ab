//! The two things that clients poll: a task's URL, and the resource itself.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;

use super::Azure;
use super::address::{self, Path};
use super::status::{Meaning, Report, Word};
use super::throttle::Throttled;
use crate::dialect::lapsing::Lapsing;
use crate::dialect::poll::{self, Poll, Probe};
use crate::dialect::{Context, Exchange, Failure, Reply, Traffic};
use crate::engine::{Digest, Effect, Expiry, Progress, Sighting, Target, Wait};

/// Azure asks for at most ten minutes between polls.
const ALIAS_LIFE: Duration = Duration::from_secs(15 * 60);

/// Further URLs of a task: its `Location` beside its `Azure-AsyncOperation`, or one that it moved to.
#[derive(Default)]
pub struct Aliases(Mutex<Lapsing<String>>);

struct Task {
    azure: Arc<Azure>,
    name: String,
}

/// A read of the resource, after a step with this effect.
struct Provisioning(Effect);

pub fn exchange(azure: Arc<Azure>, cx: &mut Context<'_>) -> Box<dyn Exchange> {
    let name = azure.aliases.resolve(address::task(&cx.request.head.uri), cx);
    if let Some(wait) = cx.engine.join(cx.visit, Target::Task(&name)) {
        return Throttled::boxed(Poll::boxed(Task { azure, name }, Some(wait), cx), Some(wait));
    }
    let resource = Path::parse(cx.request.path()).resource();
    let wait = cx.engine.join(cx.visit, Target::Resource(resource.name()));
    let read = match wait.map(|wait| cx.engine.intent(wait.step).effect) {
        Some(effect) => Poll::boxed(Provisioning(effect), wait, cx),
        None => poll::read(cx),
    };
    Throttled::boxed(read, wait)
}

impl Aliases {
    pub fn add(&self, alias: &str, task: &str, cx: &Context<'_>) {
        if alias != task {
            self.0.lock().insert(
                Self::key(alias, cx),
                task.to_owned(),
                cx.now + ALIAS_LIFE,
                cx.now,
            );
        }
    }

    fn resolve(&self, name: String, cx: &Context<'_>) -> String {
        let mut aliases = self.0.lock();
        aliases.renew(Self::key(&name, cx), cx.now + ALIAS_LIFE, cx.now).cloned().unwrap_or(name)
    }

    fn key(name: &str, cx: &Context<'_>) -> Digest {
        cx.visit.scope().caller().with(&[name.as_bytes()])
    }
}

impl Probe for Task {
    const UNTRACKED: Traffic = Traffic::Read;

    fn sight(&self, reply: &Reply, wait: Option<Wait>, cx: &Context<'_>) -> Sighting {
        let Some(step) = wait.map(|wait| wait.step) else { return Sighting::unrelated() };
        let Report { status, provisioning_state } = Report::of(reply);
        match (reply.status().as_u16(), status, provisioning_state) {
            (202, status, _) => {
                for moved in address::tasks(reply, cx.engine.intent(step).resource.name()) {
                    self.azure.aliases.add(&moved, &self.name, cx);
                }
                let words = status.map_or("in progress".into(), |word| word.0);
                Sighting::new(Progress::Unfinished, words)
            }
            (200..=299, Some(word), _) => match word.meaning() {
                Meaning::Succeeded => Sighting::new(Progress::Succeeded, word.0),
                Meaning::Failed => Sighting::new(Progress::Failed, word.0),
                Meaning::Busy => Sighting::new(Progress::Unfinished, word.0),
                Meaning::Unknown => unclear(word.0),
            },
            // The URL may be some resource's own, whose refresh must work after a cut.
            (200..=299, None, Some(_)) if cx.engine.was_cut(step) => Sighting::unrelated(),
            (200..=299, None, state) => provisioned(state),
            _ => refused(reply),
        }
    }

    fn adopt(&self, _: &Sighting, _: &mut Context<'_>) -> Option<Wait> {
        // A task's URL does not say what it does, so no budget is known to be the right one.
        None
    }

    fn after_cut(&self, wait: Wait, _: &Expiry, failure: Failure, cx: &mut Context<'_>) -> Failure {
        aftermath(failure, wait, cx)
    }
}

impl Probe for Provisioning {
    const UNTRACKED: Traffic = Traffic::Read;

    fn sight(&self, reply: &Reply, _: Option<Wait>, _: &Context<'_>) -> Sighting {
        let state = Report::of(reply).provisioning_state;
        match (self.0, reply.status()) {
            (Effect::Delete, StatusCode::NOT_FOUND) => {
                Sighting::new(Progress::Succeeded, "deleted")
            }
            (Effect::Delete, StatusCode::OK) => {
                let busy = state.filter(|word| word.meaning() != Meaning::Succeeded);
                unclear(busy.map_or("still there".into(), |word| word.0))
            }
            (_, StatusCode::OK) => provisioned(state),
            _ => refused(reply),
        }
    }

    fn after_cut(&self, wait: Wait, _: &Expiry, failure: Failure, cx: &mut Context<'_>) -> Failure {
        aftermath(failure, wait, cx)
    }
}

/// Says what becomes of the work. Azure has no general way to stop it.
pub fn aftermath(failure: Failure, wait: Wait, cx: &Context<'_>) -> Failure {
    failure.and(match cx.engine.intent(wait.step).effect {
        Effect::Create => "Azure goes on with it, so the resource may have to be imported",
        _ => "Azure goes on with it",
    })
}

/// A read of a resource is also a refresh, so one busy answer proves no wait.
fn provisioned(state: Option<Word>) -> Sighting {
    match state.map(|word| (word.meaning(), word.0)) {
        Some((Meaning::Busy, word)) => unclear(word),
        Some((Meaning::Failed, word)) => Sighting::new(Progress::Failed, word),
        _ => Sighting::new(Progress::Succeeded, "finished"),
    }
}

/// A `Location` reports a failed task by its status. Clients poll on through the other errors.
fn refused(reply: &Reply) -> Sighting {
    let words = format!("answered with status {}", reply.status().as_u16());
    match reply.status().as_u16() {
        400..=403 | 405 | 409 | 412 | 422 => Sighting::new(Progress::Failed, words),
        _ => unclear(words),
    }
}

fn unclear(words: String) -> Sighting {
    Sighting::new(Progress::Unclear(Digest::PUBLIC.with(&[words.as_bytes()])), words)
}
