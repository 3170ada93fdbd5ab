//! The `connect:` block, and the destinations that a CONNECT request can name.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use http::uri::Authority;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::scalar::{Address, OneOrMany, Parsed};

const HTTPS: u16 = 443;

#[derive(Clone, Debug)]
pub struct ConnectConfig {
    pub listen: SocketAddr,
    /// What anyone may reach through an unopened tunnel.
    pub pass_through: Vec<Pattern>,
    /// The proxy password with which any other destination passes too. No config file can set it.
    pub secret: Option<String>,
}

/// What becomes of a tunnel to an upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tunnel {
    /// The proxy ends its TLS, and enforces budgets.
    Open,
    /// Its bytes are copied, and nothing is enforced.
    Pass,
}

/// A host, in lower case, and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    host: String,
    port: u16,
}

/// `HOST`, `HOST:PORT` or either with `*.` in front.
#[derive(Clone, Debug)]
pub enum Pattern {
    Exactly(Destination),
    /// Any name below this one, at any depth.
    Below(Destination),
}

impl ConnectConfig {
    pub fn new(listen: SocketAddr) -> Self {
        Self { listen, pass_through: Vec::new(), secret: None }
    }
}

impl Destination {
    pub fn new(host: &str, port: u16) -> Self {
        Self { host: host.to_ascii_lowercase(), port }
    }

    /// Reads a host and an optional port, with nothing before or after them.
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        let authority: Authority = text.parse().ok()?;
        let port = match text.strip_prefix(authority.host())? {
            "" => default_port,
            rest => rest.strip_prefix(':')?.parse().ok()?,
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._[]:".contains(c);
        let host = authority.host();
        (!host.is_empty() && host.chars().all(is_plain)).then(|| Self::new(host, port))
    }

    /// An IPv6 address has no brackets here.
    pub fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }
}

impl Pattern {
    pub fn matches(&self, destination: &Destination) -> bool {
        match self {
            Self::Exactly(only) => only == destination,
            Self::Below(parent) => {
                let label = destination.host.strip_suffix(&parent.host);
                parent.port == destination.port && label.is_some_and(|label| label.ends_with('.'))
            }
        }
    }
}

/// The error does not repeat the text, which may be a URL with a password.
impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pattern = match text.strip_prefix("*.") {
            Some(parent) => Destination::parse(parent, HTTPS).map(Self::Below),
            None => Destination::parse(text, HTTPS).map(Self::Exactly),
        };
        pattern.ok_or("write a pass-through as HOST, HOST:PORT or *.DOMAIN, with no scheme or path")
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl<'de> Deserialize<'de> for ConnectConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Keys {
            listen: Parsed<Address>,
            pass_through: Option<OneOrMany<Pattern>>,
        }

        struct Form;

        impl<'de> Visitor<'de> for Form {
            type Value = ConnectConfig;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("`127.0.0.1:PORT` or `{ listen: ..., pass_through: [...] }`")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<ConnectConfig, E> {
                text.parse().map(|Address(listen)| ConnectConfig::new(listen)).map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<ConnectConfig, A::Error> {
                let keys = Keys::deserialize(MapAccessDeserializer::new(map))?;
                let pass_through = keys.pass_through.map_or(Vec::new(), |OneOrMany(all)| all);
                Ok(ConnectConfig { pass_through, ..ConnectConfig::new(keys.listen.0.0) })
            }
        }

        deserializer.deserialize_any(Form)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_labels_on_one_port() {
        for (pattern, destination, matches) in [
            ("example.com", "EXAMPLE.com:443", true),
            ("example.com", "example.com:22", false),
            ("example.com", "a.example.com:443", false),
            ("*.example.com", "a.b.example.com:443", true),
            ("*.example.com", "example.com:443", false),
            ("*.example.com", "badexample.com:443", false),
            ("*.example.com", "a.example.com.other.org:443", false),
            ("*.example.com:8200", "a.example.com:443", false),
            ("[::1]:8200", "[::1]:8200", true),
        ] {
            let destination = Destination::parse(destination, 0).unwrap();
            let found = pattern.parse::<Pattern>().unwrap().matches(&destination);
            assert_eq!(found, matches, "{pattern} {destination}");
        }
    }

    #[test]
    fn no_pattern_matches_everything_and_none_is_a_url() {
        for text in
            ["*", "*.", "*:443", "*.*", "", "a*.com", "https://a", "a/b", "a@a", "a:", "a:x"]
        {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }
}
