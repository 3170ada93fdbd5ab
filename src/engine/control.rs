//! What an operator can change while operations run.

use std::time::{Duration, Instant};

use super::operation::Standing;
use super::run::RunClock;
use super::step::Phase;
use super::{Budgets, Engine, Extent, Limit, OperationKey, Report, Serial, Source, Spelled};

/// Keeps every deadline far inside what `Instant` can hold.
const LONGEST_EXTENSION: Duration = Duration::from_secs(365 * 86_400);

impl Engine {
    /// Puts every request in one run that begins now, whatever its upstream and its identity. The
    /// run is never forgotten, and needs no proof of who asks: nobody is outside it.
    pub fn begin_run(&mut self, budget: Duration, setting: &'static str, now: Instant) {
        let source = Source::Setting(setting);
        let total = Some(Limit { deadline: now + budget, budget, source, extent: Extent::Run });
        self.set_budgets(Budgets { total, ..self.budgets.clone() });
    }

    /// No client will come back, so every operation ends as it stands.
    pub fn end_all(&mut self) {
        let open = self.steps.iter().filter(|(_, step)| step.phase == Phase::Open);
        for key in open.map(|(key, _)| key).collect::<Vec<_>>() {
            let step = &self.steps[key];
            if step.result.is_none() && (step.reported.waited || step.task().is_some()) {
                self.leave_running(key);
            }
            self.close_step(key);
        }
        self.operations
            .keys()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|key| self.end_operation(key));
    }

    /// Gives every running clock its new budget. None of them restarts.
    pub fn set_budgets(&mut self, budgets: Budgets) {
        self.budgets = budgets;
        self.reloads += 1;
        for run in self.runs.values_mut().flatten() {
            run.clock = RunClock::new(run.clock.started, run.clock.asked, &self.budgets);
        }
        for operation in self.operations.values_mut() {
            operation.reprice(&self.budgets);
        }
        for step in self.steps.values_mut() {
            let operation = &self.operations[step.operation];
            step.set_terms(operation.terms(&step.intent, step.change.kind, &self.budgets));
        }
        for operation in self.operations.values_mut() {
            let paused = operation.pause.rescind();
            for key in operation.steps.clone() {
                let step = &self.steps[key];
                let running =
                    step.phase == Phase::Open && (step.result.is_none() || paused.contains(&key));
                if running && step.pauses(operation) {
                    operation.pause.begin(
                        key,
                        step.started,
                        step.own_limit().map(|limit| limit.deadline),
                    );
                }
            }
        }
        self.stir();
    }

    /// How often the budgets have been set. A verdict holds only for as long as this does.
    pub fn reloads(&self) -> u64 {
        self.reloads
    }

    /// Adds to each budget of an open operation, whatever the config says now or later.
    pub fn extend(&mut self, serial: Serial, by: Duration, now: Instant) -> Option<Report> {
        let key = self.open_by_serial(serial)?;
        self.operations[key].trouble.change(|trouble| {
            trouble.extension = (trouble.extension + by).min(LONGEST_EXTENSION);
            trouble.expired = None;
        });
        Some(self.decided(key, "extended", format!("by {}", Spelled(by)), now))
    }

    /// Makes now the deadline of an open operation. Its waits are cut by the usual rules.
    pub fn expire(&mut self, serial: Serial, now: Instant) -> Option<Report> {
        let key = self.open_by_serial(serial)?;
        self.operations[key].trouble.change(|trouble| trouble.expired = Some(now));
        Some(self.decided(key, "expired", "by an operator".into(), now))
    }

    /// The open operations, with this id or key if one is given: how many there are, and the
    /// `most` that are nearest their deadlines.
    pub fn reports(&self, id: Option<&str>, most: usize, now: Instant) -> (usize, Vec<Report>) {
        let serial = id.and_then(|id| id.parse().ok());
        let mut found: Vec<_> = (self.operations.iter())
            .filter(|(_, operation)| operation.standing == Standing::Open)
            .filter(|(_, operation)| {
                id.is_none_or(|id| id == operation.id.as_str() || serial == Some(operation.serial))
            })
            .map(|(key, _)| (self.binding_limit(key, now).map(|limit| limit.deadline), key))
            .collect();
        found.sort_unstable_by_key(|&(deadline, _)| (deadline.is_none(), deadline));
        (found.len(), found.iter().take(most).map(|&(_, key)| self.report(key, now)).collect())
    }

    fn open_by_serial(&self, serial: Serial) -> Option<OperationKey> {
        let mut open =
            self.operations.iter().filter(|(_, operation)| operation.standing == Standing::Open);
        open.find(|(_, operation)| operation.serial == serial).map(|(key, _)| key)
    }

    fn decided(
        &mut self,
        key: OperationKey,
        event: &'static str,
        detail: String,
        now: Instant,
    ) -> Report {
        self.record_decision(key, event, detail, now);
        self.stir();
        self.report(key, now)
    }
}
