//! Helm's writes: those of its record open and close a release, and the others add objects to it.

use std::sync::Arc;

use http::Method;

use super::super::address::Address;
use super::super::object::{self, Object, Seen};
use super::super::write::is_dry_run;
use super::super::{INSTALL, Kubernetes, ROLLBACK, UNINSTALL, UPGRADE};
use super::release::{Record, Release};
use crate::dialect::mutation::{Change, Mutation, Tracked};
use crate::dialect::{Context, Exchange, Reply, Request};
use crate::engine::{
    Action, Effect, Follow, Intent, Progress, Resource, Sighting, Started, Target, Work,
};

struct RecordWrite {
    dialect: Arc<Kubernetes>,
    record: Record,
    turn: Turn,
}

/// What a write of a record means for its release.
#[derive(Clone, Copy)]
enum Turn {
    Opens(Action),
    /// A hook has run, and the record is rewritten with the same status.
    Continues,
    Closes(Progress),
}

struct ObjectWrite(Arc<Kubernetes>);

/// `None` if it turns out to be another Secret, or to mean nothing for any release under way.
pub fn record(
    dialect: &Arc<Kubernetes>,
    address: &Address<'_>,
    cx: &mut Context<'_>,
) -> Option<Box<dyn Exchange>> {
    let object = Object::parse(cx.request.bytes()).unwrap_or_default();
    let record = Record::parse(
        address.namespace?,
        address.name.as_deref().unwrap_or(&object.metadata.name),
    )?;
    let open = dialect.releases.with(address, cx, |releases| {
        let release = releases.iter().find(|release| release.record == record);
        release.map(|release| (release.action, release.looked_up))
    });
    // An uninstall that is run again makes the same write as one that has run a hook.
    let (again, open) = (open == Some((UNINSTALL, true)), open.map(|(action, _)| action));
    let action = match object.label("status") {
        Some("pending-install") => Some(INSTALL),
        Some("pending-upgrade") => Some(UPGRADE),
        Some("pending-rollback") => Some(ROLLBACK),
        Some("uninstalling") => Some(UNINSTALL),
        _ => None,
    };
    let turn = match (action, open) {
        (Some(_), _) if action == open && !again && cx.request.head.method == Method::PUT => {
            Turn::Continues
        }
        (Some(action), _) => Turn::Opens(action),
        (None, Some(_)) if object.label("status") == Some("failed") => {
            Turn::Closes(Progress::Failed)
        }
        (None, Some(_)) => Turn::Closes(Progress::Succeeded),
        (None, None) => {
            // An upgrade that has failed makes the same write, to the revision before its own.
            let is_upgrade = || {
                dialect.releases.with(address, cx, |releases| {
                    releases.iter().any(|release| release.record.is_same_release(&record))
                })
            };
            if object.label("status") == Some("deployed") && !is_upgrade() {
                dialect.tests.begin(address, cx);
            }
            return Some(Box::new(Mutation::untracked(cx)));
        }
    };
    let intent = match turn {
        Turn::Opens(action) => Some(intent(&record, action, address, cx.request)),
        Turn::Continues | Turn::Closes(_) => {
            cx.engine.join(cx.visit, Target::Task(&record.task(open?, address)));
            None
        }
    };
    Some(Tracked::boxed(RecordWrite { dialect: dialect.clone(), record, turn }, intent, cx))
}

pub fn object(
    dialect: Arc<Kubernetes>,
    address: &Address<'_>,
    cx: &mut Context<'_>,
) -> Box<dyn Exchange> {
    if is_dry_run(cx.request) {
        return Box::new(Mutation::untracked(cx));
    }
    let only = dialect.releases.with(address, cx, |releases| match &releases[..] {
        [release] => Some(release.task(address)),
        _ => None,
    });
    if let Some(task) = only {
        cx.engine.join(cx.visit, Target::Task(&task));
    }
    Tracked::boxed(ObjectWrite(dialect), None, cx)
}

fn intent(record: &Record, action: Action, address: &Address<'_>, request: &Request) -> Intent {
    let (effect, work) = match action {
        UNINSTALL => (Effect::Delete, Work::CleanUp),
        ROLLBACK => (Effect::Modify, Work::CleanUp),
        // A rewrite of a record that was pending before the proxy saw it. Helm is past stopping.
        _ if request.head.method == Method::PUT => (Effect::Modify, Work::Immediate),
        INSTALL => (Effect::Create, Work::Awaited),
        _ => (Effect::Modify, Work::Awaited),
    };
    // Shared, as each revision is an operation of its own.
    let resource = Resource::shared(
        &record.key(address),
        &format!("release {}/{}", record.namespace, record.name),
    );
    Intent { resource, action, effect, work }
}

impl Change for RecordWrite {
    fn accepted(&mut self, mutation: &Mutation, reply: &Reply, cx: &mut Context<'_>) {
        let Some(address) = Address::of(cx.request) else { return };
        if !reply.status().is_success() {
            mutation.confirm(Started::Failed, cx);
            return;
        }
        let closed = self.dialect.releases.with(&address, cx, |releases| {
            let position =
                releases.iter().position(|release| release.record.is_same_release(&self.record));
            match (self.turn, position) {
                (Turn::Continues, Some(position)) => releases[position].last_seen = cx.now,
                (Turn::Closes(_), Some(position)) => {
                    return Some(releases.remove(position).task(&address));
                }
                (Turn::Opens(action), _) => {
                    position.map(|position| releases.remove(position));
                    releases.push(Release::new(self.record.clone(), action, cx.now));
                }
                (_, None) => {}
            }
            None
        });
        match self.turn {
            Turn::Opens(action) => {
                mutation.confirm(
                    Started::Task(&self.record.task(action, &address), Follow::Nothing),
                    cx,
                );
            }
            Turn::Closes(progress) => {
                if let Some(wait) =
                    closed.and_then(|task| cx.engine.join(cx.visit, Target::Task(&task)))
                {
                    cx.engine.observe(wait, &Sighting::new(progress, ""), cx.now);
                }
            }
            Turn::Continues => return,
        }
        // The watches in its namespace may now be waiting only for releases that are spent.
        cx.engine.stir();
    }
}

impl Change for ObjectWrite {
    fn rewrite(&mut self, _: &Mutation, cx: &Context<'_>) -> Option<Request> {
        object::ask_for_json(cx.request)
    }

    fn accepted(&mut self, _: &Mutation, reply: &Reply, cx: &mut Context<'_>) {
        let Some(address) = Address::of(cx.request).filter(|_| reply.status().is_success()) else {
            return;
        };
        let Some(object) = Object::parse(reply.bytes()) else { return };
        let label = address.label(address.name.as_deref().unwrap_or(&object.metadata.name));
        let gone = cx.request.head.method == Method::DELETE && !object.is_terminating();
        let seen = if gone { Seen::Missing } else { Seen::Present(Box::new(object)) };
        self.0.releases.with(&address, cx, |releases| {
            // A hook names no release, so it may be any of them.
            for release in releases.iter_mut().filter(|release| release.owns(&seen) != Some(false))
            {
                release.last_seen = cx.now;
                release.see(&address, &label, &seen);
            }
        });
    }
}
