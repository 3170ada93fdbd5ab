//! The reply that stops each vSphere client and shows it the message.

use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::json;

use super::wire::Api;
use crate::dialect::message::{response, with_reason};
use crate::dialect::{Cause, Request};

/// Text on which the Terraform provider drops a resource from state, goes on or tries again.
pub const PHRASES: &[&str] = &[
    "not found",
    "not_found",
    "not be found",
    "no snapshots for this VM",
    "snapshot \"",
    "is not connectable",
];

pub fn reply(request: &Request, cause: Cause, message: &str) -> Response<Bytes> {
    // Never a 401, on which clients log in again, nor a 404, nor the 502 that govc retries.
    let (status, error) = match cause {
        Cause::Cut | Cause::CutAgain | Cause::Refused | Cause::Silence => {
            (StatusCode::GATEWAY_TIMEOUT, "timed_out")
        }
        Cause::Upstream(_) | Cause::Overloaded => {
            (StatusCode::INTERNAL_SERVER_ERROR, "internal_server_error")
        }
        Cause::Invalid => (StatusCode::BAD_REQUEST, "invalid_request"),
    };
    let messages = json!([{ "id": "deadlined", "default_message": message, "args": [] }]);
    let json = |body: serde_json::Value| ("application/json", body.to_string());
    let (content_type, body) = match Api::of(request) {
        Api::Vim(encoding) => return encoding.fault(message),
        Api::Rest => json(json!({ "error_type": error.to_uppercase(), "messages": messages })),
        Api::OldRest => json(json!({
            "type": format!("com.vmware.vapi.std.errors.{error}"),
            "value": { "messages": messages },
        })),
        Api::Transfer => ("text/plain", format!("{message}\n")),
    };
    // Outside SOAP, govmomi shows only the status line.
    with_reason(response(status, content_type, body), message)
}
