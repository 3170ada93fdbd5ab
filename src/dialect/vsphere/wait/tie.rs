//! Which step each of a collector's watches waits for.

use std::time::Instant;

use super::{LongPoll, Scene, tell};
use crate::dialect::Context;
use crate::dialect::vsphere::state::{Customization, Stage, Subject, Watch};
use crate::engine::Wait;

/// It lasts only as long as the wait, whose visit keeps the step.
#[derive(Clone, Copy)]
pub struct Tie {
    pub wait: Wait,
    /// As it was at the last decision.
    pub deadline: Option<Instant>,
}

impl Tie {
    pub fn new(wait: Wait) -> Self {
        Self { wait, deadline: None }
    }
}

impl LongPoll {
    /// Finds the step of each watch that has one by now.
    pub(super) fn tie(&mut self, scene: &mut Scene<'_>, cx: &mut Context<'_>) {
        // A guest's watch can turn out to be a monitor's, and then answers to its step no more.
        let is_wait = |watch: &&Watch| watch.is_unfinished() && watch.subject != Subject::Other;
        let watches = scene.collector.watches.iter().filter(is_wait);
        let earlier = std::mem::take(&mut self.ties);
        for watch in watches {
            let customization = match &watch.subject {
                Subject::Events { vm, .. } => scene.customizations.of(vm, cx.now),
                _ => None,
            };
            let customization = customization.map(|it| {
                it.last_seen = cx.now;
                &*it
            });
            let known = earlier.get(&watch.key).copied();
            let Some(tie) = known.or_else(|| find_step(watch, customization, cx).map(Tie::new))
            else {
                continue;
            };
            self.ties.insert(watch.key, tie);
            if watch.is_pending() {
                cx.engine.touch(tie.wait.step, cx.now);
            }
        }
    }

    pub(super) fn wait_of(&self, watch: &Watch) -> Option<Wait> {
        self.ties.get(&watch.key).map(|tie| tie.wait)
    }
}

fn find_step(
    watch: &Watch,
    customization: Option<&Customization>,
    cx: &mut Context<'_>,
) -> Option<Wait> {
    match &watch.subject {
        Subject::Activity(activity) => activity.join(cx),
        Subject::Guest { vm, goal, .. } => goal.join(vm, cx),
        Subject::Events { .. } => {
            let customization = customization.filter(|it| !watch.came_after(it))?;
            // The wait that govmomi sends as it winds up must not open a step of its own.
            let waits = tell::missed_at(watch, customization).is_none_or(|at| at <= cx.now);
            customization.join(cx).or_else(|| waits.then(|| customization.adopt(cx))?)
        }
        Subject::Other => None,
    }
}

impl Watch {
    pub(super) fn is_unfinished(&self) -> bool {
        matches!(self.stage, Stage::Pending | Stage::Cut { .. })
    }
}
