//! The clock that the operations of one job share, and who has shown that it is theirs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::policy::Allowance;
use super::{Budgets, Digest, Extent, FORGET_AFTER, Limit, Scope};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct RunClock {
    pub started: Instant,
    /// From `X-Run-Timeout`.
    pub asked: Duration,
    pub allowance: Allowance,
}

pub(super) struct Run {
    pub clock: RunClock,
    pub last_seen: Instant,
    pub recorded: Instant,
    /// At most one caller for each upstream.
    pub members: Vec<(Arc<str>, Digest)>,
    pub proven: Proven,
}

/// Credentials that the upstream has accepted lately. A refusal is never sent upstream, so this is
/// the only evidence that the request it answers is really the caller's.
#[derive(Default)]
pub(super) struct Proven(pub Vec<Digest>);

impl RunClock {
    pub fn new(started: Instant, asked: Duration, budgets: &Budgets) -> Self {
        Self { started, asked, allowance: budgets.capped(asked, "X-Run-Timeout") }
    }

    pub fn limit(&self) -> Option<Limit> {
        Limit::new(self.started, self.allowance, Extent::Run)
    }
}

impl Run {
    pub fn forget_at(&self) -> Instant {
        let quiet = self.last_seen + FORGET_AFTER;
        self.clock.limit().map_or(quiet, |limit| limit.deadline.max(quiet))
    }

    /// The run among `runs` that `scope` is part of, or else the first with room for it. So a run
    /// spans upstreams, while a second identity on one upstream gets a clock of its own.
    pub fn position(runs: &[Self], scope: &Scope) -> Option<usize> {
        let member = |run: &Self| run.members.iter().any(|(_, caller)| *caller == scope.caller);
        let vacant =
            |run: &Self| run.members.iter().all(|(upstream, _)| *upstream != scope.upstream);
        runs.iter().position(member).or_else(|| runs.iter().position(vacant))
    }
}

impl Proven {
    /// Each Ansible task logs in anew, and forks run side by side.
    const CAPACITY: usize = 64;

    /// Returns whether it is new.
    pub fn add(&mut self, scope: &Scope) -> bool {
        let new = !self.contains(scope);
        if new {
            self.0.truncate(Self::CAPACITY - 1);
            self.0.insert(0, scope.credential);
        }
        new
    }

    pub fn contains(&self, scope: &Scope) -> bool {
        self.0.contains(&scope.credential)
    }
}
