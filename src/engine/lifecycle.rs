//! When steps close, operations end, and both are forgotten.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::operation::Standing;
use super::run::Run;
use super::step::{Phase, Step};
use super::{
    Digest, Engine, Event, FORGET_AFTER, JOIN_WINDOW, Kind, OperationKey, Outcome, StepKey,
};

/// How long past its deadline and its last poll an unfinished task is remembered.
const TASK_RETENTION: Duration = Duration::from_secs(24 * 3600);
/// The join window includes its last instant.
const JUST_AFTER: Duration = Duration::from_millis(1);

/// Everything that is due for another look, earliest first. A time here may be too early, never
/// too late, so a poll that postpones something does not have to touch it.
#[derive(Default)]
pub(super) struct Agenda(BTreeSet<(Instant, Entry)>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Entry {
    /// Reports a client that gave up, closes the step, or removes it.
    Step(StepKey),
    /// Frees a named operation's id.
    Name(OperationKey),
    /// Frees a run's id.
    Run(Box<Digest>),
}

impl Agenda {
    pub fn add(&mut self, at: Instant, entry: Entry) {
        self.0.insert((at, entry));
    }

    fn next(&self) -> Option<Instant> {
        self.0.first().map(|(at, _)| *at)
    }

    fn pop_due(&mut self, now: Instant) -> Option<Entry> {
        self.next().filter(|&at| at <= now)?;
        self.0.pop_first().map(|(_, entry)| entry)
    }
}

impl Engine {
    /// Ends and forgets what is due, and returns when to call again.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        while let Some(entry) = self.agenda.pop_due(now) {
            match entry {
                Entry::Step(key) => {
                    self.steps[key].review_at = None;
                    self.review_step(key, now);
                }
                Entry::Name(key) => self.review_name(key, now),
                Entry::Run(key) => self.review_runs(*key, now),
            }
        }
        self.agenda.next()
    }

    pub(super) fn review_step(&mut self, key: StepKey, now: Instant) {
        if self.steps[key].holds > 0 {
            // The last visit to leave reviews it.
            return;
        }
        let mut next = None;
        if self.steps[key].phase == Phase::Open {
            let step = &self.steps[key];
            let (last_seen, closes) = (step.last_seen, self.closes_at(step, now));
            if step.reported.waited && !step.reported.gave_up && step.result.is_none() {
                match last_seen + step.silence {
                    silent if silent <= now => self.give_up(key, last_seen),
                    silent => next = Some(silent),
                }
            }
            if closes > now {
                return self.schedule(key, next.map_or(closes, |next| closes.min(next)));
            }
        }
        self.close_step(key);
        self.drop_slot(key);
        match self.expires_at(&self.steps[key], now) {
            Some(at) if at > now => self.schedule(key, at),
            _ => self.remove_step(key),
        }
    }

    /// Hands a step's outcome to its operation, which ends with its last step unless it is named.
    pub(super) fn close_step(&mut self, key: StepKey) {
        let step = &mut self.steps[key];
        let was = std::mem::replace(&mut step.phase, Phase::Closed);
        if was == Phase::Closed {
            return;
        }
        let operation_key = step.operation;
        let operation = &mut self.operations[operation_key];
        operation.open_steps -= 1;
        operation.pause.end(key, step.last_seen);
        let unfinished = if step.reported.waited { Outcome::Abandoned } else { Outcome::Unwatched };
        let outcome = step.result.unwrap_or(unfinished);
        if operation.latest == Some(key) && operation.outcome != Outcome::Cut {
            operation.outcome = outcome;
        }
        let last = operation.open_steps == 0 && operation.name.is_none();
        if was == Phase::Open {
            self.record_step(key, Some(outcome));
        }
        if last {
            self.end_operation(operation_key);
        }
    }

    pub(super) fn open_operation(&mut self, key: OperationKey) {
        let operation = &mut self.operations[key];
        if operation.standing == Standing::Provisional {
            operation.standing = Standing::Open;
            self.processes.extend(operation.process.as_deref().map(|&process| (process, key)));
            self.events.push(Event::Opened {
                summary: operation.summary(),
                budget: operation.allowance.budget,
            });
            self.mark(key);
        }
    }

    /// A cut ends an inferred operation. A named one goes on for as long as it has time left.
    pub(super) fn cut_operation(&mut self, key: OperationKey, now: Instant) {
        let operation = &mut self.operations[key];
        operation.outcome = Outcome::Cut;
        operation.last_seen = now;
        let spent = operation.limit(now).is_some_and(|limit| limit.is_spent(now));
        if let Some(name) = &mut operation.name {
            name.last_cut = Some(now);
        }
        if spent || operation.name.is_none() {
            self.end_operation(key);
        }
        self.mark(key);
    }

    pub(super) fn release(&mut self, key: OperationKey) {
        self.operations[key].references -= 1;
        if self.operations[key].references == 0 {
            self.record_removal(key);
            self.operations.remove(key);
        }
    }

    pub(super) fn drop_handle(&mut self, key: StepKey) {
        let handle = self.steps[key].handle.take();
        self.unindex(handle.map(|handle| handle.key()), key);
    }

    pub(super) fn drop_slot(&mut self, key: StepKey) {
        let slot = self.steps[key].slot.take();
        self.unindex(slot, key);
    }

    fn unindex(&mut self, entry: Option<Digest>, key: StepKey) {
        if let Some(entry) = entry.filter(|entry| self.index.get(entry) == Some(&key)) {
            self.index.remove(&entry);
        }
    }

    /// When nothing more can join the step or tell its outcome.
    fn closes_at(&self, step: &Step, now: Instant) -> Instant {
        if step.result.is_none() && step.task().is_some() {
            return self.past_deadline(step, now) + FORGET_AFTER;
        }
        let joinable = (step.slot.is_some() && step.change.kind != Kind::Delete)
            || self.operations[step.operation].process.is_some();
        let joins_until =
            if joinable { step.last_result + JOIN_WINDOW + JUST_AFTER } else { step.last_result };
        if step.followed || (step.result.is_none() && step.handle.is_some()) {
            return joins_until.max(step.last_seen + step.silence);
        }
        joins_until
    }

    /// Until when polls can still find a closed step.
    fn expires_at(&self, step: &Step, now: Instant) -> Option<Instant> {
        step.handle.as_ref()?;
        Some(match step.task() {
            Some(_) => self.past_deadline(step, now) + TASK_RETENTION,
            None => step.last_seen + step.silence,
        })
    }

    fn past_deadline(&self, step: &Step, now: Instant) -> Instant {
        match step.limit(&self.operations[step.operation], now) {
            Some(limit) => limit.deadline.max(step.last_seen),
            None => step.last_seen + self.budgets.max,
        }
    }

    fn schedule(&mut self, key: StepKey, at: Instant) {
        let step = &mut self.steps[key];
        if step.review_at.is_none_or(|planned| at < planned) {
            if let Some(planned) = step.review_at.replace(at) {
                self.agenda.0.remove(&(planned, Entry::Step(key)));
            }
            self.agenda.add(at, Entry::Step(key));
        }
    }

    fn remove_step(&mut self, key: StepKey) {
        self.drop_handle(key);
        if let Some(step) = self.steps.remove(key) {
            if let Some(planned) = step.review_at {
                self.agenda.0.remove(&(planned, Entry::Step(key)));
            }
            self.operations[step.operation].steps.retain(|other| *other != key);
            self.release(step.operation);
        }
    }

    pub(super) fn end_operation(&mut self, key: OperationKey) {
        let operation = &mut self.operations[key];
        if operation.standing == Standing::Open {
            operation.standing = Standing::Ended;
            if let Some(process) =
                operation.process.as_deref().filter(|p| self.processes.get(p) == Some(&key))
            {
                self.processes.remove(process);
            }
            let duration = operation.last_seen.saturating_duration_since(operation.started);
            operation.took = Some(duration);
            self.events.push(Event::Ended {
                summary: operation.summary(),
                outcome: operation.outcome,
                duration,
            });
            self.mark(key);
        }
    }

    fn review_name(&mut self, key: OperationKey, now: Instant) {
        let operation = &self.operations[key];
        let forget_at = operation.forget_at(&self.budgets, now);
        if forget_at > now {
            // Its first mutation may yet shorten its budget.
            return self.agenda.add(forget_at.min(now + FORGET_AFTER), Entry::Name(key));
        }
        if let Some(name) = &operation.name {
            self.named.remove(&name.key);
        }
        self.end_operation(key);
        self.release(key);
    }

    fn review_runs(&mut self, key: Digest, now: Instant) {
        let Some(runs) = self.runs.get_mut(&key) else { return };
        let before = runs.len();
        runs.retain(|run| run.forget_at() > now);
        if runs.len() < before {
            self.journal.runs.insert(key);
        }
        match runs.iter().map(Run::forget_at).min() {
            // A run that starts under this id meanwhile may be shorter.
            Some(at) => self.agenda.add(at.min(now + FORGET_AFTER), Entry::Run(key.into())),
            None => drop(self.runs.remove(&key)),
        }
    }
}
