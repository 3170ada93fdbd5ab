//! A mutation that is a step, from its arrival to the task that it starts.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::cut::Note;
use super::repeat::PowerPost;
use super::step::{Plan, SHUTDOWN};
use super::stop::Stop;
use super::upid::Upid;
use super::{Proxmox, force_off};
use crate::dialect::mutation::{Change, Clearance, Mutation, Tracked};
use crate::dialect::{Context, Exchange, Next, Reply, Request};
use crate::engine::{Follow, Started};

/// How often a held mutation looks whether the stop before it has been answered.
const HOLD_INTERVAL: Duration = Duration::from_millis(20);

struct Write {
    proxmox: Arc<Proxmox>,
    plan: Plan,
    power_post: Option<PowerPost>,
    forced_off: bool,
}

#[derive(Deserialize)]
struct Envelope {
    #[serde(default)]
    data: Value,
    /// `/api2/extjs` reports an error as a 200 with this set to 0.
    success: Option<u8>,
}

pub fn exchange(proxmox: Arc<Proxmox>, plan: Plan, cx: &Context<'_>) -> Box<dyn Exchange> {
    let (intent, power_post) =
        (plan.intent.clone(), plan.guest.and_then(|it| PowerPost::of(it, plan.intent.action, cx)));
    Tracked::boxed(Write { proxmox, plan, power_post, forced_off: false }, Some(intent), cx)
}

impl Change for Write {
    fn clearance(&self, cx: &Context<'_>) -> Clearance {
        let Proxmox { repeats, stops } = &*self.proxmox;
        match self.power_post.and_then(|post| repeats.replay(post, cx.now)) {
            Some(failure) => Clearance::Refuse(failure),
            None if self.plan.guest.is_some_and(|guest| stops.is_stopping(guest, cx.now)) => {
                Clearance::HoldUntil(cx.now + HOLD_INTERVAL)
            }
            None => Clearance::Send,
        }
    }

    fn rewrite(&mut self, mutation: &Mutation, cx: &Context<'_>) -> Option<Request> {
        let begun = mutation.begun.filter(|_| self.plan.intent.action == SHUTDOWN)?;
        self.forced_off = !cx.engine.is_observing() && force_off::applies(begun, cx.request);
        self.forced_off.then(|| force_off::shorten(begun, cx))?
    }

    fn accepted(&mut self, mutation: &Mutation, reply: &Reply, cx: &mut Context<'_>) {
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
        if let Some(step) = mutation.confirm(started, cx) {
            let on_expiry = mutation.begun.and_then(|begun| begun.remedy.on_expiry);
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
    fn last_word(&mut self, next: Next, _: &Mutation, cx: &Context<'_>) -> Next {
        if let (Next::Fail(failure), Some(post), Some(_)) =
            (&next, self.power_post, cx.transit.sent)
            && !cx.engine.is_observing()
        {
            self.proxmox.repeats.remember(post, failure, cx.now);
        }
        next
    }
}
