//! The proxy's own request that a task stop. It is sent once, and only the log learns if it fails.

use std::fmt::Display;
use std::time::Instant;

use super::{
    Cause, Context, Errand, Exchange, Failure, Fault, Intake, Next, Reply, Request, Traffic,
};
use crate::engine::Engine;

struct Cancel<F> {
    /// For the message: `cancel task task-58`.
    purpose: String,
    until: Instant,
    granted: F,
}

/// Calls `granted` if the upstream agrees by `until`, and drops it when the request is over.
pub fn send(
    request: Request,
    purpose: String,
    until: Instant,
    granted: impl Fn(&mut Engine) + Send + 'static,
    cx: &mut Context<'_>,
) {
    cx.errands.push(Errand { request, exchange: Box::new(Cancel { purpose, until, granted }) });
}

impl<F> Cancel<F> {
    fn failed(&self, cause: Cause, why: impl Display) -> Next {
        Next::Fail(Failure::new(cause, format!("could not {}: {why}", self.purpose)))
    }
}

impl<F: Fn(&mut Engine) + Send> Exchange for Cancel<F> {
    fn start(&mut self, _: &mut Context<'_>) -> Next {
        Next::forward(Traffic::FurtherStep, Intake::Inspect)
    }

    fn reply(&mut self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        if !reply.status().is_success() {
            return self.fault(Fault::status(reply.status()), cx);
        }
        (self.granted)(cx.engine);
        Next::Deliver
    }

    fn fault(&mut self, fault: Fault, _: &mut Context<'_>) -> Next {
        self.failed(Cause::Upstream(fault.kind), fault)
    }

    fn wake_at(&self, _: &Context<'_>) -> Option<Instant> {
        Some(self.until)
    }

    fn timer(&mut self, _: &mut Context<'_>) -> Next {
        self.failed(Cause::Silence, Fault::unanswered())
    }
}
