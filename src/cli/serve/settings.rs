//! A config from a file, or from flags and their variables.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use clap::builder::BoolishValueParser;

use crate::cli::clouds::{self, Region};
use crate::cli::wiring;
use crate::config::{
    Address, Admin, Config, ConnectConfig, Located, LogFormat, Pattern, Tunnel, UpstreamConfig,
    kubeconfig,
};
use crate::engine::{Budget, Budgets, Mode};
use crate::tls::{Fingerprint, Trust};

const DEFAULT_CONNECT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 3128);

#[derive(clap::Args)]
pub struct Settings {
    /// The config file, in place of --budget and the upstream's flags.
    #[arg(long, env = "DEADLINED_CONFIG", value_name = "FILE")]
    #[arg(conflicts_with_all = ["budget", "proxmox", "vsphere", "kubeconfig", "ec2", "azure", "connect", "pass_through", "open_tunnel", "listen", "ca_file", "fingerprint", "insecure"])]
    config: Option<PathBuf>,

    /// How long a whole operation may take, such as 10m.
    #[arg(long, env = "DEADLINED_BUDGET", required_unless_present = "config")]
    budget: Option<Budget>,

    /// The Proxmox VE API, such as https://pve.example.com:8006.
    // A string, because clap's error would repeat a URL with a password in it.
    #[arg(long, env = "DEADLINED_PROXMOX", hide_env_values = true, value_name = "URL")]
    proxmox: Option<String>,

    /// The vCenter or ESXi API, such as https://vcenter.example.com.
    #[arg(long, env = "DEADLINED_VSPHERE", hide_env_values = true, value_name = "URL")]
    vsphere: Option<String>,

    /// The kubeconfig of a Kubernetes or Harvester cluster.
    #[arg(long, env = "DEADLINED_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one].
    #[arg(long, env = "DEADLINED_CONTEXT", value_name = "NAME", requires = "kubeconfig")]
    context: Option<String>,

    /// Open tunnels to the cluster too. A client that pins its CA or has a certificate then fails.
    #[arg(long, env = "DEADLINED_OPEN_TUNNEL", value_parser = BoolishValueParser::new(), requires = "kubeconfig")]
    open_tunnel: bool,

    /// Amazon EC2 in this region, through HTTPS_PROXY. May be repeated.
    #[arg(long, env = "DEADLINED_EC2", value_name = "REGION", value_delimiter = ',')]
    ec2: Vec<Region>,

    /// Azure Resource Manager, through HTTPS_PROXY.
    #[arg(long, env = "DEADLINED_AZURE", value_parser = BoolishValueParser::new())]
    azure: bool,

    /// Where to listen for clients that use HTTPS_PROXY [default: 127.0.0.1:3128, if a flag needs it].
    #[arg(long, env = "DEADLINED_CONNECT", value_name = "IP:PORT")]
    connect: Option<Address>,

    /// Let tunnels to HOST, HOST:PORT or *.DOMAIN pass unopened. May be repeated.
    #[arg(long, env = "DEADLINED_PASS_THROUGH", value_name = "HOST", value_delimiter = ',')]
    pass_through: Vec<Pattern>,

    /// Where to listen for clients [default: 127.0.0.1, port 8006 for Proxmox, 8443 for vSphere, 6443 for Kubernetes].
    #[arg(long, env = "DEADLINED_LISTEN", value_name = "IP:PORT")]
    listen: Option<Address>,

    /// Trust this CA for the upstream. On a Proxmox node it is /etc/pve/pve-root-ca.pem.
    #[arg(long, env = "DEADLINED_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Trust the upstream certificate with this SHA-256. May be repeated.
    #[arg(long, env = "DEADLINED_FINGERPRINT", value_name = "SHA256", value_delimiter = ',')]
    fingerprint: Vec<Fingerprint>,

    /// Do not check the upstream's certificate.
    #[arg(long, env = "DEADLINED_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,

    /// Where to serve health, metrics and operations, or `off` [default: 127.0.0.1:9780].
    #[arg(long, env = "DEADLINED_ADMIN", value_name = "IP:PORT")]
    admin: Option<Admin>,

    /// Where to keep the CA and the operations [default: ~/.local/state/deadlined].
    #[arg(long, env = "DEADLINED_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,

    /// Copy the CA certificate, and never its key, to this directory for other users to read.
    #[arg(long, env = "DEADLINED_CA_EXPORT", value_name = "DIR")]
    ca_export: Option<PathBuf>,

    /// Whether to cut waits, or only to report which would be cut [default: enforce].
    #[arg(long, env = "DEADLINED_MODE")]
    mode: Option<Mode>,

    /// The form of the log on standard error [default: text].
    #[arg(long, env = "DEADLINED_LOG_FORMAT")]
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
        let trust = Trust::choose(self.ca_file.clone(), self.fingerprint.clone(), self.insecure)
            .context("keep only one of --ca-file, --fingerprint and --insecure")?;
        let listen = |port| {
            Some(self.listen.map_or((Ipv4Addr::LOCALHOST, port).into(), |Address(address)| address))
        };
        for (name, kind, port, url) in
            [("pve", "proxmox", 8006, &self.proxmox), ("vsphere", "vsphere", 8443, &self.vsphere)]
        {
            if let Some(url) = url {
                let url = url.parse().map_err(|why| anyhow!("--{kind}: {why}"))?;
                let upstream = UpstreamConfig::new(
                    name,
                    Located { value: kind.into(), line: None },
                    listen(port),
                    url,
                );
                config.upstreams.push(UpstreamConfig { trust: trust.clone(), ..upstream });
            }
        }
        ensure!(
            trust == Trust::System || config.upstreams.len() == 1,
            "--ca-file, --fingerprint and --insecure are for one of --proxmox and --vsphere: use --config for more"
        );
        if let Some(path) = &self.kubeconfig {
            let selected = kubeconfig::load(&std::path::absolute(path)?, self.context.as_deref())
                .map_err(|why| anyhow!(why))?;
            let cluster = UpstreamConfig::from_kubeconfig("cluster", listen(6443), selected);
            let tunnel = if self.open_tunnel { Tunnel::Open } else { cluster.tunnel };
            config.upstreams.push(UpstreamConfig { tunnel, ..cluster });
        }
        ensure!(
            self.listen.is_none() || config.upstreams.len() == 1,
            "--listen is for one upstream: use --config for more, and --connect for --ec2 and --azure"
        );
        let clouds = clouds::upstreams(&self.ec2, self.azure)?;
        let implied = !clouds.is_empty() || !self.pass_through.is_empty() || self.open_tunnel;
        let connect =
            self.connect.map(|Address(address)| address).or(implied.then_some(DEFAULT_CONNECT));
        config.connect = connect.map(|listen| ConnectConfig {
            pass_through: self.pass_through.clone(),
            ..ConnectConfig::new(listen)
        });
        config.upstreams.extend(clouds);
        ensure!(
            !config.upstreams.is_empty(),
            "there is nothing to proxy: give --proxmox, --vsphere, --kubeconfig, --ec2 or --azure"
        );
        Ok(config)
    }
}
