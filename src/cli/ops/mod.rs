//! `deadlined ops`, a client of the admin API.

mod table;

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::Context;
use http::header::AUTHORIZATION;
use http::{Method, Request};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::client;
use super::place::Place;
use crate::config::Admin;
use crate::engine::{Spelled, parse_duration};
use crate::state::ADMIN_TOKEN;

const PATIENCE: Duration = Duration::from_secs(15);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Ops {
    #[command(flatten)]
    place: Place,

    /// The proxy's admin port, in place of the config's [default: 127.0.0.1:9780].
    #[arg(long, global = true, env = "DEADLINED_ADMIN", value_name = "IP:PORT")]
    admin: Option<Admin>,

    /// Also list the operations that have ended, and what they have left running.
    #[arg(long)]
    all: bool,

    /// List again every second.
    #[arg(long)]
    watch: bool,

    /// Print the admin API's JSON.
    #[arg(long, global = true)]
    json: bool,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show one operation, with its timeline.
    Show { id: String },
    /// Give an open operation more time. It keeps that through reloads and restarts.
    Extend {
        id: String,
        /// How much, such as 10m.
        #[arg(value_parser = parse_duration)]
        by: Duration,
    },
    /// Make now the deadline of an open operation.
    Expire { id: String },
}

impl Ops {
    pub fn run(self) -> anyhow::Result<()> {
        let (directory, admin) = self.place.find()?;
        let admin = self.admin.map_or(admin, |Admin(address)| address).context(client::OFF)?;
        let token = std::fs::read_to_string(directory.path(ADMIN_TOKEN)).with_context(|| {
            format!(
                "cannot read {}; give the proxy's --config or --state-dir, as its user",
                directory.path(ADMIN_TOKEN).display()
            )
        })?;
        let one = |id| format!("/v1/operations/{}", utf8_percent_encode(id, NON_ALPHANUMERIC));
        let (method, target) = match &self.command {
            None => (Method::GET, format!("/v1/operations{}", if self.all { "?all" } else { "" })),
            Some(Command::Show { id }) => (Method::GET, one(id)),
            Some(Command::Extend { id, by }) => {
                (Method::POST, format!("{}/extend?by={}", one(id), Spelled(*by)))
            }
            Some(Command::Expire { id }) => (Method::POST, format!("{}/expire", one(id))),
        };
        let (mut out, watch) = (std::io::stdout().lock(), self.watch && self.command.is_none());
        loop {
            let request = Request::builder().method(&method).uri(&target);
            let request = request.header(AUTHORIZATION, format!("Bearer {}", token.trim()));
            let json = client::ask(admin, request, PATIENCE)?;
            let text = match self.command {
                _ if self.json => json,
                None => table::listing(&serde_json::from_str(&json)?),
                Some(_) => table::operation(&serde_json::from_str(&json)?),
            };
            let clear = if watch && !self.json && out.is_terminal() { CLEAR_SCREEN } else { "" };
            match write!(out, "{clear}{text}").and_then(|()| out.flush()) {
                Ok(()) if watch => std::thread::sleep(Duration::from_secs(1)),
                // As after `| head`.
                Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => return Ok(()),
                written => return Ok(written?),
            }
        }
    }
}
