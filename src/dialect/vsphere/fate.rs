//! What becomes of a task whose client is cut.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::actions;
use crate::dialect::{Context, Failure, Request, cancel};
use crate::engine::{Expiry, Extent, OnExpiry, StepKey};

/// How long the answer to a cancel may take.
const PATIENCE: Duration = Duration::from_secs(30);

/// Kept with a step whose task was started through the proxy. No other task is ever cancelled.
#[derive(Default)]
pub struct Own {
    cancelable: AtomicBool,
    cancelled: AtomicBool,
}

impl Own {
    pub fn claim(step: StepKey, cx: &mut Context<'_>) {
        cx.engine.set_note(step, Arc::new(Self::default()));
    }

    pub fn set_cancelable(step: StepKey, cancelable: bool, cx: &Context<'_>) {
        if let Some(own) = cx.engine.note::<Self>(step) {
            own.cancelable.store(cancelable, Relaxed);
        }
    }
}

/// Sends `cancel` once if a rule asks for that and the task allows it, and words the outcome.
pub fn decide(
    task: &str,
    (step, expiry): (StepKey, &Expiry),
    cancel: Option<Request>,
    failure: Failure,
    cx: &mut Context<'_>,
) -> Failure {
    // An outage ends this client's wait, but the task still has its time.
    let wanted =
        expiry.on_expiry == Some(OnExpiry::Cancel) && expiry.limit.extent != Extent::Silence;
    let Some(own) = cx.engine.note::<Own>(step).filter(|_| wanted) else {
        return failure.and(format!("task {task} may still be running"));
    };
    if !expiry.summary.action.is_some_and(actions::is_safe_to_cancel) {
        return failure.and(format!("task {task} is not safe to cancel and may still be running"));
    }
    let Some(request) = cancel.filter(|_| own.cancelable.load(Relaxed)) else {
        return failure.and(format!("task {task} is not cancelable and may still be running"));
    };
    if !own.cancelled.swap(true, Relaxed) {
        // vSphere only takes note of the wish, so the task is not known to have ended.
        cancel::send(request, format!("cancel task {task}"), cx.now + PATIENCE, |_| {}, cx);
    }
    failure.and(format!("cancel requested for task {task}, which may still be running"))
}
