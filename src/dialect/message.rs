//! Requests and replies as dialects see them.

use bytes::Bytes;
use http::header::{AsHeaderName, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE, USER_AGENT};
use http::{HeaderName, HeaderValue, Method, StatusCode, request, response};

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

impl Request {
    pub fn path(&self) -> &str {
        self.head.uri.path()
    }

    pub fn query(&self) -> &str {
        self.head.uri.query().unwrap_or("")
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
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("")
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
        head.headers = self.head.headers.iter().filter_map(copy).collect();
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

impl From<Reply> for http::Response<Bytes> {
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

    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Option<T> {
        serde_json::from_slice(self.bytes()).ok()
    }
}
