//! Where a proxy listens, and the variables that point clients there. `serve` prints them, and
//! `env` gets this from the admin port, so none of it is secret.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::Tunnel;
use crate::dialect::{Endpoint, Profile, Variable};

#[derive(Serialize, Deserialize)]
pub struct Announcement {
    pub trust: Option<TrustFiles>,
    pub upstreams: Vec<Listing>,
    /// The CONNECT listener.
    pub connect: Option<SocketAddr>,
}

/// The files that make clients trust the proxy's own CA.
#[derive(Clone, Serialize, Deserialize)]
pub struct TrustFiles {
    pub ca_file: PathBuf,
    /// With the system's roots.
    pub bundle: PathBuf,
}

/// One upstream.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listing {
    pub name: String,
    pub kind: String,
    /// Where a client on the proxy's machine reaches it. `None` if only tunnels do.
    pub address: Option<SocketAddr>,
    pub tunnel: Tunnel,
    pub certificate: Certificate,
    /// The file that points clients at it, if it lends an identity.
    pub client_file: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Certificate {
    /// By the proxy's own CA.
    Issued,
    Given,
    None,
}

impl TrustFiles {
    pub fn variables(&self) -> [Variable; 2] {
        [("SSL_CERT_FILE", "Go programs"), ("REQUESTS_CA_BUNDLE", "Python programs")].map(
            |(name, clients)| Variable {
                name,
                value: self.bundle.to_string_lossy().into(),
                clients,
            },
        )
    }
}

impl Listing {
    /// What its clients need. `host` replaces that of its address, for clients on another machine.
    pub fn variables(
        &self,
        profile: &Profile,
        host: Option<&str>,
        trust: Option<&TrustFiles>,
    ) -> Vec<Variable> {
        let (dialect, mut variables) = ((profile.build)(), Vec::new());
        if let Some(address) = self.address {
            let ip = address.ip().to_string();
            let own_ca = trust.filter(|_| self.certificate == Certificate::Issued);
            variables = dialect.variables(&Endpoint {
                url: &format!("{}://{}", self.certificate.scheme(), authority(address, host)),
                host: host.map_or(&ip, |host| host.trim_matches(['[', ']'])),
                port: address.port(),
                ca_file: own_ca.map(|trust| &*trust.ca_file),
                client_file: self.client_file.as_deref(),
            });
        }
        variables.extend(trust.iter().flat_map(|trust| dialect.trust_variables(&trust.bundle)));
        variables
    }
}

impl Certificate {
    pub fn scheme(self) -> &'static str {
        if self == Self::None { "http" } else { "https" }
    }
}

/// A listener's address, or its port on `host`.
pub fn authority(address: SocketAddr, host: Option<&str>) -> String {
    host.map_or(address.to_string(), |host| format!("{host}:{}", address.port()))
}

/// What points clients at a CONNECT listener. curl prefers the name in lower case, and Go the other.
pub fn connect_variables(authority: &str) -> [Variable; 2] {
    let variable =
        |name| Variable { name, value: format!("http://{authority}"), clients: "any client" };
    ["HTTPS_PROXY", "https_proxy"].map(variable)
}

/// As a shell takes it.
pub fn export(Variable { name, value, .. }: &Variable) -> String {
    format!("export {name}={}", shlex::try_quote(value).unwrap_or_default())
}
