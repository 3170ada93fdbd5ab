//! The config file, read and checked.

mod budgets;
mod connect;
pub mod kubeconfig;
mod location;
pub mod merged;
mod origin;
mod scalar;
#[cfg(test)]
mod tests;
mod upstream;
mod yaml;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use http::HeaderName;
use serde::Deserialize;

pub use self::connect::{ConnectConfig, Destination, Pattern, Tunnel};
pub use self::location::Location;
pub use self::origin::Origin;
use self::scalar::Parsed;
pub use self::scalar::{Address, Admin};
pub use self::upstream::{ListenerTls, UpstreamConfig};
use self::yaml::Spanned;
pub use self::yaml::{Located, suggest};
use crate::engine::{Budgets, Mode};

pub const DEFAULT_ADMIN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9780);

#[derive(Debug)]
pub struct Config {
    /// `None` leaves it to [`Config::state_dir`].
    pub state_dir: Option<PathBuf>,
    /// Where other users can read the CA certificate.
    pub ca_export: Option<PathBuf>,
    pub admin: Option<SocketAddr>,
    pub connect: Option<ConnectConfig>,
    pub log_format: LogFormat,
    pub id_headers: Vec<HeaderName>,
    pub access_log: bool,
    pub max_connections: usize,
    pub budgets: Budgets,
    /// What each of `budgets.rules` matches on, as written, for checks against the dialects.
    pub rule_patterns: Vec<RulePatterns>,
    pub upstreams: Vec<UpstreamConfig>,
}

#[derive(Debug)]
pub struct RulePatterns {
    pub upstream: Option<Located<String>>,
    pub action: Option<Located<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// What is wrong, and on which line if that is known.
#[derive(Debug, thiserror::Error)]
#[error("{}{message}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct Error {
    line: Option<u64>,
    message: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    state_dir: Option<PathBuf>,
    ca_export: Option<PathBuf>,
    admin: Option<Parsed<Admin>>,
    connect: Option<ConnectConfig>,
    mode: Option<Mode>,
    log_format: Option<LogFormat>,
    id_headers: Option<Vec<Parsed<HeaderName>>>,
    access_log: Option<bool>,
    limits: Option<Limits>,
    budgets: Option<budgets::Section>,
    upstreams: Option<BTreeMap<String, Spanned<upstream::Section>>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Limits {
    connections: Option<NonZeroU32>,
    operations: Option<NonZeroU32>,
}

impl Config {
    /// Everything at its default, with no upstream yet.
    pub fn new(budgets: Budgets) -> Self {
        Self {
            state_dir: None,
            ca_export: None,
            admin: Some(DEFAULT_ADMIN),
            connect: None,
            log_format: LogFormat::default(),
            id_headers: vec![HeaderName::from_static("x-operation-id")],
            access_log: false,
            max_connections: 20_000,
            budgets,
            rule_patterns: Vec::new(),
            upstreams: Vec::new(),
        }
    }

    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::load_partial(path)?.complete()
    }

    /// A file that may leave the upstreams to the environment.
    pub fn load_partial(path: &Path) -> Result<Self, Error> {
        Self::parse_partial(&read(path)?, path.parent().unwrap_or(path))
    }

    /// Relative paths in `text` start at `base`.
    pub fn parse(text: impl AsRef<[u8]>, base: impl AsRef<Path>) -> Result<Self, Error> {
        Self::parse_partial(text.as_ref(), base.as_ref())?.complete()
    }

    fn parse_partial(text: &[u8], base: &Path) -> Result<Self, Error> {
        let file: File = yaml::read(text)?;
        let (budgets, rule_patterns) = file.budgets.unwrap_or_default().resolve()?;
        let mut config = Self { rule_patterns, ..Self::new(budgets) };
        config.state_dir = file.state_dir.map(|path| resolve_path(base, &path));
        config.ca_export = file.ca_export.map(|path| resolve_path(base, &path));
        config.admin = file.admin.map_or(config.admin, |Parsed(Admin(address))| address);
        config.connect = file.connect;
        config.budgets.mode = file.mode.unwrap_or_default();
        config.access_log = file.access_log.unwrap_or(false);
        let limits = file.limits.unwrap_or_default();
        config.max_connections =
            limits.connections.map_or(config.max_connections, |most| most.get() as usize);
        config.budgets.capacity =
            limits.operations.map_or(config.budgets.capacity, |most| most.get() as usize);
        config.log_format = file.log_format.unwrap_or_default();
        if let Some(names) = file.id_headers {
            config.id_headers = names.into_iter().map(|Parsed(name)| name).collect();
        }
        for (name, section) in file.upstreams.unwrap_or_default() {
            config.upstreams.push(upstream::resolve(&name, section.into(), base)?);
        }
        Ok(config)
    }

