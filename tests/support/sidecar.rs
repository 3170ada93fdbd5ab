//! Runs `deadlined run` with a home and a temporary directory of its own.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokio::process::Command;

/// A CI job's machine: where its commands run, and where what they leave behind can be seen.
pub struct Workspace(TempDir);

impl Workspace {
    pub fn new() -> Self {
        let dir = TempDir::new().unwrap();
        fs::create_dir(dir.path().join("tmp")).unwrap();
        Self(dir)
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    /// All that a program gets of the environment.
    pub fn variables(&self) -> [(&str, PathBuf); 3] {
        let path = std::env::var_os("PATH").unwrap_or_default().into();
        [("PATH", path), ("HOME", self.dir().into()), ("TMPDIR", self.path("tmp"))]
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir()).env_clear().envs(self.variables());
        command.stdin(std::process::Stdio::null()).kill_on_drop(true);
        command
    }

    /// `deadlined run FLAGS --`, to which the command is still to be added.
    pub fn run(&self, flags: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_deadlined"));
        command.arg("run").args(flags.split_whitespace()).arg("--");
        command
    }

    /// The throwaway directories that are there now.
    pub fn throwaways(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("tmp")).unwrap().map(Result::unwrap);
        let ours = entries.filter(|it| it.file_name().to_string_lossy().starts_with("deadlined"));
        ours.map(|entry| entry.path()).collect()
    }
}
