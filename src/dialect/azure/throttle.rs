//! A 429 that asks for more time than there is. The client would sit out its own timeout and then
//! fail with no word of throttling, so it gets the error at once.

use std::time::{Duration, Instant};

use http::StatusCode;
use http::header::RETRY_AFTER;

use super::waits::aftermath;
use crate::dialect::{Cause, Context, Exchange, Failure, Fault, Next, Reply};
use crate::engine::{Limit, StepKey, Summary, Wait};

/// A read or a poll, as it would be otherwise but for such a 429.
pub struct Throttled {
    read: Box<dyn Exchange>,
    wait: Option<Wait>,
}

/// A pause that would end after a deadline.
struct Overrun {
    pause: Duration,
    limit: Limit,
}

/// The error for a mutation whose `step` could not even begin in time.
pub fn of_mutation(step: StepKey, reply: &Reply, cx: &Context<'_>) -> Option<Failure> {
    let overrun = Overrun::of(reply, cx.engine.limit(step, cx.now)?, cx)?;
    let failure = overrun.failure(Cause::Refused, Some(cx.engine.summary(step)), cx);
    Some(failure.and("nothing was changed"))
}

impl Throttled {
    pub fn boxed(read: Box<dyn Exchange>, wait: Option<Wait>) -> Box<dyn Exchange> {
        Box::new(Self { read, wait })
    }

    fn failure(&self, reply: &Reply, cx: &mut Context<'_>) -> Option<Failure> {
        let Some(wait) = self.wait else {
            // Reads pass after any expiry. The default `read` budget is no choice of the user's,
            // whose client may have the time.
            let named = cx.engine.named_limit(cx.visit, cx.now).filter(|l| !l.is_spent(cx.now));
            let chosen = cx.engine.budgets().chosen_read;
            let own = chosen.map(|budget| Limit::on_silence(cx.now, budget, "budgets.read"));
            return Some(Overrun::of(reply, named.or(own)?, cx)?.failure(Cause::Silence, None, cx));
        };
        let overrun = Overrun::of(reply, cx.engine.limit(wait.step, cx.now)?, cx)?;
        let expiry = cx.engine.cut(wait.step, overrun.limit, cx.now);
        let failure = overrun.failure(Cause::of(&expiry), Some(expiry.summary.clone()), cx);
        Some(aftermath(failure.last_state(&expiry), wait, cx))
    }
}

impl Overrun {
    fn of(reply: &Reply, limit: Limit, cx: &Context<'_>) -> Option<Self> {
        if reply.status() != StatusCode::TOO_MANY_REQUESTS || cx.engine.is_observing() {
            return None;
        }
        let seconds = reply.header(RETRY_AFTER).parse().ok()?;
        let pause = Duration::from_secs(seconds);
        (pause > limit.deadline.saturating_duration_since(cx.now)).then_some(Self { pause, limit })
    }

    fn failure(&self, cause: Cause, summary: Option<Summary>, cx: &Context<'_>) -> Failure {
        let pause = self.pause.as_secs();
        let left = self.limit.deadline.saturating_duration_since(cx.now).as_secs();
        Failure::foreseen(cause, self.limit, summary, cx.request)
            .and(format!("Azure is throttling and asks for a pause of {pause}s, with {left}s left"))
    }
}

impl Exchange for Throttled {
    fn start(&mut self, cx: &mut Context<'_>) -> Next {
        self.read.start(cx)
    }

    fn reply(&mut self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        match self.failure(reply, cx) {
            Some(failure) => Next::Fail(failure),
            None => self.read.reply(reply, cx),
        }
    }

    fn fault(&mut self, fault: Fault, cx: &mut Context<'_>) -> Next {
        self.read.fault(fault, cx)
    }

    fn looked_up(&mut self, result: Result<Reply, Fault>, cx: &mut Context<'_>) -> Next {
        match result.as_ref().ok().and_then(|reply| self.failure(reply, cx)) {
            Some(failure) => Next::Fail(failure),
            None => self.read.looked_up(result, cx),
        }
    }

    fn wake_at(&self, cx: &Context<'_>) -> Option<Instant> {
        self.read.wake_at(cx)
    }

    fn timer(&mut self, cx: &mut Context<'_>) -> Next {
        self.read.timer(cx)
    }

    fn hung_up(&mut self, cx: &mut Context<'_>) {
        self.read.hung_up(cx);
    }
}
