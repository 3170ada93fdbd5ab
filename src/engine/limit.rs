//! Deadlines, and the record of one that has passed.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::policy::Allowance;
use super::{OnExpiry, Spelled, Summary};

/// A deadline (to enforce) beside the budget and setting that gave it (to report).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub deadline: Instant,
    pub budget: Duration,
    pub source: Source,
    pub extent: Extent,
}

/// The setting that a budget came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Setting(&'static str),
    /// Counted from 1, in the order of the config file.
    Rule(usize),
}

/// What a budget covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Step,
    Operation,
    Run,
    /// A clean-up that began after its run or named operation was spent.
    CleanUp,
    /// What an operation had used when an operator ended it.
    Expired,
    /// A stretch in which the upstream gave no answer.
    Silence,
}

/// What a message or a log line needs to say about a spent budget.
#[derive(Clone, Debug)]
pub struct Expiry {
    pub summary: Summary,
    pub limit: Limit,
    pub last_state: Option<Arc<str>>,
    /// The task that is still unfinished, if there is one.
    pub task: Option<Arc<str>>,
    pub on_expiry: Option<OnExpiry>,
    /// Whether this step had been cut already. Some clients poll on.
    pub repeat: bool,
}

impl Limit {
    pub(super) fn new(started: Instant, allowance: Allowance, extent: Extent) -> Option<Self> {
        let budget = allowance.budget.duration()?;
        Some(Self { deadline: started + budget, budget, source: allowance.source, extent })
    }

    /// A limit on how long the upstream may go without answering.
    pub fn on_silence(since: Instant, budget: Duration, setting: &'static str) -> Self {
        Self {
            deadline: since + budget,
            budget,
            source: Source::Setting(setting),
            extent: Extent::Silence,
        }
    }

    pub fn is_spent(&self, now: Instant) -> bool {
        now >= self.deadline
    }

    /// On a tie the first wins, so list the most specific first.
    pub(super) fn earliest<const N: usize>(limits: [Option<Self>; N]) -> Option<Self> {
        limits.into_iter().flatten().min_by_key(|limit| limit.deadline)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Setting(name) => f.write_str(name),
            Self::Rule(number) => write!(f, "rule {number}"),
        }
    }
}

/// `exceeded its 3m budget (rule 1)`
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (budget, source) = (Spelled(self.budget), self.source);
        match self.extent {
            Extent::Step => write!(f, "exceeded its {budget} budget ({source})"),
            Extent::Operation => {
                write!(f, "exceeded its {budget} budget ({source}, for the whole operation)")
            }
            Extent::Run => write!(f, "exceeded its {budget} budget ({source}, for the whole run)"),
            Extent::CleanUp => {
                write!(f, "exceeded its {budget} budget (clean-up after {source} ran out)")
            }
            Extent::Expired => write!(f, "was ended after {budget} by an operator ({source})"),
            Extent::Silence => write!(f, "got no answer for {budget} ({source})"),
        }
    }
}
