//! One mutation in an operation, and the wait that follows.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::operation::Operation;
use super::policy::Allowance;
use super::presence::Presence;
use super::{
    Action, Budget, CLEAN_UP_BUDGET, Digest, Effect, Extent, Harm, Intent, JOIN_WINDOW, Kind,
    Limit, OperationKey, Outcome, Remedy, Source, Summary, Work,
};

/// What a dialect keeps with a step. It is dropped with the step, and never leaves memory.
pub type Note = Arc<dyn Any + Send + Sync>;

/// What few steps have is boxed, as there can be a great many.
pub(super) struct Step {
    pub operation: OperationKey,
    pub intent: Intent,
    pub change: Change,
    pub phase: Phase,
    /// The credential that the upstream last accepted for it.
    pub credential: Digest,
    pub started: Instant,
    /// From a rule for its action.
    allowance: Option<Box<Allowance>>,
    pub remedy: Remedy,
    pub clean_up: Option<Arc<CleanUp>>,
    pub result: Option<Outcome>,
    pub last_result: Instant,
    pub last_seen: Instant,
    pub last_state: Option<Arc<str>>,
    pub last_answer: Option<(Digest, Harm)>,
    /// Nobody has looked for long, so a result that is seen next may be old.
    pub neglected: bool,
    pub silence: Duration,
    /// How polls find it, while it is unfinished.
    pub handle: Option<Handle>,
    /// Its key in the index, while it is its resource's latest step.
    pub slot: Option<Digest>,
    /// The slot that it had before a restart, and takes back when its task is polled.
    pub dormant_slot: Option<Box<Digest>>,
    /// Whether its topic is as particular as a task, and so safe to resume after a restart.
    pub resumable: bool,
    /// Whether reads of the resource are waits for it.
    pub followed: bool,
    pub presence: Presence,
    pub chain: Option<Box<Chain>>,
    pub reported: Reported,
    /// Visits that are using it now.
    pub holds: u32,
    pub review_at: Option<Instant>,
    pub note: Option<Note>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// The upstream has not accepted its request yet.
    Provisional,
    /// There was no room for it. It lasts only as long as its request.
    Untimed,
    Open,
    /// Its outcome has been counted. It stays for as long as its task may be polled.
    Closed,
}

/// The steps so far on one resource. An inferred operation is exactly one change.
#[derive(Clone)]
pub(super) struct Change {
    pub kind: Kind,
    /// The earlier steps that did not fail.
    pub done: Box<[Action]>,
}

/// The fresh budget of work that began once its run or named operation was spent.
pub(super) struct CleanUp {
    pub began: Instant,
    /// The budget that was spent.
    pub after: Source,
}

pub(super) enum Handle {
    /// Kept for as long as the task runs, however slowly it is polled.
    Task { key: Digest, name: Arc<str> },
    /// Lapses in silence.
    Topic { key: Digest },
}

/// An unbroken series of polls whose final state the dialect does not know.
pub(super) struct Chain {
    pub began: Instant,
    pub answer: Digest,
    pub answer_since: Instant,
}

/// What has been seen or said once already.
#[derive(Default)]
pub(super) struct Reported {
    pub waited: bool,
    pub gave_up: bool,
    pub overdue: bool,
    pub cut: bool,
}

impl Step {
    /// Provisional, and held by the visit that begins it.
    pub fn new(
        operation: OperationKey,
        intent: Intent,
        change: Change,
        (allowance, remedy): (Option<Allowance>, Remedy),
        (credential, silence): (Digest, Duration),
        now: Instant,
    ) -> Self {
        Self {
            operation,
            intent,
            change,
            phase: Phase::Provisional,
            credential,
            started: now,
            allowance: allowance.map(Box::new),
            remedy,
            clean_up: None,
            result: None,
            last_result: now,
            last_seen: now,
            last_state: None,
            last_answer: None,
            neglected: false,
            silence,
            handle: None,
            slot: None,
            dormant_slot: None,
            resumable: false,
            followed: false,
            presence: Presence::default(),
            chain: None,
            reported: Reported::default(),
            holds: 1,
            review_at: None,
            note: None,
        }
    }

