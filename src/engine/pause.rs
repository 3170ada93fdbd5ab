//! Time that is not charged to an operation, because a step with a longer rule was using it.

use std::time::{Duration, Instant};

use super::StepKey;

/// Empty until there has been such a step.
#[derive(Default)]
pub(super) struct Pause(Option<Box<Account>>);

struct Account {
    uncharged: Duration,
    settled: Instant,
    /// Each such step under way, and its own deadline.
    steps: Vec<(StepKey, Option<Instant>)>,
}

impl Pause {
    pub fn new(uncharged: Duration, settled: Instant) -> Self {
        Self((!uncharged.is_zero()).then(|| Account::new(uncharged, settled)))
    }

    /// What has been counted so far, and up to when.
    pub fn settled(&self) -> Option<(Duration, Instant)> {
        self.0.as_ref().map(|account| (account.uncharged, account.settled))
    }

    /// Forgets the steps under way, as if they had never begun. Returns which they were.
    pub fn rescind(&mut self) -> Vec<StepKey> {
        self.0.iter_mut().flat_map(|it| it.steps.drain(..)).map(|(step, _)| step).collect()
    }

    pub fn begin(&mut self, step: StepKey, since: Instant, until: Option<Instant>) {
        let account = self.0.get_or_insert_with(|| Account::new(Duration::ZERO, since));
        account.settle(since);
        account.steps.push((step, until));
    }

    pub fn end(&mut self, step: StepKey, now: Instant) {
        if let Some(account) = &mut self.0 {
            account.settle(now);
            account.steps.retain(|(key, _)| *key != step);
        }
    }

    pub fn total(&self, now: Instant) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |account| account.total(now))
    }
}

impl Account {
    fn new(uncharged: Duration, settled: Instant) -> Box<Self> {
        Box::new(Self { uncharged, settled, steps: Vec::new() })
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
