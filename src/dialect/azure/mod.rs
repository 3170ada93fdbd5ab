//! Azure Resource Manager: long-running operations, and throttling that outlasts a budget.

mod address;
mod change;
mod error;
mod status;
#[cfg(test)]
mod tests;
mod throttle;
mod waits;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, RETRY_AFTER};
use http::{Response, StatusCode};

use self::change::Stops;
use self::waits::Aliases;
use super::clients::{Flag, Takes};
use super::{
    Cause, Context, Credentials, Dialect, Exchange, Profile, Protocol, Reply, Request, Standing,
    jwt,
};
use crate::engine::Program;

pub static PROFILE: Profile = Profile {
    kind: "azure",
    build: || Arc::new(Azure::default()),
    flag: Some(Flag {
        help: "Azure Resource Manager, through HTTPS_PROXY",
        takes: Takes::Nothing { url: "https://management.azure.com" },
    }),
    actions: change::ACTIONS,
    switches: &[],
    protocol: Protocol::Http1,
    fails_over: false,
    patience: Duration::MAX,
    api_root: "",
    // Azure's own SDKs poll every 30 s, and some services ask for 60 s.
    silence: Duration::from_secs(90),
    idle_for_reads: Duration::from_secs(15),
    idle_for_mutations: Duration::ZERO,
    needs_length: false,
    standing,
    phrases: error::PHRASES,
};

#[derive(Default)]
struct Azure {
    aliases: Aliases,
    stops: Stops,
}

impl Dialect for Azure {
    fn credentials<'r>(&self, request: &'r Request) -> Option<Credentials<'r>> {
        let credential = request.head.headers.get(AUTHORIZATION)?.as_bytes();
        Some(Credentials { identity: jwt::identity(credential), credential })
    }

    /// azurerm has one correlation id for each process, which tells a plan from the apply before it.
    fn program<'r>(&self, request: &'r Request) -> Program<'r> {
        let id = request.header("x-ms-correlation-request-id");
        let per_process =
            !id.is_empty() && request.user_agent().contains("terraform-provider-azurerm");
        Program::Named(if per_process { id } else { request.product() })
    }

    fn exchange(self: Arc<Self>, cx: &mut Context<'_>) -> Box<dyn Exchange> {
        if cx.request.is_read() { waits::exchange(self, cx) } else { change::exchange(self, cx) }
    }

    fn error(&self, _: &Request, cause: Cause, message: &str) -> Response<Bytes> {
        error::reply(cause, message)
    }
}

fn standing(reply: &Reply) -> Standing {
    match reply.status() {
        // It names a pause, which the client keeps and the proxy's own retries would not.
        StatusCode::SERVICE_UNAVAILABLE if reply.head.headers.contains_key(RETRY_AFTER) => {
            Standing::Rejected
        }
        _ => Standing::of(reply),
    }
}
