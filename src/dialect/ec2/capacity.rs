//! A launch for which EC2 has no capacity. Terraform tries it 25 times, with growing pauses, and
//! there is no instance yet whose polls could be cut.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::xml;
use crate::dialect::lapsing::Lapsing;
use crate::dialect::{Context, Failure, Reply};
use crate::engine::StepKey;

/// Well over the pause between two tries.
const LAPSES_AFTER: Duration = Duration::from_secs(10 * 60);

/// When each call was first turned down.
#[derive(Default)]
pub struct Shortages(Mutex<Lapsing<Instant>>);

impl Shortages {
    /// The error in place of `reply`, if that turns the call down and its tries have spent the budget.
    pub fn judge(&self, step: StepKey, reply: &Reply, cx: &Context<'_>) -> Option<Failure> {
        let code =
            xml::error_code(reply.bytes()).filter(|code| code.starts_with("Insufficient"))?;
        let call = Some(cx.request.header("amz-sdk-invocation-id")).filter(|id| !id.is_empty())?;
        let (key, mut calls) = (cx.visit.scope().caller().with(&[call.as_bytes()]), self.0.lock());
        let first = calls.get(key, cx.now).copied().unwrap_or(cx.now);
        calls.insert(key, first, cx.now + LAPSES_AFTER, cx.now);

        let limit = cx.engine.limit_since(step, first).filter(|limit| limit.is_spent(cx.now))?;
        let failure = Failure::silence(limit, Some(cx.engine.summary(step)), cx.request, None);
        (!cx.engine.is_observing())
            .then(|| failure.and(format!("last state: {code}")).and("nothing was launched"))
    }
}
