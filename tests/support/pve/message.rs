//! Requests as pveproxy reads them and replies as it writes them.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::support::wire::{Headers, parse_request};

const COMPRESS_ABOVE: usize = 1024;

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub method: String,
    /// Path and query as they were sent.
    pub target: String,
    pub headers: Headers,
    /// Empty for an upload.
    pub body: Vec<u8>,
}

impl Request {
    pub fn parse(head: &[u8]) -> io::Result<Self> {
        let (method, target, headers) = parse_request(head)?;
        Ok(Self { at: Instant::now(), method, target, headers, body: Vec::new() })
    }

    /// The whole path is decoded before it is split, so `%21` and `!` name the same task.
    pub fn path(&self) -> String {
        let path = self.target.split('?').next().unwrap_or_default();
        percent_decode_str(path).decode_utf8_lossy().into_owned()
    }

    /// A parameter from the body, form or JSON, or from the query.
    pub fn param(&self, name: &str) -> Option<String> {
        if let Ok(json) = serde_json::from_slice::<Value>(&self.body) {
            return json.get(name).map(|value| match value {
                Value::String(text) => text.clone(),
                Value::Bool(flag) => u8::from(*flag).to_string(),
                other => other.to_string(),
            });
        }
        let query = self.target.split_once('?').map_or("", |(_, query)| query);
        let mut pairs =
            form_urlencoded::parse(&self.body).chain(form_urlencoded::parse(query.as_bytes()));
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    pub(super) fn number(&self, name: &str) -> Option<u32> {
        self.param(name)?.parse().ok()
    }
}

pub struct Response {
    pub status: u16,
    pub delay: Duration,
    reason: String,
    headers: Headers,
    body: Option<Vec<u8>>,
}

impl Response {
    /// No body and no length: only the close ends it.
    pub fn bare(status: u16, reason: &str) -> Self {
        let headers = Headers::default();
        Self { status, delay: Duration::ZERO, reason: reason.to_owned(), headers, body: None }
    }

    pub fn data(data: impl Into<Value>) -> Self {
        Self::bare(200, "OK").json(json!({ "data": data.into() }))
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self::bare(status, message).json(json!({ "data": null, "message": format!("{message}\n") }))
    }

    pub fn bad_parameter(name: &str, problem: &str) -> Self {
        let message = "Parameter verification failed.";
        let body = json!({ "data": null, "message": message, "errors": { name: problem } });
        Self::bare(400, message).json(body)
    }

    pub fn unauthorized(message: &str) -> Self {
        Self::error(401, message).after(Duration::from_secs(3))
    }

    pub fn redirect(location: &str) -> Self {
        Self::bare(307, "Temporary Redirect").header("Location", location).json("")
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.set(name, value);
        self
    }

    pub fn json(self, body: impl ToString) -> Self {
        let body = Some(body.to_string().into_bytes());
        Self { body, ..self.header("Content-Type", "application/json;charset=UTF-8") }
    }

    /// The head and the body.
    pub fn encode(self, request: &Request) -> (Vec<u8>, Vec<u8>) {
        let Self { status, reason, mut headers, mut body, .. } = self;
        headers.set("Cache-Control", "max-age=0");
        headers.set("Server", "pve-api-daemon/3.0");
        // As a load balancer would add it, and in a case that no default gives.
        headers.set("x-served-BY", "pve1");
        match status {
            101 => headers.set("Connection", "upgrade"),
            400.. => headers.set("Connection", "close"),
            _ => headers.set("Connection", "Keep-Alive"),
        }
        if let Some(body) = &mut body {
            let accepted = request.headers.get("Accept-Encoding").unwrap_or_default();
            if accepted.contains("gzip") && body.len() > COMPRESS_ABOVE {
                let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                gzip.write_all(body).unwrap();
                *body = gzip.finish().unwrap();
                headers.set("Content-Encoding", "gzip");
            }
            headers.set("Content-Length", body.len());
        }
        (headers.head(&format!("HTTP/1.1 {status} {reason}")), body.unwrap_or_default())
    }
}