    /// The change that `next` would continue, if it is a further step of this one.
    pub fn continued_by(&self, next: &Intent, now: Instant) -> Option<Change> {
        let failed = self.result == Some(Outcome::Failed);
        if failed && self.neglected {
            return None;
        }
        let mut change = self.change.clone();
        if !failed && !change.done.contains(&self.intent.action) {
            change.done = [&*change.done, &[self.intent.action]].concat().into();
        }
        let repeated = change.done.contains(&next.action);
        let joins = match (change.kind, next.effect) {
            (Kind::Delete, _) | (_, Effect::Delete) | (Kind::Create, Effect::PowerOff) => false,
            (_, Effect::Create) => failed && self.intent.action == next.action,
            (Kind::Create, Effect::Configure) => true,
            _ => !repeated,
        };
        (joins && !next.resource.is_shared() && now <= self.last_result + JOIN_WINDOW)
            .then_some(change)
    }

    /// Whether a further step goes on with its clock. It must not be charged with the time in which
    /// the client did other things, nor with a create that was complete without it.
    pub fn passes_clock_to(&self, next: &Intent) -> bool {
        let created = self.change.kind == Kind::Create && self.result != Some(Outcome::Failed);
        !(self.neglected || (created && next.effect == Effect::Rewrite))
    }

    pub fn set_terms(&mut self, (allowance, remedy): (Option<Allowance>, Remedy)) {
        (self.allowance, self.remedy) = (allowance.map(Box::new), remedy);
    }

    /// A repeated read has the fresh budget of its named operation's latest clean-up.
    pub fn share_clean_up(&mut self, operation: &Operation) {
        if let Some(name) = operation.name.as_ref().filter(|_| self.is_read()) {
            self.clean_up.clone_from(&name.clean_up);
        }
    }

    pub fn own_limit(&self) -> Option<Limit> {
        Limit::new(self.started, **self.allowance.as_ref()?, Extent::Step)
    }

    /// Whether its own rule is longer than the operation's budget, and so takes that one's place.
    pub fn outlasts(&self, operation: &Operation) -> bool {
        self.allowance.as_ref().is_some_and(|own| own.budget > operation.allowance.budget)
    }

    /// Whether its time is not charged to its operation. A clean-up's must be, or the operation
    /// would come to look unspent.
    pub fn pauses(&self, operation: &Operation) -> bool {
        self.outlasts(operation) && !self.follows_expiry(operation)
    }

    /// Whether it is a clean-up, and no reload has since given its operation more time.
    fn follows_expiry(&self, operation: &Operation) -> bool {
        let began = self.clean_up.as_ref().map(|clean_up| clean_up.began);
        began.is_some_and(|began| operation.limit(began).is_some_and(|limit| limit.is_spent(began)))
    }

    /// The budget that it would have as the first step of a new operation.
    pub fn whole_budget(&self, operation: &Operation) -> Budget {
        self.allowance.as_deref().unwrap_or(&operation.allowance).budget
    }

    pub fn limit_since(&self, operation: &Operation, since: Instant) -> Option<Limit> {
        match self.allowance.as_deref() {
            Some(&own) => Limit::new(since, own, Extent::Step),
            None => Limit::new(since, operation.allowance, Extent::Operation),
        }
    }

    pub fn limit(&self, operation: &Operation, now: Instant) -> Option<Limit> {
        let Some(&CleanUp { began, after: source }) = self.clean_up.as_deref() else {
            return self.usual_limit(operation, now);
        };
        let budget = self.whole_budget(operation).min(Budget::Limited(CLEAN_UP_BUDGET));
        let fresh = Limit::new(began, Allowance { budget, source }, Extent::CleanUp);
        let fresh = operation.adjust(fresh, began)?;
        if self.follows_expiry(operation) {
            return Some(fresh);
        }
        let usual = self.usual_limit(operation, now)?;
        Some(if usual.deadline > fresh.deadline { usual } else { fresh })
    }

    fn usual_limit(&self, operation: &Operation, now: Instant) -> Option<Limit> {
        let whole = operation.own_limit(now).filter(|_| !self.outlasts(operation));
        operation.adjust(
            Limit::earliest([self.own_limit(), whole, operation.run_limit()]),
            operation.started,
        )
    }

    pub fn task(&self) -> Option<&Arc<str>> {
        match &self.handle {
            Some(Handle::Task { name, .. }) => Some(name),
            _ => None,
        }
    }

    /// A repeated read is no change: it has no say in its operation's kind or outcome.
    pub fn is_read(&self) -> bool {
        self.intent.work == Work::Repeated
    }

    pub fn summary(&self, operation: &Operation) -> Summary {
        Summary {
            action: Some(self.intent.action),
            resource: Some(self.intent.resource.clone()),
            ..operation.summary()
        }
    }
}

impl Handle {
    pub fn key(&self) -> Digest {
        match self {
            Self::Task { key, .. } | Self::Topic { key } => *key,
        }
    }
}
