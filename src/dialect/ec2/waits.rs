//! Which reads are waits. A poll and a refresh are the same request, so only the step that the same
//! program has just begun tells them apart.

use super::instances::{Instances, State};
use super::query::Query;
use super::xml;
use crate::dialect::poll::{Poll, Probe, Read, Repeated};
use crate::dialect::{Context, Exchange, Failure, Reply, Request, Traffic};
use crate::engine::{Digest, Expiry, Progress, Resource, Sighting, Target, Wait};

/// What a step's client waits to see. It is the step's note.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Launched,
    Started,
    Stopped,
    Terminated,
}

struct States(Instances, Goal);

/// Any read within a named operation. All calls share one path, so the form is the topic.
struct NamedRead(Resource);

/// How near one instance is to the goal. The furthest decides for them all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    There,
    /// In a state that the client may poll past, or may give up on.
    Astray,
    OnItsWay,
    Never,
}

pub fn state(instances: Instances, query: &Query<'_>, cx: &mut Context<'_>) -> Box<dyn Exchange> {
    let wait = cx.engine.join(cx.visit, Target::Resource(instances.resource().name()));
    match wait.and_then(|wait| cx.engine.note::<Goal>(wait.step)) {
        Some(&goal) => Poll::boxed(States(instances, goal), wait, cx),
        None => read(query, cx),
    }
}

pub fn read(query: &Query<'_>, cx: &mut Context<'_>) -> Box<dyn Exchange> {
    if !cx.visit.scope().is_named() {
        return Box::new(Read::new(cx));
    }
    let action = || Resource::new(query.action(), query.action());
    let resource = query.instances().map_or_else(action, |instances| instances.resource());
    let wait = cx.engine.join(cx.visit, Target::Topic(&topic(cx.request)));
    Poll::boxed(NamedRead(resource), wait, cx)
}

impl Goal {
    /// `state` is absent for an instance that the reply does not list.
    fn distance(self, state: Option<State>) -> Distance {
        match (self, state) {
            (Self::Launched | Self::Started, Some(State::Running))
            | (Self::Stopped, Some(State::Stopped))
            | (Self::Terminated, Some(State::Terminated) | None) => Distance::There,
            (Self::Launched | Self::Started, Some(State::Pending))
            | (Self::Stopped, Some(State::Stopping))
            | (Self::Terminated, Some(State::ShuttingDown)) => Distance::OnItsWay,
            (_, Some(State::ShuttingDown | State::Terminated)) => Distance::Never,
            _ => Distance::Astray,
        }
    }
}

impl Probe for States {
    const UNTRACKED: Traffic = Traffic::Read;

    fn sight(&self, reply: &Reply, _: Option<Wait>, _: &Context<'_>) -> Sighting {
        let Self(instances, goal) = self;
        let listed = if reply.status().is_success() {
            xml::instances(reply.bytes())
        } else if xml::error_code(reply.bytes()).as_deref() == Some("InvalidInstanceID.NotFound") {
            // For a new instance that is only a delay, and clients poll on.
            Some(Vec::new())
        } else {
            return unclear(reply);
        };
        let Some(listed) = listed.filter(|all| all.iter().all(|one| one.state.is_some())) else {
            return Sighting::unrelated();
        };
        let state_of = |id| listed.iter().find(|instance| instance.id == id)?.state;
        let states = instances.ids().map(|id| (id, state_of(id)));
        let Some((id, state)) = states.max_by_key(|(_, state)| goal.distance(*state)) else {
            return Sighting::unrelated();
        };
        // A query for running instances leaves out one that has stopped.
        if matches!((goal, state), (Goal::Stopped, None)) {
            return Sighting::unrelated();
        }
        let mut words = state.map_or("not listed", State::as_str).to_owned();
        if instances.ids().len() > 1 {
            words = format!("{words} ({id})");
        }
        let progress = match goal.distance(state) {
            Distance::There => Progress::Succeeded,
            Distance::Astray => Progress::Unclear(Digest::PUBLIC.with(&[words.as_bytes()])),
            Distance::OnItsWay => Progress::Unfinished,
            Distance::Never => Progress::Failed,
        };
        Sighting::new(progress, words)
    }

    fn after_cut(
        &self,
        _: Wait,
        expiry: &Expiry,
        failure: Failure,
        _: &mut Context<'_>,
    ) -> Failure {
        let last = expiry.last_state.as_deref().and_then(|words| words.split(' ').next());
        failure.and(match (self.1, last.and_then(State::parse)) {
            (Goal::Stopped, _) => "the stop goes on, so the instance will be left stopped",
            (_, Some(State::Stopped)) => "the instance is left stopped",
            (Goal::Launched, _) => "the instance exists and may still come up",
            (Goal::Started, _) => "the instance may still come up",
            (Goal::Terminated, _) => "the termination goes on",
        })
    }
}

impl Probe for NamedRead {
    const UNTRACKED: Traffic = Traffic::Read;

    fn sight(&self, reply: &Reply, _: Option<Wait>, _: &Context<'_>) -> Sighting {
        unclear(reply)
    }

    fn adopt(&self, _: &Sighting, cx: &mut Context<'_>) -> Option<Wait> {
        Repeated::adopt_topic(self.0.clone(), &topic(cx.request), cx)
    }
}

fn topic(request: &Request) -> String {
    format!("{}&{}", request.query(), String::from_utf8_lossy(request.bytes()))
}

fn unclear(reply: &Reply) -> Sighting {
    let Some(substance) = xml::substance(reply.bytes()) else { return Sighting::unrelated() };
    let answer = Progress::Unclear(Digest::PUBLIC.with(&[substance.as_bytes()]));
    Sighting::new(answer, format!("answered with status {}", reply.status().as_u16()))
}
