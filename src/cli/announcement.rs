//! What a running proxy tells `deadlined env` about its listeners. None of it is secret.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::listeners::{Listeners, Trust};
use super::wiring;
use crate::config::{Config, ListenerTls, Tunnel};
use crate::state::StateDir;

#[derive(Serialize, Deserialize)]
pub struct Announcement {
    pub trust: Option<Trust>,
    pub upstreams: Vec<Upstream>,
    /// The CONNECT listener.
    pub connect: Option<SocketAddr>,
}

#[derive(Serialize, Deserialize)]
pub struct Upstream {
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

impl Announcement {
    /// As JSON. `config` is the one that `listeners` have in force.
    pub fn text(config: &Config, listeners: &Listeners, files: &StateDir) -> String {
        let notices = listeners.notices();
        let upstreams = config.upstreams.iter().zip(&notices).map(|(upstream, notice)| Upstream {
            name: upstream.name.to_string(),
            kind: upstream.kind.value.clone(),
            address: notice.address,
            tunnel: upstream.tunnel,
            certificate: match upstream.tls {
                ListenerTls::Issued { .. } => Certificate::Issued,
                ListenerTls::Files { .. } => Certificate::Given,
                ListenerTls::Off => Certificate::None,
            },
            client_file: notice.client_file.as_ref().map(|(name, _)| files.path(name)),
        });
        let announcement = Self {
            trust: listeners.trust().cloned(),
            upstreams: upstreams.collect(),
            connect: listeners.gateway().map(wiring::reachable),
        };
        // It fails only on a path that is not UTF-8, which no variable could carry either.
        serde_json::to_string(&announcement).unwrap_or_default() + "\n"
    }
}
