//! `WaitForUpdatesEx` and its older forms.
//!
//! A wait names only its collector, so it may be for any of that collector's filters, and its update
//! may go to another wait. Whatever happens to it ends in [`LongPoll::decide`], which looks at the
//! collector as it then stands. The proxy never waits on a client's collector itself: it looks up.

mod expire;
mod look;
mod news;
mod tell;
mod tie;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::look::Look;
use self::tie::Tie;
use super::Vsphere;
use super::state::{self, Collector, Customizations, Login, Subject, Watch};
use super::wire::{Call, Reference};
use crate::dialect::{Context, Exchange, Fault, Intake, Next, Reply, Standing, Traffic};
use crate::engine::Digest;

/// The longest that a wait goes without a sign of life to the engine and to its login.
const HEARTBEAT: Duration = Duration::from_secs(30);

pub struct LongPoll {
    vsphere: Arc<Vsphere>,
    login: Digest,
    collector: Digest,
    call: Call,
    /// Empty in a client's first wait, which is answered at once with how things stand.
    version: String,
    arrived: Instant,
    upstream: Upstream,
    /// By the key of the watch.
    ties: HashMap<Digest, Tie>,
    look: Look,
    /// Since when all that it may be for has been spent. Another filter's going can bring that about.
    spent: Option<Instant>,
    /// The login's, when this last decided. `None` until it is counted among the open waits.
    revision: Option<u64>,
    /// The engine's, likewise.
    reloads: u64,
    wake: Instant,
}

/// What has become of the client's request.
enum Upstream {
    Unsent,
    Open,
    Replied(Content),
    /// It is not sent again, as the collector may have counted its update as delivered.
    Lost {
        since: Instant,
        fault: Fault,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    /// `maxWaitSeconds` ran out.
    Nothing,
    Progress,
    /// It may be what some client is waiting for.
    Decisive,
}

/// The part of a login that one wait can see.
struct Scene<'a> {
    collector: &'a mut Collector,
    customizations: &'a mut Customizations,
    event_manager: Option<&'a Reference>,
    /// Whether the login's other waits have something new to act on.
    changed: bool,
}

impl LongPoll {
    pub fn boxed(
        vsphere: Arc<Vsphere>,
        login: Option<Digest>,
        call: Call,
        cx: &Context<'_>,
    ) -> Box<dyn Exchange> {
        let login = login.unwrap_or(Digest::PUBLIC);
        let version = call.read(cx.request, |it| Some(it.text_of("version").into_owned()));
        Box::new(Self {
            vsphere,
            login,
            collector: state::key(login, &call.this),
            call,
            version: version.unwrap_or_default(),
            arrived: cx.now,
            upstream: Upstream::Unsent,
            ties: HashMap::new(),
            look: Look::default(),
            spent: None,
            revision: None,
            reloads: 0,
            wake: cx.now,
        })
    }

    /// Takes in one input, and decides what follows from it.
    fn turn(
        &mut self,
        cx: &mut Context<'_>,
        input: impl FnOnce(&mut Self, &mut Scene<'_>, &mut Context<'_>),
    ) -> Next {
        let vsphere = self.vsphere.clone();
        let mut logins = vsphere.logins.lock();
        let (mut no_login, mut no_collector) = (Login::default(), Collector::default());
        let found = logins.find(self.login, cx.now);
        let known = found.is_some();
        let login = found.unwrap_or(&mut no_login);
        let collector = login.collectors.get_mut(&self.collector).unwrap_or(&mut no_collector);
        let scene = &mut Scene {
            collector,
            customizations: &mut login.customizations,
            event_manager: login.event_manager.as_ref(),
            changed: false,
        };

        (self.wake, self.reloads) = (cx.now + HEARTBEAT, cx.engine.reloads());
        self.tie(scene, cx);
        input(self, scene, cx);
        let next = self.decide(scene, cx);
        if matches!(next, Next::Answer(_) | Next::Fail(_)) {
            self.abandon(scene.collector);
        }
        for tie in self.ties.values_mut() {
            tie.deadline = cx.engine.limit(tie.wait.step, cx.now).map(|limit| limit.deadline);
        }

        let changed = scene.changed;
        login.open_waits = login.open_waits.saturating_sub(usize::from(self.revision.is_some()));
        if changed {
            login.announce(cx.engine);
        }
        login.open_waits += 1;
        self.revision = known.then_some(login.revision);
        next
    }

