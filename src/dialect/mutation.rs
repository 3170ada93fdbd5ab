//! Mutations: sent at most once, seen through to the reply, and honest when none comes.

use std::time::Instant;

use super::{
    Context, Exchange, Failure, Fault, Forward, Intake, Next, Reply, Request, Standing, Traffic,
};
use crate::engine::{Begun, Intent, Limit, Started, StepKey, Summary, Work};

/// As an [`Exchange`], a mutation that belongs to no step. A dialect wraps it to track one.
pub struct Mutation {
    pub begun: Option<Begun>,
    arrived: Instant,
}

/// What one API knows about one kind of mutation.
pub trait Change: Send + 'static {
    /// Asked before its step begins.
    fn clearance(&self, _cx: &Context<'_>) -> Clearance {
        Clearance::Send
    }

    /// The request to send in place of the client's, such as one whose reply can be read.
    fn rewrite(&mut self, _mutation: &Mutation, _cx: &Context<'_>) -> Option<Request> {
        None
    }

    /// Whether the reply comes only once the work is done, so that `budget: none` lifts its limit.
    fn blocks(&self, _request: &Request) -> bool {
        false
    }

    /// The upstream took the credential and answered, for better or worse.
    fn accepted(&mut self, mutation: &Mutation, reply: &Reply, cx: &mut Context<'_>);

    /// May add to the error that the client is about to get, or put one in place of the reply.
    fn last_word(&mut self, next: Next, _mutation: &Mutation, _cx: &Context<'_>) -> Next {
        next
    }
}

pub enum Clearance {
    Send,
    /// Ask again then.
    HoldUntil(Instant),
    Refuse(Failure),
}

/// A mutation whose reply is read.
pub struct Tracked<C> {
    change: C,
    /// The step that it begins. Without one, it is part of a step under way.
    intent: Option<Intent>,
    mutation: Mutation,
    held_until: Option<Instant>,
}

impl Mutation {
    pub fn untracked(cx: &Context<'_>) -> Self {
        Self { begun: None, arrived: cx.now }
    }

    /// Places it in an operation, and says how to send it.
    fn begin(&mut self, intent: Intent, cx: &mut Context<'_>) -> Result<Traffic, Failure> {
        let awaited = intent.work == Work::Awaited;
        let begun = cx
            .engine
            .begin(cx.visit, intent, cx.now)
            .map_err(|expiry| Failure::refused(&expiry, cx.request))?;
        if awaited && !begun.admitted && !cx.engine.is_observing() {
            return Err(Failure::overloaded(
                cx.request,
                "limits.operations",
                cx.engine.budgets().capacity,
            ));
        }
        *self = Self { begun: Some(begun), arrived: cx.now };
        Ok(if begun.further { Traffic::FurtherStep } else { Traffic::Mutation })
    }

    /// Tells the engine what an accepted reply says.
    pub fn confirm(&self, started: Started<'_>, cx: &mut Context<'_>) -> Option<StepKey> {
        let step = self.begun?.step;
        cx.engine.confirm(cx.visit, step, self.sent(cx), started, cx.now);
        Some(step)
    }

    /// Whether it has been sent, as a step that has no deadline.
    pub fn is_unlimited(&self, cx: &Context<'_>) -> bool {
        cx.transit.sent.is_some()
            && self.begun.is_some_and(|begun| cx.engine.limit(begun.step, cx.now).is_none())
    }

    /// An upload that makes progress keeps moving this, so it has no budget of its own.
    fn sent(&self, cx: &Context<'_>) -> Instant {
        cx.transit.sent.unwrap_or(self.arrived)
    }

    /// Its operation's limit, but no less than the `read` budget from when it was sent.
    fn limit(&self, cx: &Context<'_>) -> Limit {
        let least = Limit::on_silence(self.sent(cx), cx.engine.budgets().read, "budgets.read");
        let whole = match self.begun {
            Some(begun) => cx.engine.limit(begun.step, cx.now),
            None => cx.engine.named_limit(cx.visit, cx.now),
        };
        whole.filter(|whole| whole.deadline > least.deadline).unwrap_or(least)
    }

