//! The headers that the proxy reads, adds and removes.

use std::time::Duration;

use http::header::{CONNECTION, COOKIE, HOST, TE, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::dialect::{Cause, Failure};
use crate::engine::{Budget, DurationError, Labels, OperationId};

static OPERATION_ID: HeaderName = HeaderName::from_static("x-operation-id");
static OPERATION_TIMEOUT: HeaderName = HeaderName::from_static("x-operation-timeout");
static OPERATION_DEADLINE: HeaderName = HeaderName::from_static("x-operation-deadline");
static RUN_ID: HeaderName = HeaderName::from_static("x-run-id");
static RUN_TIMEOUT: HeaderName = HeaderName::from_static("x-run-timeout");
static PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");

/// Reads the operation and the run that a request names.
pub fn labels(headers: &HeaderMap, id_headers: &[HeaderName]) -> Result<Labels, Failure> {
    // One pass over the names is cheaper than four look-ups, and most requests have none of these.
    let is_label = |name: &HeaderName| name.as_str().starts_with("x-") || id_headers.contains(name);
    if !headers.keys().any(is_label) {
        return Ok(Labels::default());
    }
    let id_header = id_headers.iter().find(|&name| headers.contains_key(name));
    let labels = Labels {
        operation: id_header.map(|name| parse(headers, name, id)).transpose()?.flatten(),
        operation_budget: parse(headers, &OPERATION_TIMEOUT, budget)?,
        run: parse(headers, &RUN_ID, id)?,
        run_budget: parse(headers, &RUN_TIMEOUT, budget)?,
    };
    if labels.run_budget.is_some() && labels.run.is_none() {
        return Err(malformed(&RUN_TIMEOUT, "it needs an X-Run-Id to name the run"));
    }
    Ok(labels)
}

fn parse<T>(
    headers: &HeaderMap,
    name: &HeaderName,
    read: fn(&[u8]) -> Result<T, String>,
) -> Result<Option<T>, Failure> {
    let mut values = headers.get_all(name).into_iter();
    let Some(first) = values.next() else { return Ok(None) };
    if values.any(|other| other != first) {
        return Err(malformed(name, "it is given twice, with different values"));
    }
    read(first.as_bytes()).map(Some).map_err(|why| malformed(name, &why))
}

/// Reads an id that a dialect has found in the body.
pub fn carried_id(name: &str, value: &str) -> Result<OperationId, Failure> {
    id(value.as_bytes()).map_err(|why| invalid(name, &why))
}

pub fn id(value: &[u8]) -> Result<OperationId, String> {
    OperationId::parse(value)
        .ok_or_else(|| format!("use 1 to {} printable ASCII characters", OperationId::MAX_LENGTH))
}

pub fn budget(value: &[u8]) -> Result<Duration, String> {
    let mut text = String::from_utf8_lossy(value).into_owned();
    if !value.is_empty() && value.iter().all(u8::is_ascii_digit) {
        text.push('s');
    }
    match text.parse() {
        Ok(Budget::Limited(duration)) => Ok(duration),
        // `budgets.max` caps both.
        Ok(Budget::Unlimited) | Err(DurationError::TooLong(_)) => Ok(Duration::MAX),
        Err(error) => Err(error.to_string()),
    }
}

fn malformed(name: &HeaderName, why: &str) -> Failure {
    let words = name.as_str().split('-').map(|word| {
        let (first, rest) = word.split_at(word.len().min(1));
        first.to_uppercase() + rest
    });
    invalid(&words.collect::<Vec<_>>().join("-"), why)
}

fn invalid(name: &str, why: &str) -> Failure {
    Failure::new(Cause::Invalid, format!("the {name} header is malformed: {why}"))
}

pub fn operation(headers: &HeaderMap) -> Option<&str> {
    headers.get(&OPERATION_ID)?.to_str().ok()
}

pub fn set_operation(headers: &mut HeaderMap, id: &OperationId) {
    if let Ok(id) = HeaderValue::from_str(id.as_str()) {
        headers.insert(&OPERATION_ID, id);
    }
}

pub fn set_deadline(headers: &mut HeaderMap, deadline: String) {
    if let Ok(deadline) = HeaderValue::try_from(deadline) {
        headers.insert(&OPERATION_DEADLINE, deadline);
    }
}

/// Marks a reply that the proxy made. `cause` is absent if it is no error.
pub fn set_proxy_status(headers: &mut HeaderMap, cause: Option<Cause>) {
    let error = cause.map(|cause| format!("; error={}", cause.proxy_status())).unwrap_or_default();
    if let Ok(status) = HeaderValue::try_from(format!("deadlined{error}")) {
        headers.insert(&PROXY_STATUS, status);
    }
}

/// Gives an HTTP/2 request the headers that it would have had in HTTP/1.1.
pub fn downgrade(head: &mut http::request::Parts) {
    if let Some(Ok(host)) = head.uri.authority().map(|host| host.as_str().parse()) {
        head.headers.insert(HOST, host);
    }
    let crumbs: Vec<_> = head.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if crumbs.len() > 1
        && let Ok(cookie) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..]))
    {
        head.headers.insert(COOKIE, cookie);
    }
}

