//! One request's passage through the engine, and its ties to a run and a named operation.

use std::time::Instant;

use smallvec::SmallVec;

use super::lifecycle::Entry;
use super::operation::{Operation, Standing};
use super::record::STALE;
use super::run::{Proven, Run, RunClock};
use super::{
    Digest, Engine, Event, Expiry, Limit, OperationId, OperationKey, Scope, Serial, StepKey,
    Summary,
};

/// From [`Engine::arrive`] to [`Engine::leave`]. What it holds is not forgotten in between.
pub struct Visit {
    pub(super) scope: Scope,
    pub(super) arrived: Instant,
    pub(super) run: Option<RunClock>,
    pub(super) named: Option<OperationKey>,
    pub(super) held: SmallVec<[StepKey; 2]>,
}

/// What the `X-Operation-*` headers say about a request.
pub struct Stamp {
    pub operation: OperationId,
    pub deadline: Option<Instant>,
    /// Whether the client may be told: it has shown that the operation is its own.
    pub owned: bool,
}

impl Visit {
    pub fn scope(&self) -> &Scope {
        &self.scope
    }
}

impl Engine {
    pub fn arrive(&mut self, mut scope: Scope, now: Instant) -> Visit {
        // So that no verdict depends on how punctually `tick` is called.
        self.tick(now);
        let run = self.run_of(&scope).map(|run| run.clock).or_else(|| {
            let asked = scope.labels.run_budget.filter(|_| self.has_room())?;
            Some(RunClock::new(now, asked, &self.budgets))
        });
        let named = scope.labels.operation.clone().and_then(|id| {
            let key = self.named.get(&scope.key("operation", "")).copied().or_else(|| {
                let serial = Serial(self.ids.u64(..));
                let operation = Operation::new(id, serial, &scope, run, &self.budgets, now);
                self.has_room().then(|| self.operations.insert(operation))
            })?;
            self.operations[key].references += 1;
            Some(key)
        });
        if named.is_none() {
            // With no room for its operation, it is a request like any other.
            scope.labels.operation = None;
        }
        Visit { scope, arrived: now, run, named, held: SmallVec::new() }
    }

    /// The upstream took the request's credential: its run and its named operation now count.
    pub fn accept(&mut self, visit: &mut Visit, now: Instant) {
        for &key in &visit.held {
            let step = &mut self.steps[key];
            step.credential = visit.scope.credential;
            // A request that names its operation is no stranger to it.
            if !visit.scope.is_named() && step.presence.note(visit.scope.connection) {
                step.chain = None;
            }
            if let Some(slot) =
                step.dormant_slot.take().filter(|slot| !self.index.contains_key(slot))
            {
                step.slot = Some(*slot);
                self.index.insert(*slot, key);
            }
        }
        self.accept_run(visit, now);
        self.accept_name(visit, now);
    }

    pub fn leave(&mut self, visit: Visit, now: Instant) {
        for step in visit.held {
            self.steps[step].holds -= 1;
            self.review_step(step, now);
        }
        if let Some(operation) = visit.named {
            self.release(operation);
        }
    }

    pub fn stamp(&self, visit: &Visit, now: Instant) -> Option<Stamp> {
        let (operation, limit, owned) = match visit.held.last() {
            Some(&step) => {
                (self.steps[step].operation, self.limit(step, now), self.owns(visit, step))
            }
            None => (visit.named?, self.named_limit(visit, now), self.is_proven(visit)),
        };
        let operation = &self.operations[operation];
        Some(Stamp {
            operation: operation.id.clone(),
            deadline: limit.map(|limit| limit.deadline),
            owned: owned || operation.standing == Standing::Provisional,
        })
    }

    /// The id alone, which is all that the upstream is told.
    pub fn operation_id(&self, visit: &Visit) -> Option<OperationId> {
        let key = visit.held.last().map(|&step| self.steps[step].operation).or(visit.named)?;
        Some(self.operations[key].id.clone())
    }

    /// The deadline of the request's named operation, or of its run if that is earlier.
    pub fn named_limit(&self, visit: &Visit, now: Instant) -> Option<Limit> {
        self.operations[visit.named?].limit(now)
    }

    /// Cuts a request that belongs to no step, if its named operation is spent.
    pub fn cut_named(&mut self, visit: &Visit, now: Instant) -> Option<Expiry> {
        let key = visit.named.filter(|_| !self.is_observing())?;
        let limit = self.operations[key].limit(now).filter(|limit| limit.is_spent(now))?;
        let summary = Summary { action: None, resource: None, ..self.operations[key].summary() };
        Some(self.refuse(visit, summary, limit, now))
    }

