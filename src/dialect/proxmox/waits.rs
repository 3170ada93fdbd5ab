//! The three things that clients poll: a task, a guest's status and a guest's agent.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use http::{Method, StatusCode};
use memchr::memmem::Finder;
use serde::Deserialize;

use super::Proxmox;
use super::cut::{Note, after_cut};
use super::route::{Path, Route};
use super::step::{AGENT, Goal, Guest};
use super::upid::Upid;
use crate::dialect::guest::is_usable;
use crate::dialect::poll::{Poll, Probe, Read, Repeated, unclear};
use crate::dialect::{Context, Exchange, Failure, Reply, Traffic};
use crate::engine::{Digest, Expiry, Harm, Progress, Sighting, Target, Wait};

/// Inside a JSON string the quotes would be escaped, so this can only be the field itself.
static RUNNING: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(br#""status":"running""#));

struct Task(Arc<Proxmox>);
struct Status(Arc<Proxmox>, Guest);
struct Agent(Guest);

#[derive(Deserialize)]
struct Data<T> {
    data: T,
}

pub fn task(proxmox: Arc<Proxmox>, upid: &str, cx: &mut Context<'_>) -> Box<dyn Exchange> {
    Poll::boxed(Task(proxmox), cx.engine.join(cx.visit, Target::Task(upid)), cx)
}

pub fn status(proxmox: Arc<Proxmox>, guest: Guest, cx: &mut Context<'_>) -> Box<dyn Exchange> {
    let wait =
        cx.engine.join(cx.visit, Target::Resource(&guest.name())).or_else(|| Repeated::join(cx));
    if wait.is_none() && !cx.visit.scope().is_named() {
        return Box::new(Read::new(cx));
    }
    Poll::boxed(Status(proxmox, guest), wait, cx)
}

pub fn agent(guest: Guest, cx: &mut Context<'_>) -> Box<dyn Exchange> {
    Poll::boxed(Agent(guest), cx.engine.join(cx.visit, Target::Topic(&guest.name())), cx)
}

impl Probe for Task {
    const UNTRACKED: Traffic = Traffic::Poll;

    fn sight(&self, reply: &Reply, _: Option<Wait>, _: &Context<'_>) -> Sighting {
        #[derive(Deserialize)]
        struct TaskStatus<'a> {
            status: &'a str,
            exitstatus: Option<Cow<'a, str>>,
        }

        let running = Sighting::new(Progress::Unfinished, "running");
        if reply.status() != StatusCode::OK {
            // bpg polls on through a 400, so even an error can be part of a stuck wait.
            return unclear(reply);
        }
        if RUNNING.find(reply.bytes()).is_some() {
            return running;
        }
        match reply.json::<Data<TaskStatus<'_>>>().map(|json| json.data) {
            Some(TaskStatus { status: "running", .. }) => running,
            Some(TaskStatus { status: "stopped", exitstatus }) => {
                let fine =
                    exitstatus.is_some_and(|exit| exit == "OK" || exit.starts_with("WARNINGS"));
                Sighting::new(
                    if fine { Progress::Succeeded } else { Progress::Failed },
                    "task finished",
                )
            }
            _ => unclear(reply),
        }
    }

    fn adopt(&self, sighting: &Sighting, cx: &mut Context<'_>) -> Option<Wait> {
        let path = Path::of(cx.request);
        let (Route::Task(upid), Progress::Unfinished) = (path.route(cx.request), sighting.progress)
        else {
            return None;
        };
        let intent = Upid::parse(upid)?.intent()?;
        Some(cx.engine.adopt(cx.visit, intent, Target::Task(upid), cx.now))
    }

    fn after_cut(
        &self,
        wait: Wait,
        expiry: &Expiry,
        failure: Failure,
        cx: &mut Context<'_>,
    ) -> Failure {
        after_cut(&self.0, wait, expiry, failure, cx)
    }
}

