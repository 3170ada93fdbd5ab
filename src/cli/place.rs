//! Where a command finds a proxy and its state.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::config::{self, Location};
use crate::state::StateDir;

#[derive(clap::Args)]
pub struct Place {
    /// The proxy's config file.
    #[arg(long, global = true, env = "DEADLINED_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// The proxy's state directory, in place of the config's.
    #[arg(long, global = true, env = "DEADLINED_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl Place {
    /// The state directory, and the admin address unless that is off.
    pub fn find(&self) -> anyhow::Result<(StateDir, Option<SocketAddr>)> {
        let Location { state_dir, admin } = locate(self.config.as_deref())?;
        Ok((StateDir::existing(config::state_dir(self.state_dir.clone().or(state_dir))?), admin))
    }
}

pub fn locate(config: Option<&Path>) -> anyhow::Result<Location> {
    let load = |path: &Path| Location::load(path).with_context(|| path.display().to_string());
    config.map_or(Ok(Location::DEFAULT), load)
}
