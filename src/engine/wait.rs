//! Waits: which step a poll belongs to, what its answer means, and when it is cut.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use super::operation::Standing;
use super::step::{Chain, Handle};
use super::{
    Digest, Engine, Event, Expiry, Extent, LeftRunning, Limit, Outcome, StepKey, Summary, Visit,
    printable,
};

/// Reads closer together than this are one look, as in a refresh, and not a wait.
pub const POLLED_PAST: Duration = Duration::from_secs(1);
/// A wait whose answer keeps changing is cut this long after its deadline.
pub const OVERDUE: Duration = Duration::from_secs(30);
/// The most orphans that one operation lists. The log has them all.
const MAX_LEFT: usize = 32;

/// What a poll asks about.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    Task(&'a str),
    /// A question with no mutation behind it, such as whether a guest's agent is up.
    Topic(&'a str),
    /// The latest step on the resource of this name.
    Resource(&'a str),
}

/// A request's tie to the step that it waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub step: StepKey,
    via: Via,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Via {
    Handle,
    Resource,
}

/// What the answer to a poll shows.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub progress: Progress,
    /// In words, for the message.
    pub state: Cow<'static, str>,
    pub harm: Harm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Succeeded,
    Failed,
    /// Known not to be final.
    Unfinished,
    /// The dialect cannot tell whether the client wants more than this answer.
    Unclear(Digest),
    /// The same, but a client that asks no more has got what it wanted.
    Perhaps(Digest),
    /// The answer is about something else. It shows only that the client is still there.
    Unrelated,
}

/// Whether a cut would leave things worse than the client's own timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    None,
    Worse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    /// Call [`Engine::cut`] with this limit.
    Cut(Limit),
}

impl Wait {
    pub(super) fn new(step: StepKey, target: Target<'_>) -> Self {
        let via = if matches!(target, Target::Resource(_)) { Via::Resource } else { Via::Handle };
        Self { step, via }
    }
}

impl Sighting {
    pub fn new(progress: Progress, state: impl Into<Cow<'static, str>>) -> Self {
        Self { progress, state: state.into(), harm: Harm::None }
    }

    pub fn unrelated() -> Self {
        Self::new(Progress::Unrelated, "")
    }
}

impl Engine {
    /// The caller's step that a poll for `target` would wait for.
    pub fn find(&self, visit: &Visit, target: Target<'_>) -> Option<StepKey> {
        Some(match target {
            Target::Task(name) => *self.index.get(&visit.scope.task_key(name))?,
            Target::Topic(topic) => *self.index.get(&visit.scope.key("topic", topic))?,
            Target::Resource(name) => self.latest_step(visit, name).filter(|&key| {
                let step = &self.steps[key];
                step.followed && (step.holds > 0 || visit.arrived < step.last_seen + step.silence)
            })?,
        })
    }

    /// Ties a poll to the step that it waits for.
    pub fn join(&mut self, visit: &mut Visit, target: Target<'_>) -> Option<Wait> {
        let key = self.find(visit, target)?;
        let step = &mut self.steps[key];
        step.neglected |= step.holds == 0 && visit.arrived >= step.last_seen + step.silence;
        // A long wait may join again and again.
        if visit.held.last() != Some(&key) {
            step.holds += 1;
            visit.held.push(key);
        }
        step.share_clean_up(&self.operations[step.operation]);
        Some(Wait::new(key, target))
    }

    /// The earliest of the step's, its operation's and its run's deadlines.
    pub fn limit(&self, key: StepKey, now: Instant) -> Option<Limit> {
        let step = &self.steps[key];
        step.limit(&self.operations[step.operation], now)
    }

    pub fn summary(&self, key: StepKey) -> Summary {
        let step = &self.steps[key];
        step.summary(&self.operations[step.operation])
    }

    /// The client is still there, though it has been told nothing new.
    pub fn touch(&mut self, key: StepKey, now: Instant) {
        let step = &mut self.steps[key];
        step.last_seen = now;
        let operation = step.operation;
        self.operations[operation].last_seen = now;
        self.mark_if_stale(operation, now);
    }

    /// The result that is about to be observed came long ago.
    pub fn mark_neglected(&mut self, key: StepKey) {
        self.steps[key].neglected = true;
    }

    /// Records what was last seen, for the message. An empty `state` changes nothing.
    pub fn set_state(&mut self, key: StepKey, state: &str) {
        let step = &mut self.steps[key];
        if !state.is_empty() && step.last_state.as_deref() != Some(state) {
            step.last_state = Some(printable(state, 400).into());
        }
    }

