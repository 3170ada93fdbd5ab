//! What outlasts a restart. This is a stored format: a change here needs a new schema version.
//!
//! Only a task or an id finds a restored operation again. A read of its resource does not, as
//! after a restart that is as likely to be the next `plan`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::lifecycle::Entry;
use super::operation::{Bounds, Name, Operation, Standing, Subject, Trouble};
use super::pause::Pause;
use super::record::STALE;
use super::run::{Proven, Run, RunClock};
use super::step::{Change, CleanUp, Handle, Phase, Step};
use super::{
    Action, Digest, Effect, Engine, Intent, Kind, Labels, LeftRunning, OperationId, OperationKey,
    Outcome, Program, Resource, Scope, Serial, Source, Work,
};

/// The setting that a restored clean-up says had run out.
const EARLIER: Source = Source::Setting("the earlier budget");
/// Keeps a damaged duration from overflowing an `Instant`.
const SANE: Duration = Duration::from_secs(3650 * 86_400);

/// Microseconds before the moment of saving, so that the format needs no clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Age(u64);

#[derive(Debug, Serialize, Deserialize)]
pub struct SavedOperation {
    id: String,
    upstream: Arc<str>,
    name: Option<SavedName>,
    subject: Option<(Kind, String, Resource)>,
    asked: Option<Duration>,
    run: Option<(Age, Duration)>,
    started: Age,
    last_seen: Age,
    pause: (Duration, Age),
    outcome: Outcome,
    took: Option<Duration>,
    extension: Duration,
    expired: Option<Age>,
    left_running: Vec<LeftRunning>,
    steps: Vec<SavedStep>,
}

#[derive(Debug, Serialize, Deserialize)]
struct SavedName {
    key: Digest,
    proven: Vec<Digest>,
    clean_up: Option<Age>,
}

#[derive(Debug, Serialize, Deserialize)]
struct SavedStep {
    /// Absent for a step of a named operation that is found by its resource.
    key: Option<Digest>,
    /// Absent for a topic.
    task: Option<Arc<str>>,
    slot: Option<Digest>,
    credential: Digest,
    resource: Resource,
    action: String,
    effect: Effect,
    work: Work,
    kind: Kind,
    done: Vec<String>,
    started: Age,
    last_seen: Age,
    silence: Duration,
    clean_up: Option<Age>,
    last_state: Option<Arc<str>>,
    open: bool,
    cut: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SavedRuns(Vec<SavedRun>);

#[derive(Debug, Serialize, Deserialize)]
struct SavedRun {
    started: Age,
    asked: Duration,
    last_seen: Age,
    members: Vec<(Arc<str>, Digest)>,
    proven: Vec<Digest>,
}

impl Engine {
    /// Brings back an operation that was saved at `then`. `action` finds an action by its name.
    pub fn restore(
        &mut self,
        serial: Serial,
        saved: SavedOperation,
        action: fn(&str) -> Action,
        then: Instant,
        now: Instant,
    ) {
        let Some(id) = OperationId::parse(saved.id.as_bytes()) else { return };
        let scope = Scope::new(
            Digest::PUBLIC,
            saved.upstream,
            Duration::ZERO,
            (b"", b""),
            Labels::default(),
            Program::Unknown,
        );
        let run = saved
            .run
            .map(|(started, asked)| RunClock::new(started.before(then), asked, &self.budgets));
        let mut operation = Operation {
            standing: if saved.took.is_some() { Standing::Ended } else { Standing::Open },
            name: saved.name.map(|name| {
                let clean_up = name.clean_up.map(|since| since.clean_up(then));
                Box::new(Name {
                    key: name.key,
                    proven: Proven(name.proven),
                    clean_up,
                    last_mutation: None,
                    last_cut: None,
                })
            }),
            subject: saved.subject.map(|(kind, name, resource)| Subject {
                kind,
                action: action(&name),
                resource,
            }),
            bounds: Bounds { asked: saved.asked, run, total: None }.into(),
            last_seen: saved.last_seen.before(then),
            pause: Pause::new(saved.pause.0.min(SANE), saved.pause.1.before(then)),
            outcome: saved.outcome,
            took: saved.took.map(|took| took.min(SANE)),
            trouble: Trouble {
                extension: saved.extension.min(SANE),
                expired: saved.expired.map(|at| at.before(then)),
                left_running: saved.left_running,
            }
            .into(),
            recorded: Some(now),
            references: 1,
            ..Operation::new(id, serial, &scope, None, &self.budgets, saved.started.before(then))
        };
        operation.reprice(&self.budgets);
        let name = operation.name.as_ref().map(|name| name.key);
        let key = self.operations.insert(operation);
        let steps: Vec<_> = saved
            .steps
            .into_iter()
            .map(|step| self.restore_step(key, step, action, then, now))
            .collect();
        let lost = name.is_none() && self.operations[key].open_steps == 0;
        steps.into_iter().for_each(|step| self.review_step(step, now));
        if lost {
            self.end_operation(key);
        }
        match name {
            Some(name) => {
                self.named.insert(name, key);
                self.agenda.add(now, Entry::Name(key));
            }
            None => self.release(key),
        }
    }

