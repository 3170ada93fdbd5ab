//! What the environment says about trust, and how the command's environment differs from it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustls::pki_types::CertificateDer;

use super::discovery::{Discovery, Route, Way, sole_of_kind};
use super::{say, tunnels};
use crate::cli::announcement::TrustFiles;
use crate::cli::server::{Front, Listeners};
use crate::cli::wiring;
use crate::config::{self, Config, UpstreamConfig};
use crate::dialect::clients::{Client, Form};
use crate::dialect::{PROFILES, Profile, Variable};
use crate::state::{Readers, StateDir};
use crate::tls::{self, Trust};

/// Python's requests reads the first that is set, and neither is any one API's.
const BUNDLES: [&str; 2] = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
const FORWARD_PROXIES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];

/// The variables to set for the command.
pub type Changes = BTreeMap<&'static str, OsString>;

/// To clients, an empty variable is one that is not set.
pub fn read(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// CI systems set variables with no shell to expand the `~`, and Terraform does it for them.
pub fn expand(path: PathBuf) -> PathBuf {
    config::resolve_path(Path::new(""), &path)
}

/// What the client would have checked the upstream's certificate against.
pub fn trust(client: &Client) -> Result<Trust, String> {
    if client.check.is_off(read) {
        return Ok(Trust::Insecure);
    }
    let first = client.ca_files.iter().find(|name| read(name).is_some());
    first.map_or(Ok(Trust::System), |name| roots(name).map(Trust::Cas))
}

/// The same for an API whose clients have a variable of their own for that, and none for its address.
pub fn own_trust(upstream: &UpstreamConfig) -> anyhow::Result<Trust> {
    let first = trust_variables(upstream).find(|name| read(name).is_some());
    first.map_or(Ok(Trust::System), |name| roots(name).map(Trust::Cas).map_err(anyhow::Error::msg))
}

fn trust_variables(upstream: &UpstreamConfig) -> impl Iterator<Item = &'static str> {
    let dialect = Profile::find(&upstream.kind.value).map(|profile| (profile.build)());
    dialect.into_iter().flat_map(|it| it.trust_variables(Path::new(""))).map(|it| it.name)
}

pub fn changes(
    found: &Discovery,
    config: &Config,
    listeners: &Listeners,
    files: &StateDir,
) -> anyhow::Result<Changes> {
    let (fronts, mut changes) = (&listeners.fronts, Changes::new());
    let Some(trust) = &listeners.trust else { return Ok(changes) };
    for route in &found.routes {
        point(route, fronts, files, &mut changes)?;
    }
    point_the_unset(&config.upstreams[..found.configured], fronts, trust, &mut changes);
    extend_trust(found, config, trust, files, &mut changes)?;
    let secret = config.connect.as_ref().and_then(|connect| connect.secret.as_deref());
    match listeners.gateway().zip(secret) {
        Some((address, secret)) => tunnels::point(config, address, secret, &mut changes),
        None => bypass_forward_proxy(&mut changes),
    }
    Ok(changes)
}

fn point(
    Route { client, way }: &Route,
    fronts: &[Front],
    files: &StateDir,
    changes: &mut Changes,
) -> anyhow::Result<()> {
    match way {
        Way::Address(upstream, spelling) => {
            let variables =
                spelling.point(client, fronts[*upstream].listing.address.context("no listener")?);
            changes.extend(variables.into_iter().map(|(name, value)| (name, value.into())));
        }
        Way::Kubeconfig(merged, contexts) => {
            let mut merged = merged.clone();
            for (upstream, context) in contexts {
                let proxy =
                    fronts[*upstream].client_file.as_ref().context("no identity to lend")?;
                merged.redirect(context, &serde_json::from_str(proxy)?);
            }
            let file = files.write(client.variable, &merged.text(), Readers::Owner)?;
            changes.insert(client.variable, file.into());
        }
    }
    Ok(())
}

