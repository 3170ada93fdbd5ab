//! Which reads are waits, and for which step.

use std::sync::Arc;

use super::address::{Address, Form};
use super::client::Client;
use super::events::Event;
use super::goal::{Aim, Goal};
use super::hold::Hold;
use super::kinds::Ending;
use super::object::{self, Seen};
use super::watch::{Leaver, Watch, Watched};
use super::{DELETE, HOLD_ROLLOUT_STATUS, Kubernetes, ROLLOUT, WAIT, machine};
use crate::dialect::poll::{self, Poll, Probe, Repeated};
use crate::dialect::{Context, Exchange, Failure, Reply, Request, Traffic};
use crate::engine::{
    Effect, Expiry, Harm, Intent, Progress, Sighting, StepKey, Target, Wait, Work,
};

/// A read of one object, in any form, that is or may become a wait.
#[derive(Clone)]
pub struct ObjectRead(pub Arc<Kubernetes>);

/// `None` for a read that belongs to no operation.
pub fn exchange(
    dialect: Arc<Kubernetes>,
    address: &Address<'_>,
    cx: &mut Context<'_>,
) -> Option<Box<dyn Exchange>> {
    let ending = address.row().ending;
    if matches!(ending, Ending::Ignored) || cx.request.is_upgrade() {
        return None;
    }
    let client = Client::of(cx.request);
    let one_object = address.name.is_some() && matches!(address.subresource, None | Some("status"));
    let wait = one_object.then(|| join(address, cx)).flatten();
    // These do nothing but wait. `delete` gets to each object long after that one's step lapsed.
    let opens = one_object
        && matches!(
            client,
            Client::KubectlWait | Client::KubectlRolloutStatus | Client::KubectlDelete
        );
    if wait.is_none() && !opens {
        // Secrets and ConfigMaps hold Helm's and Terraform's own state.
        let named = cx.visit.scope().is_named() && !matches!(ending, Ending::Immediate);
        return match address.form {
            Form::Watch if cx.visit.scope().is_named() => {
                Some(Watch::boxed(dialect, NamedWatch(Repeated::join(cx)), cx))
            }
            _ => named.then(|| poll::read(cx)),
        };
    }
    let read = ObjectRead(dialect);
    let held = client == Client::KubectlDelete
        || (client == Client::KubectlRolloutStatus && cx.options.is_on(&HOLD_ROLLOUT_STATUS));
    match address.form {
        Form::Watch => {
            Some(Watch::boxed(read.0.clone(), ObjectWatch { read, wait, settled: false }, cx))
        }
        // kubectl lists again after each refused watch, and so still learns if it has succeeded.
        Form::List if opens => None,
        Form::Object if held && !cx.engine.is_observing() => Some(Hold::boxed(read, wait, cx)),
        Form::Object | Form::List => Some(Poll::boxed(read, wait, cx)),
    }
}

fn join(address: &Address<'_>, cx: &mut Context<'_>) -> Option<Wait> {
    let name = address.name.as_deref()?;
    let key = address.key(name);
    (cx.engine.join(cx.visit, Target::Resource(&key)))
        .or_else(|| cx.engine.join(cx.visit, Target::Topic(&key)))
        .or_else(|| cx.engine.join(cx.visit, Target::Resource(&machine::owner(address)?.key(name))))
}

impl ObjectRead {
    pub fn judge(&self, seen: &Seen, wait: Option<Wait>, cx: &Context<'_>) -> Sighting {
        let Some(address) = Address::of(cx.request) else { return Sighting::unrelated() };
        let unopened = Goal::new(aim(Client::of(cx.request)));
        let goal = wait.and_then(|wait| Goal::of(wait.step, cx)).unwrap_or(&unopened);
        let step = wait.map_or(address.plural, |wait| cx.engine.intent(wait.step).resource.name());
        goal.sight(&address, seen, step)
    }

    /// Opens the step of a kubectl process that has come to wait for this object.
    pub fn open(&self, cx: &mut Context<'_>) -> Option<Wait> {
        let (address, client) = (Address::of(cx.request)?, Client::of(cx.request));
        let (action, effect, work) = match client {
            Client::KubectlDelete if cx.engine.is_process_busy(cx.visit) => {
                (DELETE, Effect::Delete, Work::CleanUp)
            }
            Client::KubectlWait => (WAIT, Effect::Modify, Work::Adopted),
            Client::KubectlRolloutStatus => (ROLLOUT, Effect::Modify, Work::Adopted),
            _ => return None,
        };
        if self.0.spent.failure(cx).is_some() {
            return None;
        }
        let resource = address.resource(address.name.as_deref()?);
        let key = address.key(address.name.as_deref()?);
        let wait = cx.engine.adopt(
            cx.visit,
            Intent { resource, action, effect, work },
            Target::Topic(&key),
            cx.now,
        );
        Goal::new(aim(client)).keep(wait.step, cx);
        Some(wait)
    }
}

