//! Amazon EC2: changes to instances, and the reads that wait for their state.

mod capacity;
mod change;
mod error;
mod instances;
mod query;
mod region;
mod signature;
#[cfg(test)]
mod tests;
mod waits;
mod xml;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, Response, StatusCode};

use self::capacity::Shortages;
use self::query::{Query, Route};
use super::mutation::Mutation;
use super::{
    Cause, Context, Credentials, Dialect, Exchange, Intake, Profile, Protocol, Reply, Request,
    Standing, Variable,
};
use crate::engine::Program;

pub static PROFILE: Profile = Profile {
    kind: "ec2",
    build: || Arc::new(Ec2::default()),
    flag: Some(region::FLAG),
    actions: change::ACTIONS,
    switches: &[],
    protocol: Protocol::Http1,
    fails_over: false,
    patience: Duration::MAX,
    api_root: "",
    silence: Duration::from_secs(25),
    idle_for_reads: Duration::from_secs(15),
    idle_for_mutations: Duration::ZERO,
    needs_length: false,
    standing,
    phrases: error::PHRASES,
};

/// How the codes begin of errors that concern the account, and so follow the check of the signature.
const AFTER_SIGNATURE: &[&str] =
    &["InvalidInstance", "InvalidParameter", "Incorrect", "Insufficient", "RequestLimitExceeded"];

#[derive(Default)]
struct Ec2 {
    shortages: Shortages,
}

impl Dialect for Ec2 {
    fn credentials<'r>(&self, request: &'r Request) -> Option<Credentials<'r>> {
        signature::credentials(request)
    }

    fn program<'r>(&self, request: &'r Request) -> Program<'r> {
        // The rest of an SDK's user agent changes from call to call.
        Program::Named(request.product())
    }

    fn is_signed(&self, request: &Request, header: &HeaderName) -> bool {
        signature::covers(request, header)
    }

    fn intake(&self, _: &Request) -> Intake {
        Intake::Inspect
    }

    fn exchange(self: Arc<Self>, cx: &mut Context<'_>) -> Box<dyn Exchange> {
        let query = Query::of(cx.request);
        match query.route() {
            Route::Change(verb) => change::exchange(self, verb, &query, cx),
            Route::State(instances) => waits::state(instances, &query, cx),
            Route::Read => waits::read(&query, cx),
            Route::Command => Box::new(Mutation::untracked(cx)),
        }
    }

    fn error(&self, _: &Request, cause: Cause, message: &str) -> Response<Bytes> {
        error::reply(cause, message)
    }

    fn trust_variables(&self, bundle: &Path) -> Vec<Variable> {
        vec![Variable::new("AWS_CA_BUNDLE", bundle.display(), "AWS's SDKs")]
    }
}

fn standing(reply: &Reply) -> Standing {
    let is_known = |code: String| AFTER_SIGNATURE.iter().any(|start| code.starts_with(start));
    match reply.status() {
        status if status.is_success() => Standing::Accepted,
        // Throttling is a 503 too. The client must get it, and back off as its SDK sees fit.
        _ if xml::error_code(reply.bytes()).is_some_and(is_known) => Standing::Accepted,
        StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE => Standing::Unavailable,
        _ => Standing::Rejected,
    }
}
