//! The commands, and the wiring of everything else.

mod check;
mod kubeconfig;
mod serve;
mod server;
mod settings;
mod wiring;

use std::process::ExitCode;

use clap::Parser;

pub use self::server::Server;

/// Gives each whole infrastructure operation one deadline, and ends it with an error that the
/// client shows.
#[derive(Parser)]
#[command(name = "deadlined", version)]
enum Command {
    /// Run the proxy.
    Serve(Box<settings::Settings>),
    /// Check a config file, and the files that it names.
    Check(check::Check),
    /// Write a kubeconfig that points clients at the proxy, with a secret of its own.
    Kubeconfig(kubeconfig::Kubeconfig),
}

pub fn main() -> anyhow::Result<ExitCode> {
    match Command::parse() {
        Command::Serve(settings) => serve::run(*settings),
        Command::Check(check) => check.run(),
        Command::Kubeconfig(kubeconfig) => kubeconfig.run(),
    }?;
    Ok(ExitCode::SUCCESS)
}
