//! Operations, steps, runs and their budgets. No I/O and no clock: an event and `now` go in, a
//! verdict and the next wake-up come out.
//!
//! Each request is a [`Visit`]. Until the upstream accepts it, whatever it opened is provisional:
//! no other request can find it, and it goes when the visit ends. So a request that only claims
//! somebody's identity cannot move that caller's clocks.

mod budget;
mod control;
mod event;
mod intent;
mod lifecycle;
mod limit;
mod mutation;
mod operation;
mod pause;
mod policy;
mod presence;
mod rare;
mod record;
mod run;
mod saved;
mod scope;
mod step;
#[cfg(test)]
mod tests;
mod text;
mod visit;
mod wait;

use std::collections::HashMap;
use std::time::Duration;

use slotmap::SlotMap;

pub use self::budget::{Budget, DurationError, Spelled, parse_duration};
pub use self::event::{Event, Outcome, Summary};
pub use self::intent::{Action, Effect, Intent, Kind, Resource, Work};
pub use self::limit::{Expiry, Extent, Limit, Source};
pub use self::mutation::{Begun, Follow, Started};
pub use self::policy::{Budgets, Matcher, Mode, OnExpiry, Remedy, Rule};
pub use self::presence::ConnectionId;
pub use self::record::{Change, LeftRunning, Moment, OperationRecord, Report, Serial};
pub use self::saved::{SavedOperation, SavedRuns};
pub use self::scope::{Digest, Labels, OperationId, Program, Scope};
pub use self::step::Note;
pub use self::text::printable;
pub use self::visit::{Stamp, Visit};
pub use self::wait::{Harm, OVERDUE, POLLED_PAST, Progress, Sighting, Target, Verdict, Wait};

use self::lifecycle::Agenda;
use self::operation::Operation;
use self::record::Journal;
use self::run::Run;
use self::step::Step;

/// A further step joins an operation if it is sent this soon after the last result.
pub const JOIN_WINDOW: Duration = Duration::from_secs(10);
/// A spent id or run is forgotten after this much silence.
pub const FORGET_AFTER: Duration = Duration::from_secs(120);
/// The most that a clean-up's waits get once their run or named operation is spent.
pub const CLEAN_UP_BUDGET: Duration = Duration::from_secs(120);

slotmap::new_key_type! {
    /// A step. It stays valid for as long as the visit that began or joined it lasts.
    pub struct StepKey;
    struct OperationKey;
}

/// Every live clock of the proxy.
pub struct Engine {
    budgets: Budgets,
    reloads: u64,
    operations: SlotMap<OperationKey, Operation>,
    steps: SlotMap<StepKey, Step>,
    named: HashMap<Digest, OperationKey>,
    /// The open operation of each process.
    processes: HashMap<Digest, OperationKey>,
    /// Runs by id. There are several when two identities use one id on the same upstream.
    runs: HashMap<Digest, Vec<Run>>,
    /// Steps by their task or topic, and each resource's latest step.
    index: HashMap<Digest, StepKey>,
    agenda: Agenda,
    events: Vec<Event>,
    journal: Journal,
    stirred: bool,
    ids: fastrand::Rng,
}

impl Engine {
    /// `seed` feeds the ids of inferred operations.
    pub fn new(budgets: Budgets, seed: u64) -> Self {
        Self {
            budgets,
            reloads: 0,
            operations: SlotMap::default(),
            steps: SlotMap::default(),
            named: HashMap::new(),
            processes: HashMap::new(),
            runs: HashMap::new(),
            index: HashMap::new(),
            agenda: Agenda::default(),
            events: Vec::new(),
            journal: Journal::default(),
            stirred: false,
            ids: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn budgets(&self) -> &Budgets {
        &self.budgets
    }

    pub fn is_observing(&self) -> bool {
        self.budgets.mode == Mode::Observe
    }

    /// What has happened since the last call, for the log and the metrics.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Asks every request that is waiting to look at its deadline again, as it may now be earlier.
    pub fn stir(&mut self) {
        self.stirred = true;
    }

    /// Whether [`Engine::stir`] has been called since this last was.
    pub fn take_stirred(&mut self) -> bool {
        std::mem::take(&mut self.stirred)
    }

    /// How many operations are held in memory.
    pub fn live_operations(&self) -> usize {
        self.operations.len()
    }

    /// A named operation can have any number of steps, and a run needs no operation at all.
    fn is_full(&self) -> bool {
        self.operations.len().max(self.steps.len() / 2).max(self.runs.len())
            >= self.budgets.capacity
    }
}
