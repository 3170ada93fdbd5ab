//! `deadlined kubeconfig`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::{names, wiring};
use crate::config::kubeconfig::Lending;
use crate::config::{ListenerTls, Origin};
use crate::state::{self, Readers, StateDir};
use crate::tls::Authority;

#[derive(clap::Args)]
pub struct Kubeconfig {
    /// The proxy's config file.
    #[arg(long, env = "DEADLINED_CONFIG", value_name = "FILE")]
    config: PathBuf,

    /// The proxy's state directory, in place of the config's.
    #[arg(long, env = "DEADLINED_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,

    /// Which upstream, if several have a kubeconfig.
    #[arg(long, value_name = "NAME")]
    upstream: Option<String>,

    /// How clients reach the proxy, if not at its listen address.
    #[arg(long, value_name = "URL")]
    server: Option<Origin>,

    /// Write this file, private to its owner, in place of standard output.
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Kubeconfig {
    pub fn run(self) -> anyhow::Result<()> {
        let mut config = wiring::load(&self.config)?;
        config.state_dir = self.state_dir.or(config.state_dir);
        let lenders: Vec<_> = config
            .upstreams
            .iter()
            .filter_map(|upstream| Some((upstream, upstream.lending.as_ref()?)))
            .collect();
        let names: Vec<_> = lenders.iter().map(|(upstream, _)| &*upstream.name).collect();
        let (upstream, lending) = match (&self.upstream, &lenders[..]) {
            (_, []) => bail!("no upstream has a `kubeconfig`, so there is no identity to lend"),
            (Some(name), _) => lenders[names::position("upstream", name, &names)?],
            (None, [only]) => *only,
            (None, _) => bail!("choose one with --upstream: {}", names.join(", ")),
        };
        let listen = upstream.listen.filter(|listen| listen.port() != 0);
        let own = listen.map(|listen| format!("https://{}", wiring::reachable(listen)));
        let url = self.server.map(|url| url.to_string()).or(own);
        let url = url.context("its port is chosen at start: give --server")?;

        // A secret that is made here would be one that no proxy knows.
        let directory = StateDir::existing(config.state_dir()?);
        let secret = directory.path(state::SECRET);
        std::fs::File::open(&secret).with_context(|| {
            let advice = "start the proxy first, and run this as its user and with its --state-dir";
            format!("cannot read {}; {advice}", secret.display())
        })?;
        let issued = matches!(upstream.tls, ListenerTls::Issued { .. });
        let authority = issued.then(|| Authority::open(&directory)).transpose()?;
        let issuer = lending.issuer(directory.secret()?, &upstream.url);
        let text = text(
            lending,
            &url,
            authority.as_ref(),
            &issuer.issue(&format!("{:016x}", fastrand::u64(..))),
        );
        match self.output {
            Some(path) => {
                ensure!(
                    !path.exists() || is_ours(&path),
                    "{} is some other file: choose a new one",
                    path.display()
                );
                let path = std::path::absolute(path)?;
                state::write(&path, &text, Readers::Owner)
                    .with_context(|| format!("cannot write {}", path.display()))
            }
            None => Ok(std::io::stdout().write_all(text.as_bytes())?),
        }
    }
}

/// The file that points clients at the proxy. It keeps the context's name, which jobs may select by.
pub fn text(lending: &Lending, url: &str, authority: Option<&Authority>, secret: &str) -> String {
    let mut cluster = json!({ "server": url });
    if let Some(authority) = authority {
        cluster["certificate-authority-data"] = STANDARD.encode(authority.ca_pem()).into();
    }
    let mut context = json!({ "cluster": "deadlined", "user": "deadlined" });
    if let Some(namespace) = &lending.namespace {
        context["namespace"] = namespace.as_str().into();
    }
    let file = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": lending.context,
        "contexts": [{ "name": lending.context, "context": context }],
        "clusters": [{ "name": "deadlined", "cluster": cluster }],
        "users": [{ "name": "deadlined", "user": { "token": secret } }],
    });
    format!("{file:#}\n")
}

/// The cluster's own kubeconfig may hold the only copy of a key, and must not be overwritten.
fn is_ours(path: &std::path::Path) -> bool {
    std::fs::read_to_string(path)
        .is_ok_and(|text| text.is_empty() || text.contains(r#""token": "deadlined."#))
}
