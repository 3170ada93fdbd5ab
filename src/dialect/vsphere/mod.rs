//! vSphere: SOAP and VI/JSON, where a wait is a long poll that names only its collector, and REST.

mod actions;
mod activity;
mod blocking;
mod change;
mod customization;
mod error;
mod fate;
mod guest;
mod logins;
mod placement;
mod polls;
mod read;
mod rest;
mod saved;
mod session;
mod spec;
mod state;
#[cfg(test)]
mod tests;
mod upkeep;
mod variables;
mod wait;
mod wire;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderName, Response};
use memchr::memmem;
use parking_lot::Mutex;

use self::blocking::Blocking;
use self::change::Method;
use self::logins::Logins;
use self::read::PlainRead;
use self::upkeep::{Chore, Upkeep};
use self::wait::LongPoll;
use self::wire::{Api, Call};
use super::clients::Clients;
use super::mutation::Mutation;
use super::poll::Read;
use super::{
    Cause, Context, Credentials, Dialect, Endpoint, Exchange, Intake, Profile, Protocol, Reply,
    Request, Standing, Switch, Traffic, Variable,
};
use crate::engine::{Digest, Program};

/// Whether a customization's result is delivered to a client that has missed it.
const HEAL: Switch = Switch { name: "heal", default: true };

pub static PROFILE: Profile = Profile {
    kind: "vsphere",
    build: || Arc::new(Vsphere::new()),
    flag: Some(variables::FLAG),
    actions: actions::ACTIONS,
    switches: &[HEAL],
    protocol: Protocol::Http1,
    patience: Duration::ZERO,
    api_root: "/sdk",
    // Ansible backs off to 64 s between polls.
    silence: Duration::from_secs(90),
    idle_for_reads: Duration::from_secs(15),
    // Long enough for the calls of one wait to share a connection, and far below any idle limit.
    idle_for_mutations: Duration::from_secs(1),
    needs_length: false,
    fails_over: false,
    standing,
    phrases: error::PHRASES,
};

struct Vsphere {
    logins: Mutex<Logins>,
}

impl Vsphere {
    fn new() -> Self {
        let random = RandomState::new();
        let secret = [0, 1].map(|half| random.hash_one(half).to_le_bytes());
        Self { logins: Mutex::new(Logins::new(Digest::PUBLIC.with(&[&secret[0], &secret[1]]))) }
    }

    fn method(
        self: Arc<Self>,
        login: Option<Digest>,
        call: Call,
        cx: &mut Context<'_>,
    ) -> Box<dyn Exchange> {
        let call = match Chore::of(call) {
            Ok(chore) => return Upkeep::boxed(self, login, chore, cx),
            Err(call) => call,
        };
        if let Some(action) = actions::of_method(&call.method) {
            return Method::boxed(self, login, (call, action), cx);
        }
        match &*call.method {
            "WaitForUpdatesEx" | "WaitForUpdates" | "CheckForUpdates" => {
                LongPoll::boxed(self, login, call, cx)
            }
            // One failure ends govmomi's keep-alive loop for good, so it is never a wait.
            "CurrentTime" | "SessionIsActive" => Box::new(Read::new(cx)),
            method if actions::is_read(method) => polls::recognize(&self, login, &call, cx)
                .unwrap_or_else(|| Box::new(PlainRead::new(call.this, Traffic::Read, cx))),
            method if actions::turns_page(method) => {
                Box::new(PlainRead::new(call.this, Traffic::Mutation, cx))
            }
            _ => Blocking::boxed(call.this, cx),
        }
    }
}

impl Dialect for Vsphere {
    fn credentials<'r>(&self, request: &'r Request) -> Option<Credentials<'r>> {
        let session = session::of(request)?;
        let identity = self.logins.lock().identity(session).to_bytes().to_vec();
        Some(Credentials { identity: identity.into(), credential: session.as_bytes() })
    }

    /// A user's logins share runs and named operations, but none continues another's change.
    fn program<'r>(&self, request: &'r Request) -> Program<'r> {
        session::of(request).map_or(Program::Unknown, Program::Named)
    }

    fn operation_id(
        &self,
        request: &Request,
        id_headers: &[HeaderName],
    ) -> Option<(&'static str, String)> {
        id_headers.iter().find(|&name| name == "operationid")?;
        Some(("operationID", wire::operation_id(request.bytes())?))
    }

    fn intake(&self, request: &Request) -> Intake {
        if Api::of(request) == Api::Transfer { Intake::Stream } else { Intake::Inspect }
    }

    fn exchange(self: Arc<Self>, cx: &mut Context<'_>) -> Box<dyn Exchange> {
        let login = session::of(cx.request).map(|session| {
            let mut logins = self.logins.lock();
            let key = logins.key(session);
            logins.find(key, cx.now);
            key
        });
        let call = match Api::of(cx.request) {
            Api::Vim(encoding) => Call::of(encoding, cx.request),
            Api::Rest | Api::OldRest => return rest::exchange(self, login, cx),
            Api::Transfer => None,
        };
        match call {
            Some(call) => self.method(login, call, cx),
            None if cx.request.is_read() => Box::new(Read::new(cx)),
            None => Box::new(Mutation::untracked(cx)),
        }
    }

    fn error(&self, request: &Request, cause: Cause, message: &str) -> Response<Bytes> {
        error::reply(request, cause, message)
    }

    fn save(&self, now: Instant) -> Option<String> {
        let mut logins = self.logins.lock();
        logins.take_changed(now).then(|| saved::save(&logins, now))?
    }

    fn restore(&self, saved: &str, now: Instant) {
        if let Some(logins) = saved::restore(saved, now) {
            *self.logins.lock() = logins;
        }
    }

    fn clients(&self) -> Option<&'static Clients> {
        Some(&variables::CLIENTS)
    }

    fn variables(&self, endpoint: &Endpoint<'_>) -> Vec<Variable> {
        variables::pointing_at(endpoint)
    }
}

fn standing(reply: &Reply) -> Standing {
    let is_known = |body: &Bytes| memmem::find(body, b"NotAuthenticated").is_none();
    match reply.status().as_u16() {
        // Every fault is a 500, the one for a bad session included.
        500 if !reply.body.as_ref().is_some_and(is_known) => Standing::Rejected,
        // On these, govc and pyVmomi's session stub send a mutation again.
        502 | 504 => Standing::Lost,
        _ => Standing::of(reply),
    }
}
