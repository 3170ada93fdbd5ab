//! Tasks and leases: what their properties say.

use time::OffsetDateTime;

use super::actions::{self, OTHER, VM};
use super::fate::{self, Own};
use super::state::Activity;
use super::wire::{Encoding, Node, Reference};
use crate::dialect::{Context, Failure};
use crate::engine::{
    Action, Effect, Expiry, Intent, Progress, Sighting, StepKey, Target, Wait, Work,
};

/// What one answer says of an activity. A partial update leaves most of it out.
#[derive(Default)]
pub struct Report {
    state: Option<String>,
    percent: Option<u8>,
    cancelable: Option<bool>,
    action: Option<Action>,
    entity: Option<Reference>,
    entity_name: String,
    pub queued: Option<OffsetDateTime>,
    pub result: Option<Reference>,
}

impl Activity {
    pub fn of(object: &Reference) -> Option<Self> {
        match &*object.kind {
            "Task" => Some(Self::Task(object.public_id().to_owned())),
            "HttpNfcLease" => Some(Self::Lease(object.public_id().to_owned())),
            _ => None,
        }
    }

    pub fn name(&self) -> &str {
        let (Self::Task(name) | Self::Lease(name)) = self;
        name
    }

    /// The property to ask for, and the paths that show the state.
    pub fn paths(&self) -> &'static [&'static str] {
        match self {
            Self::Task(_) => &["info", "info.state"],
            Self::Lease(_) => &["state"],
        }
    }

    pub fn join(&self, cx: &mut Context<'_>) -> Option<Wait> {
        cx.engine.join(cx.visit, Target::Task(self.name()))
    }

    pub fn read(&self, properties: &[(impl AsRef<str>, Node<'_>)]) -> Report {
        let mut report = Report::default();
        for (path, value) in properties {
            match (self, path.as_ref()) {
                (Self::Task(_), "info") => {
                    Report::FIELDS.iter().for_each(|it| report.set(it, value.get(it)));
                }
                (Self::Task(_), path) => report.set(path.trim_start_matches("info."), Some(*value)),
                (Self::Lease(_), "state") => report.set("state", Some(*value)),
                (Self::Lease(_), _) => {}
            }
        }
        report
    }

    /// Times a task that some other request started, from now.
    pub fn adopt(&self, report: &Report, cx: &mut Context<'_>) -> Option<Wait> {
        let Self::Task(task) = self else { return None };
        let resource = match &report.entity {
            Some(entity) => actions::resource(entity, cx),
            None => actions::task(task),
        };
        let intent = actions::intent(report.action.unwrap_or(OTHER), resource);
        let intent = Intent { work: Work::Adopted, ..intent };
        Some(cx.engine.adopt_since(cx.visit, intent, Target::Task(task), cx.now, cx.now))
    }

    /// Says what becomes of the activity, and sees to it.
    pub fn after_cut(
        &self,
        (step, expiry): (StepKey, &Expiry),
        encoding: Encoding,
        failure: Failure,
        cx: &mut Context<'_>,
    ) -> Failure {
        let Self::Task(task) = self else {
            return failure.and("the lease may still become ready");
        };
        let cancel = (&Reference::new("Task", task), "CancelTask");
        fate::decide(
            task,
            (step, expiry),
            encoding.request(cx.request, cancel, Vec::new()),
            failure,
            cx,
        )
    }
}

impl Report {
    const FIELDS: [&str; 8] =
        ["state", "progress", "cancelable", "name", "entity", "entityName", "queueTime", "result"];

    pub fn sighting(&self) -> Option<Sighting> {
        let state = self.state.as_deref().or(self.percent.map(|_| "running"))?;
        let progress = match state {
            "success" | "ready" | "done" => Progress::Succeeded,
            "error" => Progress::Failed,
            "queued" | "running" | "initializing" => Progress::Unfinished,
            _ => return None,
        };
        Some(match self.percent {
            Some(percent) => Sighting::new(progress, format!("{state}, {percent}% done")),
            None => Sighting::new(progress, state.to_owned()),
        })
    }

    /// Tells the step what only its task knows: the new VM's id, or the VM's name.
    pub fn inform(&self, step: StepKey, cx: &mut Context<'_>) {
        if let Some(cancelable) = self.cancelable {
            Own::set_cancelable(step, cancelable, cx);
        }
        let intent = cx.engine.intent(step);
        let known = intent.resource.name().strip_prefix("vm/").unwrap_or_default();
        let resource = match (&self.result, &self.entity) {
            (Some(new), _) if new.id == known => return,
            (Some(new), _) if intent.effect == Effect::Create && new.kind == VM => {
                actions::named_vm(&new.id, if intent.work == Work::Adopted { "" } else { known })
            }
            (_, Some(vm)) if vm.id == known && !["", known].contains(&&*self.entity_name) => {
                actions::named_vm(known, &self.entity_name)
            }
            _ => return,
        };
        if resource != intent.resource {
            let intent = Intent { resource, ..intent.clone() };
            cx.engine.amend(cx.visit, step, intent, cx.now);
        }
    }

    fn set(&mut self, field: &str, value: Option<Node<'_>>) {
        let Some(value) = value else { return };
        match field {
            "state" => self.state = Some(value.text().into_owned()),
            "progress" => self.percent = value.text().parse().ok(),
            "cancelable" => self.cancelable = Some(value.text() == "true"),
            "name" => self.action = actions::of_method(&value.text()),
            "entity" => self.entity = value.reference(),
            "entityName" => self.entity_name = value.text().into_owned(),
            "queueTime" => self.queued = value.time(),
            // Storage DRS wraps it.
            "result" => self.result = value.get("vm").unwrap_or(value).reference(),
            _ => {}
        }
    }
}