    /// The proxy delivered a real event that the client had missed.
    pub fn heal(&mut self, key: StepKey) {
        self.events.push(Event::Healed(self.summary(key)));
    }

    /// Whether a client waiting for this step has been cut at its deadline.
    pub fn was_cut(&self, key: StepKey) -> bool {
        self.steps[key].reported.cut
    }

    /// Takes in the answer to a poll, and says whether the client gets it.
    pub fn observe(&mut self, wait: Wait, sighting: &Sighting, now: Instant) -> Verdict {
        self.touch(wait.step, now);
        self.set_state(wait.step, &sighting.state);
        let presence = self.steps[wait.step].presence;
        let newcomer = if wait.via == Via::Resource { presence.newcomer() } else { None };
        let waiting = match sighting.progress {
            Progress::Unrelated => return Verdict::Pass,
            Progress::Succeeded => return self.finish(wait, Outcome::Succeeded, now),
            Progress::Failed => return self.finish(wait, Outcome::Failed, now),
            Progress::Unfinished => {
                newcomer.is_none_or(|newcomer| self.is_polled_past(wait.step, newcomer, now))
            }
            Progress::Unclear(answer) | Progress::Perhaps(answer) => {
                let answer =
                    newcomer.map_or(answer, |newcomer| newcomer.with(&[&answer.to_bytes()]));
                self.is_polled_past(wait.step, answer, now)
            }
        };
        let step = &mut self.steps[wait.step];
        step.neglected = false;
        if !waiting {
            if matches!(sighting.progress, Progress::Perhaps(_)) {
                step.result.get_or_insert(Outcome::Succeeded);
                step.last_result = now;
            }
            return Verdict::Pass;
        }
        step.reported.waited = true;
        // The task had only queued the change, or the resource was ahead of the task.
        step.result.take_if(|result| *result == Outcome::Succeeded);
        self.verdict(wait.step, sighting.harm, now)
    }

    /// Keeps the hash of an answer that shows the step unfinished, for [`Engine::observe_again`].
    pub fn remember(&mut self, wait: Wait, answer: Digest, sighting: &Sighting) {
        let unfinished = sighting.progress == Progress::Unfinished;
        self.steps[wait.step].last_answer = unfinished.then_some((answer, sighting.harm));
    }

    /// Takes in an answer without its being read, if it is the one that was last remembered.
    pub fn observe_again(&mut self, wait: Wait, answer: Digest, now: Instant) -> Option<Verdict> {
        let (_, harm) = self.steps[wait.step].last_answer.filter(|(last, _)| *last == answer)?;
        Some(self.observe(wait, &Sighting { harm, ..Sighting::new(Progress::Unfinished, "") }, now))
    }

    /// Whether a client that is known to be waiting is cut now.
    pub fn verdict(&mut self, key: StepKey, harm: Harm, now: Instant) -> Verdict {
        let Some(limit) = self.limit(key, now).filter(|limit| limit.is_spent(now)) else {
            return Verdict::Pass;
        };
        self.verdict_at(key, limit, harm)
    }

    /// The same, once a limit of the dialect's choosing is spent.
    pub fn verdict_at(&mut self, key: StepKey, limit: Limit, harm: Harm) -> Verdict {
        if self.may_cut(key, harm) {
            return Verdict::Cut(limit);
        }
        if !std::mem::replace(&mut self.steps[key].reported.overdue, true) {
            self.events.push(Event::Overdue(self.expiry(key, limit), self.budgets.mode));
        }
        Verdict::Pass
    }

    pub fn may_cut(&self, key: StepKey, harm: Harm) -> bool {
        !self.is_observing() && (harm == Harm::None || self.steps[key].remedy.force == Some(true))
    }

    /// Ends a step because a client waiting for it is being cut. Its task keeps the deadline; any
    /// other request of the caller's is a new attempt.
    pub fn cut(&mut self, key: StepKey, limit: Limit, now: Instant) -> Expiry {
        let expiry = self.expiry(key, limit);
        self.leave_running(key);
        let step = &mut self.steps[key];
        step.reported.cut |= limit.extent != Extent::Silence;
        step.result = Some(Outcome::Cut);
        step.last_seen = now;
        step.followed = false;
        let operation = step.operation;
        if matches!(step.handle, Some(Handle::Topic { .. })) && !step.is_read() {
            self.drop_handle(key);
        }
        self.drop_slot(key);
        self.operations[operation].pause.end(key, now);
        self.cut_operation(operation, now);
        self.close_step(key);
        expiry
    }

