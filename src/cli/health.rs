//! `deadlined health`, for an image that has no curl.

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use http::Request;
use http::header::HOST;

use super::{ops, wiring};
use crate::config::{Admin, Config, DEFAULT_ADMIN};

/// Longer than the proxy takes to give up on an upstream, so that `--ready` can say which.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Health {
    /// The proxy's config file.
    #[arg(long, env = "DEADLINED_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// The proxy's admin port, if the config does not name it [default: 127.0.0.1:9780].
    #[arg(long, env = "DEADLINED_ADMIN", value_name = "IP:PORT")]
    admin: Option<Admin>,

    /// Also fail unless the proxy can reach every upstream.
    #[arg(long)]
    ready: bool,
}

impl Health {
    pub fn run(self) -> anyhow::Result<()> {
        let admin = self.address().context("the admin port is off, so there is nothing to ask")?;
        let request = Request::get(if self.ready { "/readyz" } else { "/healthz" });
        let request = request.header(HOST, admin.to_string()).body(String::new())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let asked = ops::ask(wiring::reachable(admin), request);
        let answer = runtime
            .block_on(async { tokio::time::timeout(PATIENCE, asked).await })
            .with_context(|| format!("the proxy at {admin} does not answer"))??;
        Ok(std::io::stdout().write_all(answer.as_bytes())?)
    }

    fn address(&self) -> Option<SocketAddr> {
        match (self.admin, &self.config) {
            (Some(Admin(address)), _) => address,
            // A proxy that has refused this file is still healthy, on its old config.
            (None, Some(path)) => Config::load_admin(path).unwrap_or_else(|error| {
                eprintln!("deadlined: {}: {error}; trying {DEFAULT_ADMIN}", path.display());
                Some(DEFAULT_ADMIN)
            }),
            (None, None) => Some(DEFAULT_ADMIN),
        }
    }
}
