//! How a step begins: which operation it joins, and whether it may be sent at all.

use std::time::Instant;

use super::operation::{Operation, Standing};
use super::step::{Change, CleanUp, Handle, Phase, Step};
use super::{
    Budget, Effect, Engine, Event, Expiry, Intent, Limit, Note, OperationId, OperationKey, Outcome,
    Remedy, Serial, StepKey, Target, Visit, Wait, Work, printable,
};

/// A step that may be sent. It is provisional until [`Engine::confirm`].
#[derive(Clone, Copy, Debug)]
pub struct Begun {
    pub step: StepKey,
    /// Whether it continues a change under way.
    pub further: bool,
    /// Whether there is room for it. If not, it goes untimed.
    pub admitted: bool,
    /// The budget that it would have as the first step of a new operation.
    pub whole_budget: Budget,
    pub remedy: Remedy,
}

/// What the upstream's answer to a mutation says.
#[derive(Clone, Copy, Debug)]
pub enum Started<'a> {
    /// It runs as this task.
    Task(&'a str, Follow),
    /// It is under way, and reads of the resource show when it is done.
    Pending,
    Done(Follow),
    Failed,
}

/// Whether a client that has seen a step succeed goes on to wait by reading the resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Follow {
    Reads,
    Nothing,
}

impl Engine {
    /// Places a mutation in an operation, or refuses it.
    pub fn begin(
        &mut self,
        visit: &mut Visit,
        intent: Intent,
        now: Instant,
    ) -> Result<Begun, Box<Expiry>> {
        let begun = self.place(visit, intent, now);
        let step = &self.steps[begun.step];
        if step.intent.work == Work::Awaited
            && !begun.further
            && !self.is_observing()
            && let Some(limit) = self.spent_group(visit, now)
            && (self.is_proven(visit) || self.budgets.total.is_some_and(|all| all.is_spent(now)))
        {
            return Err(Box::new(self.refuse(visit, self.summary(begun.step), limit, now)));
        }
        Ok(begun)
    }

    /// The upstream accepted the mutation, which was `sent` when its last byte left.
    pub fn confirm(
        &mut self,
        visit: &Visit,
        key: StepKey,
        sent: Instant,
        started: Started<'_>,
        now: Instant,
    ) {
        let (task, follow, result) = match started {
            Started::Task(name, follow) => (Some(Target::Task(name)), follow, None),
            Started::Pending => (None, Follow::Reads, None),
            Started::Done(follow) => (None, follow, Some(Outcome::Succeeded)),
            Started::Failed => (None, Follow::Nothing, Some(Outcome::Failed)),
        };
        if self.steps[key].phase == Phase::Untimed {
            return;
        }
        self.open_step(visit, key, sent, task, now);
        self.steps[key].followed = follow == Follow::Reads;
        self.take_slot(visit, key, now);
        if self.steps[key].intent.work != Work::Immediate && result != Some(Outcome::Failed) {
            self.retire_topic(visit, key, now);
        }
        if let Some(result) = result {
            self.conclude(key, result, now);
        }
    }

    /// The mutation was sent and no answer came. That proves no identity, so only the log learns.
    pub fn lose(&mut self, key: StepKey, now: Instant) {
        let operation_key = self.steps[key].operation;
        let operation = &mut self.operations[operation_key];
        if operation.name.is_none() {
            operation.outcome = Outcome::Unknown;
            operation.latest = None;
            operation.last_seen = now;
            self.open_operation(operation_key);
        }
    }

    /// Times a wait that is first seen in a poll, from that poll. Later polls find it by `target`.
    pub fn adopt(
        &mut self,
        visit: &mut Visit,
        intent: Intent,
        target: Target<'_>,
        now: Instant,
    ) -> Wait {
        self.adopt_since(visit, intent, target, visit.arrived, now)
    }

    /// The same for a long poll, which may have `arrived` at this wait well after it opened.
    pub fn adopt_since(
        &mut self,
        visit: &mut Visit,
        intent: Intent,
        target: Target<'_>,
        arrived: Instant,
        now: Instant,
    ) -> Wait {
        // Two first polls may have been in flight together.
        self.join(visit, target).unwrap_or_else(|| {
            let begun = self.place(visit, intent, arrived);
            if begun.admitted {
                self.open_step(visit, begun.step, arrived, Some(target), now);
            }
            // A mutation must not inherit the clock of an operation that only a poll opened: that
            // poll may be a monitor's, or a refresh.
            if begun.further {
                self.take_slot(visit, begun.step, now);
            }
            Wait::new(begun.step, target)
        })
    }

