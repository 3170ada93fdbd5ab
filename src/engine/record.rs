//! What the engine hands to the store: each operation's report, and the moments of its timeline.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::operation::Standing;
use super::step::Phase;
use super::{
    Action, Digest, Engine, Limit, OperationKey, Outcome, Resource, SavedOperation, SavedRuns,
    StepKey, Summary,
};

/// Polls alone are recorded this often, so that a restart knows about how long a client was silent.
pub(super) const STALE: Duration = Duration::from_secs(30);

/// Tells apart operations that have the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Serial(pub u64);

/// An operation, as an operator sees it.
#[derive(Clone, Debug)]
pub struct Report {
    pub serial: Serial,
    /// With the action of its first step.
    pub summary: Summary,
    pub started: Instant,
    pub elapsed: Duration,
    /// `None` while it is open.
    pub outcome: Option<Outcome>,
    /// The earliest deadline of the steps under way.
    pub limit: Option<Limit>,
    pub last_state: Option<Arc<str>>,
    pub task: Option<Arc<str>>,
    pub left_running: Vec<LeftRunning>,
}

/// A change that was cut, and that may have gone on upstream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftRunning {
    pub resource: Arc<str>,
    pub task: Option<Arc<str>>,
}

#[derive(Debug)]
pub enum Change {
    Operation(Box<OperationRecord>),
    /// Nothing of the operation can be resumed any longer.
    Forgotten(Serial),
    /// The runs under one id. There may be none left.
    Runs(Digest, SavedRuns),
    Moment(Moment),
}

#[derive(Debug)]
pub struct OperationRecord {
    pub report: Report,
    /// Present while a restart would have something to do about it.
    pub saved: Option<SavedOperation>,
}

/// A line of an operation's timeline.
#[derive(Debug)]
pub struct Moment {
    pub operation: Serial,
    pub at: Instant,
    /// `began`, a step's outcome, or an operator's decision.
    pub event: &'static str,
    pub step: Option<(Action, Resource)>,
    pub detail: Option<Arc<str>>,
    /// How long the step took, if a client waited for it.
    pub waited: Option<Duration>,
}

/// What has changed since the store last asked.
#[derive(Default)]
pub(super) struct Journal {
    operations: Vec<OperationKey>,
    pub runs: HashSet<Digest>,
    changes: Vec<Change>,
}

impl Engine {
    /// The changes so far, but for the operations past the first `most`, which stay marked.
    pub fn take_changes(&mut self, most: usize, now: Instant) -> Vec<Change> {
        let mut changes = std::mem::take(&mut self.journal.changes);
        let marked = &mut self.journal.operations;
        for key in marked.split_off(marked.len().saturating_sub(most)) {
            if let Some(operation) = self.operations.get_mut(key) {
                operation.recorded = Some(now);
                let record =
                    OperationRecord { report: self.report(key, now), saved: self.save(key, now) };
                changes.push(Change::Operation(Box::new(record)));
            }
        }
        let runs = std::mem::take(&mut self.journal.runs);
        changes.extend(runs.into_iter().map(|key| Change::Runs(key, self.save_runs(key, now))));
        changes
    }

    /// Marks everything, because what was written is lost or was timed by a clock that has been set.
    pub fn record_all(&mut self) {
        self.journal.runs.extend(self.runs.keys());
        self.operations.keys().collect::<Vec<_>>().into_iter().for_each(|key| self.mark(key));
    }

    pub(super) fn mark(&mut self, key: OperationKey) {
        let operation = &mut self.operations[key];
        if operation.standing != Standing::Provisional && operation.recorded.take().is_some() {
            self.journal.operations.push(key);
        }
    }

    pub(super) fn mark_if_stale(&mut self, key: OperationKey, now: Instant) {
        if self.operations[key].recorded.is_some_and(|recorded| now >= recorded + STALE) {
            self.mark(key);
        }
    }

    /// A step has begun, or has closed with this `outcome`.
    pub(super) fn record_step(&mut self, key: StepKey, outcome: Option<Outcome>) {
        let step = &self.steps[key];
        if step.is_read() {
            return;
        }
        let ended =
            if outcome == Some(Outcome::Succeeded) { step.last_result } else { step.last_seen };
        self.journal.changes.push(Change::Moment(Moment {
            operation: self.operations[step.operation].serial,
            at: if outcome.is_some() { ended } else { step.started },
            event: outcome.map_or("began", Outcome::as_str),
            step: Some((step.intent.action, step.intent.resource.clone())),
            detail: if outcome.is_some() { step.last_state.clone() } else { step.task().cloned() },
            waited: outcome
                .filter(|_| step.reported.waited)
                .map(|_| ended.saturating_duration_since(step.started)),
        }));
        self.mark(step.operation);
    }

    pub(super) fn record_decision(
        &mut self,
        key: OperationKey,
        event: &'static str,
        detail: String,
        at: Instant,
    ) {
        let operation = self.operations[key].serial;
        let moment =
            Moment { operation, at, event, step: None, detail: Some(detail.into()), waited: None };
        self.journal.changes.push(Change::Moment(moment));
        self.mark(key);
    }

    /// Called just before the operation is removed.
    pub(super) fn record_removal(&mut self, key: OperationKey) {
        let operation = &self.operations[key];
        self.journal.changes.push(match (operation.standing, operation.recorded) {
            (Standing::Provisional, _) => return,
            (_, Some(_)) => Change::Forgotten(operation.serial),
            (_, None) => {
                let report = self.report(key, operation.last_seen);
                Change::Operation(Box::new(OperationRecord { report, saved: None }))
            }
        });
    }

    pub(super) fn report(&self, key: OperationKey, now: Instant) -> Report {
        let operation = &self.operations[key];
        let latest = operation.latest.and_then(|step| self.steps.get(step));
        Report {
            serial: operation.serial,
            summary: operation.summary(),
            started: operation.started,
            elapsed: operation.took.unwrap_or(now.saturating_duration_since(operation.started)),
            outcome: operation.took.map(|_| operation.outcome),
            limit: self.binding_limit(key, now),
            last_state: latest.and_then(|step| step.last_state.clone()),
            task: latest.and_then(|step| step.task().cloned()),
            left_running: operation.left_running().to_vec(),
        }
    }

    pub(super) fn binding_limit(&self, key: OperationKey, now: Instant) -> Option<Limit> {
        let operation = &self.operations[key];
        let binds = |key: &&StepKey| {
            let step = &self.steps[**key];
            let unfinished = step.phase == Phase::Open && step.result.is_none();
            unfinished || (operation.name.is_none() && operation.latest == Some(**key))
        };
        let mut limits =
            operation.steps.iter().filter(binds).map(|&key| self.limit(key, now)).peekable();
        match limits.peek() {
            Some(_) => limits.flatten().min_by_key(|limit| limit.deadline),
            None => operation.limit(now),
        }
    }
}

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for Serial {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}