    fn complete(self) -> Result<Self, Error> {
        if self.upstreams.is_empty() {
            return Err(Error::new(
                None,
                "there is nothing to proxy: add an API under `upstreams`",
            ));
        }
        self.check_addresses()?;
        self.check_tunnels()?;
        Ok(self)
    }

    pub fn state_dir(&self) -> Result<PathBuf, Error> {
        state_dir(self.state_dir.clone())
    }

    /// The other files that it was read from or that are read with it.
    pub fn files(&self) -> Vec<PathBuf> {
        self.upstreams.iter().flat_map(UpstreamConfig::files).collect()
    }

    /// Everywhere that it listens.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.listeners().map(|(address, ..)| address).collect()
    }

    /// Whether clients have a way to each upstream. Not part of `parse`, as `run` adds one.
    pub fn check_reachable(&self) -> Result<(), Error> {
        let tunnelled =
            |upstream: &UpstreamConfig| self.connect.is_some() && upstream.tunnel == Tunnel::Open;
        let Some(upstream) = self.upstreams.iter().find(|it| it.listen.is_none() && !tunnelled(it))
        else {
            return Ok(());
        };
        let other =
            if self.connect.is_some() { "`tunnel: open`" } else { "the config a `connect`" };
        let message =
            format!("no request can reach `{}`: give it a `listen`, or {other}", upstream.name);
        Err(Error::new(upstream.kind.line, message))
    }

    /// Each with its name, and its line if that is known.
    fn listeners(&self) -> impl Iterator<Item = (SocketAddr, &str, Option<u64>)> {
        let connect = self.connect.as_ref().map(|it| it.listen);
        let own = [(self.admin, "admin", None), (connect, "connect", None)];
        let upstreams = self.upstreams.iter().map(|it| (it.listen, &*it.name, it.kind.line));
        own.into_iter().chain(upstreams).filter_map(|(at, name, line)| Some((at?, name, line)))
    }

    fn check_addresses(&self) -> Result<(), Error> {
        for (position, (listen, name, line)) in self.listeners().enumerate() {
            let mut earlier = self.listeners().take(position);
            if let Some((_, owner, _)) = earlier.find(|(other, ..)| clash(listen, *other)) {
                let message = format!(
                    "`{name}` and `{owner}` both listen on port {}: give each its own",
                    listen.port()
                );
                return Err(Error::new(line, message));
            }
        }
        Ok(())
    }

    /// A request in a tunnel says no more of its upstream than the URL.
    fn check_tunnels(&self) -> Result<(), Error> {
        let mut taken = BTreeMap::new();
        let opened = |it: &&UpstreamConfig| self.connect.is_some() && it.tunnel == Tunnel::Open;
        for upstream in self.upstreams.iter().filter(opened) {
            for url in upstream.urls() {
                let key =
                    format!("{}{}", url.destination(), url.uri().path().trim_end_matches('/'));
                if let Some(owner) =
                    taken.insert(key, &upstream.name).filter(|it| **it != upstream.name)
                {
                    let message = format!(
                        "a tunnel to {url} could be for `{owner}` or `{}`: give one `tunnel: pass`",
                        upstream.name
                    );
                    return Err(Error::new(upstream.kind.line, message));
                }
            }
        }
        Ok(())
    }
}

impl Error {
    pub fn new(line: Option<u64>, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }
}

/// As given, else systemd's, else the user's.
pub fn state_dir(given: Option<PathBuf>) -> Result<PathBuf, Error> {
    let systemd = || std::env::split_paths(&std::env::var_os("STATE_DIRECTORY")?).next();
    let user = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("deadlined"));
    let directory = given
        .or_else(systemd)
        .or_else(user)
        .and_then(|directory| std::path::absolute(directory).ok());
    directory.ok_or_else(|| {
        Error::new(None, "there is no state directory: set state_dir or --state-dir")
    })
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    std::fs::read(path).map_err(|error| Error::new(None, format!("cannot read it: {error}")))
}

/// Whether two listeners cannot both be bound.
pub fn clash(one: SocketAddr, other: SocketAddr) -> bool {
    let is_wide = one.ip().is_unspecified() || other.ip().is_unspecified();
    let overlap = one.ip() == other.ip() || (is_wide && one.is_ipv4() == other.is_ipv4());
    overlap && one.port() == other.port() && one.port() != 0
}

/// `~` is the home directory, and a relative path starts at `base`.
pub fn resolve_path(base: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => base.join(path),
    }
}
