//! What the proxy knows of each API: how to read its traffic, how to refuse, how to cancel.
//!
//! A dialect does no I/O and reads no clock. For each request it returns an [`Exchange`], a small
//! state machine that the proxy drives. The rules that all APIs share are written once, in
//! [`poll`] and [`mutation`].

mod actions;
mod cancel;
pub mod clients;
mod exchange;
mod failure;
mod guest;
mod jwt;
mod lapsing;
mod message;
pub mod mutation;
mod options;
pub mod poll;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod testing;

mod azure;
mod ec2;
mod http;
mod kubernetes;
mod proxmox;
mod vsphere;

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ::http::{HeaderName, Response};
use bytes::Bytes;

use self::clients::Clients;
pub use self::exchange::{Context, Errand, Exchange, Forward, Intake, Next, Traffic, Transit};
pub use self::failure::{Cause, Failure, Fault, FaultKind};
pub use self::message::{Reply, Request, masked, response, with_reason};
pub use self::options::{Options, Switch};
use crate::engine::{Action, Program};

/// Every dialect. A new API is a folder and a line here.
pub static PROFILES: &[&Profile] = &[
    &proxmox::PROFILE,
    &vsphere::PROFILE,
    &kubernetes::PROFILE,
    &ec2::PROFILE,
    &azure::PROFILE,
    &http::PROFILE,
];

pub trait Dialect: Send + Sync {
    /// Who the request claims to be. `None` where the upstream would not check the claim.
    fn credentials<'r>(&self, request: &'r Request) -> Option<Credentials<'r>>;

    fn program<'r>(&self, _request: &'r Request) -> Program<'r> {
        Program::Unknown
    }

    /// The name and the value of an id that the API carries outside HTTP's headers, if `id_headers`
    /// lists that name.
    fn operation_id(
        &self,
        _request: &Request,
        _id_headers: &[HeaderName],
    ) -> Option<(&'static str, String)> {
        None
    }

    /// Whether the request's signature covers this header, so that it must be sent as it came.
    fn is_signed(&self, _request: &Request, _header: &HeaderName) -> bool {
        false
    }

    /// Whether the request's body is needed to tell what the request is.
    fn intake(&self, _request: &Request) -> Intake {
        Intake::Stream
    }

    fn exchange(self: Arc<Self>, cx: &mut Context<'_>) -> Box<dyn Exchange>;

    /// The reply that stops this client and shows it `message`.
    fn error(&self, request: &Request, cause: Cause, message: &str) -> Response<Bytes>;

    /// What it must remember to resume waits after a restart, if that has changed since the last
    /// call. It holds no credential.
    fn save(&self, _now: Instant) -> Option<String> {
        None
    }

    /// Takes back what `save` gave, whichever release wrote it.
    fn restore(&self, _saved: &str, _now: Instant) {}

    /// The environment that points this API's clients at the proxy.
    fn variables(&self, _endpoint: &Endpoint<'_>) -> Vec<Variable> {
        Vec::new()
    }

    /// What its clients need, beside the usual variables, to trust the CAs in `bundle`.
    fn trust_variables(&self, _bundle: &Path) -> Vec<Variable> {
        Vec::new()
    }

    /// The environment from which this API's clients learn where it is.
    fn clients(&self) -> Option<&'static Clients> {
        None
    }
}

/// The fixed facts of an API.
pub struct Profile {
    /// Its `kind:` in the config.
    pub kind: &'static str,
    pub build: fn() -> Arc<dyn Dialect>,
    pub flag: Option<clients::Flag>,
    /// Every action that a rule can match.
    pub actions: &'static [Action],
    /// What its upstreams take under `options`.
    pub switches: &'static [Switch],
    /// The newest protocol that its clients are offered.
    pub protocol: Protocol,
    /// Whether a session or a task of one server is good at the others, so `url` can be a list.
    pub fails_over: bool,
    /// How long its clients would retry a broken connection. They do not retry the proxy's error, so
    /// within `budgets.outage` it must for them: any read, and a mutation that it has not sent.
    pub patience: Duration,
    /// A path that clients add themselves, and that users may leave on the upstream's URL.
    pub api_root: &'static str,
    /// How long its clients may pause between polls.
    pub silence: Duration,
    /// How long a connection may have been idle and still carry a read.
    pub idle_for_reads: Duration,
    /// The same for a mutation, whose outcome is unknown if the server closes at that moment.
    pub idle_for_mutations: Duration,
    /// Whether the server refuses chunked request bodies.
    pub needs_length: bool,
    pub standing: fn(&Reply) -> Standing,
    /// Text that some client reads as "gone", "done" or "try again". No error may contain it.
    pub phrases: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/2 has no reason phrase, which is all of an error that some clients show.
    Http1,
    Http2,
}

/// What a reply says about the request that got it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The API answered, for better or worse, so it knows who asked.
    Accepted,
    /// Turned away with no sign that the credential is good.
    Rejected,
    /// The API was not reached. Worth retrying for a poll.
    Unavailable,
    /// A hop lost the API's answer. Worth retrying for a poll; a mutation may have run.
    Lost,
    /// Like `Lost`, but so brief that any read is worth retrying.
    Glitch,
}

pub struct Credentials<'r> {
    /// The part that outlasts a renewal, such as the user of a ticket.
    pub identity: Cow<'r, [u8]>,
    pub credential: &'r [u8],
}

/// Where clients reach one listener.
pub struct Endpoint<'a> {
    /// `https://127.0.0.1:8006`
    pub url: &'a str,
    pub host: &'a str,
    pub port: u16,
    /// The proxy's own CA, if the listener uses it.
    pub ca_file: Option<&'a Path>,
    /// The file that points clients at it, if it lends an identity.
    pub client_file: Option<&'a Path>,
}

pub struct Variable {
    pub name: &'static str,
    pub value: String,
    /// The clients that read it.
    pub clients: &'static str,
}

impl Standing {
    /// What a status means anywhere in HTTP.
    pub fn of(reply: &Reply) -> Self {
        match reply.status().as_u16() {
            // A 504 can be a load balancer's, which has not checked the credential.
            504 | 401 | 407 | 301..=303 | 307 | 308 => Self::Rejected,
            502 | 503 => Self::Unavailable,
            _ => Self::Accepted,
        }
    }
}

impl Profile {
    /// The action of this name in any dialect.
    pub fn action(name: &str) -> Action {
        let mut all = PROFILES.iter().flat_map(|profile| profile.actions).copied();
        all.find(|action| action.0 == name).unwrap_or(Action("other"))
    }

    /// Whether its clients themselves retry a 5xx for as long as they wait.
    pub fn has_tireless_clients(&self) -> bool {
        self.patience == Duration::MAX
    }

    pub fn find(kind: &str) -> Option<&'static Self> {
        PROFILES.iter().copied().find(|profile| profile.kind == kind)
    }
}