/// Removes what was meant for one hop only. An upgrade, and `Transfer-Encoding`, go through.
pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let is_hop = |name: &HeaderName| {
        matches!(
            name.as_str(),
            "connection" | "keep-alive" | "proxy-connection" | "proxy-authorization" | "expect"
        )
    };
    let mut doomed: smallvec::SmallVec<[HeaderName; 4]> =
        headers.keys().filter(|name| is_hop(name)).cloned().collect();
    if doomed.is_empty() {
        return;
    }
    let options = headers.get_all(CONNECTION).into_iter().filter_map(|value| value.to_str().ok());
    let listed = options.flat_map(|options| options.split(',')).map(str::trim);
    let mut upgrade = false;
    for option in listed.filter(|option| !option.eq_ignore_ascii_case("keep-alive")) {
        upgrade |= option.eq_ignore_ascii_case(UPGRADE.as_str());
        let named = headers.keys().filter(|name| name.as_str().eq_ignore_ascii_case(option));
        doomed.extend(named.filter(|&name| ![UPGRADE, TE].contains(name)).cloned());
    }
    for name in doomed {
        headers.remove(name);
    }
    if upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs
            .iter()
            .map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap()))
            .collect()
    }

    #[test]
    fn a_timeout_is_a_duration_or_whole_seconds() {
        for (text, seconds) in [("90", 90), ("90s", 90), ("1h30m", 5400)] {
            let labels = labels(&map(&[("x-operation-timeout", text)]), &[]).unwrap();
            assert_eq!(labels.operation_budget, Some(Duration::from_secs(seconds)));
        }
        for text in ["", "0", "-5", "5M", "soon"] {
            assert!(labels(&map(&[("x-operation-timeout", text)]), &[]).is_err(), "{text}");
        }
    }

    #[test]
    fn only_listed_headers_name_an_operation() {
        let headers = map(&[("x-operation-id", "a"), ("x-request-id", "b")]);
        let id = labels(&headers, &[HeaderName::from_static("x-request-id")]).unwrap().operation;
        assert_eq!(id.unwrap().as_str(), "b");
    }

    #[test]
    fn an_upgrade_survives_and_other_connection_options_do_not() {
        let mut headers = map(&[
            ("connection", "keep-alive, Upgrade, X-Hop"),
            ("upgrade", "websocket"),
            ("x-hop", "1"),
            ("keep-alive", "timeout=5"),
            ("x-end", "2"),
        ]);
        strip_hop_by_hop(&mut headers);
        assert_eq!(
            headers,
            map(&[("connection", "Upgrade"), ("upgrade", "websocket"), ("x-end", "2")])
        );
    }
}