    /// Corrects a step with what only the upstream could tell, such as the name that it chose.
    /// A step that is already confirmed keeps its budgets, and is found under its new resource.
    pub fn amend(&mut self, visit: &Visit, key: StepKey, intent: Intent, now: Instant) {
        let step = &mut self.steps[key];
        if matches!(step.phase, Phase::Open | Phase::Closed) {
            step.intent.resource = intent.resource;
            // Another create under the same name may have taken its place.
            let creates = step.phase == Phase::Open
                && step.intent.effect == Effect::Create
                && step.intent.work.is_mutation();
            let operation = step.operation;
            self.mark(operation);
            if creates || self.steps[key].slot.is_some() {
                self.drop_slot(key);
                self.take_slot(visit, key, now);
            }
            return;
        }
        let operation = &mut self.operations[step.operation];
        if operation.latest.is_none() {
            operation.subject = None;
            operation.adopt_subject(&intent, &self.budgets);
            step.change.kind = intent.effect.kind();
        }
        step.set_terms(operation.terms(&intent, step.change.kind, &self.budgets));
        step.intent = intent;
    }

    /// Has a step that is found by its topic outlast a restart, as one with a task does.
    pub fn make_resumable(&mut self, step: StepKey) {
        self.steps[step].resumable = true;
        self.mark(self.steps[step].operation);
    }

    /// The limit that a step would have as the first of an operation that began at `since`.
    pub fn limit_since(&self, key: StepKey, since: Instant) -> Option<Limit> {
        let step = &self.steps[key];
        step.limit_since(&self.operations[step.operation], since)
    }

    pub fn intent(&self, step: StepKey) -> &Intent {
        &self.steps[step].intent
    }

    /// Whether the process that sent the request has an operation under way.
    pub fn is_process_busy(&self, visit: &Visit) -> bool {
        self.process_operation(visit).is_some()
    }

    pub fn set_note(&mut self, step: StepKey, note: Note) {
        self.steps[step].note = Some(note);
    }