    /// Notes that the step's work may go on upstream with nobody waiting for it.
    pub(super) fn leave_running(&mut self, key: StepKey) {
        let step = &self.steps[key];
        let left = LeftRunning {
            resource: step.intent.resource.name().into(),
            task: step.task().cloned(),
        };
        let operation = &mut self.operations[step.operation];
        if (step.intent.work.is_mutation() || left.task.is_some())
            && !operation.left_running().contains(&left)
            && operation.left_running().len() < MAX_LEFT
        {
            operation.trouble.change(|trouble| trouble.left_running.push(left));
        }
    }

    /// The step's task is known to run no longer. The step itself may have been forgotten.
    pub fn task_ended(&mut self, key: StepKey) {
        let Some(step) = self.steps.get(key) else { return };
        let (operation, task) = (step.operation, step.task());
        self.operations[operation].trouble.change(|trouble| {
            trouble.left_running.retain(|left| left.task.is_none() || left.task.as_ref() != task);
        });
        self.mark(operation);
    }

    /// The client hung up on a poll, or has not polled for a long time.
    pub fn give_up(&mut self, key: StepKey, at: Instant) {
        let early = self.limit(key, at).is_none_or(|limit| !limit.is_spent(at));
        let step = &mut self.steps[key];
        if early && step.result.is_none() && !step.is_read() && !step.reported.gave_up {
            let summary = step.summary(&self.operations[step.operation]);
            self.events
                .push(Event::GaveUp { summary, after: at.saturating_duration_since(step.started) });
        }
        step.reported.gave_up = true;
    }

    /// The latest step on a resource, unless its inferred operation has ended.
    pub fn latest_step(&self, visit: &Visit, resource: &str) -> Option<StepKey> {
        let key = *self.index.get(&visit.scope.key("resource", resource))?;
        let operation = self.steps[key].operation;
        let current = match visit.named {
            Some(named) => operation == named,
            None => self.operations[operation].standing == Standing::Open,
        };
        current.then_some(key)
    }

    pub(super) fn conclude(&mut self, key: StepKey, result: Outcome, now: Instant) {
        let step = &mut self.steps[key];
        if step.result != Some(Outcome::Cut) {
            step.result = Some(result);
        }
        step.last_result = now;
        step.chain = None;
        // Otherwise the client may yet wait on, and that time is the step's too.
        if !step.followed && step.handle.is_none() {
            self.operations[step.operation].pause.end(key, now);
        }
    }

    fn finish(&mut self, wait: Wait, result: Outcome, now: Instant) -> Verdict {
        // The resource can reach its state while the task still runs, as in a reboot.
        if wait.via == Via::Handle {
            self.task_ended(wait.step);
            self.drop_handle(wait.step);
        }
        let step = &mut self.steps[wait.step];
        // Long after its task, the resource may be in any state.
        if wait.via == Via::Resource || result == Outcome::Failed || step.neglected {
            step.followed = false;
        }
        self.conclude(wait.step, result, now);
        Verdict::Pass
    }

    /// Whether the client has seen this answer and asked again, or has kept asking for too long.
    fn is_polled_past(&mut self, key: StepKey, answer: Digest, now: Instant) -> bool {
        let step = &mut self.steps[key];
        let operation = &self.operations[step.operation];
        step.share_clean_up(operation);
        if let Some(name) = operation.name.as_ref().filter(|_| step.is_read()) {
            let interrupted = name.last_mutation.max(name.last_cut.filter(|_| !step.reported.cut));
            step.chain.take_if(|chain| Some(chain.began) < interrupted);
        }
        let overdue =
            step.limit(operation, now).is_some_and(|limit| now >= limit.deadline + OVERDUE);
        let chain = step
            .chain
            .get_or_insert_with(|| Chain { began: now, answer, answer_since: now }.into());
        if chain.answer != answer {
            (chain.answer, chain.answer_since) = (answer, now);
        }
        now >= chain.answer_since + POLLED_PAST || (overdue && now >= chain.began + POLLED_PAST)
    }

    fn expiry(&self, key: StepKey, limit: Limit) -> Expiry {
        let step = &self.steps[key];
        Expiry {
            summary: self.summary(key),
            limit,
            last_state: step.last_state.clone(),
            task: step.task().cloned(),
            on_expiry: step.remedy.on_expiry,
            repeat: step.reported.cut,
        }
    }
}
