//! The state machine that handles one request, and what it can ask the proxy to do.

use std::time::Instant;

use super::{Failure, Fault, Profile, Reply, Request, Standing};
use crate::engine::{Engine, Visit};

/// The proxy calls `start`, does what is asked, and reports the next thing that happens, until the
/// answer is [`Next::Deliver`] or [`Next::Fail`].
pub trait Exchange: Send {
    fn start(&mut self, cx: &mut Context<'_>) -> Next;

    /// The upstream answered the forwarded request.
    fn reply(&mut self, _reply: &Reply, _cx: &mut Context<'_>) -> Next {
        Next::Deliver
    }

    /// The forwarded request failed, and its [`Traffic`] allows no further try.
    fn fault(&mut self, fault: Fault, cx: &mut Context<'_>) -> Next {
        Next::Fail(Failure::fault(&fault, None, cx.request))
    }

    /// When to call `timer`. Asked again when that time comes, so it may move later unannounced.
    fn wake_at(&self, _cx: &Context<'_>) -> Option<Instant> {
        None
    }

    fn timer(&mut self, _cx: &mut Context<'_>) -> Next {
        Next::Hold
    }

    /// The client left before the answer.
    fn hung_up(&mut self, _cx: &mut Context<'_>) {}

    /// A mutation that has been sent is seen through to its reply, even if the client leaves.
    fn outlives_client(&self) -> bool {
        false
    }
}

pub enum Next {
    Forward(Forward),
    /// Do nothing until the timer, or until what is under way ends.
    Hold,
    /// Give the client the upstream's reply.
    Deliver,
    /// Give the client the dialect's error.
    Fail(Failure),
}

pub struct Forward {
    pub traffic: Traffic,
    pub reply: Intake,
    /// Sent in place of the client's request.
    pub rewritten: Option<Box<Request>>,
}

/// What a request is, as far as sending it again goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Two quick retries.
    Read,
    /// Retried with back-off for as long as `budgets.outage`.
    Poll,
    /// One try.
    Mutation,
    /// A mutation that a change under way depends on. While it has not been sent, like a poll.
    FurtherStep,
}

/// Whether a dialect needs to read a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intake {
    Stream,
    /// A body past the limit is streamed after all.
    Inspect,
}

/// What an exchange can see and touch at one moment.
pub struct Context<'a> {
    pub now: Instant,
    pub engine: &'a mut Engine,
    pub visit: &'a mut Visit,
    pub profile: &'static Profile,
    pub request: &'a Request,
    pub transit: &'a Transit,
    pub errands: &'a mut Vec<Errand>,
}

/// How far the forwarded request has got.
#[derive(Clone, Debug, Default)]
pub struct Transit {
    /// When its latest bytes left. `None` means that the upstream cannot have seen it.
    pub sent: Option<Instant>,
    /// The latest fault that a retry has hidden.
    pub fault: Option<Fault>,
}

/// A request of the proxy's own, which runs apart from any client's.
pub struct Errand {
    pub request: Request,
    pub exchange: Box<dyn Exchange>,
}

/// A request that is refused as it arrives.
impl Exchange for Failure {
    fn start(&mut self, _: &mut Context<'_>) -> Next {
        Next::Fail(self.clone())
    }
}

impl Next {
    pub fn forward(traffic: Traffic, reply: Intake) -> Self {
        Self::Forward(Forward { traffic, reply, rewritten: None })
    }
}

impl Traffic {
    pub fn is_mutation(self) -> bool {
        matches!(self, Self::Mutation | Self::FurtherStep)
    }
}

impl Context<'_> {
    pub fn standing(&self, reply: &Reply) -> Standing {
        (self.profile.standing)(reply.status())
    }
}
