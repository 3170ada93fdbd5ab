//! An API's address as a client's variable gives it, and the same with the proxy in its place.

use std::net::{Ipv6Addr, SocketAddr};

use http::Uri;

use crate::config::Origin;
use crate::dialect::clients::{Client, Form};

/// Never shown, as it may hold a password.
#[derive(Clone, Default)]
pub struct Spelling {
    /// With its `@`, or empty.
    user: String,
    /// What follows the port.
    tail: String,
    host: Host,
}

/// How the user wrote the host.
#[derive(Clone, Copy, Default)]
enum Host {
    #[default]
    NotAtAll,
    Alone,
    WithPort,
}

pub struct Address {
    /// With no path: the client sends that itself.
    pub origin: Origin,
    spelling: Spelling,
}

impl Address {
    /// `read` gives other variables. No error repeats the text.
    pub fn parse(
        form: Form,
        text: &str,
        read: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, &'static str> {
        const INVALID: &str = "it is not an address that the proxy understands";
        let text = text.trim();
        let (scheme, rest) = match (form, text.split_once("://")) {
            (Form::Url, Some(parts)) => parts,
            (_, Some(_)) => return Err(INVALID),
            (_, None) => ("https", text),
        };
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // The password has a slash in it, and what looks like the host is a part of it.
        if tail.contains('@') {
            return Err(INVALID);
        }
        let (user, host) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let mut host = host.parse::<Ipv6Addr>().map_or(host.to_owned(), |ip| format!("[{ip}]"));
        let has_port = host.rsplit(']').next().is_some_and(|end| end.contains(':'));
        if let Form::Host { port, default_port, .. } = form
            && !has_port
        {
            let port = read(port).map_or(Ok(default_port), |port| port.trim().parse());
            host = format!("{host}:{}", port.map_err(|_| "its port is not a number")?);
        }
        let written = if has_port { Host::WithPort } else { Host::Alone };
        let scheme = scheme.to_ascii_lowercase();
        let host = host.strip_suffix(":443").filter(|_| scheme == "https").unwrap_or(&host);
        Ok(Self {
            origin: format!("{scheme}://{}", host.to_ascii_lowercase())
                .parse()
                .map_err(|_| INVALID)?,
            spelling: Spelling { user: user.into(), tail: tail.into(), host: written },
        })
    }

    /// How to write it for a listener in front of `upstream`, if it is within that.
    pub fn within(&self, upstream: &Origin) -> Option<Spelling> {
        let tail = &self.spelling.tail;
        let uri: Uri = format!("{}{}", self.origin, tail.split(['?', '#']).next()?).parse().ok()?;
        let slashed: Uri = format!("{}/", uri.to_string().trim_end_matches('/')).parse().ok()?;
        let prefix = slashed.path().len() - upstream.strip(&slashed)?.as_str().len();
        Some(Spelling { tail: tail.get(prefix..)?.into(), ..self.spelling.clone() })
    }

    /// How to write another upstream's address for the same client.
    pub fn elsewhere(&self, api_root: &str) -> Spelling {
        Spelling { tail: Spelling::plain(api_root).tail, ..self.spelling.clone() }
    }

    pub fn spelling(&self) -> Spelling {
        self.spelling.clone()
    }
}

impl Spelling {
    pub fn plain(api_root: &str) -> Self {
        Self { tail: api_root.into(), ..Self::default() }
    }

    /// The variables that point `client` at a listener.
    pub fn point(&self, client: &Client, at: SocketAddr) -> Vec<(&'static str, String)> {
        let Self { user, tail, host } = self;
        match client.form {
            Form::Url => vec![(client.variable, format!("https://{user}{at}{tail}"))],
            Form::Authority => vec![(client.variable, format!("{user}{at}"))],
            Form::Host { port, takes_port, .. } => {
                let port = (port, at.port().to_string());
                match host {
                    // A playbook that names its own host would still take the port from here.
                    Host::NotAtAll if takes_port => vec![(client.variable, at.to_string())],
                    Host::WithPort => vec![(client.variable, at.to_string()), port],
                    _ => vec![(client.variable, at.ip().to_string()), port],
                }
            }
            Form::Kubeconfig { .. } => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: Form = Form::Host { port: "PORT", default_port: 8006, takes_port: true };

    fn parse(form: Form, text: &str) -> Result<Address, &'static str> {
        Address::parse(form, text, |_| None)
    }

    fn pointed(form: Form, spelling: &Spelling) -> String {
        let variables = spelling.point(&Client::new("ADDRESS", form), ([127, 0, 0, 1], 9).into());
        variables.into_iter().map(|(_, value)| value).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn only_the_host_and_the_port_change() {
        for (form, text, origin, after) in [
            (Form::Url, "https://pve:8006/", "https://pve:8006", "https://127.0.0.1:9/"),
            (Form::Url, "HTTP://Pve/a/api2/json", "http://pve", "https://127.0.0.1:9/a/api2/json"),
            (
                Form::Url,
                "me@sso:p@ss@vc:443/sdk",
                "https://vc",
                "https://me@sso:p@ss@127.0.0.1:9/sdk",
            ),
            (Form::Url, "vc", "https://vc", "https://127.0.0.1:9"),
            (Form::Authority, "vc:8443", "https://vc:8443", "127.0.0.1:9"),
            (HOST, "pve", "https://pve:8006", "127.0.0.1 9"),
            (HOST, "pve:1", "https://pve:1", "127.0.0.1:9 9"),
            (HOST, "fd00::1", "https://[fd00::1]:8006", "127.0.0.1 9"),
        ] {
            let address = parse(form, text).unwrap();
            assert_eq!(address.origin.to_string(), origin, "{text}");
            assert_eq!(pointed(form, &address.spelling), after, "{text}");
        }
    }

    #[test]
    fn what_is_no_address_is_refused() {
        for text in ["ftp://pve", "https://", "me:12/34@vc", "pve:port", "two words"] {
            assert!(parse(Form::Url, text).is_err(), "{text}");
        }
        assert!(parse(HOST, "https://pve").is_err());
        assert!(Address::parse(HOST, "pve", |_| Some("x".into())).is_err());
    }

    #[test]
    fn an_upstream_with_a_path_adds_that_path_itself() {
        let within = |text, upstream: &str| {
            let spelling = parse(Form::Url, text).unwrap().within(&upstream.parse().unwrap());
            spelling.map(|spelling| spelling.tail)
        };
        assert_eq!(within("https://gate/pve/api2/json", "https://gate/pve").unwrap(), "/api2/json");
        assert_eq!(within("https://gate/pve", "https://gate:443/pve").unwrap(), "");
        assert_eq!(within("https://gate/", "https://gate").unwrap(), "/");
        assert_eq!(within("https://gate/pve2", "https://gate/pve"), None);
        assert_eq!(within("https://other/pve", "https://gate/pve"), None);
    }
}
