//! Finds and runs the programs that `tests/interop/run` installed.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::support::check::secs;

/// A path below `target/interop/`.
pub fn installed(program: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/interop").join(program);
    assert!(path.exists(), "{} is missing: use tests/interop/run", path.display());
    path
}

/// A path below `tests/interop/`.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/interop").join(name)
}

/// All that a program printed: `Ok` if it exited with success.
pub async fn run(command: &mut Command) -> Result<String, String> {
    let output = tokio::time::timeout(secs(120), command.output()).await;
    let output = output.expect("the program ends").expect("the program starts");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{text}");
    if output.status.success() { Ok(text) } else { Err(text) }
}
