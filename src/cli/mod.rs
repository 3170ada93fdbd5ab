//! The commands, and the wiring of everything else.

mod announcement;
mod check;
mod client;
mod env;
mod health;
mod kubeconfig;
mod manual;
mod names;
mod ops;
mod place;
mod run;
mod serve;
mod server;
mod suggest;
mod upstreams;
mod wiring;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

pub use self::server::Server;
use crate::engine::printable;

/// Gives each whole infrastructure operation one deadline, and ends it with an error that the
/// client shows.
#[derive(Parser)]
#[command(name = "deadlined", version)]
enum Command {
    /// Run the proxy.
    Serve(Box<serve::Settings>),
    /// Run a command with its API traffic going through a proxy of its own.
    ///
    /// It finds the APIs in the variables that their clients read. A flag that names one wins.
    Run(Box<run::Run>),
    #[command(name = run::WITNESS, hide = true)]
    Witness(run::Witness),
    /// Print the variables that point a job at a running proxy.
    Env(env::Env),
    /// Check a config file, and the files that it names.
    Check(check::Check),
    /// List, show, extend or expire the operations of a running proxy.
    Ops(ops::Ops),
    /// Print a `budgets:` block from how long operations have taken.
    Suggest(place::Place),
    /// Write a kubeconfig that points clients at the proxy, with a secret of its own.
    Kubeconfig(kubeconfig::Kubeconfig),
    /// Ask a running proxy whether it is well, and fail if it is not.
    Health(health::Health),
    /// Write the manual pages.
    Man(manual::Man),
    /// Print a shell's completion script.
    Completions(manual::Completions),
}

pub fn main() -> anyhow::Result<ExitCode> {
    let command = match Command::try_parse() {
        // clap's 2 is what `terraform plan -detailed-exitcode` gives for success with changes.
        Err(error)
            if error.use_stderr()
                && std::env::args_os().nth(1).is_some_and(|name| name == "run") =>
        {
            error.print()?;
            return Ok(run::NOT_SET_UP.into());
        }
        parsed => parsed.unwrap_or_else(|error| error.exit()),
    };
    match command {
        Command::Serve(settings) => serve::run(*settings),
        Command::Run(run) => return Ok(run.run()),
        Command::Witness(witness) => witness.run(),
        Command::Env(env) => env.run(),
        Command::Check(check) => check.run(),
        Command::Ops(ops) => ops.run(),
        Command::Suggest(place) => suggest::run(&place),
        Command::Kubeconfig(kubeconfig) => kubeconfig.run(),
        Command::Health(health) => health.run(),
        Command::Man(man) => man.run(),
        Command::Completions(completions) => completions.run(),
    }?;
    Ok(ExitCode::SUCCESS)
}

/// One thread carries more requests than any of these APIs can answer, and spends no CPU on handing
/// them between cores.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // Dropping it would wait for a name look-up that hangs.
    runtime.shutdown_background();
    result
}

/// A line on standard error, which may be a closed pipe or a terminal that has gone.
fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "deadlined: {}", printable(line, 2000));
}
