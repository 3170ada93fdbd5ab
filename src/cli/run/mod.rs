//! `deadlined run`: a proxy that lasts as long as one command.

mod address;
mod arguments;
mod command;
mod discovery;
mod environment;
mod family;
mod signals;
mod summary;
mod supervisor;
mod throwaway;
mod tunnels;
mod witness;

use std::process::ExitCode;

use anyhow::ensure;
use nix::sys::signal::Signal;
use nix::unistd::{AccessFlags, access};
use tracing::Level;

pub use self::arguments::Run;
use self::command::{Command, Exit, Inheritance, NotStarted};
use self::discovery::Discovery;
use self::signals::Signals;
use self::summary::Summary;
use self::supervisor::{Ending, Supervisor};
use self::throwaway::Throwaway;
pub use self::witness::{WITNESS, Witness};
use super::server::{Home, Server};
use super::{block_on, say};
use crate::clock::now;
use crate::config::Config;
use crate::engine::{Engine, Mode};
use crate::state::StateDir;
use crate::store::Role;
use crate::telemetry::{self, Telemetry};

/// From 124 on, these are `timeout`'s.
const STRICT: u8 = 123;
const TIMED_OUT: u8 = 124;
pub const NOT_SET_UP: u8 = 125;

impl Run {
    pub fn run(self) -> ExitCode {
        match self.set_up_and_run() {
            Ok(exit) => exit.pass_on(),
            Err(error) => {
                say(&format!("{error:#}"));
                error.downcast_ref().map_or(NOT_SET_UP, NotStarted::code).into()
            }
        }
    }

    /// Everything is cleaned up by the time that this returns.
    fn set_up_and_run(&self) -> anyhow::Result<Exit> {
        let mut config = self.config()?;
        let mut found = Discovery::search(&self.upstreams, &mut config)?;
        tunnels::add(self, &mut config, &mut found)?;
        self.check_rules(&config)?;
        found.left_alone.iter().for_each(|why| say(why));
        ensure!(
            !self.strict || (found.left_alone.is_empty() && !config.upstreams.is_empty()),
            "--strict: the command was not started, as {}",
            if found.left_alone.is_empty() {
                summary::no_upstream()
            } else {
                "it would go past the proxy".into()
            }
        );
        telemetry::start_log(
            config.log_format,
            if self.verbose { Level::INFO } else { Level::WARN },
        );

        // Before the first thread and the first file, so that no signal can leave one behind.
        let (mut signals, mask) = Signals::take_over()?;
        let inheritance = Inheritance::read(mask)?;
        let throwaway = Throwaway::make()?;
        block_on(async {
            let home = self.home(&config, &throwaway)?;
            let server = Server::start_in(&home, &config, Telemetry::new()?.with_ledger()).await?;
            let changes = environment::changes(&found, &config, &server.listeners, &home.files)?;
            if let Some(signal) = signals.pending() {
                return Ok(Exit::Signal(signal as i32));
            }
            let started = now();
            let total = self.total.and_then(|total| total.duration());
            if let Some(total) = total {
                server.proxy.with_engine(|engine| engine.begin_run(total, "--total", started));
            }
            let command = Command::start(&self.command, changes, &inheritance)?;
            let spent =
                total.filter(|_| config.budgets.mode == Mode::Enforce).map(|it| started + it);
            let mut supervisor = Supervisor::new(command, &throwaway);
            let ending = supervisor.wait(&mut signals, spent.map(|at| self.schedule(at))).await?;

            wind_down(&server, &mut signals).await;
            let summary = Summary::new(&server.proxy.telemetry.ledger(), &config, &found, ending);
            summary.publish(config.log_format);
            Ok(self.exit(ending, &summary))
        })
    }

    fn home(&self, config: &Config, throwaway: &Throwaway) -> anyhow::Result<Home> {
        let files = StateDir::throwaway(throwaway.path().to_owned());
        let authority = match self.state_dir {
            Some(_) => StateDir::open(config.state_dir()?)?,
            None => files.clone(),
        };
        // A job with no home of its own goes without a history.
        let history = config.state_dir().ok().and_then(|path| StateDir::open(path).ok());
        let history = history.filter(|it| access(&it.path("."), AccessFlags::W_OK).is_ok());
        Ok(Home { store: history.unwrap_or(files.clone()), files, authority, role: Role::Guest })
    }

    fn exit(&self, ending: Ending, summary: &Summary) -> Exit {
        match ending {
            Ending::Interrupted | Ending::Killed => Exit::Code(TIMED_OUT),
            Ending::ByItself(Exit::Code(0)) if self.strict && summary.fails_strict() => {
                say(
                    "--strict: the command succeeded, but a wait was cut or an upstream was not enforced",
                );
                Exit::Code(STRICT)
            }
            Ending::ByItself(exit) => exit,
        }
    }
}

/// Lets a mutation or a request to stop a task get its answer, unless the user insists.
async fn wind_down(server: &Server, signals: &mut Signals) {
    let insists =
        async { while !matches!(signals.next().await, Signal::SIGINT | Signal::SIGTERM) {} };
    tokio::select! { () = server.drain() => (), () = insists => () }
    server.proxy.with_engine(Engine::end_all);
    if !server.proxy.telemetry.ledger().requests.is_empty() {
        server.flush().await;
    }
}
