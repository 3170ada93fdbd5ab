//! The fuzzer's input as a conversation. It is text, so that seeds and findings can be read.
//!
//! Each step begins with `@` at the start of a line, then a sign and the digit of a connection:
//!
//! | Step | Meaning |
//! |---|---|
//! | `@>0 METHOD TARGET`, headers, an empty line, a body | a request, after hanging up on any other |
//! | `@<0 STATUS`, likewise | the upstream's reply |
//! | `@?0 STATUS`, likewise | its reply to a look-up |
//! | `@+0 BYTES` | a piece of a streamed reply |
//! | `@!0` | the upstream's connection breaks, or its stream ends |
//! | `@t0 SECONDS` | time passes |

use std::str::from_utf8;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::{Reply, Request};

pub enum Step {
    Request(Request),
    Reply(Reply),
    LookedUp(Reply),
    Chunk(Bytes),
    Break,
    Sleep(u16),
}

/// The steps that make sense, each with its connection.
pub fn parse(script: &[u8]) -> impl Iterator<Item = (usize, Step)> {
    let mut rest = Some(script);
    let records = std::iter::from_fn(move || {
        let (record, after) = split(rest?, b"\n@");
        rest = after;
        Some(record)
    });
    records.skip(1).filter_map(step)
}

fn step(record: &[u8]) -> Option<(usize, Step)> {
    let [sign, connection, rest @ ..] = record else { return None };
    let rest = rest.get(1..).unwrap_or_default();
    let step = match sign {
        b'>' => Step::Request(request(rest)?),
        b'<' => Step::Reply(reply(rest)?),
        b'?' => Step::LookedUp(reply(rest)?),
        b'+' => Step::Chunk(Bytes::copy_from_slice(rest)),
        b'!' => Step::Break,
        b't' => Step::Sleep(from_utf8(rest).ok()?.trim().parse().ok()?),
        _ => return None,
    };
    Some((usize::from(*connection), step))
}

fn request(text: &[u8]) -> Option<Request> {
    let (line, headers, body) = message(text);
    let (method, target) = split(line, b" ");
    let mut request = http::Request::builder().method(method).uri(target?).body(body).ok()?;
    *request.headers_mut() = headers;
    Some(request.into())
}

fn reply(text: &[u8]) -> Option<Reply> {
    let (status, headers, body) = message(text);
    let (mut head, ()) = http::Response::builder().status(status).body(()).ok()?.into_parts();
    head.headers = headers;
    Some(Reply { head, body: Some(body) })
}

fn message(text: &[u8]) -> (&[u8], HeaderMap, Bytes) {
    let (head, body) = split(text, b"\n\n");
    let mut lines = head.split(|&byte| byte == b'\n');
    let first = lines.next().unwrap_or_default();
    let header = |line| {
        let (name, value) = split(line, b": ");
        HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value?).ok())
    };
    (first, lines.filter_map(header).collect(), Bytes::copy_from_slice(body.unwrap_or_default()))
}

fn split<'a>(text: &'a [u8], separator: &[u8]) -> (&'a [u8], Option<&'a [u8]>) {
    match memchr::memmem::find(text, separator) {
        Some(at) => (&text[..at], Some(&text[at + separator.len()..])),
        None => (text, None),
    }
}
