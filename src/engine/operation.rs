//! The clocks that steps share: their operation's and their run's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::policy::{Allowance, Facts};
use super::{
    Action, Budgets, Digest, Extent, FORGET_AFTER, Intent, Kind, LeftRunning, Limit, OperationId,
    Outcome, Remedy, Resource, Scope, Serial, Source, StepKey, Summary,
};

pub(super) struct Operation {
    pub id: OperationId,
    pub serial: Serial,
    pub upstream: Arc<str>,
    pub standing: Standing,
    /// Present when a header named it.
    pub name: Option<Box<Name>>,
    /// Present when it is all the steps of one process.
    pub process: Option<Digest>,
    pub subject: Option<Subject>,
    /// From `X-Operation-Timeout`.
    pub asked: Option<Duration>,
    pub allowance: Allowance,
    pub run: Option<RunClock>,
    pub total: Option<Limit>,
    pub started: Instant,
    pub last_seen: Instant,
    pub pause: Pause,
    /// The step whose outcome will be the operation's, unless one is cut.
    pub latest: Option<StepKey>,
    pub outcome: Outcome,
    pub open_steps: u32,
    /// Those of its steps that are changes and are still remembered.
    pub steps: SmallVec<[StepKey; 2]>,
    /// What an operator has added to each of its budgets.
    pub extension: Duration,
    /// When an operator ended its time.
    pub expired: Option<Instant>,
    pub left_running: Vec<LeftRunning>,
    /// Its duration, once it has ended.
    pub took: Option<Duration>,
    /// When its record was last written. `None` while it is waiting to be.
    pub recorded: Option<Instant>,
    /// Steps and visits that point here.
    pub references: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// The upstream has not accepted any of its requests yet.
    Provisional,
    Open,
    Ended,
}

/// What only a named operation needs.
pub(super) struct Name {
    pub key: Digest,
    pub proven: Proven,
    /// When the latest clean-up began, if that was after the budget was spent.
    pub clean_up: Option<(Instant, Source)>,
    /// Reads before these two say nothing about whether a later read is a wait.
    pub last_mutation: Option<Instant>,
    pub last_cut: Option<Instant>,
}

/// The first step, by which rules and reports know the operation.
pub(super) struct Subject {
    pub kind: Kind,
    pub action: Action,
    pub resource: Resource,
}

/// Time that is not charged to an operation, because a step with a longer rule was using it.
pub(super) struct Pause {
    uncharged: Duration,
    settled: Instant,
    /// Each such step under way, and its own deadline.
    steps: Vec<(StepKey, Option<Instant>)>,
}

#[derive(Clone, Copy)]
pub(super) struct RunClock {
    pub started: Instant,
    /// From `X-Run-Timeout`.
    pub asked: Duration,
    pub allowance: Allowance,
}

pub(super) struct Run {
    pub clock: RunClock,
    pub last_seen: Instant,
    pub recorded: Instant,
    /// At most one caller for each upstream.
    pub members: Vec<(Arc<str>, Digest)>,
    pub proven: Proven,
}

/// Credentials that the upstream has accepted lately. A refusal is never sent upstream, so this is
/// the only evidence that the request it answers is really the caller's.
#[derive(Default)]
pub(super) struct Proven(pub Vec<Digest>);

impl Operation {
    pub fn new(
        id: OperationId,
        serial: Serial,
        scope: &Scope,
        run: Option<RunClock>,
        budgets: &Budgets,
        now: Instant,
    ) -> Self {
        let name = scope.is_named().then(|| {
            Box::new(Name {
                key: scope.key("operation", ""),
                proven: Proven::default(),
                clean_up: None,
                last_mutation: None,
                last_cut: None,
            })
        });
        let asked = scope.labels.operation_budget;
        let facts = Facts {
            upstream: &scope.upstream,
            id: scope.labels.operation.as_ref(),
            resource: None,
            kind: None,
        };
        Self {
            id,
            serial,
            upstream: scope.upstream.clone(),
            standing: Standing::Provisional,
            name,
            process: scope.process,
            subject: None,
            asked,
            allowance: budgets.for_operation(facts, asked),
            run,
            total: budgets.total,
            started: now,
            last_seen: now,
            pause: Pause::new(Duration::ZERO, now),
            latest: None,
            outcome: Outcome::Unwatched,
            open_steps: 0,
            steps: SmallVec::new(),
            extension: Duration::ZERO,
            expired: None,
            left_running: Vec::new(),
            took: None,
            recorded: Some(now),
            references: 0,
        }
    }

    /// Fixes the kind and, with it, the budget. Later steps change neither.
    pub fn adopt_subject(&mut self, intent: &Intent, budgets: &Budgets) {
        if self.subject.is_none() {
            let kind = intent.effect.kind();
            self.subject =
                Some(Subject { kind, action: intent.action, resource: intent.resource.clone() });
            self.reprice(budgets);
        }
    }

    /// What the rules say about one of its steps.
    pub fn terms(
        &self,
        intent: &Intent,
        kind: Kind,
        budgets: &Budgets,
    ) -> (Option<Allowance>, Remedy) {
        let facts = self.facts(&intent.resource, kind);
        // A budget from a header takes the place of the configured ones, those of steps too.
        let allowance = budgets.for_step(facts, intent.action).filter(|_| self.asked.is_none());
        (allowance, budgets.remedy(facts, intent.action))
    }

