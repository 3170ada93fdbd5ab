//! The reply that stops each Kubernetes client and shows it the message.

use bytes::Bytes;
use http::header::WARNING;
use http::{HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use super::address::{Address, Form};
use super::client::Client;
use crate::dialect::message::response;
use crate::dialect::{Cause, Request};

/// Text on which a client takes the object for gone or done, or tries again.
pub const PHRASES: &[&str] = &[
    "not found",
    "could not find the requested resource",
    "already exists",
    "timeout waiting",
    "the object has been modified",
    "etcdserver: leader changed",
];

pub const CODE: StatusCode = StatusCode::REQUEST_TIMEOUT;
pub const REASON: &str = "Timeout";

/// Never a 404, 403 or 405, which end a delete as a success, nor a 410, 429 or 5xx, which are retried.
pub fn reply(request: &Request, cause: Cause, message: &str) -> Response<Bytes> {
    let is_watch = || Address::of(request).is_some_and(|address| address.form == Form::Watch);
    let (code, reason) = match cause {
        Cause::Invalid => (StatusCode::BAD_REQUEST, "BadRequest"),
        // The only error on which Helm's watcher gives up.
        Cause::Cut | Cause::CutAgain if Client::of(request) == Client::Helm && is_watch() => {
            (CODE, "Forbidden")
        }
        _ => (CODE, REASON),
    };
    let mut response = response(code, "application/json", body(code, reason, message).to_string());
    // kubectl prints a warning even where it swallows the error. JSON's quoting is HTTP's, for ASCII.
    if let Ok(warning) = HeaderValue::try_from(format!("299 - {}", Value::from(message))) {
        response.headers_mut().insert(WARNING, warning);
    }
    response
}

pub fn body(code: StatusCode, reason: &str, message: &str) -> Value {
    json!({
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Failure",
        "message": message,
        "reason": reason,
        "code": code.as_u16(),
    })
}
