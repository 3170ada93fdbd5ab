//! The calls that open and close sessions, collectors and filters. They always pass, and they are
//! how a wait, which names only its collector, is linked to its task.

use std::sync::Arc;
use std::time::Instant;

use super::placement::Placement;
use super::spec::Spec;
use super::state::{self, CAPACITY, Login, Quote, Stage, Subject, Watch};
use super::wire::{Call, Document, Node, Reference};
use super::{Vsphere, customization, session};
use crate::dialect::poll::Read;
use crate::dialect::{Context, Exchange, Intake, Next, Reply, Traffic};
use crate::engine::{Digest, Progress, Sighting};

pub struct Upkeep {
    vsphere: Arc<Vsphere>,
    login: Option<Digest>,
    chore: Chore,
    read: Read,
}

pub enum Chore {
    LogIn,
    LogOut,
    /// Nothing to remember, but a wait depends on it.
    Pass,
    CreateCollector(Call),
    CreateFilter(Call),
    CreateEventCollector(Call),
    /// Says what a later task will do.
    Recommend(Call),
    /// A collector, a filter or an event collector.
    Destroy(Reference),
}

impl Chore {
    /// Gives back a call that is no chore.
    pub fn of(call: Call) -> Result<Self, Call> {
        Ok(match &*call.method {
            "Login" | "LoginByToken" | "LoginBySSPI" | "CloneSession" | "ImpersonateUser" => {
                Self::LogIn
            }
            "Logout" => Self::LogOut,
            "CancelWaitForUpdates" | "SetCollectorPageSize" => Self::Pass,
            "CreatePropertyCollector" => Self::CreateCollector(call),
            "CreateFilter" => Self::CreateFilter(call),
            "CreateCollectorForEvents" => Self::CreateEventCollector(call),
            "RecommendDatastores" => Self::Recommend(call),
            "DestroyPropertyCollector" | "DestroyPropertyFilter" | "DestroyCollector" => {
                Self::Destroy(call.this)
            }
            _ => return Err(call),
        })
    }
}

impl Upkeep {
    pub fn boxed(
        vsphere: Arc<Vsphere>,
        login: Option<Digest>,
        chore: Chore,
        cx: &Context<'_>,
    ) -> Box<dyn Exchange> {
        Box::new(Self { vsphere, login, chore, read: Read::new(cx) })
    }

    fn record(&self, call: &Call, reply: &Reply, cx: &mut Context<'_>) -> Option<()> {
        let key = self.login?;
        let made = Document::of_success(call.encoding, reply)?.result()?.reference()?;
        let mut logins = self.vsphere.logins.lock();
        let login = logins.open(key, cx.now);
        match self.chore {
            Chore::CreateCollector(_) => login.collector(state::key(key, &made))?.private = true,
            Chore::CreateEventCollector(_) if login.event_collectors.len() < CAPACITY => {
                let vm = call.read(cx.request, |arguments| {
                    let spec = arguments.get("filter")?;
                    customization::filtered_vm(spec).filter(|_| customization::admits_results(spec))
                })?;
                login.event_collectors.insert(state::key(key, &made), vm);
                login.event_manager = Some(call.this.clone());
            }
            Chore::CreateFilter(_) => {
                let spec = call.read(cx.request, |it: Node<'_>| Spec::read(it.get("spec")?));
                let watches = watches((key, login), &made, spec, cx.now);
                let collector = login.collector(state::key(key, &call.this))?;
                // An update may have shown the filter before this reply did.
                collector.watches.retain(|known| known.filter != state::key(key, &made));
                watches.into_iter().for_each(|watch| collector.add(watch));
                login.announce(cx.engine);
            }
            _ => {}
        }
        Some(())
    }

    fn record_placement(&self, call: &Call, reply: &Reply, cx: &Context<'_>) -> Option<()> {
        let placement = call.read(cx.request, |it| Placement::read(it.get("storageSpec")?, cx))?;
        let document = Document::of_success(call.encoding, reply)?;
        let mut logins = self.vsphere.logins.lock();
        logins.open(self.login?, cx.now).placements.add(&placement, document.result()?);
        Some(())
    }

    /// Done as the request arrives: whatever the answer, the client waits on this no more.
    fn destroy(&self, object: &Reference, cx: &mut Context<'_>) -> Option<()> {
        let key = state::key(self.login?, object);
        let mut logins = self.vsphere.logins.lock();
        let login = logins.find(self.login?, cx.now)?;
        login.event_collectors.remove(&key);
        let mut gone = login.collectors.remove(&key).map(|it| it.watches).unwrap_or_default();
        for collector in login.collectors.values_mut() {
            gone.extend(collector.watches.extract_if(.., |watch| watch.filter == key));
            collector.cuts_owed = collector.cuts_owed.min(collector.watches.len());
        }
        gone.iter().filter(|it| it.is_pending()).for_each(|it| end_wait(it, login, cx));
        login.announce(cx.engine);
        Some(())
    }
}

impl Exchange for Upkeep {
    fn start(&mut self, cx: &mut Context<'_>) -> Next {
        match (&self.chore, self.login) {
            (Chore::Destroy(object), _) => drop(self.destroy(object, cx)),
            (Chore::LogOut, Some(login)) => self.vsphere.logins.lock().log_out(login),
            _ => {}
        }
        // Sent once, like a mutation. Within a wait, an outage is ridden out as the wait's would be.
        let in_session = !matches!(self.chore, Chore::LogIn | Chore::LogOut);
        Next::forward(
            if in_session { Traffic::FurtherStep } else { Traffic::Mutation },
            Intake::Inspect,
        )
    }