    pub fn restore_runs(&mut self, key: Digest, saved: SavedRuns, then: Instant, now: Instant) {
        let runs = saved.0.into_iter().map(|run| Run {
            clock: RunClock::new(run.started.before(then), run.asked, &self.budgets),
            last_seen: run.last_seen.before(then),
            recorded: now,
            members: run.members,
            proven: Proven(run.proven),
        });
        self.runs.insert(key, runs.collect());
        self.agenda.add(now, Entry::Run(key.into()));
    }

    pub(super) fn save(&self, key: OperationKey, now: Instant) -> Option<SavedOperation> {
        let (operation, age) = (&self.operations[key], |at| Age::of(at, now));
        let name = operation.name.as_ref().filter(|name| self.named.get(&name.key) == Some(&key));
        let steps: Vec<_> = operation
            .steps
            .iter()
            .filter_map(|&step| save_step(&self.steps[step], name.is_some(), now))
            .collect();
        if operation.standing == Standing::Ended && name.is_none() && steps.is_empty() {
            return None;
        }
        let latest = operation
            .latest
            .and_then(|step| self.steps.get(step))
            .filter(|step| step.phase == Phase::Open);
        let (uncharged, settled) =
            operation.pause.settled().unwrap_or((Duration::ZERO, operation.started));
        let Trouble { extension, expired, left_running } =
            operation.trouble.get().cloned().unwrap_or_default();
        Some(SavedOperation {
            id: operation.id.to_string(),
            upstream: operation.upstream.clone(),
            name: name.map(|name| SavedName {
                key: name.key,
                proven: name.proven.0.clone(),
                clean_up: name.clean_up.as_ref().map(|clean_up| age(clean_up.began)),
            }),
            subject: (operation.subject.as_ref())
                .map(|subject| (subject.kind, subject.action.0.into(), subject.resource.clone())),
            asked: operation.asked(),
            run: operation.run().map(|run| (age(run.started), run.asked)),
            started: age(operation.started),
            last_seen: age(operation.last_seen),
            pause: (uncharged, age(settled)),
            // What it is recorded as if nothing of it can be resumed.
            outcome: match latest {
                Some(step) if operation.outcome != Outcome::Cut => {
                    step.result.unwrap_or(Outcome::Unknown)
                }
                _ => operation.outcome,
            },
            took: operation.took,
            extension,
            expired: expired.map(age),
            left_running,
            steps,
        })
    }

    pub(super) fn save_runs(&self, key: Digest, now: Instant) -> SavedRuns {
        let runs = self.runs.get(&key).into_iter().flatten().map(|run| SavedRun {
            started: Age::of(run.clock.started, now),
            asked: run.clock.asked,
            last_seen: Age::of(run.last_seen, now),
            members: run.members.clone(),
            proven: run.proven.0.clone(),
        });
        SavedRuns(runs.collect())
    }

