//! `deadlined health`, for an image that has no curl.

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use http::Request;

use super::{client, place, say};
use crate::config::{Admin, DEFAULT_ADMIN};

/// Longer than the proxy takes to give up on an upstream, so that `--ready` can say which.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Health {
    /// The proxy's config file.
    #[arg(long, env = "DEADLINED_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// The proxy's admin port, in place of the config's [default: 127.0.0.1:9780].
    #[arg(long, env = "DEADLINED_ADMIN", value_name = "IP:PORT")]
    admin: Option<Admin>,

    /// Also fail unless the proxy can reach every upstream.
    #[arg(long)]
    ready: bool,
}

impl Health {
    pub fn run(self) -> anyhow::Result<()> {
        let request = Request::get(if self.ready { "/readyz" } else { "/healthz" });
        let answer = client::ask(self.address().context(client::OFF)?, request, PATIENCE)?;
        Ok(std::io::stdout().write_all(answer.as_bytes())?)
    }

    fn address(&self) -> Option<SocketAddr> {
        if let Some(Admin(address)) = self.admin {
            return address;
        }
        // A proxy that has refused this file is still healthy, on its old config.
        let found = place::locate(self.config.as_deref());
        let found = found.inspect_err(|error| say(&format!("{error:#}; trying {DEFAULT_ADMIN}")));
        found.map_or(Some(DEFAULT_ADMIN), |found| found.admin)
    }
}
