//! Whose session a request carries, and which user a login proves it to be.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderName};

use super::wire::{Api, Document};
use crate::dialect::{Reply, Request};

pub const SESSION_HEADER: HeaderName = HeaderName::from_static("vmware-api-session-id");
const SOAP_COOKIE: &str = "vmware_soap_session";

/// The session that the upstream will go by. One client may send a SOAP and a REST one together.
pub fn of(request: &Request) -> Option<&str> {
    find(Api::of(request), &request.head.headers, COOKIE)
}

/// The session that a login's reply opens, and its user.
pub fn opened(request: &Request, reply: &Reply) -> Option<(String, String)> {
    let api = Api::of(request);
    let given = find(api, &reply.head.headers, SET_COOKIE).map(str::to_owned);
    let (session, user) = match api {
        Api::Vim(encoding) => {
            let document = Document::of_success(encoding, reply)?;
            // vCenter may have set the cookie before the login.
            let session = given.or_else(|| of(request).map(str::to_owned))?;
            (session, document.result()?.get("userName")?.text().into_owned())
        }
        _ if !reply.status().is_success() => return None,
        _ => {
            let body = reply.json::<serde_json::Value>()?;
            let session = body.get("value").unwrap_or(&body).as_str()?.to_owned();
            let basic = request.header(AUTHORIZATION).strip_prefix("Basic ")?;
            let basic = String::from_utf8(BASE64_STANDARD.decode(basic).ok()?).ok()?;
            (session, basic.split_once(':')?.0.to_owned())
        }
    };
    // vCenter answers `user@domain` with `DOMAIN\user`.
    let user = match user.split_once('\\') {
        Some((domain, name)) => format!("{name}@{domain}"),
        None => user,
    };
    Some((session, user.to_lowercase()))
}

fn find(api: Api, headers: &HeaderMap, cookies: HeaderName) -> Option<&str> {
    let header = || headers.get(SESSION_HEADER)?.to_str().ok();
    let cookie = |name: &str| {
        let lines = headers.get_all(&cookies).into_iter().filter_map(|line| line.to_str().ok());
        let mut pairs = lines.flat_map(|line| line.split(';'));
        pairs.find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
    };
    let found = match api {
        Api::Rest | Api::OldRest => header().or_else(|| cookie(SESSION_HEADER.as_str())),
        Api::Vim(super::wire::Encoding::Json) => header().or_else(|| cookie(SOAP_COOKIE)),
        Api::Vim(_) | Api::Transfer => cookie(SOAP_COOKIE),
    };
    // vCenter quotes its cookie, and not every client keeps the quotes.
    found.map(|session| session.trim_matches('"')).filter(|session| !session.is_empty())
}
