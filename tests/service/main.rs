//! What a service manager or a container engine needs of the binary. The tests that need systemd's
//! own tools or Docker are in `tests/deploy/`.

#[path = "../support/mod.rs"]
mod support;

mod ca_export;
mod commands;
mod notify;

use std::path::Path;

use tempfile::TempDir;

use self::support::check::secs;
use self::support::proxy::command;
use self::support::pve::Pve;

const CONFIG: &str = "deadlined.yaml";

fn config(pve: &Pve, more: &str) -> String {
    format!(
        "state_dir: state\nadmin: 127.0.0.1:0\nlog_format: json\nbudgets: {{ default: 1h }}\n{more}\n{}",
        pve.upstream("pve", "proxmox")
    )
}

fn configured(pve: &Pve, more: &str) -> TempDir {
    let dir = TempDir::new().unwrap();
    std::fs::write(dir.path().join(CONFIG), config(pve, more)).unwrap();
    dir
}

/// Standard output if the binary succeeds, and standard error if it exits with 1.
async fn deadlined(dir: &Path, arguments: &[&str]) -> Result<String, String> {
    let output = tokio::time::timeout(secs(30), command(dir).args(arguments).output()).await;
    let output = output.expect("the command ends").unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        // Docker reads any other code from a health check as its own failure.
        Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
        _ => panic!("{output:?}"),
    }
}
