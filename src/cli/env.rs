//! `deadlined env`: asks a running proxy where it listens, as a job can read neither its state
//! directory nor the kubeconfig in its config.

use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::Request;
use http::uri::Authority;

use super::announcement::{self, Announcement, Listing, TrustFiles};
use super::{client, names, place, say, wiring};
use crate::config::{DEFAULT_ADMIN, Tunnel};
use crate::dialect::{Profile, Variable};
use crate::engine::{Budget, OperationId, printable};
use crate::proxy::gateway::user_name;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Env {
    /// The proxy's config file, for its admin port.
    #[arg(long, env = "DEADLINED_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// The proxy's admin port. Clients get the same host [default: 127.0.0.1:9780].
    #[arg(long, env = "DEADLINED_ADMIN", value_name = "HOST:PORT")]
    admin: Option<Authority>,

    /// Where the job sees the proxy's ca_export directory, if not where the proxy does.
    #[arg(long, value_name = "DIR")]
    ca_dir: Option<PathBuf>,

    /// Only this upstream. May be repeated.
    #[arg(long, value_name = "NAME")]
    upstream: Vec<String>,

    /// Name this job's run, in the user name of HTTPS_PROXY. It needs a proxy with `connect`.
    #[arg(long, value_name = "ID", value_parser = run_id)]
    run: Option<OperationId>,

    /// How long the whole run may take, such as 50m, from its first request.
    #[arg(long, value_name = "BUDGET", requires = "run")]
    total: Option<Budget>,

    /// The form of the lines.
    #[arg(long, default_value = "shell")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// `export NAME='value'`, for `eval`.
    Shell,
    /// `NAME=value`, for $GITHUB_ENV and `docker --env-file`.
    Plain,
}

impl Env {
    pub fn run(self) -> anyhow::Result<()> {
        let admin = self.admin()?;
        let announcement = ask(&admin)?;
        let variables = self.variables(announcement, remote_host(&admin))?;
        // A line break would start another variable.
        if let Some(odd) = variables.iter().find(|it| it.value.contains(char::is_control)) {
            bail!("the value of {} has a control character in it", odd.name);
        }
        let line = |variable: &Variable| match self.format {
            // With no comments, one of which would swallow the rest of an unquoted `eval`.
            Format::Shell => announcement::export(variable),
            Format::Plain => format!("{}={}", variable.name, variable.value),
        };
        let text: String = variables.iter().map(|variable| line(variable) + "\n").collect();
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }

    fn admin(&self) -> anyhow::Result<Authority> {
        match &self.admin {
            Some(given) if given == "off" => bail!(client::OFF),
            Some(given) => Ok(given.clone()),
            None => {
                let address = place::locate(self.config.as_deref())?.admin.context(client::OFF)?;
                Ok(wiring::reachable(address).to_string().parse()?)
            }
        }
    }

    fn variables(&self, found: Announcement, host: Option<&str>) -> anyhow::Result<Vec<Variable>> {
        let names: Vec<_> = found.upstreams.iter().map(|upstream| &*upstream.name).collect();
        for name in &self.upstream {
            names::position("upstream", name, &names)?;
        }
        ensure!(
            self.run.is_none() || found.connect.is_some(),
            "--run is carried by HTTPS_PROXY, so the proxy needs `connect` in its config"
        );
        let trust = found.trust.map(|trust| self.locate(trust)).transpose()?;
        let mut variables: Vec<_> = trust.iter().flat_map(TrustFiles::variables).collect();
        let chosen = |it: &Listing| self.upstream.is_empty() || self.upstream.contains(&it.name);
        for upstream in found.upstreams.into_iter().filter(chosen) {
            let profile = Profile::find(&upstream.kind).with_context(|| {
                let name = printable(&upstream.name, 100);
                format!("`{name}` is of a kind that only a newer deadlined knows")
            })?;
            let upstream = Listing { address: self.listener(&upstream, host), ..upstream };
            for variable in upstream.variables(profile, host, trust.as_ref()) {
                match variables.iter().find(|known| known.name == variable.name) {
                    Some(known) => ensure!(
                        known.value == variable.value,
                        "several upstreams would set {}: choose one with --upstream",
                        variable.name
                    ),
                    None => variables.push(variable),
                }
            }
        }
        let total = self.total.and_then(|total| total.duration());
        // Python sends no user name without a password.
        let user = self.run.as_ref().map(|run| format!("{}:x@", user_name(run, total)));
        let connect =
            found.connect.map(|at| user.unwrap_or_default() + &announcement::authority(at, host));
        variables.extend(connect.iter().flat_map(|at| announcement::connect_variables(at)));
        Ok(variables)
    }

    /// The listener to point clients at, if any.
    fn listener(&self, upstream: &Listing, host: Option<&str>) -> Option<SocketAddr> {
        let (address, name) = (upstream.address?, &upstream.name);
        if self.run.is_some() {
            // It would take clients that a tunnel can serve out of the run.
            if upstream.tunnel == Tunnel::Open && upstream.client_file.is_none() {
                return None;
            }
            say(&format!("`{name}` is outside the run, as its clients use its own listener"));
        }
        let file = upstream.client_file.as_ref();
        let is_remote = host.is_some_and(|host| host != "localhost");
        if let Some(file) = file.filter(|file| is_remote || File::open(file).is_err()) {
            // With only an address, its clients would keep a certificate that ends at the proxy.
            say(&format!(
                "`{name}` is left out, as this job cannot use {}: make it one with `deadlined kubeconfig`",
                file.display()
            ));
            return None;
        }
        Some(address)
    }

    /// The same files as the job sees them.
    fn locate(&self, trust: TrustFiles) -> anyhow::Result<TrustFiles> {
        let locate = |path: PathBuf| {
            let path = match (&self.ca_dir, path.file_name()) {
                (Some(directory), Some(name)) => std::path::absolute(directory.join(name))?,
                _ => path,
            };
            File::open(&path).with_context(|| {
                format!(
                    "cannot read {}; give the proxy a ca_export, or say with --ca-dir where that is here",
                    printable(&path.to_string_lossy(), 600)
                )
            })?;
            anyhow::Ok(path)
        };
        Ok(TrustFiles { ca_file: locate(trust.ca_file)?, bundle: locate(trust.bundle)? })
    }
}

fn run_id(text: &str) -> Result<OperationId, String> {
    let most = OperationId::MAX_LENGTH;
    OperationId::parse(text.as_bytes()).ok_or(format!("use 1 to {most} printable ASCII characters"))
}

/// A job on another host reaches the listeners by the name that reached the admin port.
fn remote_host(admin: &Authority) -> Option<&str> {
    let ip = admin.host().trim_matches(['[', ']']).parse::<IpAddr>();
    (!ip.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())).then(|| admin.host())
}

fn ask(admin: &Authority) -> anyhow::Result<Announcement> {
    let host =
        (admin.host().trim_matches(['[', ']']), admin.port_u16().unwrap_or(DEFAULT_ADMIN.port()));
    let addresses =
        host.to_socket_addrs().with_context(|| format!("cannot find {}", admin.host()))?;
    let mut answer = Err(anyhow::anyhow!("{} has no address", admin.host()));
    for address in addresses {
        answer = client::ask(address, Request::get("/listeners"), PATIENCE);
        if answer.is_ok() {
            break;
        }
    }
    serde_json::from_str(&answer?).ok().context("what answers there is no deadlined proxy")
}
