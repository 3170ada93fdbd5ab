//! The config file, read and checked.

mod budgets;
pub mod kubeconfig;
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
        let text = std::fs::read(path)
            .map_err(|error| Error::new(None, format!("cannot read it: {error}")))?;
        Self::parse(text, path.parent().unwrap_or(path))
    }

    /// Relative paths in `text` start at `base`.
    pub fn parse(text: impl AsRef<[u8]>, base: impl AsRef<Path>) -> Result<Self, Error> {
        let file: File = yaml::read(text.as_ref())?;
        let base = base.as_ref();
        let (budgets, rule_patterns) = file.budgets.unwrap_or_default().resolve()?;
        let mut config = Self { rule_patterns, ..Self::new(budgets) };
        config.state_dir = file.state_dir.map(|path| resolve_path(base, &path));
        config.ca_export = file.ca_export.map(|path| resolve_path(base, &path));
        config.admin = file.admin.map_or(config.admin, |Parsed(Admin(address))| address);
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
        if config.upstreams.is_empty() {
            return Err(Error::new(
                None,
                "there is nothing to proxy: add an API under `upstreams`",
            ));
        }
        config.check_addresses()?;
        Ok(config)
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
        self.upstreams.iter().map(|upstream| upstream.listen).chain(self.admin).collect()
    }

    fn check_addresses(&self) -> Result<(), Error> {
        let mut taken: Vec<_> = self.admin.iter().map(|&address| (address, "admin")).collect();
        for upstream in self.upstreams.iter().filter(|upstream| upstream.listen.port() != 0) {
            let (name, listen) = (&*upstream.name, upstream.listen);
            if let Some((_, owner)) = taken.iter().find(|(address, _)| *address == listen) {
                let message = format!(
                    "`{name}` and `{owner}` both listen on {listen}: give each a port of its own"
                );
                return Err(Error::new(upstream.kind.line, message));
            }
            taken.push((listen, name));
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

fn resolve_path(base: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => base.join(path),
    }
}
