//! The held GET. No error ends kubectl's watch, but it reads the object once before that, and an
//! error there does. So that read is asked again and again, and answered only when the wait is over.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Response, StatusCode};

use super::address::Address;
use super::object::Seen;
use super::read::ObjectRead;
use crate::dialect::poll::{Poll, Probe};
use crate::dialect::{Context, Exchange, Fault, Next, Reply};
use crate::engine::{Progress, Wait};

/// The pause between reads is a tenth of the time held, within these bounds.
const PAUSE: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));

pub struct Hold {
    read: ObjectRead,
    /// The read that is under way, or the last one.
    poll: Poll<ObjectRead>,
    arrived: Instant,
    /// When the client's own `?timeout=` is about to end the request.
    release_at: Option<Instant>,
    state: State,
    /// The latest answer that showed the object.
    held: Option<Box<Response<Bytes>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// There is no answer yet to release.
    Asking,
    Pausing(Instant),
    AskingAgain,
}

impl Hold {
    pub fn boxed(read: ObjectRead, wait: Option<Wait>, cx: &Context<'_>) -> Box<dyn Exchange> {
        let timeout =
            cx.request.parameter("timeout").and_then(|text| humantime::parse_duration(&text).ok());
        let margin = |timeout: Duration| (timeout / 5).min(Duration::from_secs(2));
        let release_at = timeout
            .filter(|timeout| !timeout.is_zero())
            .and_then(|timeout| cx.now.checked_add(timeout - margin(timeout)));
        let poll = Poll::new(read.clone(), wait, cx);
        Box::new(Self { read, poll, arrived: cx.now, release_at, state: State::Asking, held: None })
    }

    fn release_at(&self, cx: &Context<'_>) -> Option<Instant> {
        let at =
            if cx.draining || cx.engine.is_observing() { Some(cx.now) } else { self.release_at };
        at.filter(|_| self.state != State::Asking)
    }

    fn deadline(&self, cx: &Context<'_>) -> Option<Instant> {
        Some(cx.engine.limit(self.poll.wait()?.step, cx.now)?.deadline)
    }

    fn is_spent(&self, cx: &Context<'_>) -> bool {
        self.deadline(cx).is_some_and(|deadline| deadline <= cx.now)
    }

    fn release(&mut self) -> Next {
        self.held.take().map_or(Next::Deliver, Next::Answer)
    }

    /// Holds back an answer that would send kubectl into its watch.
    fn hold(&mut self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        let sighting = self.read.sight(reply, self.poll.wait(), cx);
        let is_stateful = || Address::of(cx.request).is_some_and(|it| it.plural == "statefulsets");
        match (sighting.progress, self.poll.wait()) {
            // kubectl does not wait for the replicas that are to go.
            (Progress::Perhaps(_), _) if is_stateful() => return Next::Deliver,
            (Progress::Unfinished | Progress::Perhaps(_), Some(_)) => {
                let answer = Reply { head: reply.head.clone(), body: reply.body.clone() };
                self.held = Some(Box::new(answer.into()));
            }
            // The client's token has expired or lost its rights since, and on a 403 kubectl would exit 0.
            _ if matches!(reply.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                return self.release();
            }
            // A passing error of the apiserver's, which kubectl's own watch would have outlived.
            (Progress::Unrelated, Some(_)) if self.state != State::Asking && is_passing(reply) => {}
            // kubectl goes on to its next object after a cut.
            (Progress::Unfinished, None) => {
                let Some(failure) = self.read.0.spent.failure(cx) else { return Next::Deliver };
                let Some(Seen::Present(object)) = Seen::in_reply(reply) else {
                    return Next::Deliver;
                };
                return Next::Fail(
                    failure.and(format!(
                        "{} is waiting too: {}",
                        object.metadata.name, sighting.state
                    )),
                );
            }
            _ => return Next::Deliver,
        }
        self.state =
            State::Pausing(cx.now + ((cx.now - self.arrived) / 10).clamp(PAUSE.0, PAUSE.1));
        Next::Hold
    }
}

fn is_passing(reply: &Reply) -> bool {
    reply.status().is_server_error() || reply.status() == StatusCode::TOO_MANY_REQUESTS
}

impl Exchange for Hold {
    fn start(&mut self, cx: &mut Context<'_>) -> Next {
        self.poll.start(cx)
    }

    fn reply(&mut self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        match self.poll.reply(reply, cx) {
            Next::Deliver if is_passing(reply) && self.is_spent(cx) => Next::Deliver,
            Next::Deliver => self.hold(reply, cx),
            other => other,
        }
    }

    fn looked_up(&mut self, result: Result<Reply, Fault>, cx: &mut Context<'_>) -> Next {
        self.poll.looked_up(result, cx)
    }

    fn fault(&mut self, fault: Fault, cx: &mut Context<'_>) -> Next {
        self.poll.fault(fault, cx)
    }

    fn wake_at(&self, cx: &Context<'_>) -> Option<Instant> {
        let next = match self.state {
            State::Pausing(until) => Some(
                self.deadline(cx)
                    .filter(|&deadline| deadline > self.poll.arrived())
                    .map_or(until, |deadline| deadline.min(until)),
            ),
            State::Asking | State::AskingAgain => self.poll.wake_at(cx),
        };
        next.into_iter().chain(self.release_at(cx)).min()
    }

    fn timer(&mut self, cx: &mut Context<'_>) -> Next {
        if self.release_at(cx).is_some_and(|at| at <= cx.now) {
            return self.release();
        }
        if !matches!(self.state, State::Pausing(_)) {
            return self.poll.timer(cx);
        }
        self.state = State::AskingAgain;
        self.poll = Poll::new(self.read.clone(), self.poll.wait(), cx);
        self.poll.start(cx)
    }

    fn hung_up(&mut self, cx: &mut Context<'_>) {
        self.poll.hung_up(cx);
    }
}
