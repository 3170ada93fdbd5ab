//! The reply that stops each of azurerm's pollers, and any other call.

use bytes::Bytes;
use http::{Response, StatusCode};

use crate::dialect::Cause;
use crate::dialect::message::response;

/// Text that callers search an error for, and then drop a resource from state or send it again.
pub const PHRASES: &[&str] = &[
    "NotFound",
    "not found",
    "does not exist",
    "already exists",
    "AnotherOperationInProgress",
    "RetryableError",
    "try again",
    "connection reset",
];

/// Clients retry 408, 424, 429 and every 5xx but 501. A 404 is "gone" to one poller and "not yet" to another, and
/// a 200 that says `Failed` is "still there" to the third.
pub fn reply(cause: Cause, message: &str) -> Response<Bytes> {
    let body = serde_json::json!({ "error": { "code": cause.code(), "message": message } });
    let status = match cause {
        Cause::Cut | Cause::CutAgain | Cause::Refused => StatusCode::BAD_REQUEST,
        // On a 400, some resources drop out of state in a refresh, and some send a mutation again.
        _ => StatusCode::NOT_IMPLEMENTED,
    };
    response(status, "application/json; charset=utf-8", body.to_string())
}
