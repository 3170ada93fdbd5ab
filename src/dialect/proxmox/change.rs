//! A mutation that is a step, from its arrival to the task that it starts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::Value;

use super::repeat::PowerPost;
use super::route::{Goal, Guest, Plan, SHUTDOWN};
use super::stop::Stop;
use super::upid::Upid;
use super::{Proxmox, force_off};
use crate::dialect::mutation::Mutation;
use crate::dialect::{Context, Exchange, Fault, Next, Reply, Standing};
use crate::engine::{Expiry, Follow, OnExpiry, Started, StepKey, Work};

/// How often a held mutation looks whether the stop before it has been answered.
const HOLD_INTERVAL: Duration = Duration::from_millis(20);

pub struct Change {
    proxmox: Arc<Proxmox>,
    plan: Plan,
    mutation: Mutation,
    held_until: Option<Instant>,
    power_post: Option<PowerPost>,
    forced_off: bool,
}

/// What the polls of a step need to know of the request that began it.
pub struct Note {
    pub guest: Option<Guest>,
    pub goal: Option<Goal>,
    pub power_post: Option<PowerPost>,
    pub stop: Option<Stop>,
    /// Whether Proxmox will power the guest off by itself, under `on_expiry: force_off`.
    pub forced_off: bool,
}

#[derive(Deserialize)]
struct Envelope {
    #[serde(default)]
    data: Value,
    /// `/api2/extjs` reports an error as a 200 with this set to 0.
    success: Option<u8>,
}

impl Note {
    /// A restart loses the note, and the credential in it. The client that is being cut is the same
    /// caller, so its own will do.
    pub fn recover(step: StepKey, expiry: &Expiry, cx: &mut Context<'_>) {
        let intent = cx.engine.intent(step);
        // Under `force_off`, Proxmox may be about to end the task by powering the guest off.
        let ours = intent.work == Work::Awaited && expiry.on_expiry != Some(OnExpiry::ForceOff);
        let Some(upid) = expiry.task.as_deref().and_then(Upid::parse).filter(|_| ours) else {
            return;
        };
        let guest = intent
            .resource
            .name()
            .split_once('/')
            .and_then(|(family, id)| Guest::parse(family, id));
        let stop = Stop::prepare(upid, expiry.on_expiry, cx.request);
        cx.engine.set_note(
            step,
            Arc::new(Self { guest, goal: None, power_post: None, stop, forced_off: false }),
        );
    }
}

impl Change {
    pub fn new(proxmox: Arc<Proxmox>, plan: Plan, cx: &Context<'_>) -> Self {
        let power_post = plan.guest.and_then(|guest| PowerPost::of(guest, cx));
        Self {
            proxmox,
            plan,
            mutation: Mutation::untracked(cx),
            held_until: None,
            power_post,
            forced_off: false,
        }
    }

    fn confirm(&self, reply: &Reply, cx: &mut Context<'_>) {
        let envelope = reply.json::<Envelope>();
        let upid = envelope.as_ref().and_then(|envelope| Upid::parse(envelope.data.as_str()?));
        let follow = if self.plan.goal.is_some() { Follow::Reads } else { Follow::Nothing };
        let failed =
            !reply.status().is_success() || envelope.as_ref().is_some_and(|e| e.success == Some(0));
        let started = match upid {
            _ if failed => Started::Failed,
            Some(upid) => Started::Task(upid.text, follow),
            None => Started::Done(follow),
        };
        if let Some(step) = self.mutation.confirm(started, cx) {
            let on_expiry = self.mutation.begun.and_then(|begun| begun.remedy.on_expiry);
            let note = Note {
                guest: self.plan.guest,
                goal: self.plan.goal,
                power_post: self.power_post,
                stop: upid.and_then(|upid| Stop::prepare(upid, on_expiry, cx.request)),
                forced_off: self.forced_off,
            };
            cx.engine.set_note(step, Arc::new(note));
        }
    }

    /// A client that repeats a power POST whose outcome is unknown must not have it sent again.
    fn remember(&self, next: Next, cx: &Context<'_>) -> Next {
        if let (Next::Fail(failure), Some(post), Some(_)) =
            (&next, self.power_post, cx.transit.sent)
            && !cx.engine.is_observing()
        {
            self.proxmox.repeats.remember(post, failure, cx.now);
        }
        next
    }
}

impl Exchange for Change {
    fn start(&mut self, cx: &mut Context<'_>) -> Next {
        if let Some(failure) =
            self.power_post.and_then(|post| self.proxmox.repeats.replay(post, cx.now))
        {
            return Next::Fail(failure);
        }
        let stopping =
            self.plan.guest.is_some_and(|guest| self.proxmox.stops.is_stopping(guest, cx.now));
        self.held_until = stopping.then(|| cx.now + HOLD_INTERVAL);
        if stopping {
            return Next::Hold;
        }
        let mut forward = match self.mutation.begin(self.plan.intent.clone(), cx) {
            Ok(forward) => forward,
            Err(refusal) => return Next::Fail(refusal),
        };
        if let Some(begun) = self.mutation.begun.filter(|_| self.plan.intent.action == SHUTDOWN) {
            self.forced_off = !cx.engine.is_observing() && force_off::applies(begun, cx.request);
            forward.rewritten =
                self.forced_off.then(|| force_off::shorten(begun, cx)).flatten().map(Box::new);
        }
        Next::Forward(forward)
    }

    fn reply(&mut self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        if cx.standing(reply) == Standing::Accepted {
            self.confirm(reply, cx);
        }
        let next = self.mutation.reply(reply, cx);
        self.remember(next, cx)
    }

    fn fault(&mut self, fault: Fault, cx: &mut Context<'_>) -> Next {
        let next = self.mutation.fault(fault, cx);
        self.remember(next, cx)
    }

    fn wake_at(&self, cx: &Context<'_>) -> Option<Instant> {
        self.held_until.or_else(|| self.mutation.wake_at(cx))
    }

    fn timer(&mut self, cx: &mut Context<'_>) -> Next {
        if self.held_until.is_some() {
            return self.start(cx);
        }
        let next = self.mutation.timer(cx);
        self.remember(next, cx)
    }

    fn outlives_client(&self) -> bool {
        true
    }
}
