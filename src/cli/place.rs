//! Where a command finds a proxy's state.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;

use crate::config::{self, Config};
use crate::state::StateDir;

#[derive(clap::Args)]
pub struct Place {
    /// The proxy's config file.
    #[arg(long, global = true, env = "DEADLINED_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// The proxy's state directory, if the config does not name it.
    #[arg(long, global = true, env = "DEADLINED_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl Place {
    /// The state directory, and the admin address unless that is off.
    pub fn find(&self) -> anyhow::Result<(StateDir, Option<SocketAddr>)> {
        let (configured, admin) = match &self.config {
            Some(path) => Config::locate(path).with_context(|| path.display().to_string())?,
            None => (None, Some(config::DEFAULT_ADMIN)),
        };
        Ok((StateDir::existing(config::state_dir(self.state_dir.clone().or(configured))?), admin))
    }
}
