//! The reply that stops each Proxmox client and shows it the message.

use bytes::Bytes;
use http::{Response, StatusCode};

use super::route::{Path, Route};
use crate::dialect::Request;
use crate::dialect::message::{response, with_reason};

/// Text on which bpg, Telmate or Packer drop a resource from state, report success or resend.
pub const PHRASES: &[&str] = &[
    "does not exist",
    "no such",
    "unrecognized pool",
    "unable to parse",
    "already exists",
    "already running",
    "same storage with same format",
    "refusing to override existing file",
    "got timeout",
    "got no worker upid",
    "is running",
    "not running",
    "configuration file",
    "failed to authenticate",
    "exit code 89",
];

/// Never a 404, which means "gone", nor a 5xx, on which bpg sends its mutation again.
pub fn reply(request: &Request, message: &str) -> Response<Bytes> {
    let status = if request.user_agent().starts_with("go-proxmox/") {
        // It takes a 408 for success.
        StatusCode::INTERNAL_SERVER_ERROR
    } else if request.is_read() && matches!(Path::of(request).route(request), Route::Agent(_)) {
        // bpg polls the agent on through every other status.
        StatusCode::FORBIDDEN
    } else {
        StatusCode::REQUEST_TIMEOUT
    };
    // With `data: null`, go-proxmox under another user agent would see success.
    let body = serde_json::json!({ "data": false, "message": message });
    // Telmate shows only `message`, and the other clients only the reason phrase.
    with_reason(response(status, "application/json;charset=UTF-8", body.to_string()), message)
}
