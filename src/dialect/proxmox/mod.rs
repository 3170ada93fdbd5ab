//! Proxmox VE: tasks named by a UPID, and the waits that are not task polls.

mod auth;
mod change;
mod cut;
mod error;
mod force_off;
mod params;
mod repeat;
mod route;
mod step;
mod stop;
#[cfg(test)]
mod tests;
mod upid;
mod variables;
mod waits;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;

use self::repeat::Repeats;
use self::route::{Path, Route};
use self::stop::Stops;
use super::clients::Clients;
use super::mutation::Mutation;
use super::poll::{self, Read};
use super::{
    Cause, Context, Credentials, Dialect, Endpoint, Exchange, Intake, Profile, Protocol, Reply,
    Request, Standing, Variable,
};

pub static PROFILE: Profile = Profile {
    kind: "proxmox",
    build: || Arc::new(Proxmox::default()),
    flag: Some(variables::FLAG),
    actions: step::ACTIONS,
    switches: &[],
    protocol: Protocol::Http1,
    fails_over: true,
    // Telmate tries for 3 s, and then drops a pool from state. proxmoxer waits 5 s for the error.
    patience: Duration::from_secs(4),
    api_root: "/api2/json",
    silence: Duration::from_secs(25),
    // pveproxy closes a connection after 5 s of idleness.
    idle_for_reads: Duration::from_secs(3),
    idle_for_mutations: Duration::ZERO,
    needs_length: true,
    standing,
    phrases: error::PHRASES,
};

#[derive(Default)]
struct Proxmox {
    repeats: Repeats,
    stops: Arc<Stops>,
}

impl Dialect for Proxmox {
    fn credentials<'r>(&self, request: &'r Request) -> Option<Credentials<'r>> {
        Path::needs_login(request).then(|| auth::credentials(request))?
    }

    fn intake(&self, request: &Request) -> Intake {
        if request.path().ends_with("/upload") { Intake::Stream } else { Intake::Inspect }
    }

    fn exchange(self: Arc<Self>, cx: &mut Context<'_>) -> Box<dyn Exchange> {
        let path = Path::of(cx.request);
        match path.route(cx.request) {
            Route::Task(upid) => waits::task(self, upid, cx),
            Route::Status(guest) => {
                self.repeats.forget(guest, cx);
                waits::status(self, guest, cx)
            }
            Route::Agent(guest) => waits::agent(guest, cx),
            Route::Config(guest) => {
                self.repeats.forget(guest, cx);
                poll::read(cx)
            }
            Route::Read => poll::read(cx),
            Route::Stream => Box::new(Read::new(cx)),
            Route::Change(plan) => change::exchange(self, plan, cx),
            Route::Command => Box::new(Mutation::untracked(cx)),
        }
    }

    fn error(&self, request: &Request, _: Cause, message: &str) -> Response<Bytes> {
        error::reply(request, message)
    }

    fn clients(&self) -> Option<&'static Clients> {
        Some(&variables::CLIENTS)
    }

    fn variables(&self, endpoint: &Endpoint<'_>) -> Vec<Variable> {
        variables::pointing_at(endpoint)
    }
}

fn standing(reply: &Reply) -> Standing {
    match reply.status().as_u16() {
        // pveproxy checks the framing before the credential.
        501 | 506 => Standing::Rejected,
        // The 59x come from its hop to pvedaemon or to another node.
        595 => Standing::Unavailable,
        // From a load balancer, 502 and 504 mean the same.
        596..=598 | 502 | 504 => Standing::Lost,
        599 => Standing::Glitch,
        _ => Standing::of(reply),
    }
}
