//! Any HTTP API. With no knowledge of it, only the `read` budget and named operations apply.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Response, StatusCode};

use super::message::response;
use super::mutation::Mutation;
use super::poll::Read;
use super::{
    Cause, Context, Credentials, Dialect, Exchange, Failure, Profile, Protocol, Request, Standing,
};

pub static PROFILE: Profile = Profile {
    kind: "http",
    build: || Arc::new(Http),
    flag: None,
    actions: &[],
    switches: &[],
    protocol: Protocol::Http1,
    fails_over: false,
    patience: Duration::ZERO,
    api_root: "",
    silence: Duration::from_secs(25),
    // Five seconds is the shortest keep-alive among common servers.
    idle_for_reads: Duration::from_secs(3),
    idle_for_mutations: Duration::ZERO,
    needs_length: false,
    standing: Standing::of,
    phrases: &[],
};

struct Http;

impl Dialect for Http {
    fn credentials<'r>(&self, request: &'r Request) -> Option<Credentials<'r>> {
        let credential =
            request.head.headers.get(AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
        Some(Credentials { identity: credential.into(), credential })
    }

    fn exchange(self: Arc<Self>, cx: &mut Context<'_>) -> Box<dyn Exchange> {
        match cx.engine.cut_named(cx.visit, cx.now) {
            Some(expiry) => Box::new(Failure::refused(&expiry, cx.request)),
            None if cx.request.is_read() => Box::new(Read::new(cx)),
            None => Box::new(Mutation::untracked(cx)),
        }
    }

    fn error(&self, _: &Request, cause: Cause, message: &str) -> Response<Bytes> {
        let status = match cause {
            Cause::Cut | Cause::CutAgain | Cause::Refused | Cause::Silence => {
                StatusCode::GATEWAY_TIMEOUT
            }
            Cause::Upstream(_) => StatusCode::BAD_GATEWAY,
            Cause::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
            Cause::Invalid => StatusCode::BAD_REQUEST,
        };
        let problem = serde_json::json!({
            "type": "about:blank",
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "detail": message,
        });
        response(status, "application/problem+json", problem.to_string())
    }
}