fn aim(client: Client) -> Aim {
    match client {
        Client::KubectlDelete => Aim::Gone,
        Client::KubectlWait => Aim::Condition,
        _ => Aim::Ready,
    }
}

impl Probe for ObjectRead {
    const UNTRACKED: Traffic = Traffic::Read;
    const SKIPS_REPEATS: bool = true;

    fn sight(&self, reply: &Reply, wait: Option<Wait>, cx: &Context<'_>) -> Sighting {
        Seen::in_reply(reply).map_or(Sighting::unrelated(), |seen| self.judge(&seen, wait, cx))
    }

    fn rewrite(&self, request: &Request) -> Option<Request> {
        object::ask_for_json(request)
    }

    fn harm(&self, wait: Wait, cx: &Context<'_>) -> Harm {
        Goal::of(wait.step, cx).map_or(Harm::None, |goal| goal.harm)
    }

    fn adopt(&self, sighting: &Sighting, cx: &mut Context<'_>) -> Option<Wait> {
        (sighting.progress != Progress::Unrelated).then(|| self.open(cx))?
    }

    fn after_cut(
        &self,
        wait: Wait,
        _: &Expiry,
        mut failure: Failure,
        cx: &mut Context<'_>,
    ) -> Failure {
        if self.harm(wait, cx) == Harm::Worse {
            failure =
                failure.and("the object is left out of Terraform's state: import it or delete it");
        }
        self.0.spent.remember(&failure, cx);
        failure
    }
}

/// A watch of one object.
struct ObjectWatch {
    read: ObjectRead,
    wait: Option<Wait>,
    /// The step is over, and the watch is just a stream.
    settled: bool,
}

impl Watched for ObjectWatch {
    fn begin(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.read.0.spent.failure(cx).map_or(Ok(()), Err)?;
        self.wait = self.wait.or_else(|| self.read.open(cx));
        Ok(())
    }

    fn steps(&self, _: &Context<'_>) -> Vec<StepKey> {
        self.wait.filter(|_| !self.settled).map(|wait| wait.step).into_iter().collect()
    }

    fn see(&mut self, event: Event, cx: &mut Context<'_>) {
        self.refresh(cx);
        if let Some(wait) = self.wait.filter(|_| !self.settled) {
            let sighting = self.read.judge(&event.into(), Some(wait), cx);
            // The timer gives the verdict, once this event is on its way to the client.
            cx.engine.observe(wait, &sighting, cx.now);
            self.settled = matches!(sighting.progress, Progress::Succeeded | Progress::Failed);
        }
    }

    /// The caller may have changed the object again, or have seen it done through another request.
    fn refresh(&mut self, cx: &mut Context<'_>) {
        let Some(address) = Address::of(cx.request).filter(|_| !self.settled) else { return };
        let current = join(&address, cx);
        let was_cut = self.wait.is_some_and(|wait| cx.engine.was_cut(wait.step));
        self.settled = current.is_none() && !was_cut;
        self.wait = current.or(self.wait);
    }

    fn harm(&self, cx: &Context<'_>) -> Harm {
        self.wait.map_or(Harm::None, |wait| self.read.harm(wait, cx))
    }

    fn after_cut(&self, failure: Failure, cx: &mut Context<'_>) -> Failure {
        self.read.0.spent.remember(&failure, cx);
        failure
    }

    fn left(&self, by: Leaver, cx: &mut Context<'_>) {
        if let Some(wait) = self.wait.filter(|_| by == Leaver::Client) {
            cx.engine.give_up(wait.step, cx.now);
        }
    }
}

/// Within a named operation, any watch is a wait.
struct NamedWatch(Option<Wait>);

impl Watched for NamedWatch {
    fn begin(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        // Joined again, as a clean-up may have begun since the request arrived.
        self.0 = Repeated::adopt_by_path(cx);
        Ok(())
    }

    fn steps(&self, _: &Context<'_>) -> Vec<StepKey> {
        self.0.map(|wait| wait.step).into_iter().collect()
    }
}
