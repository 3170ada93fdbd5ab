//! A watch that is a wait: read as it passes, and ended with an error event at the deadline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::StatusCode;
use http::header::ACCEPT_ENCODING;

use super::events::{Event, Events};
use super::late::Awaited;
use super::{Kubernetes, object};
use crate::dialect::poll::{Read, SUSPECT};
use crate::dialect::{Context, Exchange, Failure, Fault, Forward, Intake, Next, Reply, Traffic};
use crate::engine::{Expiry, Harm, Limit, StepKey, Verdict};

/// The events that a new watch has missed come together.
const CAUGHT_UP: Duration = Duration::from_secs(1);

/// What a watch waits for.
pub trait Watched: Send + 'static {
    /// The upstream has accepted the watch. An error is for a client that has been cut already.
    fn begin(&mut self, cx: &mut Context<'_>) -> Result<(), Failure>;

    /// The steps that it may be waiting for. It is cut when all of them are spent.
    fn steps(&self, cx: &Context<'_>) -> Vec<StepKey>;

    fn see(&mut self, _event: Event, _cx: &mut Context<'_>) {}

    /// Called before a cut, to bring `steps` up to date.
    fn refresh(&mut self, _cx: &mut Context<'_>) {}

    fn harm(&self, _cx: &Context<'_>) -> Harm {
        Harm::None
    }

    fn after_cut(&self, failure: Failure, _cx: &mut Context<'_>) -> Failure {
        failure
    }

    /// The watch has ended uncut.
    fn left(&self, _by: Leaver, _cx: &mut Context<'_>) {}
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leaver {
    Client,
    Upstream,
}

pub struct Watch<W> {
    dialect: Arc<Kubernetes>,
    watched: W,
    /// Limits the wait for the reply's head.
    read: Read,
    /// Present once the reply has begun.
    events: Option<Events>,
    arrived: Instant,
    /// When its reply began, and when its latest event came.
    answered: Instant,
    heard: Option<Instant>,
    /// When the grace that it shares with earlier late watches runs out.
    grace_ends: Option<Instant>,
    /// The deadline that has been reported as overdue.
    overdue: Option<Instant>,
}

impl<W: Watched> Watch<W> {
    pub fn boxed(dialect: Arc<Kubernetes>, watched: W, cx: &Context<'_>) -> Box<dyn Exchange> {
        Box::new(Self {
            dialect,
            watched,
            read: Read::new(cx),
            events: None,
            arrived: cx.now,
            answered: cx.now,
            heard: None,
            grace_ends: None,
            overdue: None,
        })
    }

    /// The latest of its steps' deadlines.
    fn deadline(&self, cx: &Context<'_>) -> Option<Instant> {
        let limits = self.watched.steps(cx).into_iter().map(|step| cx.engine.limit(step, cx.now));
        limits.collect::<Option<Vec<Limit>>>()?.iter().map(|limit| limit.deadline).max()
    }

    /// When to cut. A watch that comes late has `grace` for its first events, which may end the wait.
    fn due(&self, cx: &Context<'_>) -> Option<Instant> {
        // A reload can make an overdue watch one to cut.
        let spared = || {
            self.watched
                .steps(cx)
                .iter()
                .all(|&step| !cx.engine.may_cut(step, self.watched.harm(cx)))
        };
        let deadline =
            self.deadline(cx).filter(|&deadline| self.overdue != Some(deadline) || !spared())?;
        let grace = cx.engine.budgets().grace;
        match &self.events {
            Some(events) if !events.can_end() => None,
            // One that was answered at the last moment has its first events still on their way.
            Some(_) if self.arrived < deadline => match self.heard {
                Some(_) => Some(deadline),
                None => Some(deadline.max(self.answered + CAUGHT_UP)),
            },
            // Once they have stopped coming it has its answer.
            Some(_) => {
                let caught_up = self.heard.map(|at| at + CAUGHT_UP);
                [caught_up, self.grace_ends, Some(self.arrived + grace)].into_iter().flatten().min()
            }
            None => {
                let owned =
                    self.watched.steps(cx).into_iter().all(|step| cx.engine.owns(cx.visit, step));
                let late = deadline.max(self.arrived) + grace;
                owned.then(|| if self.is_suspect(deadline, cx) { deadline } else { late })
            }
        }
    }

    /// What it waits for, if it came after the deadline.
    fn late_for(&self, cx: &Context<'_>) -> Option<Awaited> {
        let deadline = self.deadline(cx).filter(|&deadline| deadline <= self.arrived)?;
        Some(Awaited::new(self.watched.steps(cx), deadline, cx))
    }

    /// Whether the request may have been lost, so that a finished change would look stuck.
    fn is_suspect(&self, deadline: Instant, cx: &Context<'_>) -> bool {
        self.events.is_none() && self.arrived + SUSPECT <= deadline && !cx.engine.is_observing()
    }

    fn cut(&mut self, cx: &mut Context<'_>) -> Next {
        let (harm, mut expiries) = (self.watched.harm(cx), Vec::<Expiry>::new());
        self.overdue = self.deadline(cx);
        for step in self.watched.steps(cx) {
            if let Verdict::Cut(limit) = cx.engine.verdict(step, harm, cx.now) {
                expiries.push(cx.engine.cut(step, limit, cx.now));
            }
        }
        // One that is cut for the first time leads, so that it is logged.
        expiries.sort_by_key(|expiry| expiry.repeat);
        let Some((first, others)) = expiries.split_first() else { return Next::Hold };
        let mut failure = Failure::cut(first, cx.request, cx.transit.fault.as_ref());
        failure.others.extend(others.iter().filter(|it| !it.repeat).map(|it| it.summary.clone()));
        let others = others.iter().filter_map(|expiry| expiry.summary.resource.as_ref());
        let failure = others.fold(failure, |failure, other| {
            failure.and(format!("{} is overdue too", other.label()))
        });
        Next::Fail(self.watched.after_cut(failure, cx))
    }

    fn leave(&self, by: Leaver, cx: &mut Context<'_>) {
        self.touch(cx);
        if let Some(awaited) = self.late_for(cx) {
            self.dialect.late.charge(awaited, cx.now - self.answered, cx);
        }
        self.watched.left(by, cx);
    }

    fn touch(&self, cx: &mut Context<'_>) {
        for step in self.watched.steps(cx) {
            cx.engine.touch(step, cx.now);
        }
    }
}

impl<W: Watched> Exchange for Watch<W> {
    fn start(&mut self, cx: &mut Context<'_>) -> Next {
        let mut request = object::ask_for_json(cx.request).unwrap_or_else(|| cx.request.clone());
        request.head.headers.remove(ACCEPT_ENCODING);
        let traffic = if self.watched.steps(cx).is_empty() { Traffic::Read } else { Traffic::Poll };
        Next::Forward(Forward {
            traffic,
            reply: Intake::Stream,
            rewritten: Some(Box::new(request)),
        })
    }

    fn reply(&mut self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        if reply.status() != StatusCode::OK {
            return Next::Deliver;
        }
        if let Err(failure) = self.watched.begin(cx) {
            return Next::Fail(failure);
        }
        self.touch(cx);
        let steps = self.watched.steps(cx);
        // A client that comes back after an error event gives up only on an error reply.
        let again = steps.iter().any(|&step| cx.engine.was_cut(step));
        if again
            && self.deadline(cx).is_some_and(|deadline| deadline <= cx.now)
            && let cut @ Next::Fail(_) = self.cut(cx)
        {
            return cut;
        }
        self.answered = cx.now;
        self.grace_ends =
            self.late_for(cx).map(|it| cx.now + self.dialect.late.grace_left(&it, cx));
        self.events = Events::of(reply).filter(|_| !steps.is_empty());
        if self.events.is_some() { Next::Follow } else { Next::Deliver }
    }

    fn fault(&mut self, fault: Fault, cx: &mut Context<'_>) -> Next {
        self.read.fault(fault, cx)
    }

    fn chunk(&mut self, chunk: Bytes, cx: &mut Context<'_>) -> Bytes {
        let Some(events) = &mut self.events else { return chunk };
        let (whole, events) = events.take(chunk);
        for event in events {
            self.heard = Some(cx.now);
            self.watched.see(event, cx);
        }
        whole
    }

    fn end_stream(&mut self, error: Option<&str>) -> Bytes {
        let Some(events) = &mut self.events else { return Bytes::new() };
        match error {
            Some(message) => events.error(message),
            None => events.rest(),
        }
    }

    fn wake_at(&self, cx: &Context<'_>) -> Option<Instant> {
        self.due(cx).or_else(|| self.read.wake_at(cx).filter(|_| self.events.is_none()))
    }

    fn timer(&mut self, cx: &mut Context<'_>) -> Next {
        if self.due(cx).is_none() {
            return self.read.timer(cx);
        }
        self.watched.refresh(cx);
        match self.due(cx).filter(|&due| due <= cx.now).and(self.deadline(cx)) {
            Some(deadline) if self.is_suspect(deadline, cx) => {
                // From here on it is a watch that has come late.
                self.arrived = cx.now;
                self.start(cx)
            }
            Some(_) => self.cut(cx),
            None => Next::Hold,
        }
    }

    fn hung_up(&mut self, cx: &mut Context<'_>) {
        if self.events.is_some() {
            self.leave(Leaver::Client, cx);
        }
    }

    fn stream_closed(&mut self, cx: &mut Context<'_>) {
        self.leave(Leaver::Upstream, cx);
    }
}
