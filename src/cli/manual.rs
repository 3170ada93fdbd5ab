//! `deadlined man` and `deadlined completions`, made from the same definitions as `--help`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Command;

#[derive(clap::Args)]
pub struct Man {
    /// Where to write them, such as /usr/local/share/man/man1.
    directory: PathBuf,
}

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that will read it.
    shell: Shell,
}

impl Man {
    pub fn run(self) -> anyhow::Result<()> {
        std::fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(Command::command(), &self.directory))
            .with_context(|| format!("cannot write to {}", self.directory.display()))
    }
}

impl Completions {
    pub fn run(self) -> anyhow::Result<()> {
        // The generator panics if a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Command::command(), "deadlined", &mut script);
        Ok(std::io::stdout().write_all(&script)?)
    }
}
