//! Whose ticket or token a request carries.

use std::borrow::Cow;

use http::HeaderName;
use http::header::{AUTHORIZATION, COOKIE};
use percent_encoding::percent_decode;

use crate::dialect::{Credentials, Request};

pub const CSRF: HeaderName = HeaderName::from_static("csrfpreventiontoken");

/// Picks the credential in pveproxy's order, so the identity is the one that it goes on to check.
pub fn credentials(request: &Request) -> Option<Credentials<'_>> {
    let ticket = ticket(request);
    let credential = ticket.or_else(|| value(request, AUTHORIZATION, b"PVEAPIToken"))?;
    let identity = if ticket.is_some() { ticket_user } else { token_id };
    let identity = match memchr::memchr(b'%', credential) {
        None => Cow::Borrowed(identity(credential)?),
        Some(_) => Cow::Owned(identity(&Cow::from(percent_decode(credential)))?.to_vec()),
    };
    Some(Credentials { identity, credential })
}

/// A ticket changes nothing without its CSRF token, which bpg leaves off its reads.
pub fn may_write(request: &Request) -> bool {
    ticket(request).is_none() || request.head.headers.contains_key(CSRF)
}

fn ticket(request: &Request) -> Option<&[u8]> {
    value(request, COOKIE, b"PVEAuthCookie")
        .or_else(|| value(request, AUTHORIZATION, b"PVEAuthCookie"))
}

/// `PVE:user@realm:TIME::SIGNATURE`
fn ticket_user(ticket: &[u8]) -> Option<&[u8]> {
    ticket.split(|&byte| byte == b':').nth(1)
}

/// `user@realm!id=SECRET`
fn token_id(token: &[u8]) -> Option<&[u8]> {
    memchr::memrchr(b'=', token).map(|end| &token[..end])
}

/// What follows `key=` or `key `, at the start of a header or after a space, up to any `;`.
fn value<'r>(request: &'r Request, header: HeaderName, key: &[u8]) -> Option<&'r [u8]> {
    let found = request.head.headers.get_all(header).into_iter().find_map(|header| {
        let text = header.as_bytes();
        let after_spaces = memchr::memchr2_iter(b' ', b'\t', text).map(|space| space + 1);
        std::iter::once(0).chain(after_spaces).find_map(|start| {
            match text[start..].strip_prefix(key)? {
                [b'=' | b' ', rest @ ..] => {
                    Some(&rest[..memchr::memchr(b';', rest).unwrap_or(rest.len())])
                }
                _ => None,
            }
        })
    });
    found.filter(|value| !value.is_empty())
}
