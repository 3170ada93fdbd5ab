//! Where a `Location` leads.

use http::header::LOCATION;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Uri};
use iri_string::types::{UriAbsoluteStr, UriReferenceStr};

use crate::config::Origin;

#[derive(Debug, PartialEq, Eq)]
pub enum Destination {
    /// This path and query, as a client of the proxy would ask for it.
    Within(PathAndQuery),
    /// The upstream's own host, but by https. A client sent there would bypass its deadlines.
    Secure,
    Elsewhere,
}

/// Resolves the `Location` of the reply to a request for `path`.
pub fn destination(headers: &HeaderMap, origin: &Origin, path: &str) -> Option<Destination> {
    let location = UriReferenceStr::new(headers.get(LOCATION)?.to_str().ok()?).ok()?;
    let base = format!("{origin}{path}");
    let uri: Uri =
        location.resolve_against(UriAbsoluteStr::new(&base).ok()?).to_string().parse().ok()?;
    if let Some(target) = origin.strip(&uri) {
        return Some(Destination::Within(target));
    }
    let secure = !origin.is_https()
        && uri.scheme_str() == Some("https")
        && uri.host().is_some_and(|host| host.eq_ignore_ascii_case(origin.host()));
    Some(if secure { Destination::Secure } else { Destination::Elsewhere })
}

/// Makes a `Location` within the upstream lead to the proxy, which the client knows as `proxy`.
pub fn point_at_proxy(
    headers: &mut HeaderMap,
    origin: &Origin,
    path: &str,
    proxy: impl FnOnce() -> String,
) {
    let Some(Destination::Within(target)) = destination(headers, origin, path) else { return };
    if headers.get(LOCATION).is_some_and(|location| location != target.as_str())
        && let Ok(location) = HeaderValue::try_from(format!("{}{target}", proxy()))
    {
        headers.insert(LOCATION, location);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lead(origin: &str, location: &str) -> Option<Destination> {
        let headers = HeaderMap::from_iter([(LOCATION, location.parse().unwrap())]);
        destination(&headers, &origin.parse().unwrap(), "/a/b")
    }

    #[test]
    fn only_the_same_scheme_host_port_and_prefix_are_within() {
        let within = |target: &str| Some(Destination::Within(target.parse().unwrap()));
        assert_eq!(lead("https://pve:8006", "c?x=1"), within("/a/c?x=1"));
        assert_eq!(lead("https://pve", "https://PVE:443/c"), within("/c"));
        assert_eq!(lead("https://pve/base", "/base/c"), within("/c"));
        for location in [
            "https://pve:8007/base/c",
            "//other/base/c",
            "http://pve:8006/base/c",
            "/basement",
            "../../x",
            "/base/%2e%2e%2fx",
        ] {
            assert_eq!(
                lead("https://pve:8006/base", location),
                Some(Destination::Elsewhere),
                "{location}"
            );
        }
        assert_eq!(lead("http://pve:8006", "https://pve:8006/a/b"), Some(Destination::Secure));
    }
}
