//! The flags of `run`, and the config that they make.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::supervisor::Schedule;
use crate::cli::upstreams::UpstreamFlags;
use crate::cli::{names, wiring};
use crate::config::{Config, LogFormat};
use crate::dialect::PROFILES;
use crate::engine::{Budget, Budgets, Mode, parse_duration};

#[derive(clap::Args)]
pub struct Run {
    /// How long a whole operation may take, such as 10m. It replaces a config's budgets.default.
    #[arg(long, env = "DEADLINED_BUDGET", required_unless_present = "config")]
    budget: Option<Budget>,

    /// How long the whole command may take, such as 50m. Then its waits are cut.
    #[arg(long, env = "DEADLINED_TOTAL", value_name = "BUDGET")]
    pub(super) total: Option<Budget>,

    /// How long after --total a command that is still there gets one SIGINT.
    // Longer than the 2m that a clean-up gets, so that no rollback is interrupted.
    #[arg(long, value_parser = parse_duration, default_value = "2m30s", value_name = "DURATION")]
    interrupt_after: Duration,

    /// How long after that SIGINT it is killed.
    #[arg(long, value_parser = parse_duration, default_value = "1m", value_name = "DURATION")]
    kill_after: Duration,

    /// Fail if anything was cut, or if an upstream got no request or was not enforced, even if the command succeeds.
    #[arg(long)]
    pub(super) strict: bool,

    /// A config file, for its budgets and for any upstreams that it has.
    #[arg(long, env = "DEADLINED_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    pub(super) upstreams: UpstreamFlags,

    /// Leave HTTPS_PROXY as it is. An endpoint in a client's own code then gets no deadline.
    #[arg(long, conflicts_with = "open_tunnel")]
    pub(super) no_connect: bool,

    /// Keep the history here, and a CA that lasts, to be trusted once [default: a throwaway CA].
    #[arg(long, env = "DEADLINED_STATE_DIR", value_name = "DIR")]
    pub(super) state_dir: Option<PathBuf>,

    /// Whether to cut waits, or only to report which would be cut [default: enforce].
    #[arg(long, env = "DEADLINED_MODE")]
    mode: Option<Mode>,

    /// The form of the log and the summary on standard error [default: text].
    #[arg(long, env = "DEADLINED_LOG_FORMAT")]
    log_format: Option<LogFormat>,

    /// Log every operation, not only what goes wrong.
    #[arg(long, short)]
    pub(super) verbose: bool,

    /// The command and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub(super) command: Vec<OsString>,
}

impl Run {
    /// With only the upstreams of the config file so far.
    pub(super) fn config(&self) -> anyhow::Result<Config> {
        let mut config = match &self.config {
            Some(path) => Config::load_partial(path).with_context(|| path.display().to_string())?,
            None => Config::new(Budgets::new(self.budget.context("--budget is missing")?)),
        };
        if let Some(budget) = self.budget {
            (config.budgets.default, config.budgets.default_setting) = (budget, "--budget");
        }
        // These are the service's, which may be running with the same file.
        (config.admin, config.ca_export, config.connect) = (None, None, None);
        config.state_dir = self.state_dir.clone().or(config.state_dir);
        config.budgets.mode = self.mode.unwrap_or(config.budgets.mode);
        config.log_format = self.log_format.unwrap_or(config.log_format);
        Ok(config)
    }

    /// Once `config` has all of its upstreams. A rule may also name one that only other jobs have.
    pub(super) fn check_rules(&self, config: &Config) -> anyhow::Result<()> {
        let Some(path) = &self.config else { return Ok(()) };
        let clients = PROFILES.iter().filter_map(|profile| wiring::clients(profile));
        let usual: Vec<_> = clients.map(|clients| clients.upstream).collect();
        names::check_rules(config, &usual).with_context(|| path.display().to_string())
    }

    /// What follows when `--total` is `spent`.
    pub(super) fn schedule(&self, spent: Instant) -> Schedule {
        let interrupt = spent + self.interrupt_after;
        Schedule { interrupt, kill_after: self.kill_after }
    }
}