/// The config's other upstreams get what `serve` would print, where the user has set nothing.
fn point_the_unset(
    configured: &[UpstreamConfig],
    fronts: &[Front],
    trust: &TrustFiles,
    changes: &mut Changes,
) {
    for &profile in PROFILES {
        let (kind, clients) = (profile.kind, wiring::clients(profile).map_or(&[][..], |it| it.all));
        let is_routed = |client: &Client| {
            !matches!(client.form, Form::Kubeconfig { .. })
                || read(client.variable).is_some()
                || changes.contains_key(client.variable)
        };
        if clients.iter().any(is_routed) || configured.iter().all(|it| it.kind.value != kind) {
            continue;
        }
        match (sole_of_kind(configured, kind), clients) {
            (Some(upstream), _) => {
                let unset = |variable: &Variable| read(variable.name).is_none();
                let variables = fronts[upstream].variables(Some(trust)).into_iter().filter(unset);
                changes.extend(variables.map(|variable| (variable.name, variable.value.into())));
            }
            // Such a client does not fail, but falls back on a file of its own.
            (None, [client, ..]) => say(&format!(
                "{} is not set, and the config has several of `kind: {kind}`: the command is pointed at none",
                client.variable
            )),
            (None, []) => {}
        }
    }
}

/// Each variable that names roots gets the proxy's CA beside those that it had, and no others.
fn extend_trust(
    found: &Discovery,
    config: &Config,
    trust: &TrustFiles,
    files: &StateDir,
    changes: &mut Changes,
) -> anyhow::Result<()> {
    let own = tls::read_certificates(&trust.ca_file)?;
    // `trust.bundle` follows these two, which a program that reads another variable does not.
    let usual = if read("SSL_CERT_FILE").or(read("SSL_CERT_DIR")).is_some() {
        files.write(
            "usual.pem",
            &tls::encode(tls::usual_roots().iter().chain(&own)),
            Readers::Owner,
        )?
    } else {
        trust.bundle.clone()
    };
    let for_go = if read("SSL_CERT_FILE").is_some() { &trust.bundle } else { &usual };
    changes.insert("SSL_CERT_FILE", for_go.into());
    if BUNDLES.iter().all(|name| read(name).is_none()) {
        changes.insert(BUNDLES[0], usual.clone().into());
    }
    let of_apis: Vec<_> = config.upstreams.iter().flat_map(trust_variables).collect();
    for &name in of_apis.iter().filter(|name| read(name).is_none()) {
        changes.insert(name, trust.bundle.clone().into());
    }
    let of_clients = found.routes.iter().flat_map(|route| route.client.ca_files);
    for &name in of_clients.chain(&of_apis).chain(&BUNDLES).filter(|name| read(name).is_some()) {
        // One that cannot be read stays, for the client to complain of.
        if let Ok(roots) = roots(name) {
            let text = tls::encode(roots.iter().chain(&own));
            changes
                .insert(name, files.write(&format!("{name}.pem"), &text, Readers::Owner)?.into());
        }
    }
    Ok(())
}

/// Unlike Go, Python and curl would ask a forward proxy for this machine's loopback.
fn bypass_forward_proxy(changes: &mut Changes) {
    if FORWARD_PROXIES.iter().all(|name| read(name).is_none()) {
        return;
    }
    for (name, other) in [("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")] {
        let hosts = match read(name).or_else(|| read(other)) {
            Some(hosts) if hosts == "*" => hosts,
            Some(hosts) => format!("{hosts},127.0.0.1"),
            None => "127.0.0.1".to_owned(),
        };
        changes.insert(name, hosts.into());
    }
}

/// The certificates of the files that a variable lists, or of those in a directory.
fn roots(variable: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let mut roots = Vec::new();
    for path in std::env::split_paths(&read(variable).unwrap_or_default()).map(expand) {
        roots.extend(if path.is_dir() {
            rustls_native_certs::load_certs_from_paths(None, Some(&path)).certs
        } else {
            tls::read_certificates(&path).map_err(|error| format!("{variable}: {error}"))?
        });
    }
    Ok(roots)
}