impl Probe for Status {
    const UNTRACKED: Traffic = Traffic::Read;

    fn sight(&self, reply: &Reply, wait: Option<Wait>, cx: &Context<'_>) -> Sighting {
        #[derive(Deserialize)]
        struct GuestStatus<'a> {
            status: &'a str,
            lock: Option<&'a str>,
        }

        let goal = wait.and_then(|wait| cx.engine.note::<Note>(wait.step)?.goal);
        // bpg ignores every error of its wait for the lock, so a cut would hang it for good.
        let harm = |locked| if locked { Harm::Worse } else { Harm::None };
        let Some(Data { data: GuestStatus { status, lock } }) = reply.json() else {
            return Sighting { harm: harm(goal == Some(Goal::Unlocked)), ..unclear(reply) };
        };
        let state = match lock {
            Some(lock) => format!("{status}, locked ({lock})"),
            None => status.to_owned(),
        };
        let progress = match (goal, status, lock) {
            (Some(Goal::Running), "running", _) | (Some(Goal::Stopped), "stopped", _) => {
                Progress::Succeeded
            }
            (Some(Goal::Unlocked), _, None) => Progress::Succeeded,
            // The same request is also a refresh, so one answer proves no wait.
            _ => Progress::Unclear(Digest::PUBLIC.with(&[state.as_bytes()])),
        };
        Sighting { harm: harm(lock.is_some()), ..Sighting::new(progress, state) }
    }

    fn harm(&self, wait: Wait, cx: &Context<'_>) -> Harm {
        match cx.engine.note::<Note>(wait.step).and_then(|note| note.goal) {
            Some(Goal::Unlocked) => Harm::Worse,
            _ => Harm::None,
        }
    }

    fn adopt(&self, _: &Sighting, cx: &mut Context<'_>) -> Option<Wait> {
        Repeated::adopt_as(self.1.resource(), cx)
    }

    fn after_cut(
        &self,
        wait: Wait,
        expiry: &Expiry,
        failure: Failure,
        cx: &mut Context<'_>,
    ) -> Failure {
        after_cut(&self.0, wait, expiry, failure, cx)
    }
}

impl Probe for Agent {
    const UNTRACKED: Traffic = Traffic::Poll;

    fn sight(&self, reply: &Reply, _: Option<Wait>, cx: &Context<'_>) -> Sighting {
        let pending = |state| Sighting::new(Progress::Unclear(Digest::PUBLIC), state);
        match reply.status() {
            StatusCode::OK if cx.request.head.method == Method::GET && has_no_address(reply) => {
                pending("the guest has no address")
            }
            StatusCode::OK => Sighting::new(Progress::Succeeded, "the guest agent answered"),
            StatusCode::FORBIDDEN => Sighting::new(Progress::Failed, "permission denied"),
            _ => pending("no answer from the guest agent"),
        }
    }

    fn adopt(&self, _: &Sighting, cx: &mut Context<'_>) -> Option<Wait> {
        Some(cx.engine.adopt(
            cx.visit,
            self.0.step(AGENT).intent,
            Target::Topic(&self.0.name()),
            cx.now,
        ))
    }
}

/// Whether the agent lists only addresses that clients go on polling past.
fn has_no_address(reply: &Reply) -> bool {
    #[derive(Deserialize)]
    struct Interfaces {
        result: Vec<Interface>,
    }
    #[derive(Deserialize)]
    struct Interface {
        #[serde(rename = "ip-addresses", default)]
        addresses: Vec<Address>,
    }
    #[derive(Deserialize)]
    struct Address {
        #[serde(rename = "ip-address")]
        ip: IpAddr,
    }

    reply.json::<Data<Interfaces>>().is_some_and(|json| {
        let mut addresses = json.data.result.iter().flat_map(|interface| &interface.addresses);
        !addresses.any(|address| is_usable(&address.ip))
    })
}
