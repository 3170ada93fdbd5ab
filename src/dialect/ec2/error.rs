//! The reply that stops an AWS SDK at once and has it show the message.

use bytes::Bytes;
use http::{Response, StatusCode};

use crate::dialect::Cause;
use crate::dialect::message::response;

/// The Go SDK sends a call again if its error has one of the first two in it, whatever the status
/// and code. Callers read the others as "gone".
pub const PHRASES: &[&str] = &[
    "connection reset",
    "use of closed network connection",
    "NotFound",
    "not found",
    "does not exist",
];

/// The SDKs silently retry a 5xx and the codes of EC2's own timeouts, and lose any other envelope.
pub fn reply(cause: Cause, message: &str) -> Response<Bytes> {
    let body = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<Response><Errors><Error><Code>{}</Code>\
         <Message>{}</Message></Error></Errors><RequestID>deadlined</RequestID></Response>",
        cause.code(),
        quick_xml::escape::escape(message),
    );
    response(StatusCode::BAD_REQUEST, "text/xml;charset=UTF-8", body)
}