    pub fn note<T: 'static>(&self, step: StepKey) -> Option<&T> {
        self.steps[step].note.as_ref()?.downcast_ref()
    }

    pub(super) fn move_provisional_step(
        &mut self,
        key: StepKey,
        from: OperationKey,
        to: OperationKey,
    ) {
        let step = &mut self.steps[key];
        if matches!(step.phase, Phase::Provisional | Phase::Untimed) && step.operation == from {
            step.operation = to;
            self.operations[from].open_steps -= 1;
            self.operations[to].open_steps += 1;
            self.operations[to].references += 1;
            self.release(from);
        }
    }

    fn place(&mut self, visit: &mut Visit, intent: Intent, now: Instant) -> Begun {
        let continued = self.continued(visit, &intent, now);
        let further = continued.is_some();
        let continued = continued.filter(|(last, _)| self.steps[*last].passes_clock_to(&intent));
        let admitted = further || !self.is_full();
        let spent = self.spent_group(visit, now).filter(|_| intent.work == Work::CleanUp);
        let known = visit.named.or(self.process_operation(visit));
        let key = known
            .or(continued.as_ref().map(|(last, _)| self.steps[*last].operation))
            .unwrap_or_else(|| {
                let id = OperationId::inferred(&mut self.ids);
                let serial = Serial(self.ids.u64(..));
                self.operations.insert(Operation::new(
                    id,
                    serial,
                    &visit.scope,
                    visit.run,
                    &self.budgets,
                    now,
                ))
            });
        let change = continued
            .map_or(Change { kind: intent.effect.kind(), done: Box::default() }, |(_, change)| {
                change
            });

        let operation = &mut self.operations[key];
        operation.references += 1;
        operation.open_steps += 1;
        if operation.standing == Standing::Provisional && intent.work != Work::Repeated {
            operation.adopt_subject(&intent, &self.budgets);
        }
        let (allowance, remedy) = operation.terms(&intent, change.kind, &self.budgets);
        let terms = (allowance, remedy);
        let mut step = Step::new(
            key,
            intent,
            change,
            terms,
            (visit.scope.credential, visit.scope.silence),
            now,
        );
        step.clean_up = spent.map(|limit| CleanUp { began: now, after: limit.source }.into());
        step.share_clean_up(operation);
        if !admitted {
            step.phase = Phase::Untimed;
            self.events.push(Event::Full);
        }
        let whole_budget = step.whole_budget(operation);
        let step = self.steps.insert(step);
        visit.held.push(step);
        Begun { step, further, admitted, whole_budget, remedy }
    }

    fn process_operation(&self, visit: &Visit) -> Option<OperationKey> {
        self.processes.get(&visit.scope.process?).copied()
    }

    /// The step that `intent` follows, and the change that it is a further step of.
    fn continued(&self, visit: &Visit, intent: &Intent, now: Instant) -> Option<(StepKey, Change)> {
        if matches!(intent.work, Work::Adopted | Work::Repeated) {
            return None;
        }
        let key = self.latest_step(visit, intent.resource.name())?;
        let last = &self.steps[key];
        let operation = &self.operations[last.operation];
        // Past the deadline, a failure has ended the attempt and a clean-up starts one of its own.
        let starts_over = (last.result == Some(Outcome::Failed) || intent.work == Work::CleanUp)
            && operation.limit(now).is_some_and(|limit| limit.is_spent(now));
        let change = last.continued_by(intent, now).filter(|_| !starts_over)?;
        Some((key, change))
    }

    /// The limit of the request's run or named operation, if either is spent.
    fn spent_group(&self, visit: &Visit, now: Instant) -> Option<Limit> {
        let run = visit.run.and_then(|run| run.limit());
        Limit::earliest([self.named_limit(visit, now), run, self.budgets.total])
            .filter(|limit| limit.is_spent(now))
    }

    fn open_step(
        &mut self,
        visit: &Visit,
        key: StepKey,
        sent: Instant,
        target: Option<Target<'_>>,
        now: Instant,
    ) {
        let step = &mut self.steps[key];
        let operation_key = step.operation;
        let operation = &mut self.operations[operation_key];
        if operation.standing == Standing::Provisional {
            operation.started = sent;
            operation.set_run(visit.run);
        }
        operation.last_seen = now;
        step.phase = Phase::Open;
        step.started = sent;
        step.last_result = now;
        step.last_seen = now;
        if !step.is_read() {
            operation.adopt_subject(&step.intent, &self.budgets);
            operation.latest = Some(key);
            operation.steps.push(key);
            if step.pauses(operation) {
                operation.pause.begin(key, sent, step.own_limit().map(|limit| limit.deadline));
            }
        }
        if let Some(name) = operation.name.as_mut().filter(|_| step.intent.work.is_mutation()) {
            name.last_mutation = Some(now);
            name.clean_up = step.clean_up.clone().or(name.clean_up.take());
        }
        step.handle = match target {
            Some(Target::Task(name)) => Some(Handle::Task {
                key: visit.scope.task_key(name),
                name: printable(name, 200).into(),
            }),
            Some(Target::Topic(topic)) => {
                Some(Handle::Topic { key: visit.scope.key("topic", topic) })
            }
            Some(Target::Resource(_)) | None => None,
        };
        if let Some(handle) = &step.handle {
            self.index.insert(handle.key(), key);
        }
        self.open_operation(operation_key);
        self.record_step(key, None);
    }

    /// What was being asked about a resource before it changed is another question afterwards.
    fn retire_topic(&mut self, visit: &Visit, key: StepKey, now: Instant) {
        let topic = visit.scope.key("topic", self.steps[key].intent.resource.name());
        if let Some(&earlier) = self.index.get(&topic) {
            self.drop_handle(earlier);
            self.review_step(earlier, now);
        }
    }

    /// Makes a step its resource's latest.
    fn take_slot(&mut self, visit: &Visit, key: StepKey, now: Instant) {
        let slot = visit.scope.key("resource", self.steps[key].intent.resource.name());
        self.steps[key].slot = Some(slot);
        if let Some(previous) = self.index.insert(slot, key) {
            let step = &mut self.steps[previous];
            step.slot = None;
            step.followed = false;
            self.review_step(previous, now);
        }
    }
}
