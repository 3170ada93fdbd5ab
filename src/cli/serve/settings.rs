//! A config from a file, or from flags and their variables.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Arg;

use crate::cli::upstreams::{self, UpstreamFlags};
use crate::cli::wiring;
use crate::config::{
    Address, Admin, Config, ConnectConfig, LogFormat, Pattern, Tunnel, UpstreamConfig, kubeconfig,
};
use crate::dialect::Profile;
use crate::dialect::clients::Takes;
use crate::engine::{Budget, Budgets, Mode};

const DEFAULT_CONNECT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 3128);
const CLUSTER_PORT: u16 = 6443;

#[derive(clap::Args)]
#[command(mut_args = with_variable)]
pub struct Settings {
    /// The config file, in place of --budget and the upstream's flags.
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["budget", "connect", "pass_through", "listen"])]
    #[arg(conflicts_with_all = UpstreamFlags::ids())]
    config: Option<PathBuf>,

    /// How long a whole operation may take, such as 10m.
    #[arg(long, required_unless_present = "config")]
    budget: Option<Budget>,

    #[command(flatten)]
    upstreams: UpstreamFlags,

    /// Where to listen for clients that use HTTPS_PROXY [default: 127.0.0.1:3128, if a flag needs it].
    #[arg(long, value_name = "IP:PORT")]
    connect: Option<Address>,

    /// Let tunnels to HOST, HOST:PORT or *.DOMAIN pass unopened. May be repeated.
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pass_through: Vec<Pattern>,

    #[arg(long, help = listen_help(), value_name = "IP:PORT")]
    listen: Option<Address>,

    /// Where to serve health, metrics and operations, or `off` [default: 127.0.0.1:9780].
    #[arg(long, value_name = "IP:PORT")]
    admin: Option<Admin>,

    /// Where to keep the CA and the operations [default: ~/.local/state/deadlined].
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,

    /// Copy the CA certificate, and never its key, to this directory for other users to read.
    #[arg(long, value_name = "DIR")]
    ca_export: Option<PathBuf>,

    /// Whether to cut waits, or only to report which would be cut [default: enforce].
    #[arg(long)]
    mode: Option<Mode>,

    /// The form of the log on standard error [default: text].
    #[arg(long)]
    log_format: Option<LogFormat>,
}

impl Settings {
    /// The config file, if there is one.
    pub fn file(&self) -> Option<&Path> {
        self.config.as_deref()
    }

    pub fn load(&self) -> anyhow::Result<Config> {
        let mut config = match &self.config {
            Some(path) => wiring::load(path)?,
            None => self.config_from_flags()?,
        };
        config.admin = self.admin.map_or(config.admin, |Admin(address)| address);
        config.state_dir = self.state_dir.clone().or(config.state_dir);
        config.ca_export = self.ca_export.clone().or(config.ca_export);
        config.budgets.mode = self.mode.unwrap_or(config.budgets.mode);
        config.log_format = self.log_format.unwrap_or(config.log_format);
        Ok(config)
    }

    fn config_from_flags(&self) -> anyhow::Result<Config> {
        let budget = self.budget.context("--budget is missing")?;
        let mut config =
            Config::new(Budgets { default_setting: "--budget", ..Budgets::new(budget) });
        config.upstreams = self.listening()?;
        let (flags, tunnelled) = (&self.upstreams, self.upstreams.tunnelled()?);
        let implied = !tunnelled.is_empty() || !self.pass_through.is_empty() || flags.open_tunnel;
        let connect =
            self.connect.map(|Address(address)| address).or(implied.then_some(DEFAULT_CONNECT));
        config.connect = connect.map(|listen| ConnectConfig {
            pass_through: self.pass_through.clone(),
            ..ConnectConfig::new(listen)
        });
        config.upstreams.extend(tunnelled);
        ensure!(
            !config.upstreams.is_empty(),
            "there is nothing to proxy: give one of {}",
            UpstreamFlags::choices()
        );
        Ok(config)
    }

    /// The upstreams that get a listener of their own.
    fn listening(&self) -> anyhow::Result<Vec<UpstreamConfig>> {
        let (flags, trust, mut all) = (&self.upstreams, self.upstreams.trust()?, Vec::new());
        let listen = |port| {
            Some(self.listen.map_or((Ipv4Addr::LOCALHOST, port).into(), |Address(address)| address))
        };
        for (profile, port) in ports() {
            let name = wiring::clients(profile).map_or(profile.kind, |clients| clients.upstream);
            let upstream = |url| UpstreamConfig::new(name, profile.kind.into(), listen(port), url);
            all.extend(flags.url(profile)?.map(upstream));
        }
        match (trust, &mut all[..]) {
            (None, _) => {}
            (Some(trust), [only]) => only.trust = trust,
            (Some(_), _) => bail!(
                "--ca-file, --fingerprint and --insecure are for exactly one upstream that is given by its URL: use --config for more"
            ),
        }
        if let Some(path) = &flags.kubeconfig {
            let selected = kubeconfig::load(&std::path::absolute(path)?, flags.context.as_deref())
                .map_err(|why| anyhow!(why))?;
            let cluster =
                UpstreamConfig::from_kubeconfig("cluster", listen(CLUSTER_PORT), selected);
            let tunnel = if flags.open_tunnel { Tunnel::Open } else { cluster.tunnel };
            all.push(UpstreamConfig { tunnel, ..cluster });
        } else {
            ensure!(
                flags.context.is_none() && !flags.open_tunnel,
                "--context and --open-tunnel need --kubeconfig"
            );
        }
        ensure!(
            self.listen.is_none() || all.len() == 1,
            "--listen is for one upstream: use --config for more, and --connect for one that HTTPS_PROXY reaches"
        );
        Ok(all)
    }
}

/// Each flag is also a variable, for containers.
fn with_variable(flag: Arg) -> Arg {
    let name: &str = format!("DEADLINED_{}", flag.get_id()).to_uppercase().leak();
    flag.env(name)
}

fn ports() -> impl Iterator<Item = (&'static Profile, u16)> {
    upstreams::flags().filter_map(|(profile, flag)| match flag.takes {
        Takes::Url { port } => Some((profile, port)),
        Takes::Region { .. } | Takes::Nothing { .. } => None,
    })
}

fn listen_help() -> String {
    let ports: String = ports().map(|(it, port)| format!("{port} for --{}, ", it.kind)).collect();
    format!(
        "Where to listen for clients [default: 127.0.0.1, port {ports}{CLUSTER_PORT} for --kubeconfig]"
    )
}
