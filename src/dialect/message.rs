//! Requests and replies as dialects see them.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{
    AsHeaderName, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING, UPGRADE, USER_AGENT,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, request, response};
use hyper::ext::ReasonPhrase;

use crate::engine::printable;

const UUID: &[u8] = b"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";

#[derive(Clone, Debug)]
pub struct Request {
    pub head: request::Parts,
    /// `None` while the body is a stream that nobody reads.
    pub body: Option<Bytes>,
}

#[derive(Debug)]
pub struct Reply {
    pub head: response::Parts,
    /// `None` unless the dialect asked for it and it is within the limit.
    pub body: Option<Bytes>,
}

/// A path as it may be shown: a UUID in it can be a session's key or a ticket.
pub fn masked(path: &str) -> String {
    let mut path = path.as_bytes().to_vec();
    let fits =
        |(byte, shape): (&u8, &u8)| byte == shape || (*shape == b'x' && byte.is_ascii_hexdigit());
    for start in 0..path.len() {
        if let Some(part) = path.get_mut(start..start + UUID.len())
            && part.iter().zip(UUID).all(fits)
        {
            part.copy_from_slice(UUID);
        }
    }
    // A console's ticket is a long number in hex.
    let numbers = path.split_mut(|byte| !byte.is_ascii_hexdigit());
    numbers.filter(|digits| digits.len() >= 16).for_each(|digits| digits.fill(b'x'));
    String::from_utf8_lossy(&path).into_owned()
}

/// The first value of this name in a query or a form, decoded.
pub fn form_value<'a>(form: &'a [u8], name: &str) -> Option<Cow<'a, str>> {
    form_urlencoded::parse(form).find(|(key, _)| key == name).map(|(_, value)| value)
}

/// A reply of the proxy's own.
pub fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Puts `message` in the status line, which is all of an error that some clients show.
pub fn with_reason(mut response: Response<Bytes>, message: &str) -> Response<Bytes> {
    if let Ok(reason) = ReasonPhrase::try_from(message.as_bytes()) {
        response.extensions_mut().insert(reason);
    }
    response
}

impl Request {
    pub fn path(&self) -> &str {
        self.head.uri.path()
    }

    pub fn query(&self) -> &str {
        self.head.uri.query().unwrap_or("")
    }

    /// The first value of this name in the query, decoded.
    pub fn parameter(&self, name: &str) -> Option<Cow<'_, str>> {
        form_value(self.query().as_bytes(), name)
    }

    /// The path and the query.
    pub fn target(&self) -> &str {
        self.head.uri.path_and_query().map_or("/", |target| target.as_str())
    }

    pub fn bytes(&self) -> &[u8] {
        self.body.as_deref().unwrap_or_default()
    }

    /// A header's first value, or the empty string.
    pub fn header(&self, name: impl AsHeaderName) -> &str {
        first_value(&self.head.headers, name)
    }

    pub fn user_agent(&self) -> &str {
        self.header(USER_AGENT)
    }

    /// The first word of the user agent, such as `aws-cli/2.17.0`.
    pub fn product(&self) -> &str {
        self.user_agent().split(' ').next().unwrap_or_default()
    }

    pub fn is_read(&self) -> bool {
        matches!(self.head.method, Method::GET | Method::HEAD | Method::OPTIONS)
    }

    pub fn is_upgrade(&self) -> bool {
        self.head.headers.contains_key(UPGRADE)
    }

    /// Replaces the body, and frames it by its length.
    pub fn set_body(&mut self, body: Bytes) {
        self.head.headers.remove(TRANSFER_ENCODING);
        self.head.headers.insert(CONTENT_LENGTH, body.len().into());
        self.body = Some(body);
    }

    /// A copy to keep for long. The original's text is part of its connection's whole read buffer.
    pub fn detached(&self) -> Self {
        let (mut head, ()) = http::Request::new(()).into_parts();
        head.method = self.head.method.clone();
        head.uri = self.target().parse().unwrap_or_default();
        let copy = |(name, value): (&HeaderName, &HeaderValue)| {
            Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
        };
        head.headers.reserve(self.head.headers.keys_len());
        head.headers.extend(self.head.headers.iter().filter_map(copy));
        Self { head, body: self.body.as_deref().map(Bytes::copy_from_slice) }
    }

    /// For messages and logs, so without the query or any UUID, either of which can be a ticket.
    pub fn describe(&self) -> String {
        printable(&format!("{} {}", self.head.method, masked(self.path())), 240)
    }
}

impl From<http::Request<Bytes>> for Request {
    fn from(request: http::Request<Bytes>) -> Self {
        let (head, body) = request.into_parts();
        Self { head, body: Some(body) }
    }
}

impl From<Reply> for Response<Bytes> {
    fn from(reply: Reply) -> Self {
        Self::from_parts(reply.head, reply.body.unwrap_or_default())
    }
}

impl Reply {
    pub fn status(&self) -> StatusCode {
        self.head.status
    }

    pub fn bytes(&self) -> &[u8] {
        self.body.as_deref().unwrap_or_default()
    }

    /// A header's first value, or the empty string.
    pub fn header(&self, name: impl AsHeaderName) -> &str {
        first_value(&self.head.headers, name)
    }

    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Option<T> {
        serde_json::from_slice(self.bytes()).ok()
    }
}

fn first_value(headers: &HeaderMap, name: impl AsHeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("")
}
