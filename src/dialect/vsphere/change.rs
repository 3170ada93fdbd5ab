//! A method that begins a step, from its arrival to the task or the lease that it returns.

use std::sync::Arc;

use super::Vsphere;
use super::actions::{self, CLONE, CREATE, CUSTOMIZE, IMPORT, SHUTDOWN, START, SUSPEND, VM};
use super::fate::Own;
use super::placement::{self, Placement};
use super::state::{Activity, Phase};
use super::wire::{Call, Document, Node};
use crate::dialect::mutation::{Change, Mutation, Tracked};
use crate::dialect::{Context, Exchange, Reply};
use crate::engine::{Action, Digest, Follow, Resource, Started};

pub struct Method {
    vsphere: Arc<Vsphere>,
    login: Option<Digest>,
    call: Call,
    action: Action,
}

impl Method {
    pub fn boxed(
        vsphere: Arc<Vsphere>,
        login: Option<Digest>,
        (call, action): (Call, Action),
        cx: &mut Context<'_>,
    ) -> Box<dyn Exchange> {
        let mut placement = None;
        if let Some(key) = login
            && let Some(login) = vsphere.logins.lock().find(key, cx.now)
        {
            login.customizations.conclude(&call.this.id, cx);
            if call.method == placement::APPLY {
                placement = call.read(cx.request, |arguments| login.placements.find(arguments));
            }
        }
        let method = Self { vsphere, login, call, action };
        let intent = match placement {
            Some(Placement { action, resource }) => actions::intent(action, resource),
            None => actions::intent(action, method.resource(cx)),
        };
        Tracked::boxed(method, Some(intent), cx)
    }

    /// The target of a clone is its template, which parallel clones share, so the name stands in.
    fn resource(&self, cx: &Context<'_>) -> Resource {
        let name = |arguments: Node<'_>| {
            let spec = || arguments.get("spec").or(arguments.get("config"));
            let name = arguments
                .get("name")
                .or_else(|| spec()?.get("name"))
                .or_else(|| spec()?.get("configSpec")?.get("name"))?;
            Some(actions::vm(&name.text()))
        };
        match self.action {
            CLONE | CREATE | IMPORT => {
                self.call.read(cx.request, name).unwrap_or_else(actions::unnamed_vm)
            }
            _ => actions::resource(&self.call.this, cx),
        }
    }

    fn note_customization(&self, task: &str, cx: &Context<'_>) -> Option<()> {
        let mut logins = self.vsphere.logins.lock();
        let customizations = &mut logins.open(self.login?, cx.now).customizations;
        let vm = (self.call.this.kind == VM).then_some(&*self.call.this.id)?;
        let powered_on = match self.action {
            CUSTOMIZE => {
                customizations.begin(task, Some(vm), cx.now);
                None
            }
            START => customizations.of(vm, cx.now).filter(|it| matches!(it.phase, Phase::Off)),
            CLONE => {
                let powers_on = self.call.read(cx.request, |arguments| {
                    let spec = arguments.get("spec")?;
                    spec.get("customization").map(|_| spec.is_true("powerOn"))
                })?;
                Some(customizations.begin(task, None, cx.now)).filter(|_| powers_on)
            }
            _ => None,
        };
        powered_on?.power_on = Some(task.to_owned());
        Some(())
    }
}

impl Change for Method {
    fn accepted(&mut self, mutation: &Mutation, reply: &Reply, cx: &mut Context<'_>) {
        let document = Document::of_success(self.call.encoding, reply);
        let activity = document.as_ref().and_then(|it| Activity::of(&it.result()?.reference()?));
        let started = match &activity {
            Some(activity) => Started::Task(activity.name(), Follow::Nothing),
            None if !reply.status().is_success() => Started::Failed,
            // These only ask the guest.
            None if matches!(self.action, SHUTDOWN | SUSPEND) => Started::Pending,
            None => Started::Done(Follow::Nothing),
        };
        if let (Some(step), Some(Activity::Task(task))) = (mutation.confirm(started, cx), &activity)
        {
            Own::claim(step, cx);
            self.note_customization(task, cx);
        }
    }
}