    fn unanswered(&self, failure: Failure, cx: &mut Context<'_>) -> Next {
        if cx.transit.sent.is_none() {
            return Next::Fail(failure.and("the request was not sent"));
        }
        if let Some(begun) = self.begun {
            cx.engine.lose(begun.step, cx.now);
        }
        Next::Fail(failure.and(
            "the request was sent once and its outcome is unknown: check before you repeat it",
        ))
    }

    fn summary(&self, cx: &Context<'_>) -> Option<Summary> {
        self.begun.map(|begun| cx.engine.summary(begun.step))
    }
}

impl Exchange for Mutation {
    fn start(&mut self, _: &mut Context<'_>) -> Next {
        Next::forward(Traffic::Mutation, Intake::Stream)
    }

    fn reply(&mut self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        match cx.standing(reply) {
            // Passed on, such a status makes some clients send the mutation again.
            Standing::Lost | Standing::Glitch if !cx.engine.is_observing() => {
                self.fault(Fault::status(reply.status()), cx)
            }
            _ => Next::Deliver,
        }
    }

    fn fault(&mut self, fault: Fault, cx: &mut Context<'_>) -> Next {
        self.unanswered(Failure::fault(&fault, self.summary(cx), cx.request), cx)
    }

    fn wake_at(&self, cx: &Context<'_>) -> Option<Instant> {
        (!cx.engine.is_observing()).then(|| self.limit(cx).deadline)
    }

    fn timer(&mut self, cx: &mut Context<'_>) -> Next {
        let failure = Failure::silence(
            self.limit(cx),
            self.summary(cx),
            cx.request,
            cx.transit.fault.as_ref(),
        );
        self.unanswered(failure, cx)
    }

    fn outlives_client(&self) -> bool {
        true
    }
}

impl<C: Change> Tracked<C> {
    pub fn boxed(change: C, intent: Option<Intent>, cx: &Context<'_>) -> Box<dyn Exchange> {
        Box::new(Self { change, intent, mutation: Mutation::untracked(cx), held_until: None })
    }
}

impl<C: Change> Exchange for Tracked<C> {
    fn start(&mut self, cx: &mut Context<'_>) -> Next {
        match self.change.clearance(cx) {
            Clearance::Send => self.held_until = None,
            Clearance::HoldUntil(at) => {
                self.held_until = Some(at);
                return Next::Hold;
            }
            Clearance::Refuse(failure) => return Next::Fail(failure),
        }
        let traffic = match self.intent.take().map(|intent| self.mutation.begin(intent, cx)) {
            Some(Ok(traffic)) => traffic,
            Some(Err(refusal)) => return Next::Fail(refusal),
            None => Traffic::FurtherStep,
        };
        let rewritten = self.change.rewrite(&self.mutation, cx).map(Box::new);
        Next::Forward(Forward { traffic, reply: Intake::Inspect, rewritten })
    }

    fn reply(&mut self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        if cx.standing(reply) == Standing::Accepted {
            self.change.accepted(&self.mutation, reply, cx);
        }
        let next = self.mutation.reply(reply, cx);
        self.change.last_word(next, &self.mutation, cx)
    }

    fn fault(&mut self, fault: Fault, cx: &mut Context<'_>) -> Next {
        let next = self.mutation.fault(fault, cx);
        self.change.last_word(next, &self.mutation, cx)
    }

    fn wake_at(&self, cx: &Context<'_>) -> Option<Instant> {
        let unlimited = self.mutation.is_unlimited(cx) && self.change.blocks(cx.request);
        self.held_until.or_else(|| self.mutation.wake_at(cx).filter(|_| !unlimited))
    }

    fn timer(&mut self, cx: &mut Context<'_>) -> Next {
        if self.held_until.is_some() {
            return self.start(cx);
        }
        let next = self.mutation.timer(cx);
        self.change.last_word(next, &self.mutation, cx)
    }

    fn outlives_client(&self) -> bool {
        true
    }
}
