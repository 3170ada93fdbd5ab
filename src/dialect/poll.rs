//! Reads and polls: the truth comes first, faults are ridden out, and nothing hangs.

use std::time::{Duration, Instant};

use super::mutation::Mutation;
use super::{
    Context, Exchange, Failure, Fault, Forward, Intake, Next, Reply, Request, Standing, Traffic,
    masked,
};
use crate::engine::{
    Action, Digest, Effect, Expiry, Harm, Intent, Limit, OVERDUE, Progress, Resource, Sighting,
    Target, Verdict, Wait, Work,
};

/// A poll that has been open this long at its deadline may be lost, and is asked again.
pub const SUSPECT: Duration = Duration::from_secs(1);

/// What one API knows about one kind of poll.
pub trait Probe: Send + 'static {
    /// How it is retried while it belongs to no step.
    const UNTRACKED: Traffic;
    /// Whether an unfinished answer that is the same as the last need not be read again.
    const SKIPS_REPEATS: bool = false;

    fn sight(&self, reply: &Reply, wait: Option<Wait>, cx: &Context<'_>) -> Sighting;

    /// The request to send instead, if the client's would get a reply that cannot be read.
    fn rewrite(&self, _request: &Request) -> Option<Request> {
        None
    }

    /// What a cut would do to a client that has had no answer to judge by.
    fn harm(&self, _wait: Wait, _cx: &Context<'_>) -> Harm {
        Harm::None
    }

    /// Opens a step for a poll that had none, and whose answer is not final.
    fn adopt(&self, _sighting: &Sighting, _cx: &mut Context<'_>) -> Option<Wait> {
        None
    }

    /// Acts on what else the answer showed, before the engine takes in its sighting.
    fn learn(&self, _wait: Option<Wait>, _cx: &mut Context<'_>) {}

    /// Says what becomes of the task, and sees to it.
    fn after_cut(
        &self,
        _wait: Wait,
        _expiry: &Expiry,
        failure: Failure,
        _cx: &mut Context<'_>,
    ) -> Failure {
        failure
    }
}

/// A request that may be a wait.
pub struct Poll<P> {
    probe: P,
    wait: Option<Wait>,
    read: Read,
    asked_again: bool,
}

/// A request that is no wait. It passes after any expiry.
pub struct Read {
    arrived: Instant,
}

/// A request whose reply may take any time, such as a long poll of somebody's own.
pub struct Unlimited;

/// Any read within a named operation, which is a wait once it is being repeated.
pub struct Repeated;

/// The exchange for a read that the dialect knows nothing about.
pub fn read(cx: &mut Context<'_>) -> Box<dyn Exchange> {
    if cx.visit.scope().is_named() && !cx.request.is_upgrade() {
        Poll::boxed(Repeated, Repeated::join(cx), cx)
    } else {
        Box::new(Read::new(cx))
    }
}

impl<P: Probe> Poll<P> {
    pub fn boxed(probe: P, wait: Option<Wait>, cx: &Context<'_>) -> Box<dyn Exchange> {
        Box::new(Self::new(probe, wait, cx))
    }

    pub fn new(probe: P, wait: Option<Wait>, cx: &Context<'_>) -> Self {
        Self { probe, wait, read: Read::new(cx), asked_again: false }
    }

    pub fn wait(&self) -> Option<Wait> {
        self.wait
    }

    pub fn arrived(&self) -> Instant {
        self.read.arrived
    }

    /// The wait, if it may be cut with no answer to judge by.
    fn cuttable(&self, cx: &Context<'_>) -> Option<Wait> {
        self.wait.filter(|&wait| {
            cx.engine.owns(cx.visit, wait.step)
                && cx.engine.may_cut(wait.step, self.probe.harm(wait, cx))
        })
    }

    fn limit(&self, cx: &Context<'_>) -> Option<(Wait, Limit)> {
        let wait = self.cuttable(cx)?;
        Some((wait, cx.engine.limit(wait.step, cx.now)?))
    }

    fn is_suspect(&self, limit: Limit) -> bool {
        !self.asked_again && self.read.arrived + SUSPECT <= limit.deadline
    }

    /// Tells the engine what the answer shows. `None` if the request is no wait.
    fn judge(&mut self, reply: &Reply, cx: &mut Context<'_>) -> Option<(Wait, Verdict)> {
        let answer = self.wait.filter(|_| P::SKIPS_REPEATS).map(|wait| (wait, digest(reply)));
        if let Some((wait, answer)) = answer
            && let Some(verdict) = cx.engine.observe_again(wait, answer, cx.now)
        {
            return Some((wait, verdict));
        }
        let sighting = self.probe.sight(reply, self.wait, cx);
        if let Some((wait, answer)) = answer {
            cx.engine.remember(wait, answer, &sighting);
        }
        if self.wait.is_none()
            && !matches!(sighting.progress, Progress::Succeeded | Progress::Failed)
        {
            self.wait = self.probe.adopt(&sighting, cx);
        }
        self.probe.learn(self.wait, cx);
        self.wait.map(|wait| (wait, cx.engine.observe(wait, &sighting, cx.now)))
    }

    /// A client that retries a 5xx without end gets it, until it has polled past one and is long overdue.
    fn unanswered(&self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        let is_retried = reply.status().is_server_error() && cx.profile.has_tireless_clients();
        let Some((wait, limit)) = self.limit(cx).filter(|_| is_retried) else {
            return Next::Deliver;
        };
        let verdict = cx.engine.observe(wait, &unclear(reply), cx.now);
        if verdict == Verdict::Pass || cx.now < limit.deadline + OVERDUE {
            return Next::Deliver;
        }
        self.cut(wait, limit, Some(&Fault::status(reply.status())), cx)
    }

    fn cut(&self, wait: Wait, limit: Limit, fault: Option<&Fault>, cx: &mut Context<'_>) -> Next {
        let expiry = cx.engine.cut(wait.step, limit, cx.now);
        let failure = Failure::cut(&expiry, cx.request, fault);
        Next::Fail(self.probe.after_cut(wait, &expiry, failure, cx))
    }
}

impl<P: Probe> Exchange for Poll<P> {
    fn start(&mut self, cx: &mut Context<'_>) -> Next {
        Next::Forward(Forward {
            traffic: if self.wait.is_some() { Traffic::Poll } else { P::UNTRACKED },
            reply: Intake::Inspect,
            rewritten: self.probe.rewrite(cx.request).map(Box::new),
        })
    }

    fn reply(&mut self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        if !is_answer(reply, cx) {
            return self.unanswered(reply, cx);
        }
        match self.judge(reply, cx) {
            Some((wait, Verdict::Cut(limit))) => self.cut(wait, limit, None, cx),
            _ => Next::Deliver,
        }
    }

    fn looked_up(&mut self, result: Result<Reply, Fault>, cx: &mut Context<'_>) -> Next {
        let Some(reply) = result.ok().filter(|reply| is_answer(reply, cx)) else {
            return Next::Hold;
        };
        match self.reply(&reply, cx) {
            Next::Deliver => Next::Answer(Box::new(reply.into())),
            other => other,
        }
    }

    fn fault(&mut self, fault: Fault, cx: &mut Context<'_>) -> Next {
        match self.cuttable(cx) {
            Some(wait) if fault.kind.is_transient() => {
                let outage = Limit::on_silence(
                    self.read.arrived,
                    cx.engine.budgets().outage,
                    "budgets.outage",
                );
                let spent =
                    cx.engine.limit(wait.step, cx.now).filter(|limit| limit.is_spent(cx.now));
                self.cut(wait, spent.unwrap_or(outage), Some(&fault), cx)
            }
            _ => self.read.fault(fault, cx),
        }
    }

    fn wake_at(&self, cx: &Context<'_>) -> Option<Instant> {
        match self.limit(cx) {
            Some((_, limit)) if self.is_suspect(limit) => Some(limit.deadline),
            Some((_, limit)) => {
                Some(limit.deadline.max(self.read.arrived) + cx.engine.budgets().grace)
            }
            None => self.read.wake_at(cx),
        }
    }

    fn timer(&mut self, cx: &mut Context<'_>) -> Next {
        match self.limit(cx) {
            Some((_, limit)) if self.is_suspect(limit) => {
                self.asked_again = true;
                Next::LookUp(Box::new(self.probe.rewrite(cx.request).unwrap_or(cx.request.clone())))
            }
            Some((wait, limit)) => {
                let silent = Fault::unanswered();
                self.cut(wait, limit, Some(cx.transit.fault.as_ref().unwrap_or(&silent)), cx)
            }
            None => self.read.timer(cx),
        }
    }

    fn hung_up(&mut self, cx: &mut Context<'_>) {
        if let Some(wait) = self.wait.filter(|wait| cx.engine.owns(cx.visit, wait.step)) {
            cx.engine.give_up(wait.step, cx.now);
        }
    }
}

impl Read {
    pub fn new(cx: &Context<'_>) -> Self {
        Self { arrived: cx.now }
    }

    /// Its named operation's limit, unless that was spent before it came.
    fn named_limit(&self, cx: &Context<'_>) -> Option<Limit> {
        cx.engine.named_limit(cx.visit, cx.now).filter(|limit| !limit.is_spent(self.arrived))
    }

    fn own_limit(&self, cx: &Context<'_>) -> Limit {
        Limit::on_silence(self.arrived, cx.engine.budgets().read, "budgets.read")
    }
}

impl Exchange for Read {
    fn start(&mut self, _: &mut Context<'_>) -> Next {
        Next::forward(Traffic::Read, Intake::Stream)
    }

    fn wake_at(&self, cx: &Context<'_>) -> Option<Instant> {
        (!cx.engine.is_observing()).then(|| match self.named_limit(cx) {
            Some(limit) => limit.deadline + cx.engine.budgets().grace,
            None => self.own_limit(cx).deadline,
        })
    }

    fn timer(&mut self, cx: &mut Context<'_>) -> Next {
        let fault = cx.transit.fault.as_ref();
        Next::Fail(match self.named_limit(cx).and_then(|_| cx.engine.cut_named(cx.visit, cx.now)) {
            Some(expiry) => Failure::cut(&expiry, cx.request, fault),
            None => Failure::silence(self.own_limit(cx), None, cx.request, fault),
        })
    }
}

impl Exchange for Unlimited {
    fn start(&mut self, cx: &mut Context<'_>) -> Next {
        let traffic = if cx.request.is_read() { Traffic::Read } else { Traffic::Mutation };
        Next::forward(traffic, Intake::Stream)
    }

    fn fault(&mut self, fault: Fault, cx: &mut Context<'_>) -> Next {
        if cx.request.is_read() {
            Read::new(cx).fault(fault, cx)
        } else {
            Mutation::untracked(cx).fault(fault, cx)
        }
    }
}

impl Repeated {
    pub fn join(cx: &mut Context<'_>) -> Option<Wait> {
        cx.visit
            .scope()
            .is_named()
            .then(|| cx.engine.join(cx.visit, Target::Topic(cx.request.target())))?
    }

    /// For a read of no resource that the dialect knows.
    pub fn adopt_by_path(cx: &mut Context<'_>) -> Option<Wait> {
        let path = masked(cx.request.path());
        Self::adopt_as(Resource::new(&path, &path), cx)
    }

    /// Remembers the read, so that its repeats are known as such.
    pub fn adopt_as(resource: Resource, cx: &mut Context<'_>) -> Option<Wait> {
        Self::adopt_topic(resource, cx.request.target(), cx)
    }

    /// The same, where a request's target does not tell one read from another.
    pub fn adopt_topic(resource: Resource, topic: &str, cx: &mut Context<'_>) -> Option<Wait> {
        let intent =
            Intent { resource, action: Action::POLL, effect: Effect::Modify, work: Work::Repeated };
        let named = cx.visit.scope().is_named();
        named.then(|| cx.engine.adopt(cx.visit, intent, Target::Topic(topic), cx.now))
    }
}

impl Probe for Repeated {
    const UNTRACKED: Traffic = Traffic::Read;

    fn sight(&self, reply: &Reply, _: Option<Wait>, _: &Context<'_>) -> Sighting {
        unclear(reply)
    }

    fn adopt(&self, _: &Sighting, cx: &mut Context<'_>) -> Option<Wait> {
        Self::adopt_by_path(cx)
    }
}

fn digest(reply: &Reply) -> Digest {
    Digest::PUBLIC.with(&[reply.status().as_str().as_bytes(), reply.bytes()])
}

fn is_answer(reply: &Reply, cx: &Context<'_>) -> bool {
    cx.standing(reply) == Standing::Accepted && reply.body.is_some()
}

/// A reply of which the dialect can only tell whether it is the same as the last.
pub fn unclear(reply: &Reply) -> Sighting {
    let status = reply.status();
    Sighting::new(
        Progress::Unclear(digest(reply)),
        format!("answered with status {}", status.as_u16()),
    )
}