    /// Whether the upstream has accepted this very credential within this run or named operation.
    pub fn is_proven(&self, visit: &Visit) -> bool {
        let name = visit.named.and_then(|key| self.operations[key].name.as_ref());
        name.is_some_and(|name| name.proven.contains(&visit.scope))
            || self.run_of(&visit.scope).is_some_and(|run| run.proven.contains(&visit.scope))
    }

    /// Whether the upstream has accepted this very credential for this step. A request that only
    /// claims the caller's identity must not cut the step, however long its answer takes.
    pub fn owns(&self, visit: &Visit, step: StepKey) -> bool {
        self.steps[step].credential == visit.scope.credential || self.is_proven(visit)
    }

    pub(super) fn refuse(
        &mut self,
        visit: &Visit,
        summary: Summary,
        limit: Limit,
        now: Instant,
    ) -> Expiry {
        if self.is_proven(visit) {
            // A refusal breaks the silence, or a client that only retries would get a new budget.
            if let Some(run) = self.run_of_mut(&visit.scope) {
                run.last_seen = now;
            }
            if let Some(key) = visit.named {
                self.cut_operation(key, now);
            }
        }
        Expiry { summary, limit, last_state: None, task: None, on_expiry: None, repeat: false }
    }

    fn has_room(&mut self) -> bool {
        let full = self.is_full();
        self.events.extend(full.then_some(Event::Full));
        !full
    }

    fn accept_run(&mut self, visit: &mut Visit, now: Instant) {
        let (Some(clock), Some(key)) = (visit.run, run_key(&visit.scope)) else { return };
        let runs = self.runs.entry(key).or_insert_with(|| {
            self.agenda.add(now, Entry::Run(key.into()));
            Vec::new()
        });
        let position = Run::position(runs, &visit.scope).unwrap_or_else(|| {
            runs.push(Run {
                clock,
                last_seen: now,
                recorded: now,
                members: Vec::new(),
                proven: Proven::default(),
            });
            runs.len() - 1
        });
        let run = &mut runs[position];
        if run.members.iter().all(|(_, caller)| *caller != visit.scope.caller) {
            run.members.push((visit.scope.upstream.clone(), visit.scope.caller));
        }
        run.last_seen = now;
        visit.run = Some(run.clock);
        if run.proven.add(&visit.scope) || now >= run.recorded + STALE {
            run.recorded = now;
            self.journal.runs.insert(key);
        }
    }

    fn accept_name(&mut self, visit: &mut Visit, now: Instant) {
        let Some(own) = visit.named else { return };
        let Some(name) = &self.operations[own].name else { return };
        let key = match self.operations[own].standing {
            Standing::Provisional => *self.named.entry(name.key).or_insert(own),
            Standing::Open | Standing::Ended => own,
        };
        if key != own {
            // Another first request was accepted sooner.
            self.operations[key].references += 1;
            visit.named = Some(key);
            for &step in &visit.held {
                self.move_provisional_step(step, own, key);
            }
            self.release(own);
        }
        let operation = &mut self.operations[key];
        operation.last_seen = now;
        operation.set_run(operation.run().or(visit.run));
        let renewed = operation.name.as_mut().is_some_and(|name| name.proven.add(&visit.scope));
        if operation.standing == Standing::Provisional {
            operation.set_run(visit.run);
            // The index's own reference, which goes when the id is forgotten.
            operation.references += 1;
            self.agenda.add(now, Entry::Name(key));
            self.open_operation(key);
        }
        if renewed { self.mark(key) } else { self.mark_if_stale(key, now) }
    }

    fn run_of(&self, scope: &Scope) -> Option<&Run> {
        let runs = self.runs.get(&run_key(scope)?)?;
        runs.get(Run::position(runs, scope)?)
    }

    fn run_of_mut(&mut self, scope: &Scope) -> Option<&mut Run> {
        let runs = self.runs.get_mut(&run_key(scope)?)?;
        let position = Run::position(runs, scope)?;
        runs.get_mut(position)
    }
}

fn run_key(scope: &Scope) -> Option<Digest> {
    Some(Digest::PUBLIC.with(&[scope.labels.run.as_ref()?.as_str().as_bytes()]))
}
