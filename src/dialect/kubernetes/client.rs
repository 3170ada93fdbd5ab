//! Who sent a request: which identity, which program and which process.

use std::time::Instant;

use http::HeaderName;
use http::header::AUTHORIZATION;
use parking_lot::Mutex;

use crate::dialect::lapsing::Lapsing;
use crate::dialect::{Context, Credentials, Failure, Request, jwt};
use crate::engine::{Digest, FORGET_AFTER, Program};

static SESSION: HeaderName = HeaderName::from_static("kubectl-session");
static COMMAND: HeaderName = HeaderName::from_static("kubectl-command");
static IMPERSONATE_USER: HeaderName = HeaderName::from_static("impersonate-user");

/// The clients that need something of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    KubectlDelete,
    KubectlWait,
    KubectlRolloutStatus,
    KubectlRolloutUndo,
    Helm,
    /// Terraform's `kubernetes_manifest`. The provider's other resources send `HashiCorp/1.0`.
    Manifest,
    Other,
}

/// The kubectl processes that have been cut. They ask again, and must not get a new budget.
#[derive(Default)]
pub struct Spent(Mutex<Lapsing<Failure>>);

impl Client {
    pub fn of(request: &Request) -> Self {
        match (command(request), request.user_agent()) {
            (Some("kubectl delete"), _) => Self::KubectlDelete,
            (Some("kubectl wait"), _) => Self::KubectlWait,
            (Some("kubectl rollout status"), _) => Self::KubectlRolloutStatus,
            (Some("kubectl rollout undo"), _) => Self::KubectlRolloutUndo,
            (_, agent) if agent.starts_with("Helm/") => Self::Helm,
            (_, agent) if agent.starts_with("terraform-provider-kubernetes") => Self::Manifest,
            _ => Self::Other,
        }
    }
}

impl Spent {
    pub fn remember(&self, failure: &Failure, cx: &Context<'_>) {
        if let Some(process) = process(cx) {
            self.0.lock().insert(process, failure.again(), until(cx), cx.now);
        }
    }

    pub fn failure(&self, cx: &Context<'_>) -> Option<Failure> {
        let process = process(cx).filter(|_| !cx.engine.is_observing())?;
        self.0.lock().renew(process, until(cx), cx.now).cloned()
    }
}

pub fn program(request: &Request) -> Program<'_> {
    session(request).map_or(Program::Named(request.user_agent()), Program::Process)
}

pub fn credentials(request: &Request) -> Option<Credentials<'_>> {
    let credential = request.head.headers.get(AUTHORIZATION)?.as_bytes();
    let mut identity = jwt::identity(credential);
    if let Some(user) = request.head.headers.get(&IMPERSONATE_USER) {
        identity.to_mut().extend([b"\n", user.as_bytes()].concat());
    }
    Some(Credentials { identity, credential })
}

/// Such as `kubectl rollout undo`, without its flags.
fn command(request: &Request) -> Option<&str> {
    session(request).map(|_| request.header(&COMMAND))
}

fn session(request: &Request) -> Option<&str> {
    Some(request.header(&SESSION)).filter(|session| !session.is_empty())
}

fn process(cx: &Context<'_>) -> Option<Digest> {
    Some(cx.visit.scope().caller().with(&[session(cx.request)?.as_bytes()]))
}

fn until(cx: &Context<'_>) -> Instant {
    cx.now + FORGET_AFTER
}
