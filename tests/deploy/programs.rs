//! Runs other programs, and finds the project's files.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::Command;

use crate::support::check::secs;

pub const BINARY: &str = env!("CARGO_BIN_EXE_deadlined");

pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(repo(path)).unwrap()
}

/// A shipped file with one thing changed, as its user would.
#[track_caller]
pub fn edited(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "no {from:?} in:\n{text}");
    text.replace(from, to)
}

pub fn program(name: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    let mut command = Command::new(name);
    command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// Standard output if it succeeds, and all that it printed if not.
pub async fn attempt(command: &mut Command) -> Result<String, String> {
    // Some of them build every dependency.
    let output = tokio::time::timeout(secs(1800), command.output()).await.expect("it ends");
    let output = output.unwrap_or_else(|error| panic!("{:?}: {error}", command.as_std()));
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    if output.status.success() { Ok(out) } else { Err(out + &err) }
}

pub async fn run(command: &mut Command) -> String {
    attempt(command).await.unwrap_or_else(|text| panic!("{:?}:\n{text}", command.as_std()))
}
