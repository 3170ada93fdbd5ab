//! The clock that the steps of one change share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::pause::Pause;
use super::policy::{Allowance, Facts};
use super::rare::Rare;
use super::run::{Proven, RunClock};
use super::step::CleanUp;
use super::{
    Action, Budgets, Digest, Extent, FORGET_AFTER, Intent, Kind, LeftRunning, Limit, OperationId,
    Outcome, Remedy, Resource, Scope, Serial, Source, StepKey, Summary,
};

/// What few operations have is boxed, as there can be a great many.
pub(super) struct Operation {
    pub id: OperationId,
    pub serial: Serial,
    pub upstream: Arc<str>,
    pub standing: Standing,
    /// Present when a header named it.
    pub name: Option<Box<Name>>,
    /// Present when it is all the steps of one process.
    pub process: Option<Box<Digest>>,
    pub subject: Option<Subject>,
    pub allowance: Allowance,
    pub bounds: Rare<Bounds>,
    pub started: Instant,
    pub last_seen: Instant,
    pub pause: Pause,
    /// The step whose outcome will be the operation's, unless one is cut.
    pub latest: Option<StepKey>,
    pub outcome: Outcome,
    pub open_steps: u32,
    /// Those of its steps that are changes and are still remembered.
    pub steps: SmallVec<[StepKey; 1]>,
    pub trouble: Rare<Trouble>,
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
    /// The latest that began after the budget was spent.
    pub clean_up: Option<Arc<CleanUp>>,
    /// Reads before these two say nothing about whether a later read is a wait.
    pub last_mutation: Option<Instant>,
    pub last_cut: Option<Instant>,
}

/// The budgets that come from elsewhere than the config.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Bounds {
    /// From `X-Operation-Timeout`.
    pub asked: Option<Duration>,
    pub run: Option<RunClock>,
    pub total: Option<Limit>,
}

/// What an operation has only once it has run late.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Trouble {
    /// What an operator has added to each of its budgets.
    pub extension: Duration,
    /// When an operator ended its time.
    pub expired: Option<Instant>,
    pub left_running: Vec<LeftRunning>,
}

/// The first step, by which rules and reports know the operation.
pub(super) struct Subject {
    pub kind: Kind,
    pub action: Action,
    pub resource: Resource,
}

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
            process: scope.process.map(Box::new),
            subject: None,
            allowance: budgets.for_operation(facts, asked),
            bounds: Bounds { asked, run, total: budgets.total }.into(),
            started: now,
            last_seen: now,
            pause: Pause::default(),
            latest: None,
            outcome: Outcome::Unwatched,
            open_steps: 0,
            steps: SmallVec::new(),
            trouble: Rare::default(),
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
        let allowance = budgets.for_step(facts, intent.action).filter(|_| self.asked().is_none());
        (allowance, budgets.remedy(facts, intent.action))
    }

    pub fn asked(&self) -> Option<Duration> {
        self.bounds.get()?.asked
    }

    pub fn run(&self) -> Option<RunClock> {
        self.bounds.get()?.run
    }

    pub fn set_run(&mut self, run: Option<RunClock>) {
        self.bounds.change(|bounds| bounds.run = run);
    }

    pub fn left_running(&self) -> &[LeftRunning] {
        self.trouble.get().map_or(&[], |trouble| &trouble.left_running)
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
        let Bounds { run, total, .. } = self.bounds.get()?;
        Limit::earliest([run.and_then(|run| run.limit()), *total])
    }

    pub fn limit(&self, now: Instant) -> Option<Limit> {
        self.adjust(Limit::earliest([self.own_limit(now), self.run_limit()]), self.started)
    }

    /// Applies what an operator has decided to the limit of work that `began` then.
    pub fn adjust(&self, limit: Option<Limit>, began: Instant) -> Option<Limit> {
        let Some(&Trouble { extension, expired, .. }) = self.trouble.get() else { return limit };
        let extended = limit.map(|limit| Limit {
            deadline: limit.deadline + extension,
            budget: limit.budget + extension,
            ..limit
        });
        let expired = expired.filter(|&at| began <= at).map(|deadline| Limit {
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
        self.allowance = budgets.for_operation(facts, self.asked());
        self.bounds.change(|bounds| {
            bounds.total = budgets.total;
            bounds.run = bounds.run.map(|run| RunClock::new(run.started, run.asked, budgets));
        });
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
