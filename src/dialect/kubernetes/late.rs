//! Watches that begin after their deadline share one `grace`. If each had its own, a client that
//! reconnects sooner would never be cut.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::dialect::Context;
use crate::dialect::lapsing::Lapsing;
use crate::engine::{Digest, FORGET_AFTER, StepKey, Work};

/// Every late watch has this long for its first events, and one that ends sooner has shown nothing.
/// It is under 1 s, the shortest `timeoutSeconds`.
const GLANCE: Duration = Duration::from_millis(500);

/// By caller and by what is watched.
#[derive(Default)]
pub struct LateWatches(Mutex<Lapsing<(Awaited, Duration)>>);

/// A later step or an extended deadline has its own grace.
#[derive(PartialEq, Eq)]
pub struct Awaited {
    steps: Vec<StepKey>,
    deadline: Instant,
}

impl LateWatches {
    /// What is left for a watch that has just been answered.
    pub fn grace_left(&self, awaited: &Awaited, cx: &Context<'_>) -> Duration {
        cx.engine.budgets().grace.saturating_sub(self.used(awaited, cx)).max(GLANCE)
    }

    /// A late watch was open for this long, and did not see the change finish.
    pub fn charge(&self, awaited: Awaited, open: Duration, cx: &Context<'_>) {
        if open >= GLANCE {
            let used = self.used(&awaited, cx) + open;
            self.0.lock().insert(key(cx), (awaited, used), cx.now + FORGET_AFTER, cx.now);
        }
    }

    fn used(&self, awaited: &Awaited, cx: &Context<'_>) -> Duration {
        match self.0.lock().get(key(cx), cx.now) {
            Some((known, used)) if known == awaited => *used,
            _ => Duration::ZERO,
        }
    }
}

impl Awaited {
    pub fn new(mut steps: Vec<StepKey>, deadline: Instant, cx: &Context<'_>) -> Self {
        // A named operation's watch is a new step whenever its `resourceVersion` moves on.
        steps.retain(|&step| cx.engine.intent(step).work != Work::Repeated);
        Self { steps, deadline }
    }
}

fn key(cx: &Context<'_>) -> Digest {
    let [fields, labels] = ["fieldSelector", "labelSelector"]
        .map(|name| cx.request.parameter(name).unwrap_or_default());
    let operation = cx.engine.operation_id(cx.visit);
    let operation = operation.as_ref().map_or("", |id| id.as_str());
    cx.visit
        .scope()
        .caller()
        .with(&[operation, cx.request.path(), &fields, &labels].map(str::as_bytes))
}
