//! An upstream's URL.

use std::fmt;
use std::str::FromStr;

use http::uri::PathAndQuery;
use http::{HeaderValue, Uri};

use super::Destination;

/// A scheme, a host and a port, and a path that goes before every request's.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    uri: Uri,
    host_header: HeaderValue,
    /// Empty, or with a slash at the start and none at the end.
    prefix: String,
}

impl Origin {
    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    pub fn is_https(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    /// An IPv6 address keeps its brackets.
    pub fn host(&self) -> &str {
        self.uri.host().unwrap_or_default()
    }

    pub fn destination(&self) -> Destination {
        Destination::new(self.host(), port(&self.uri))
    }

    /// The port that a `Host` with none means.
    pub fn default_port(&self) -> u16 {
        default_port(&self.uri)
    }

    pub fn host_header(&self) -> &HeaderValue {
        &self.host_header
    }

    /// Drops a path that the clients will add themselves.
    #[must_use]
    pub fn without_suffix(mut self, suffix: &str) -> Self {
        self.prefix.truncate(self.prefix.strip_suffix(suffix).unwrap_or(&self.prefix).len());
        self
    }

    /// What to ask the upstream for when a client asks for `target`.
    pub fn target(&self, target: &PathAndQuery) -> Uri {
        let prefixed =
            (!self.prefix.is_empty()).then(|| format!("{}{target}", self.prefix).parse().ok());
        prefixed.flatten().unwrap_or_else(|| target.clone().into())
    }

    /// The reverse of [`Origin::target`], if `uri` is within this origin.
    pub fn strip(&self, uri: &Uri) -> Option<PathAndQuery> {
        let same = uri.scheme() == self.uri.scheme()
            && uri.host()?.eq_ignore_ascii_case(self.host())
            && port(uri) == port(&self.uri);
        self.strip_path(uri.path_and_query().filter(|_| same)?)
    }

    /// The same, whatever the scheme, host and port.
    pub fn strip_path(&self, target: &PathAndQuery) -> Option<PathAndQuery> {
        let rest = target.as_str().strip_prefix(&self.prefix)?;
        let path = percent_encoding::percent_decode_str(target.path()).decode_utf8_lossy();
        let climbs = !self.prefix.is_empty() && path.split('/').any(|segment| segment == "..");
        (rest.starts_with('/') && !climbs).then(|| rest.parse().ok())?
    }
}

fn port(uri: &Uri) -> u16 {
    uri.port_u16().unwrap_or(default_port(uri))
}

fn default_port(uri: &Uri) -> u16 {
    if uri.scheme_str() == Some("https") { 443 } else { 80 }
}

/// The errors do not repeat the text, which may hold a password.
impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str =
            "write the url as https://HOST:PORT, such as https://pve.example.com:8006";
        let uri: Uri = text.trim().parse().map_err(|_| FORM)?;
        let authority = uri
            .authority()
            .filter(|_| matches!(uri.scheme_str(), Some("http" | "https")))
            .ok_or(FORM)?;
        if authority.as_str().contains('@') {
            return Err(
                "the url must not hold a user or a password: each client sends its own credentials",
            );
        }
        let bad_port = authority.port_u16().is_none() && authority.as_str() != authority.host();
        if bad_port || authority.host().is_empty() || uri.query().is_some() {
            return Err(FORM);
        }
        let host_header = HeaderValue::from_str(authority.as_str()).map_err(|_| FORM)?;
        Ok(Self { host_header, prefix: uri.path().trim_end_matches('/').to_owned(), uri })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let authority = self.uri.authority().map_or("", |authority| authority.as_str());
        write!(f, "{}://{authority}{}", self.uri.scheme_str().unwrap_or_default(), self.prefix)
    }
}
