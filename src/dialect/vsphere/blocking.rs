//! Changes that begin no step. Most are answered at once, but one that captures a template or
//! rescans a host's storage does all its work first, so the `read` budget is too short for it.

use std::time::Instant;

use super::actions::{self, OTHER};
use super::wire::Reference;
use crate::dialect::mutation::Mutation;
use crate::dialect::{Context, Exchange, Fault, Next, Reply};
use crate::engine::{Intent, Resource, Work};

pub struct Blocking {
    mutation: Mutation,
    /// What it changes, until it has outlasted the `read` budget.
    object: Option<Reference>,
}

impl Blocking {
    pub fn boxed(object: Reference, cx: &Context<'_>) -> Box<dyn Exchange> {
        Box::new(Self { mutation: Mutation::untracked(cx), object: Some(object) })
    }
}

impl Exchange for Blocking {
    fn start(&mut self, cx: &mut Context<'_>) -> Next {
        self.mutation.start(cx)
    }

    fn reply(&mut self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        self.mutation.reply(reply, cx)
    }

    fn fault(&mut self, fault: Fault, cx: &mut Context<'_>) -> Next {
        self.mutation.fault(fault, cx)
    }

    fn wake_at(&self, cx: &Context<'_>) -> Option<Instant> {
        self.mutation.wake_at(cx).filter(|_| !self.mutation.is_unlimited(cx))
    }

    fn timer(&mut self, cx: &mut Context<'_>) -> Next {
        let Some((object, sent)) = self.object.take().zip(cx.transit.sent) else {
            return self.mutation.timer(cx);
        };
        // The step is never confirmed and continues no other. It is there for its budget.
        let resource = actions::resource(&object, cx);
        let resource = Resource::shared(resource.name(), resource.label());
        let intent = Intent { work: Work::Immediate, ..actions::intent(OTHER, resource) };
        self.mutation.begun = cx.engine.begin(cx.visit, intent, sent).ok();
        Next::Hold
    }

    fn outlives_client(&self) -> bool {
        true
    }
}
