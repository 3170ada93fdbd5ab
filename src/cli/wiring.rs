//! Joins a config to the dialects and the certificates. Binds nothing and writes nothing, so
//! `check` finds what `serve` would.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::ServerConfig;
use rustls::pki_types::ServerName;

use super::names::{check_rules, profile, unknown};
use crate::config::{self, Config, ListenerTls, Origin, UpstreamConfig};
use crate::dialect::clients::Clients;
use crate::dialect::{Options, Profile};
use crate::proxy::Connector;
use crate::tls::{self, Trust};

/// An upstream with its files read.
pub struct Wired {
    pub profile: &'static Profile,
    pub options: Options,
    /// One for each URL.
    pub connectors: Vec<Connector>,
    /// The listener's TLS, if it has a certificate of the user's.
    pub own_tls: Option<ServerConfig>,
}

/// Reads a config file, and checks its names against the dialects.
pub fn load(path: &Path) -> anyhow::Result<Config> {
    let load = || Config::load(path).and_then(|config| check_rules(&config, &[]).map(|()| config));
    load().with_context(|| path.display().to_string())
}

pub fn wire(upstream: &UpstreamConfig) -> anyhow::Result<Wired> {
    let wire = || {
        let profile = profile(upstream)?;
        let own_tls = match &upstream.tls {
            ListenerTls::Files { cert_file, key_file } => {
                Some(tls::server_config_from_files(cert_file, key_file)?)
            }
            ListenerTls::Issued { names } => {
                names.iter().try_for_each(|name| server_name(name).map(drop))?;
                None
            }
            ListenerTls::Off => None,
        };
        anyhow::Ok(Wired {
            profile,
            options: options(upstream, profile)?,
            connectors: connectors(upstream, profile)?,
            own_tls,
        })
    };
    wire().with_context(|| format!("upstream `{}`", upstream.name))
}

/// How an API's clients read their environment, if they have variables for its address.
pub fn clients(profile: &Profile) -> Option<&'static Clients> {
    (profile.build)().clients()
}

/// Where a client on this machine reaches a listener.
pub fn reachable(listen: SocketAddr) -> SocketAddr {
    if listen.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, listen.port()).into() } else { listen }
}

impl Wired {
    /// Its URLs, as they will be used.
    pub fn origins(&self) -> String {
        let origins: Vec<_> =
            self.connectors.iter().map(|connector| connector.origin().to_string()).collect();
        origins.join(" or ")
    }
}

fn connectors(upstream: &UpstreamConfig, profile: &Profile) -> anyhow::Result<Vec<Connector>> {
    ensure!(
        upstream.fallbacks.is_empty() || profile.fails_over,
        "`kind: {}` takes one url, as a session at one server may be no good at another",
        profile.kind
    );
    upstream
        .urls()
        .map(|url| connector(upstream, url.clone().without_suffix(profile.api_root)))
        .collect()
}

fn connector(upstream: &UpstreamConfig, origin: Origin) -> anyhow::Result<Connector> {
    if !origin.is_https() {
        ensure!(
            upstream.trust == Trust::System,
            "its url is http, which has no certificate to check: write https://"
        );
        return Ok(Connector::new(origin, None));
    }
    let name = server_name(upstream.server_name.as_deref().unwrap_or(origin.host()))?;
    Ok(Connector::new(origin, Some((Arc::new(tls::client_config(&upstream.trust)?), name))))
}

fn options(upstream: &UpstreamConfig, profile: &Profile) -> Result<Options, config::Error> {
    let names: Vec<_> = profile.switches.iter().map(|switch| switch.name).collect();
    let mut options = Options::default();
    for (name, on) in &upstream.options {
        let switch = profile.switches.iter().find(|switch| switch.name == name.value);
        options.set(switch.ok_or_else(|| unknown("option", name, &names))?, *on);
    }
    Ok(options)
}

fn server_name(name: &str) -> anyhow::Result<ServerName<'static>> {
    let parsed = ServerName::try_from(name.trim_matches(['[', ']']).to_owned()).ok();
    parsed.with_context(|| format!("`{}` is not a host name or an IP address", name.escape_debug()))
}
