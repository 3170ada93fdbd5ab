//! Helm's two ways to wait: a watch of each kind, or under `--wait=legacy` a poll of each object.

use std::sync::Arc;

use super::super::Kubernetes;
use super::super::address::Address;
use super::super::events::Event;
use super::super::object::{self, Seen};
use super::super::watch::{Leaver, Watch, Watched};
use super::release::Release;
use crate::dialect::poll::{Poll, Probe};
use crate::dialect::{Context, Exchange, Failure, Reply, Request, Traffic};
use crate::engine::{POLLED_PAST, Progress, Sighting, StepKey, Target, Wait};

/// It looks the same for every release in its namespace.
struct ReleaseWatch {
    dialect: Arc<Kubernetes>,
    /// Of the releases that were under way when it began.
    presences: Vec<Arc<()>>,
}

struct ReleasePoll {
    dialect: Arc<Kubernetes>,
    /// Keeps its release through an outage.
    _presence: Option<Arc<()>>,
}

pub fn watch(
    dialect: Arc<Kubernetes>,
    address: &Address<'_>,
    cx: &mut Context<'_>,
) -> Box<dyn Exchange> {
    let (tasks, presences): (Vec<_>, _) = dialect.releases.with(address, cx, |releases| {
        let covering = releases.iter().filter(|release| release.covers(address));
        covering.map(|release| (release.task(address), release.presence.clone())).unzip()
    });
    for task in tasks {
        cx.engine.join(cx.visit, Target::Task(&task));
    }
    Watch::boxed(dialect.clone(), ReleaseWatch { dialect, presences }, cx)
}

pub fn poll(
    dialect: Arc<Kubernetes>,
    address: &Address<'_>,
    cx: &mut Context<'_>,
) -> Box<dyn Exchange> {
    let (wait, _presence) = join(&dialect, address, cx).unzip();
    Poll::boxed(ReleasePoll { dialect, _presence }, wait, cx)
}

/// An object that two releases may have, such as a hook, is left to Helm's own timeout.
fn join(
    dialect: &Kubernetes,
    address: &Address<'_>,
    cx: &mut Context<'_>,
) -> Option<(Wait, Arc<()>)> {
    let label = address.label(address.name.as_deref()?);
    let (task, presence) = dialect.releases.with(address, cx, |releases| {
        let mut having = releases.iter().filter(|release| release.has(&label));
        let only = having.next().filter(|_| having.next().is_none())?;
        Some((only.task(address), only.presence.clone()))
    })?;
    Some((cx.engine.join(cx.visit, Target::Task(&task))?, presence))
}

impl ReleaseWatch {
    /// Calls `action` on each release that it may be waiting for.
    fn each<T>(
        &self,
        cx: &Context<'_>,
        mut action: impl FnMut(&mut Release, &Address<'_>) -> T,
    ) -> Vec<T> {
        let Some(address) = Address::of(cx.request) else { return Vec::new() };
        self.dialect.releases.with(&address, cx, |releases| {
            let is_own = |release: &Release| {
                self.presences.iter().any(|own| Arc::ptr_eq(own, &release.presence))
            };
            let waiting = releases.iter().any(is_own);
            let covering =
                releases.iter_mut().filter(|release| waiting && release.covers(&address));
            covering.map(|release| action(release, &address)).collect()
        })
    }

    fn keep_alive(&self, cx: &Context<'_>) {
        self.each(cx, |release, _| release.last_seen = cx.now);
    }
}

impl Watched for ReleaseWatch {
    fn begin(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.keep_alive(cx);
        self.refresh(cx);
        Ok(())
    }

    fn steps(&self, cx: &Context<'_>) -> Vec<StepKey> {
        let tasks = self.each(cx, |release, address| release.task(address));
        tasks.iter().filter_map(|task| cx.engine.find(cx.visit, Target::Task(task))).collect()
    }

    fn see(&mut self, event: Event, cx: &mut Context<'_>) {
        let metadata = &event.object.metadata;
        let (namespace, name) = (metadata.namespace.clone(), metadata.name.clone());
        let seen = event.into();
        self.each(cx, |release, watched| {
            let address = Address { namespace: namespace.as_deref(), ..watched.clone() };
            let label = address.label(&name);
            if release.claims(&label, &seen) {
                release.see(&address, &label, &seen);
            }
        });
    }

    fn refresh(&mut self, cx: &mut Context<'_>) {
        for (task, state) in
            self.each(cx, |release, address| (release.task(address), release.state()))
        {
            if let Some(step) = cx.engine.find(cx.visit, Target::Task(&task)) {
                cx.engine.set_state(step, &state);
            }
        }
    }

    fn after_cut(&self, failure: Failure, cx: &mut Context<'_>) -> Failure {
        self.keep_alive(cx);
        failure.and("this is a timeout, whatever reason comes with it")
    }

    fn left(&self, _: Leaver, cx: &mut Context<'_>) {
        self.keep_alive(cx);
    }
}

impl ReleasePoll {
    fn judge(&self, reply: &Reply, cx: &Context<'_>) -> Option<Sighting> {
        let (address, seen) = (Address::of(cx.request)?, Seen::in_reply(reply)?);
        let label = address.label(address.name.as_deref()?);
        self.dialect.releases.with(&address, cx, |releases| {
            let release = releases.iter_mut().find(|release| release.claims(&label, &seen))?;
            release.last_seen = cx.now;
            release.see(&address, &label, &seen);
            let told = release.tell(&label, cx.now)?;
            // Helm also reads an object in order to change it. Only a later read shows a wait.
            (cx.now >= told + POLLED_PAST)
                .then(|| Sighting::new(Progress::Unfinished, release.state()))
        })
    }
}

impl Probe for ReleasePoll {
    const UNTRACKED: Traffic = Traffic::Read;

    fn sight(&self, reply: &Reply, _: Option<Wait>, cx: &Context<'_>) -> Sighting {
        self.judge(reply, cx).unwrap_or_else(Sighting::unrelated)
    }

    fn rewrite(&self, request: &Request) -> Option<Request> {
        object::ask_for_json(request)
    }

    fn adopt(&self, _: &Sighting, cx: &mut Context<'_>) -> Option<Wait> {
        Some(join(&self.dialect, &Address::of(cx.request)?, cx)?.0)
    }
}
