//! What systemd makes of the unit files.

use std::fs;

use tempfile::TempDir;

use crate::programs::*;

#[tokio::test]
async fn systemd_finds_nothing_wrong() {
    // It looks for the program and the manual page, so give it those of this build.
    let dir = TempDir::new().unwrap();
    run(program(BINARY, &["man"]).arg(dir.path().join("man1"))).await;
    let service = edited(&read("deploy/deadlined.service"), "/usr/bin/deadlined", BINARY);
    fs::write(dir.path().join("deadlined.service"), service).unwrap();
    fs::write(dir.path().join("deadlined.socket"), read("deploy/deadlined.socket")).unwrap();

    let mut verify = program("systemd-analyze", &["verify", "--recursive-errors=no"]);
    verify.args(["./deadlined.service", "./deadlined.socket"]).current_dir(&dir);
    let output = verify.env("MANPATH", dir.path()).output().await.unwrap();
    // An unknown key is only a warning.
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[tokio::test]
async fn the_exposure_is_under_two() {
    let mut security = program("systemd-analyze", &["security", "--offline=true"]);
    let report = run(security.arg(repo("deploy/deadlined.service"))).await;
    let (_, verdict) = report.split_once("exposure level for deadlined.service: ").expect(&report);
    let score: f32 = verdict.split(' ').next().unwrap().parse().unwrap();
    assert!(score < 2.0, "{report}");
}

#[tokio::test]
async fn the_shipped_configs_are_valid() {
    for config in ["deploy/deadlined.yaml", "deploy/compose/deadlined.yaml"] {
        let said = run(program(BINARY, &["check", "--config"]).arg(repo(config))).await;
        assert!(said.contains("pve: proxmox on"), "{said}");
    }
}
