//! What became of one command's requests, kept for the summary at its end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::engine::{Change, Expiry, LeftRunning, OperationId};

/// Per list. A command that retries for hours must not fill the memory or the screen.
const MOST: usize = 50;

#[derive(Clone, Default)]
pub struct Ledger {
    /// By upstream.
    pub requests: BTreeMap<Arc<str>, u64>,
    /// The upstreams to which a tunnel was passed through.
    pub unopened: BTreeSet<Arc<str>>,
    pub failed_handshakes: u64,
    pub cuts: Lines,
    /// Past their deadline, and not cut.
    pub overdue: Lines,
    /// The proxy's own errors that are no timeouts.
    pub failures: Lines,
    /// By the operation's serial.
    left: BTreeMap<u64, Left>,
}

/// Messages in the order of their first coming, each once.
#[derive(Clone, Default)]
pub struct Lines {
    pub kept: Vec<String>,
    /// How many came when there was no more room.
    pub more: usize,
}

#[derive(Clone)]
struct Left {
    upstream: Arc<str>,
    operation: OperationId,
    work: Vec<LeftRunning>,
}

impl Ledger {
    /// The changes that nobody saw finish.
    pub fn left_running(&self) -> Lines {
        let mut lines = Lines::default();
        for Left { upstream, operation, work } in self.left.values() {
            for LeftRunning { resource, task } in work {
                let task = task.as_ref().map(|task| format!(", task {task}")).unwrap_or_default();
                lines.add(&format!("{resource} on {upstream}{task}; operation {operation}"));
            }
        }
        lines
    }

    pub(super) fn add_overdue(&mut self, Expiry { summary, limit, .. }: &Expiry) {
        let step = summary.action.zip(summary.resource.as_ref());
        let what =
            step.map_or("a wait".into(), |(action, it)| format!("{action} of {}", it.label()));
        self.overdue.add(&format!("{what} {limit}; operation {}", summary.operation));
    }

    /// A later record of an operation replaces an earlier one, as its task may have been stopped.
    pub(super) fn follow(&mut self, change: &Change) {
        let Change::Operation(record) = change else { return };
        let report = &record.report;
        if report.left_running.is_empty() {
            self.left.remove(&report.serial.0);
        } else {
            let left = Left {
                upstream: report.summary.upstream.clone(),
                operation: report.summary.operation.clone(),
                work: report.left_running.clone(),
            };
            self.left.insert(report.serial.0, left);
        }
    }
}

impl Lines {
    pub fn add(&mut self, message: &str) {
        let line = message.strip_prefix("deadlined: ").unwrap_or(message);
        if self.kept.iter().any(|kept| kept == line) {
            return;
        }
        if self.kept.len() < MOST { self.kept.push(line.to_owned()) } else { self.more += 1 }
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_kept_once_and_a_flood_is_only_counted() {
        let mut lines = Lines::default();
        for number in [0, 0].into_iter().chain(0..MOST + 3) {
            lines.add(&format!("deadlined: cut {number}"));
        }
        assert_eq!((&*lines.kept[0], lines.kept.len(), lines.more), ("cut 0", MOST, 3));
    }
}
