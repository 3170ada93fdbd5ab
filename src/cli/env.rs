//! `deadlined env`: asks a running proxy where it listens, as a job can read neither its state
//! directory nor the kubeconfig in its config.

use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::Request;
use http::header::HOST;
use http::uri::Authority;

use super::announcement::{Announcement, Certificate, Upstream};
use super::listeners::Trust;
use super::{banner, gateway, ops, wiring};
use crate::config::{Config, DEFAULT_ADMIN, Tunnel};
use crate::dialect::{Endpoint, Profile, Variable};
use crate::engine::{Budget, OperationId, printable};
use crate::proxy::gateway::user_name;

const PATIENCE: Duration = Duration::from_secs(10);
const OFF: &str = "the admin port is off, so there is nothing to ask";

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
        let variables = self.variables(announcement, &admin)?;
        // A line break would start another variable.
        if let Some(odd) = variables.iter().find(|it| it.value.contains(char::is_control)) {
            bail!("the value of {} has a control character in it", odd.name);
        }
        let line = |variable: &Variable| match self.format {
            // With no comments, one of which would swallow the rest of an unquoted `eval`.
            Format::Shell => banner::assignment(variable),
            Format::Plain => format!("{}={}", variable.name, variable.value),
        };
        let text: String = variables.iter().map(|variable| line(variable) + "\n").collect();
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }

    fn admin(&self) -> anyhow::Result<Authority> {
        let address = match (&self.admin, &self.config) {
            (Some(given), _) if given == "off" => bail!(OFF),
            (Some(given), _) => return Ok(given.clone()),
            (None, Some(path)) => Config::load_admin(path)
                .with_context(|| path.display().to_string())?
                .context(OFF)?,
            (None, None) => DEFAULT_ADMIN,
        };
        Ok(wiring::reachable(address).to_string().parse()?)
    }

    fn variables(&self, found: Announcement, admin: &Authority) -> anyhow::Result<Vec<Variable>> {
        let names: Vec<_> = found.upstreams.iter().map(|upstream| &*upstream.name).collect();
        for name in &self.upstream {
            wiring::position("upstream", name, &names)?;
        }
        ensure!(
            self.run.is_none() || found.connect.is_some(),
            "--run is carried by HTTPS_PROXY, so the proxy needs `connect` in its config"
        );
        let trust = found.trust.map(|trust| self.locate(trust)).transpose()?;
        let mut variables: Vec<_> = trust.iter().flat_map(banner::trust_variables).collect();
        let chosen = |it: &&Upstream| self.upstream.is_empty() || self.upstream.contains(&it.name);
        for upstream in found.upstreams.iter().filter(chosen) {
            let address = self.listener(upstream);
            for variable in of_upstream(upstream, address, trust.as_ref(), admin)? {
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
        let connect = found.connect.map(|at| user.unwrap_or_default() + &authority(at, admin));
        variables.extend(connect.iter().flat_map(|at| gateway::variables(at)));
        Ok(variables)
    }

    /// The listener to point clients at. One that a tunnel can replace would take them out of the run.
    fn listener(&self, upstream: &Upstream) -> Option<SocketAddr> {
        match (&self.run, upstream.tunnel) {
            (Some(_), Tunnel::Open) if upstream.client_file.is_none() => return None,
            (Some(_), _) => {
                let name = printable(&upstream.name, 100);
                let _ = writeln!(
                    std::io::stderr(),
                    "deadlined: `{name}` is outside the run, as its clients use its own listener"
                );
            }
            (None, _) => {}
        }
        upstream.address
    }

    /// The same files as the job sees them.
    fn locate(&self, trust: Trust) -> anyhow::Result<Trust> {
        let locate = |path: PathBuf| {
            let path = match (&self.ca_dir, path.file_name()) {
                (Some(directory), Some(name)) => std::path::absolute(directory.join(name))?,
                _ => path,
            };
            File::open(&path).with_context(|| {
                format!(
                    "cannot read {}; give the proxy a ca_export, or say with --ca-dir where that is here",
                    shown(&path)
                )
            })?;
            anyhow::Ok(path)
        };
        Ok(Trust { ca_file: locate(trust.ca_file)?, bundle: locate(trust.bundle)? })
    }
}

fn run_id(text: &str) -> Result<OperationId, String> {
    let most = OperationId::MAX_LENGTH;
    OperationId::parse(text.as_bytes()).ok_or(format!("use 1 to {most} printable ASCII characters"))
}

fn of_upstream(
    upstream: &Upstream,
    address: Option<SocketAddr>,
    trust: Option<&Trust>,
    admin: &Authority,
) -> anyhow::Result<Vec<Variable>> {
    let name = printable(&upstream.name, 100);
    let profile = Profile::find(&upstream.kind)
        .with_context(|| format!("`{name}` is of a kind that only a newer deadlined knows"))?;
    let dialect = (profile.build)();
    let mut variables = trust.map(|it| dialect.trust_variables(&it.bundle)).unwrap_or_default();
    let Some(address) = address else { return Ok(variables) };
    let client_file = upstream.client_file.as_deref();
    if let Some(file) = client_file.filter(|file| !is_local(admin) || File::open(file).is_err()) {
        // With only an address, its clients would keep a certificate that ends at the proxy.
        let _ = writeln!(
            std::io::stderr(),
            "deadlined: `{name}` is left out, as this job cannot use {}: make it one with `deadlined kubeconfig`",
            shown(file)
        );
        return Ok(variables);
    }
    let authority = authority(address, admin);
    let scheme = if upstream.certificate == Certificate::None { "http" } else { "https" };
    let own_ca = trust.filter(|_| upstream.certificate == Certificate::Issued);
    variables.extend(dialect.variables(&Endpoint {
        url: &format!("{scheme}://{authority}"),
        host: authority.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']'])),
        port: address.port(),
        ca_file: own_ca.map(|trust| &*trust.ca_file),
        client_file,
    }));
    Ok(variables)
}

/// A job on another host reaches a listener by the name that reached the admin port.
fn authority(listener: SocketAddr, admin: &Authority) -> String {
    if is_local(admin) {
        listener.to_string()
    } else {
        format!("{}:{}", admin.host(), listener.port())
    }
}

fn is_local(admin: &Authority) -> bool {
    let ip = admin.host().trim_matches(['[', ']']).parse::<IpAddr>();
    ip.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

fn ask(admin: &Authority) -> anyhow::Result<Announcement> {
    let host =
        (admin.host().trim_matches(['[', ']']), admin.port_u16().unwrap_or(DEFAULT_ADMIN.port()));
    let addresses =
        host.to_socket_addrs().with_context(|| format!("cannot find {}", admin.host()))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut answer = Err(anyhow::anyhow!("{} has no address", admin.host()));
    for address in addresses.map(wiring::reachable) {
        let request = Request::get("/listeners").header(HOST, address.to_string());
        let asked = ops::ask(address, request.body(String::new())?);
        answer = runtime
            .block_on(async { tokio::time::timeout(PATIENCE, asked).await })
            .with_context(|| format!("the proxy at {address} does not answer"))
            .flatten();
        if answer.is_ok() {
            break;
        }
    }
    serde_json::from_str(&answer?).ok().context("what answers there is no deadlined proxy")
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy(), 600)
}
