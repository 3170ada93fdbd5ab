//! The state machine that handles one request, and what it can ask the proxy to do.

use std::time::Instant;

use bytes::Bytes;

use super::{Failure, Fault, Options, Profile, Reply, Request, Standing};
use crate::engine::{Engine, Visit};

/// The proxy calls `start`, does what is asked, and reports the next thing that happens, until the
/// client has its reply.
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

    /// The result of [`Next::LookUp`].
    fn looked_up(&mut self, _result: Result<Reply, Fault>, _cx: &mut Context<'_>) -> Next {
        Next::Hold
    }

    /// After [`Next::Follow`]: takes a piece of the reply's body, and returns what to pass on.
    fn chunk(&mut self, chunk: Bytes, _cx: &mut Context<'_>) -> Bytes {
        chunk
    }

    /// The last bytes of a followed reply. `error` is the message, if `timer` has failed it.
    fn end_stream(&mut self, _error: Option<&str>) -> Bytes {
        Bytes::new()
    }

    /// When to call `timer`. Asked again when that time comes, so it may move later unannounced.
    /// To move it earlier from another exchange, call [`Engine::stir`].
    fn wake_at(&self, _cx: &Context<'_>) -> Option<Instant> {
        None
    }

    fn timer(&mut self, _cx: &mut Context<'_>) -> Next {
        Next::Hold
    }

    /// The client left before the answer.
    fn hung_up(&mut self, _cx: &mut Context<'_>) {}

    /// The upstream ended a followed reply.
    fn stream_closed(&mut self, _cx: &mut Context<'_>) {}

    /// A mutation that has been sent is seen through to its reply, even if the client leaves.
    fn outlives_client(&self) -> bool {
        false
    }
}

pub enum Next {
    /// Send the request. A read may be sent again, and its earlier reply is kept until then.
    Forward(Forward),
    /// Send a read of the proxy's own, beside what is under way and in place of any other look-up.
    /// Only the exchange's timer limits it.
    LookUp(Box<Request>),
    /// Do nothing until the timer, or until what is under way ends.
    Hold,
    /// Give the client the upstream's latest reply.
    Deliver,
    /// The same, but go on seeing its body and the timer until either ends it.
    Follow,
    /// Give the client this reply, which must say nothing that the upstream has not said.
    Answer(Box<http::Response<Bytes>>),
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
    /// Two quick retries, and more on a broken connection for the API's `patience`.
    Read,
    /// Retried with back-off for as long as `budgets.outage`.
    Poll,
    /// The upstream counts what it has handed out, so it is like a poll only until it is sent.
    LongPoll,
    /// Sent once. Until it has been, it is tried again for the API's `patience`.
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
    pub options: &'a Options,
    /// Whether the proxy is shutting down, so that nothing should be held any longer.
    pub draining: bool,
    pub request: &'a Request,
    pub transit: &'a Transit,
    pub errands: &'a mut Vec<Errand>,
}

/// How far the forwarded request has got.
#[derive(Clone, Debug, Default)]
pub struct Transit {
    /// When its latest bytes left. `None` means that the upstream cannot have seen it.
    pub sent: Option<Instant>,
    /// Which of the upstream's URLs owes it an answer.
    pub awaiting: Option<usize>,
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
        // Where anonymous requests are let in, this is how they are turned away.
        if reply.status() == http::StatusCode::FORBIDDEN && self.visit.scope().is_anonymous() {
            return Standing::Rejected;
        }
        (self.profile.standing)(reply)
    }

    /// The proxy calls this with each reply, before the exchange sees it.
    pub fn accept_if_answered(&mut self, reply: &Reply) {
        if self.standing(reply) == Standing::Accepted {
            self.engine.accept(self.visit, self.now);
        }
    }
}