    fn decide(&mut self, scene: &mut Scene<'_>, cx: &mut Context<'_>) -> Next {
        self.tie(scene, cx);
        let told = if cx.engine.is_observing() { None } else { self.tell(scene, cx) };
        if let Some(next) = told.or_else(|| self.expire(scene, cx)) {
            return next;
        }
        match self.upstream {
            Upstream::Unsent => {
                // The timer, which is then due, takes it from here.
                (self.upstream, self.wake) = (Upstream::Open, cx.now);
                Next::forward(Traffic::LongPoll, Intake::Inspect)
            }
            Upstream::Replied(_) => Next::Deliver,
            Upstream::Open | Upstream::Lost { .. } => self.look_in_turn(scene, cx),
        }
    }

    fn wake_by(&mut self, at: Instant) {
        self.wake = self.wake.min(at);
    }

    /// The upstream may go on with a wait whose connection has closed, and give it the next update.
    fn abandon(&self, collector: &mut Collector) {
        collector.lossy |= matches!(self.upstream, Upstream::Open | Upstream::Lost { .. });
    }
}

impl Exchange for LongPoll {
    fn start(&mut self, cx: &mut Context<'_>) -> Next {
        self.turn(cx, |_, _, _| {})
    }

    fn reply(&mut self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        match cx.standing(reply) {
            Standing::Accepted if reply.status().is_success() => {
                self.turn(cx, |this, scene, cx| {
                    this.upstream = Upstream::Replied(this.read_updates(reply, scene, cx));
                })
            }
            Standing::Accepted | Standing::Rejected => Next::Deliver,
            _ => match self.fault(Fault::status(reply.status()), cx) {
                Next::Fail(failure) if failure.summary.is_none() => Next::Deliver,
                next => next,
            },
        }
    }

    fn fault(&mut self, fault: Fault, cx: &mut Context<'_>) -> Next {
        let since = cx.now;
        self.turn(cx, |this, scene, _| {
            this.upstream = Upstream::Lost { since, fault };
            this.abandon(scene.collector);
        })
    }

    fn looked_up(&mut self, result: Result<Reply, Fault>, cx: &mut Context<'_>) -> Next {
        match result {
            // vCenter came back without the session, as it would have told the wait.
            Ok(reply)
                if matches!(self.upstream, Upstream::Lost { .. })
                    && cx.standing(&reply) == Standing::Rejected =>
            {
                Next::Answer(Box::new(reply.into()))
            }
            result => self.turn(cx, |this, scene, cx| this.read_look(result, scene, cx)),
        }
    }

    fn wake_at(&self, cx: &Context<'_>) -> Option<Instant> {
        let revision =
            self.vsphere.logins.lock().get(self.login, cx.now).map(|login| login.revision);
        let is_sooner = |tie: &Tie| {
            let limit = cx.engine.limit(tie.wait.step, cx.now);
            limit.is_some_and(|limit| tie.deadline.is_none_or(|known| limit.deadline < known))
        };
        let stale = revision != self.revision || cx.engine.reloads() != self.reloads;
        Some(if stale || self.ties.values().any(is_sooner) { cx.now } else { self.wake })
    }

    fn timer(&mut self, cx: &mut Context<'_>) -> Next {
        self.turn(cx, |_, _, _| {})
    }

    fn hung_up(&mut self, cx: &mut Context<'_>) {
        let mut logins = self.vsphere.logins.lock();
        let login = logins.find(self.login, cx.now);
        let Some(collector) = login.and_then(|it| it.collectors.get_mut(&self.collector)) else {
            return;
        };
        self.abandon(collector);
        // govmomi also hangs up when it has its event, and on a shared collector it could be anyone.
        let has_event =
            |it: &Watch| matches!(it.subject, Subject::Events { last_page: Some(_), .. });
        if !collector.is_shared() && !collector.watches.iter().any(has_event) {
            self.ties.values().for_each(|tie| cx.engine.give_up(tie.wait.step, cx.now));
        }
    }
}

impl Drop for LongPoll {
    fn drop(&mut self) {
        let mut logins = self.vsphere.logins.lock();
        let Some(login) = self.revision.and_then(|_| logins.peek_mut(self.login)) else { return };
        login.open_waits = login.open_waits.saturating_sub(1);
        if let Some(collector) = login.collectors.get_mut(&self.collector) {
            self.look.hand_back(collector);
        }
    }
}