    fn reply(&mut self, reply: &Reply, cx: &mut Context<'_>) -> Next {
        match &self.chore {
            Chore::LogIn => {
                if let Some((session, user)) = session::opened(cx.request, reply) {
                    self.vsphere.logins.lock().log_in(&session, &user, cx.now);
                }
            }
            Chore::CreateCollector(call)
            | Chore::CreateFilter(call)
            | Chore::CreateEventCollector(call) => drop(self.record(call, reply, cx)),
            Chore::Recommend(call) => drop(self.record_placement(call, reply, cx)),
            Chore::LogOut | Chore::Pass | Chore::Destroy(_) => {}
        }
        Next::Deliver
    }

    fn wake_at(&self, cx: &Context<'_>) -> Option<Instant> {
        self.read.wake_at(cx)
    }

    fn timer(&mut self, cx: &mut Context<'_>) -> Next {
        self.read.timer(cx)
    }
}

fn watches(
    (key, login): (Digest, &Login),
    filter: &Reference,
    spec: Option<Spec>,
    now: Instant,
) -> Vec<Watch> {
    let Some(spec) = spec else { return vec![Watch::lasting(state::key(key, filter), now)] };
    let watch = |object: &Reference| {
        let subject = match login.event_collectors.get(&state::key(key, object)) {
            Some(vm) if spec.is_latest_page() => {
                Subject::Events { vm: vm.clone(), last_page: None }
            }
            _ => spec.subject(object),
        };
        Watch {
            key: state::key(state::key(key, filter), object),
            filter: state::key(key, filter),
            paths: spec.paths(&subject),
            subject,
            created: now,
            stage: Stage::Pending,
            quote: Some(Quote { filter: filter.clone(), object: object.clone() }),
        }
    };
    let watches: Vec<_> = spec.objects.iter().map(watch).collect();
    if watches.iter().any(|watch| watch.subject == Subject::Other) {
        return vec![Watch::lasting(state::key(key, filter), now)];
    }
    watches
}

/// A client that destroys its filter either has what it wanted or has given up.
fn end_wait(watch: &Watch, login: &mut Login, cx: &mut Context<'_>) {
    let wait = match &watch.subject {
        Subject::Activity(activity) => activity.join(cx),
        Subject::Guest { vm, goal, addressed } => {
            let wait = goal.join(vm, cx);
            if let Some(wait) = wait.filter(|_| *addressed) {
                let reached = Sighting::new(Progress::Succeeded, "the guest has an address");
                cx.engine.observe(wait, &reached, cx.now);
            }
            wait
        }
        Subject::Events { vm, last_page: Some(_) } => {
            login.customizations.conclude(vm, cx);
            return login.customizations.forget(vm);
        }
        Subject::Events { vm, .. } => {
            login.customizations.of(vm, cx.now).and_then(|it| it.join(cx))
        }
        Subject::Other => None,
    };
    if let Some(wait) = wait {
        cx.engine.give_up(wait.step, cx.now);
    }
}
