//! Waits that are a series of short reads: of a task or a lease, of a power state, of events.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use memchr::memmem::Finder;

use super::activity::Report;
use super::read::PlainRead;
use super::spec::Spec;
use super::state::{Activity, Customization, Goal, Subject};
use super::wire::{Call, Document, Encoding, Node};
use super::{Vsphere, customization};
use crate::dialect::poll::{Poll, Probe, unclear};
use crate::dialect::{Context, Exchange, Failure, Fault, Next, Reply, Traffic};
use crate::engine::{Digest, Expiry, Harm, Progress, Sighting, Wait};

/// Most reads have none of these, and are passed on without their arguments being parsed.
static CLUES: LazyLock<[Finder<'static>; 3]> =
    LazyLock::new(|| ["Task", "HttpNfcLease", "runtime.powerState"].map(Finder::new));

/// How the answer is laid out.
struct Shape {
    encoding: Encoding,
    /// The property, if the answer is just its value.
    fetched: Option<String>,
}

struct ActivityPoll {
    vsphere: Arc<Vsphere>,
    login: Option<Digest>,
    activity: Activity,
    shape: Shape,
    /// From `sight` to the hooks that follow it.
    report: Cell<Report>,
}

struct PowerPoll(Shape);

/// A poll that may not be cut would still get the `read` budget. This one is then a plain read.
struct ShutdownPoll {
    poll: Poll<PowerPoll>,
    read: PlainRead,
}

struct EventPoll {
    vsphere: Arc<Vsphere>,
    login: Digest,
    vm: String,
    encoding: Encoding,
    asks: Asks,
}

/// Which of a customization's events a query is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Asks {
    Start,
    Result,
}

/// The exchange for a read, if it may be a wait.
pub fn recognize(
    vsphere: &Arc<Vsphere>,
    login: Option<Digest>,
    call: &Call,
    cx: &mut Context<'_>,
) -> Option<Box<dyn Exchange>> {
    let (spec, fetched) = match &*call.method {
        "Fetch" if Activity::of(&call.this).is_some() => {
            let path = call.fetched.clone()?;
            (Spec::property(call.this.clone(), path.clone()), Some(path))
        }
        "RetrieveProperties" | "RetrievePropertiesEx" => {
            CLUES.iter().find_map(|clue| clue.find(cx.request.bytes()))?;
            let only = |arguments: Node<'_>| match arguments.all("specSet")[..] {
                [spec] => Spec::read(spec),
                _ => None,
            };
            (call.read(cx.request, only)?, None)
        }
        "QueryEvents" => return EventPoll::boxed(vsphere, login?, call, cx),
        _ => return None,
    };
    let shape = Shape { encoding: call.encoding, fetched };
    let [object] = &spec.objects[..] else { return None };
    match spec.subject(object) {
        Subject::Activity(activity) => {
            let (wait, vsphere) = (activity.join(cx), vsphere.clone());
            Some(Poll::boxed(
                ActivityPoll { vsphere, login, activity, shape, report: Cell::default() },
                wait,
                cx,
            ))
        }
        Subject::Guest { vm, goal: goal @ Goal::PoweredOff, .. } => {
            let poll = Poll::new(PowerPoll(shape), Some(goal.join(&vm, cx)?), cx);
            let read = PlainRead::new(object.clone(), Traffic::Read, cx);
            Some(Box::new(ShutdownPoll { poll, read }))
        }
        _ => None,
    }
}

impl Shape {
    fn read<T>(
        &self,
        reply: &Reply,
        read: impl FnOnce(&[(Cow<'_, str>, Node<'_>)]) -> T,
    ) -> Option<T> {
        let document = Document::of_success(self.encoding, reply)?;
        Some(match &self.fetched {
            Some(path) => read(&[(path.into(), document.result()?)]),
            None => read(&document.objects().first()?.properties("propSet")),
        })
    }
}

impl Probe for ActivityPoll {
    const UNTRACKED: Traffic = Traffic::Poll;
    const SKIPS_REPEATS: bool = true;

    fn sight(&self, reply: &Reply, _: Option<Wait>, _: &Context<'_>) -> Sighting {
        let report = self.shape.read(reply, |it| self.activity.read(it)).unwrap_or_default();
        let sighting = report.sighting();
        self.report.set(report);
        sighting.unwrap_or_else(|| unclear(reply))
    }

    fn adopt(&self, sighting: &Sighting, cx: &mut Context<'_>) -> Option<Wait> {
        let report = self.report.take();
        let unfinished = sighting.progress == Progress::Unfinished;
        let wait = unfinished.then(|| self.activity.adopt(&report, cx)).flatten();
        self.report.set(report);
        wait
    }

    fn learn(&self, wait: Option<Wait>, cx: &mut Context<'_>) {
        let report = self.report.take();
        if let Some(wait) = wait {
            report.inform(wait.step, cx);
        }
        if let Some(key) = self.login
            && let Some(login) = self.vsphere.logins.lock().find(key, cx.now)
            && login.customizations.hear(self.activity.name(), &report, cx.now)
        {
            login.announce(cx.engine);
        }
    }

