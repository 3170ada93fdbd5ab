//! Kubernetes, and Harvester and KubeVirt on top of it. There are no tasks: a change is done when
//! its object shows it.

mod address;
mod client;
mod events;
mod goal;
mod helm;
mod hold;
mod kinds;
mod late;
mod machine;
mod object;
mod protobuf;
mod read;
mod status;
#[cfg(test)]
mod tests;
mod variables;
mod watch;
mod write;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Response;

use self::address::Address;
use self::client::{Client, Spent};
use self::helm::{Releases, TestRuns};
use self::late::LateWatches;
use super::actions::actions;
use super::clients::Clients;
use super::mutation::Mutation;
use super::poll::{self, Read, Unlimited};
use super::{
    Cause, Context, Credentials, Dialect, Endpoint, Exchange, Intake, Profile, Protocol, Request,
    Standing, Switch, Variable,
};
use crate::engine::Program;

actions! {
    CREATE = "create",
    UPDATE = "update",
    SCALE = "scale",
    DELETE = "delete",
    START = "start",
    STOP = "stop",
    RESTART = "restart",
    INSTALL = "install",
    UPGRADE = "upgrade",
    ROLLBACK = "rollback",
    UNINSTALL = "uninstall",
    WAIT = "wait",
    ROLLOUT = "rollout",
}

/// Off, because a held `kubectl rollout status` prints no progress and ignores its own flags.
static HOLD_ROLLOUT_STATUS: Switch = Switch { name: "hold_rollout_status", default: false };

pub static PROFILE: Profile = Profile {
    kind: "kubernetes",
    build: || Arc::new(Kubernetes::default()),
    flag: None,
    actions: ACTIONS,
    switches: std::slice::from_ref(&HOLD_ROLLOUT_STATUS),
    protocol: Protocol::Http2,
    fails_over: true,
    patience: Duration::ZERO,
    api_root: "",
    silence: Duration::from_secs(25),
    // The apiserver closes a connection after 90 s of idleness, and a load balancer sooner.
    idle_for_reads: Duration::from_secs(30),
    idle_for_mutations: Duration::from_secs(2),
    needs_length: false,
    standing: Standing::of,
    phrases: status::PHRASES,
};

#[derive(Default)]
struct Kubernetes {
    releases: Releases,
    tests: TestRuns,
    spent: Spent,
    late: LateWatches,
}

impl Dialect for Kubernetes {
    fn credentials<'r>(&self, request: &'r Request) -> Option<Credentials<'r>> {
        client::credentials(request)
    }

    fn program<'r>(&self, request: &'r Request) -> Program<'r> {
        client::program(request)
    }

    fn intake(&self, request: &Request) -> Intake {
        let tracked = Address::of(request).is_some_and(|address| {
            write::is_step(&address, request) || helm::is_record(&address, request)
        });
        if tracked { Intake::Inspect } else { Intake::Stream }
    }

    fn exchange(self: Arc<Self>, cx: &mut Context<'_>) -> Box<dyn Exchange> {
        let request = cx.request;
        let Some(address) = Address::of(request) else {
            return if request.is_read() {
                poll::read(cx)
            } else {
                Box::new(Mutation::untracked(cx))
            };
        };
        if matches!(address.subresource, Some("proxy" | "log")) {
            return Box::new(Unlimited);
        }
        let for_helm = || (Client::of(request) == Client::Helm).then(|| self.clone());
        if let Some(exchange) = for_helm().and_then(|dialect| helm::exchange(dialect, &address, cx))
        {
            return exchange;
        }
        if request.is_read() {
            read::exchange(self, &address, cx).unwrap_or_else(|| Box::new(Read::new(cx)))
        } else {
            write::exchange(&address, cx).unwrap_or_else(|| Box::new(Mutation::untracked(cx)))
        }
    }

    fn error(&self, request: &Request, cause: Cause, message: &str) -> Response<Bytes> {
        status::reply(request, cause, message)
    }

    fn save(&self, now: Instant) -> Option<String> {
        self.releases.save(now)
    }

    fn restore(&self, saved: &str, now: Instant) {
        self.releases.restore(saved, now);
    }

    fn clients(&self) -> Option<&'static Clients> {
        Some(&variables::CLIENTS)
    }

    fn variables(&self, endpoint: &Endpoint<'_>) -> Vec<Variable> {
        variables::pointing_at(endpoint)
    }
}