    fn restore_step(
        &mut self,
        owner: OperationKey,
        saved: SavedStep,
        action: fn(&str) -> Action,
        then: Instant,
        now: Instant,
    ) -> super::StepKey {
        let operation = &mut self.operations[owner];
        let intent = Intent {
            resource: saved.resource,
            action: action(&saved.action),
            effect: saved.effect,
            work: saved.work,
        };
        let terms = operation.terms(&intent, saved.kind, &self.budgets);
        let change =
            Change { kind: saved.kind, done: saved.done.iter().map(|name| action(name)).collect() };
        let mut step = Step::new(
            owner,
            intent,
            change,
            terms,
            (saved.credential, saved.silence.min(SANE)),
            saved.started.before(then),
        );
        step.holds = 0;
        step.phase = if saved.open { Phase::Open } else { Phase::Closed };
        let last_seen = saved.last_seen.before(then);
        step.last_seen = match (&saved.task, saved.key) {
            (Some(_), _) => last_seen,
            // A quiet long poll may have been open for as long as its record can lag behind.
            (None, Some(_)) => now.min(last_seen + 2 * STALE),
            (None, None) => now,
        };
        step.clean_up = saved.clean_up.map(|since| since.clean_up(then));
        step.last_state = saved.last_state;
        step.reported.cut = saved.cut;
        step.result = saved.cut.then_some(Outcome::Cut);
        step.resumable = true;
        step.handle = saved.key.map(|key| match saved.task {
            Some(name) => Handle::Task { key, name },
            None => Handle::Topic { key },
        });
        match saved.key {
            Some(_) => step.dormant_slot = saved.slot.map(Box::new),
            None => (step.slot, step.followed) = (saved.slot, true),
        }
        let key = self.steps.insert(step);
        let step = &self.steps[key];
        if saved.open && step.pauses(operation) {
            operation.pause.begin(key, step.started, step.own_limit().map(|limit| limit.deadline));
        }
        operation.references += 1;
        operation.open_steps += u32::from(saved.open);
        operation.latest = Some(key);
        operation.steps.push(key);
        self.index.extend(saved.key.or(saved.slot).zip(Some(key)));
        key
    }
}

fn save_step(step: &Step, named: bool, now: Instant) -> Option<SavedStep> {
    let handle = step.handle.as_ref().filter(|_| step.resumable || step.task().is_some());
    // Within a named operation, only a request with the id can join by the resource.
    let followed = named && step.followed && step.phase == Phase::Open && step.result.is_none();
    if handle.is_none() && !followed {
        return None;
    }
    Some(SavedStep {
        key: handle.map(Handle::key),
        task: step.task().cloned(),
        slot: step.slot.or(step.dormant_slot.as_deref().copied()),
        credential: step.credential,
        resource: step.intent.resource.clone(),
        action: step.intent.action.0.into(),
        effect: step.intent.effect,
        work: step.intent.work,
        kind: step.change.kind,
        done: step.change.done.iter().map(|action| action.0.into()).collect(),
        started: Age::of(step.started, now),
        last_seen: Age::of(step.last_seen, now),
        silence: step.silence,
        clean_up: step.clean_up.as_ref().map(|clean_up| Age::of(clean_up.began, now)),
        last_state: step.last_state.clone(),
        open: step.phase == Phase::Open,
        cut: step.reported.cut,
    })
}

impl SavedRuns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Age {
    fn of(at: Instant, now: Instant) -> Self {
        Self(now.saturating_duration_since(at).as_micros().try_into().unwrap_or(u64::MAX))
    }

    fn before(self, then: Instant) -> Instant {
        then.checked_sub(Duration::from_micros(self.0)).unwrap_or(then)
    }

    fn clean_up(self, then: Instant) -> Arc<CleanUp> {
        Arc::new(CleanUp { began: self.before(then), after: EARLIER })
    }
}