    fn after_cut(
        &self,
        wait: Wait,
        expiry: &Expiry,
        failure: Failure,
        cx: &mut Context<'_>,
    ) -> Failure {
        self.activity.after_cut((wait.step, expiry), self.shape.encoding, failure, cx)
    }
}

impl Probe for PowerPoll {
    const UNTRACKED: Traffic = Traffic::Read;

    fn sight(&self, reply: &Reply, _: Option<Wait>, _: &Context<'_>) -> Sighting {
        match self.0.read(reply, |it| Goal::PoweredOff.sight(it, &mut false)) {
            // The same request is also a refresh, so one answer proves no wait.
            Some(on) if on.progress == Progress::Unfinished => {
                Sighting { progress: Progress::Unclear(Digest::PUBLIC), ..on }
            }
            Some(off) => off,
            None => Sighting { harm: Harm::Worse, ..unclear(reply) },
        }
    }

    fn harm(&self, _: Wait, _: &Context<'_>) -> Harm {
        Harm::Worse
    }
}

impl ShutdownPoll {
    fn is_forced(&self, cx: &Context<'_>) -> bool {
        self.poll.wait().is_some_and(|wait| cx.engine.may_cut(wait.step, Harm::Worse))
    }
}

impl Exchange for ShutdownPoll {
    fn start(&mut self, cx: &mut Context<'_>) -> Next {
        self.poll.start(cx)
    }

    fn reply(&mut self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        self.poll.reply(reply, cx)
    }

    fn fault(&mut self, fault: Fault, cx: &mut Context<'_>) -> Next {
        self.poll.fault(fault, cx)
    }

    fn looked_up(&mut self, result: Result<Reply, Fault>, cx: &mut Context<'_>) -> Next {
        self.poll.looked_up(result, cx)
    }

    fn wake_at(&self, cx: &Context<'_>) -> Option<Instant> {
        if self.is_forced(cx) { self.poll.wake_at(cx) } else { self.read.wake_at(cx) }
    }

    fn timer(&mut self, cx: &mut Context<'_>) -> Next {
        if self.is_forced(cx) { self.poll.timer(cx) } else { self.read.timer(cx) }
    }

    fn hung_up(&mut self, cx: &mut Context<'_>) {
        self.poll.hung_up(cx);
    }
}

impl EventPoll {
    /// Ansible asks for the start of its VM's customization until there is one, then for the result.
    fn boxed(
        vsphere: &Arc<Vsphere>,
        login: Digest,
        call: &Call,
        cx: &mut Context<'_>,
    ) -> Option<Box<dyn Exchange>> {
        let (vm, asks) = call.read(cx.request, |arguments| {
            let spec = arguments.get("filter")?;
            let types: Vec<_> = spec.all("eventTypeId").into_iter().map(Node::text).collect();
            let asks = match &types[..] {
                [only] if only == customization::STARTED => Asks::Start,
                [_, ..] if types.iter().all(|it| customization::is_result(it)) => Asks::Result,
                _ => return None,
            };
            Some((customization::filtered_vm(spec)?, asks))
        })?;
        let probe = Self { vsphere: vsphere.clone(), login, vm, encoding: call.encoding, asks };
        let wait = probe.with(cx.now, |it| it.join(cx))?;
        Some(Poll::boxed(probe, wait, cx))
    }

    fn with<T>(&self, now: Instant, act: impl FnOnce(&mut Customization) -> T) -> Option<T> {
        let mut logins = self.vsphere.logins.lock();
        let customization = logins.find(self.login, now)?.customizations.of(&self.vm, now)?;
        customization.last_seen = now;
        Some(act(customization))
    }
}

impl Probe for EventPoll {
    const UNTRACKED: Traffic = Traffic::Read;

    fn sight(&self, reply: &Reply, _: Option<Wait>, cx: &Context<'_>) -> Sighting {
        let sighting = Document::of_success(self.encoding, reply).and_then(|document| {
            let events = document.results();
            self.with(cx.now, |it| {
                match self.asks {
                    Asks::Start => it.read_all(&events, cx.now),
                    Asks::Result => it.read(&events, cx.now),
                }
                // The client takes any event for its answer, even an earlier customization's.
                let answered = self.asks == Asks::Result && !events.is_empty();
                let progress = match answered {
                    true => Progress::Succeeded,
                    false => Progress::Unclear(Digest::PUBLIC.with(&[&events.len().to_le_bytes()])),
                };
                it.result().unwrap_or_else(|| Sighting::new(progress, it.state()))
            })
        });
        sighting.unwrap_or_else(|| unclear(reply))
    }

    fn adopt(&self, _: &Sighting, cx: &mut Context<'_>) -> Option<Wait> {
        self.with(cx.now, |it| it.adopt(cx))?
    }
}
