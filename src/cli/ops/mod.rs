//! `deadlined ops`, a client of the admin API.

mod table;

use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use http::header::{AUTHORIZATION, HOST};
use http::{Method, Request};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::net::TcpStream;

use super::place::Place;
use super::wiring;
use crate::config::Address;
use crate::engine::{Spelled, parse_duration, printable};
use crate::state::ADMIN_TOKEN;

const PATIENCE: Duration = Duration::from_secs(15);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Ops {
    #[command(flatten)]
    place: Place,

    /// The proxy's admin port, if the config does not name it [default: 127.0.0.1:9780].
    #[arg(long, global = true, env = "DEADLINED_ADMIN", value_name = "IP:PORT")]
    admin: Option<Address>,

    /// Also list the operations that have ended, and what cuts have left running.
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
        let admin = self
            .admin
            .map(|Address(address)| address)
            .or(admin)
            .context("the config turns the admin port off")?;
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
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (mut out, watch) = (std::io::stdout().lock(), self.watch && self.command.is_none());
        loop {
            let request =
                Request::builder().method(&method).uri(&target).header(HOST, admin.to_string());
            let request = request
                .header(AUTHORIZATION, format!("Bearer {}", token.trim()))
                .body(String::new())?;
            let asked = async {
                tokio::time::timeout(PATIENCE, ask(wiring::reachable(admin), request)).await
            };
            let json = runtime
                .block_on(asked)
                .with_context(|| format!("the proxy at {admin} does not answer"))??;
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

pub async fn ask(admin: SocketAddr, request: Request<String>) -> anyhow::Result<String> {
    let tcp = TcpStream::connect(admin).await;
    let tcp =
        tcp.with_context(|| format!("no proxy answers at {admin}; give its --config or --admin"))?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(tcp)).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    let text = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
    ensure!(head.status.is_success(), "{}", printable(text.trim(), 600));
    Ok(text)
}
