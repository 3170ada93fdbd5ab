//! Reads of properties. Terraform takes some errors of these for "the resource is gone", so one
//! that is past its budget is reported as overdue, and is cut only under `force: true`.

use std::time::Instant;

use super::actions::{self, READ};
use super::wire::Reference;
use crate::dialect::poll::unclear;
use crate::dialect::{Context, Exchange, Failure, Intake, Next, Reply, Standing, Traffic};
use crate::engine::{Action, Digest, Harm, Limit, Sighting, Target, Verdict};

pub struct PlainRead {
    this: Reference,
    traffic: Traffic,
    arrived: Instant,
    /// The engine's count of reloads, when it was last spared.
    spared: Option<u64>,
}

impl PlainRead {
    pub fn new(this: Reference, traffic: Traffic, cx: &Context<'_>) -> Self {
        Self { this, traffic, arrived: cx.now, spared: None }
    }

    fn limit(&self, cx: &Context<'_>) -> Limit {
        Limit::on_silence(self.arrived, cx.engine.budgets().read, "budgets.read")
    }

    /// Within a named operation, a read that is being repeated is a wait.
    fn repeated(&self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        let question = Digest::PUBLIC.with(&[cx.request.path().as_bytes(), cx.request.bytes()]);
        let topic = hex::encode(question.to_bytes());
        let intent = actions::intent(Action::POLL, actions::resource(&self.this, cx));
        let wait = cx.engine.adopt(cx.visit, intent, Target::Topic(&topic), cx.now);
        match cx.engine.observe(wait, &Sighting { harm: Harm::Worse, ..unclear(reply) }, cx.now) {
            Verdict::Pass => Next::Deliver,
            Verdict::Cut(limit) => {
                Next::Fail(Failure::cut(&cx.engine.cut(wait.step, limit, cx.now), cx.request, None))
            }
        }
    }
}

impl Exchange for PlainRead {
    fn start(&mut self, cx: &mut Context<'_>) -> Next {
        let named = cx.visit.scope().is_named();
        Next::forward(self.traffic, if named { Intake::Inspect } else { Intake::Stream })
    }

    fn reply(&mut self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        let seen = reply.body.is_some() && cx.standing(reply) == Standing::Accepted;
        if seen && cx.visit.scope().is_named() { self.repeated(reply, cx) } else { Next::Deliver }
    }

    fn wake_at(&self, cx: &Context<'_>) -> Option<Instant> {
        (self.spared != Some(cx.engine.reloads())).then(|| self.limit(cx).deadline)
    }

    fn timer(&mut self, cx: &mut Context<'_>) -> Next {
        // The step is never confirmed. It is there for rules to match and for the log to name.
        let intent = actions::intent(READ, actions::resource(&self.this, cx));
        self.spared = Some(cx.engine.reloads());
        let Ok(begun) = cx.engine.begin(cx.visit, intent, cx.now) else { return Next::Hold };
        match cx.engine.verdict_at(begun.step, self.limit(cx), Harm::Worse) {
            Verdict::Pass => Next::Hold,
            Verdict::Cut(limit) => {
                Next::Fail(Failure::silence(limit, None, cx.request, cx.transit.fault.as_ref()))
            }
        }
    }
}
