//! Each way to install with cargo gives a binary that does the job.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::job;
use crate::programs::*;

/// They share a target directory, and so the place where the binary is left.
static BUILDING: Mutex<()> = Mutex::const_new(());

const NAME: &str = concat!("deadlined-", env!("CARGO_PKG_VERSION"));

fn cargo(arguments: &[&str]) -> Command {
    let mut cargo = program(env!("CARGO"), arguments);
    cargo.arg("--locked").arg("--target-dir").arg(repo("target/deploy"));
    // It would only fill the disk: no build here follows from another.
    cargo.env("CARGO_INCREMENTAL", "0");
    cargo
}

async fn install_and_prove(source: &[&str]) {
    let root = TempDir::new().unwrap();
    let building = BUILDING.lock().await;
    // Cargo goes by modification times, and would take the build of one source for another's.
    run(cargo(&["clean", "--package", "deadlined"]).current_dir(repo(""))).await;
    run(cargo(&["install", "--debug"])
        .args(source)
        .arg("--root")
        .arg(root.path())
        .current_dir(&root))
    .await;
    drop(building);
    job::prove(&root.path().join("bin/deadlined")).await;
}

/// What a commit of the working tree would hold.
async fn tracked_files() -> Vec<String> {
    let mut list = program("git", &["ls-files", "--cached", "--others", "--exclude-standard"]);
    let files = run(list.current_dir(repo(""))).await;
    files.lines().filter(|file| repo(file).exists()).map(str::to_owned).collect()
}

#[tokio::test]
async fn from_a_path() {
    install_and_prove(&["--path", repo("").to_str().unwrap()]).await;
}

#[tokio::test]
async fn from_a_git_url() {
    // A repository of its own, so that changes not yet committed are tested too.
    let origin = TempDir::new().unwrap();
    for file in tracked_files().await {
        let copy = origin.path().join(&file);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(repo(&file), copy).unwrap();
    }
    let commit =
        "git init -q && git add -A && git -c user.name=test -c user.email= commit -qm test";
    let mut git = program("/bin/sh", &["-c", commit]);
    run(git.current_dir(&origin).env_clear().env("PATH", env!("PATH"))).await;
    // cargo finds the fuzzers' package too, and must be told which.
    let url = format!("file://{}", origin.path().display());
    install_and_prove(&["--git", &url, "deadlined"]).await;
}

#[tokio::test]
async fn from_the_crate() {
    let building = BUILDING.lock().await;
    // The install below is the verification.
    run(cargo(&["package", "--allow-dirty", "--no-verify"]).current_dir(repo(""))).await;
    drop(building);
    let dir = TempDir::new().unwrap();
    let archive = repo(&format!("target/deploy/package/{NAME}.crate"));
    run(program("tar", &["-xf"]).arg(archive).current_dir(&dir)).await;

    let unpacked = dir.path().join(NAME);
    for file in ["LICENSE", "README.md", "Cargo.lock", "config/proxmox.yaml", "docs/deploy.md"] {
        assert!(unpacked.join(file).is_file(), "{file} is not in the crate");
    }
    for file in tracked_files().await.iter().map(Path::new).filter(|it| it.starts_with("deploy")) {
        assert!(unpacked.join(file).is_file(), "{file:?} is not in the crate");
    }
    assert!(!unpacked.join(".ci").exists());
    install_and_prove(&["--path", unpacked.to_str().unwrap()]).await;
}