    fn facts<'a>(&'a self, resource: &'a Resource, kind: Kind) -> Facts<'a> {
        Facts {
            upstream: &self.upstream,
            id: self.name.as_ref().map(|_| &self.id),
            resource: Some(resource.name()),
            kind: Some(kind),
        }
    }

    pub fn own_limit(&self, now: Instant) -> Option<Limit> {
        Limit::new(self.started + self.pause.total(now), self.allowance, Extent::Operation)
    }

    pub fn run_limit(&self) -> Option<Limit> {
        Limit::earliest([self.run.and_then(|run| run.limit()), self.total])
    }

    pub fn limit(&self, now: Instant) -> Option<Limit> {
        self.adjust(Limit::earliest([self.own_limit(now), self.run_limit()]), self.started)
    }

    /// Applies what an operator has decided to the limit of work that `began` then.
    pub fn adjust(&self, limit: Option<Limit>, began: Instant) -> Option<Limit> {
        if self.extension.is_zero() && self.expired.is_none() {
            return limit;
        }
        let extended = limit.map(|limit| Limit {
            deadline: limit.deadline + self.extension,
            budget: limit.budget + self.extension,
            ..limit
        });
        let expired = self.expired.filter(|&at| began <= at).map(|deadline| Limit {
            deadline,
            budget: Duration::from_secs(deadline.saturating_duration_since(self.started).as_secs()),
            source: Source::Setting("deadlined ops expire"),
            extent: Extent::Expired,
        });
        Limit::earliest([extended, expired])
    }

    /// Looks its budget up again.
    pub fn reprice(&mut self, budgets: &Budgets) {
        let subject = self.subject.as_ref();
        let facts = Facts {
            upstream: &self.upstream,
            id: self.name.as_ref().map(|_| &self.id),
            resource: subject.map(|subject| subject.resource.name()),
            kind: subject.map(|subject| subject.kind),
        };
        self.allowance = budgets.for_operation(facts, self.asked);
        self.total = budgets.total;
        self.run = self.run.map(|run| RunClock::new(run.started, run.asked, budgets));
    }

    /// When its id becomes free for a new operation.
    pub fn forget_at(&self, budgets: &Budgets, now: Instant) -> Instant {
        let deadline = self.limit(now).map_or(self.last_seen + budgets.max, |limit| limit.deadline);
        deadline.max(self.last_seen + FORGET_AFTER)
    }

    pub fn summary(&self) -> Summary {
        let subject = self.subject.as_ref();
        Summary {
            operation: self.id.clone(),
            upstream: self.upstream.clone(),
            kind: subject.map(|subject| subject.kind),
            action: subject.map(|subject| subject.action),
            resource: subject.map(|subject| subject.resource.clone()),
        }
    }
}

impl Pause {
    pub fn new(uncharged: Duration, settled: Instant) -> Self {
        Self { uncharged, settled, steps: Vec::new() }
    }

    /// What has been counted so far, and up to when.
    pub fn settled(&self) -> (Duration, Instant) {
        (self.uncharged, self.settled)
    }

    /// Forgets the steps under way, as if they had never begun. Returns which they were.
    pub fn rescind(&mut self) -> Vec<StepKey> {
        self.steps.drain(..).map(|(step, _)| step).collect()
    }

    pub fn begin(&mut self, step: StepKey, since: Instant, until: Option<Instant>) {
        self.settle(since);
        self.steps.push((step, until));
    }

    pub fn end(&mut self, step: StepKey, now: Instant) {
        self.settle(now);
        self.steps.retain(|(key, _)| *key != step);
    }

    /// Steps that overlap count once, and none counts past its own deadline.
    fn total(&self, now: Instant) -> Duration {
        let until =
            self.steps.iter().map(|(_, until)| until.map_or(now, |until| until.min(now))).max();
        self.uncharged
            + until.map_or(Duration::ZERO, |until| until.saturating_duration_since(self.settled))
    }

    fn settle(&mut self, now: Instant) {
        self.uncharged = self.total(now);
        self.settled = self.settled.max(now);
    }
}

impl RunClock {
    pub fn new(started: Instant, asked: Duration, budgets: &Budgets) -> Self {
        Self { started, asked, allowance: budgets.capped(asked, "X-Run-Timeout") }
    }

    pub fn limit(&self) -> Option<Limit> {
        Limit::new(self.started, self.allowance, Extent::Run)
    }
}

impl Run {
    pub fn forget_at(&self) -> Instant {
        let quiet = self.last_seen + FORGET_AFTER;
        self.clock.limit().map_or(quiet, |limit| limit.deadline.max(quiet))
    }

    /// The run among `runs` that `scope` is part of, or else the first with room for it. So a run
    /// spans upstreams, while a second identity on one upstream gets a clock of its own.
    pub fn position(runs: &[Self], scope: &Scope) -> Option<usize> {
        let member = |run: &Self| run.members.iter().any(|(_, caller)| *caller == scope.caller);
        let vacant =
            |run: &Self| run.members.iter().all(|(upstream, _)| *upstream != scope.upstream);
        runs.iter().position(member).or_else(|| runs.iter().position(vacant))
    }
}

impl Proven {
    /// Each Ansible task logs in anew, and forks run side by side.
    const CAPACITY: usize = 64;

    /// Returns whether it is new.
    pub fn add(&mut self, scope: &Scope) -> bool {
        let new = !self.contains(scope);
        if new {
            self.0.truncate(Self::CAPACITY - 1);
            self.0.insert(0, scope.credential);
        }
        new
    }

    pub fn contains(&self, scope: &Scope) -> bool {
        self.0.contains(&scope.credential)
    }
}
