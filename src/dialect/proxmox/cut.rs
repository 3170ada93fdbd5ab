//! What follows a cut: what becomes of the task, and of the client's own repeats.

use std::sync::Arc;

use super::repeat::PowerPost;
use super::step::{Goal, Guest, SHUTDOWN};
use super::stop::Stop;
use super::upid::{Stoppable, Upid};
use super::{Proxmox, auth};
use crate::dialect::{Context, Failure};
use crate::engine::{Expiry, Extent, OnExpiry, StepKey, Wait, Work};

/// What the polls of a step need to know of the request that began it.
pub struct Note {
    pub guest: Option<Guest>,
    pub goal: Option<Goal>,
    pub power_post: Option<PowerPost>,
    pub stop: Option<Box<Stop>>,
    /// Whether Proxmox will power the guest off by itself, under `on_expiry: force_off`.
    pub forced_off: bool,
}

pub fn after_cut(
    proxmox: &Proxmox,
    wait: Wait,
    expiry: &Expiry,
    mut failure: Failure,
    cx: &mut Context<'_>,
) -> Failure {
    if cx.engine.note::<Note>(wait.step).is_none() && !expiry.repeat {
        Note::recover(wait.step, expiry, cx);
    }
    let note = cx.engine.note::<Note>(wait.step);
    let (guest, power_post) = note.map_or((None, None), |note| (note.guest, note.power_post));
    let forced_off = note.is_some_and(|note| note.forced_off);
    // An outage ends this client's wait, but the task still has its time.
    let expired = expiry.limit.extent != Extent::Silence;
    if let Some(task) = &expiry.task {
        let stop = note.and_then(|note| note.stop.as_ref());
        failure =
            match stop.filter(|stop| expired && !forced_off && stop.is_wanted(expiry.on_expiry)) {
                Some(stop) => {
                    if let Some(request) = stop.take() {
                        proxmox.stops.send(request, wait.step, guest, cx);
                    }
                    failure.and(format!("stop requested for task {task}"))
                }
                None if forced_off => {
                    failure.and(format!("task {task} was left to power the guest off"))
                }
                None if expired
                    && expiry.on_expiry == Some(OnExpiry::Cancel)
                    && is_unstoppable(task) =>
                {
                    failure.and(format!("task {task} is not safe to stop and may still be running"))
                }
                None => failure.and(format!("task {task} may still be running")),
            };
    }
    if expired && !forced_off && expiry.summary.action == Some(SHUTDOWN) {
        failure = failure
            .and("for a guest that never shuts down, use on_expiry: force_off with forceStop=1");
    }
    if let Some(post) = power_post.filter(|_| !expiry.repeat) {
        proxmox.repeats.remember(post, &failure, cx.now);
    }
    failure
}

impl Note {
    /// A restart loses the note, and the credential in it. The client that is being cut is the same
    /// caller, so its own will do.
    fn recover(step: StepKey, expiry: &Expiry, cx: &mut Context<'_>) {
        let intent = cx.engine.intent(step);
        // Under `force_off`, Proxmox may be about to end the task by powering the guest off.
        let may_stop = intent.work == Work::Awaited
            && expiry.on_expiry != Some(OnExpiry::ForceOff)
            && auth::may_write(cx.request);
        let upid = expiry.task.as_deref().and_then(Upid::parse);
        let Some(upid) = upid.filter(|_| intent.work != Work::Adopted) else { return };
        let guest = intent
            .resource
            .name()
            .split_once('/')
            .and_then(|(family, id)| Guest::parse(family, id));
        let stop = Stop::prepare(upid, expiry.on_expiry, cx.request).filter(|_| may_stop);
        let power_post = guest.and_then(|guest| PowerPost::behind_poll(guest, intent.action, cx));
        cx.engine.set_note(
            step,
            Arc::new(Self { guest, goal: None, power_post, stop, forced_off: false }),
        );
    }
}

fn is_unstoppable(task: &str) -> bool {
    Upid::parse(task).is_some_and(|upid| upid.stoppable() == Stoppable::Never)
}
