//! The database, when it is damaged, cannot be written, or comes from another version.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rusqlite::Connection;
use tempfile::TempDir;
use tokio::process::Command;

use crate::rig::*;
use crate::support::check::*;
use crate::support::farm::{Answer, Farm, Style};
use crate::support::proxy::{Proxy, whole_config};

const DATABASE: &str = "operations.db";
const HEALTHY: &str = "deadlined_store_healthy";

fn set_aside(proxy: &Proxy) -> Vec<PathBuf> {
    let files = fs::read_dir(state(proxy, "")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.to_string_lossy().contains("operations.db.damaged-")).collect()
}

async fn await_health(proxy: &Proxy, wanted: f64) {
    eventually("the gauge follows", async || proxy.metric(HEALTHY, &[]).await == wanted).await;
}

async fn assert_deadlines_are_enforced(rig: &Rig, id: u32) {
    let (answer, elapsed) =
        timed(async { rig.launch(Style::ProxmoxPoll, id).await.wait(id).await }).await;
    cut(answer);
    assert_took(elapsed, secs(2));
}

#[tokio::test]
async fn a_damaged_database_is_set_aside_whole_and_a_new_one_works() {
    let damages: [fn(&mut Vec<u8>); 3] =
        [|file| file.fill(b'x'), |file| file[4096..].fill(0xFF), |file| file.truncate(5000)];
    for damage in damages {
        let mut rig = Rig::start("default: 10m").await;
        rig.launch(Style::ProxmoxPoll, JOB).await;
        rig.proxy.terminate().await;
        let path = state(&rig.proxy, DATABASE);
        // Moves what is in the write-ahead log into the file.
        Connection::open(&path).unwrap().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(&path, &bytes).unwrap();

        rig.proxy.start_again().await;
        rig.proxy.event("store failed").await;
        assert!(set_aside(&rig.proxy).iter().any(|kept| fs::read(kept).unwrap() == bytes));
        let before = rig.launch(Style::ProxmoxPoll, JOB + 1).await;
        await_health(&rig.proxy, 1.0).await;
        crash(&mut rig.proxy).await;
        assert_eq!(operations(&rig.proxy, "").await[0]["id"], before.operation.unwrap());
    }
}

#[tokio::test]
async fn a_database_that_cannot_be_opened_is_reported_and_catches_up_once_it_can() {
    let mut rig =
        Rig::start("default: 2s, rules: [{ match: { upstream: vsphere }, budget: 1h }]").await;
    rig.proxy.terminate().await;
    // File modes would not stop root.
    let path = state(&rig.proxy, DATABASE);
    for suffix in ["", "-wal", "-shm"] {
        let _ = fs::remove_file(state(&rig.proxy, &format!("{DATABASE}{suffix}")));
    }
    fs::create_dir(&path).unwrap();
    rig.proxy.start_again().await;
    let long = rig.launch(Style::VsphereLongPoll, JOB).await;
    assert_deadlines_are_enforced(&rig, JOB + 1).await;
    await_health(&rig.proxy, 0.0).await;
    assert_eq!(rig.proxy.events("store failed").len(), 1, "once, not for every write");

    fs::remove_dir(&path).unwrap();
    await_health(&rig.proxy, 1.0).await;
    crash(&mut rig.proxy).await;
    let mut after = Style::VsphereLongPoll.worker(&rig.proxy);
    assert_eq!(after.ask(JOB).await, Answer::Running);
    assert_eq!(after.operation, long.operation);
    assert_same_instant(deadline(&after), deadline(&long));
}

#[tokio::test]
async fn a_full_disk_is_reported_and_proxying_goes_on() {
    let (farm, dir) = (Farm::start(), TempDir::new().unwrap());
    let config = format!("budgets: {{ default: 2s }}\n{}", farm.upstreams());
    fs::write(dir.path().join("deadlined.yaml"), whole_config(&config)).unwrap();
    let root = dir.path().to_owned();
    // With the signal ignored, a write past the limit fails as one to a full disk does.
    let script = r#"trap '' XFSZ; ulimit -f 256; exec "$0" serve --config deadlined.yaml"#;
    let proxy = Proxy::serve(dir, |serve| {
        *serve = Command::new("/bin/sh");
        serve.args(["-c", script, env!("CARGO_BIN_EXE_deadlined")]);
        serve.current_dir(root).env_clear().kill_on_drop(true)
    })
    .await;
    let (rig, mut ids) = (Rig { farm, proxy }, JOB..);
    await_health(&rig.proxy, 1.0).await;
    eventually("the disk fills", async || {
        rig.complete(Style::ProxmoxPoll, ids.next().unwrap()).await;
        rig.proxy.log().contains("a restart now would lose deadlines")
    })
    .await;
    assert_deadlines_are_enforced(&rig, ids.next().unwrap()).await;
    assert_eq!(set_aside(&rig.proxy), [] as [PathBuf; 0], "full is not damaged");
}

#[tokio::test]
async fn a_database_that_blocks_slows_no_request() {
    let rig = Rig::start("default: 2s").await;
    let other = Connection::open(state(&rig.proxy, DATABASE)).unwrap();
    other.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let ((), elapsed) = timed(async {
        for id in JOB..JOB + 20 {
            rig.complete(Style::ProxmoxPoll, id).await;
        }
    })
    .await;
    assert!(elapsed < SLACK * 2, "{elapsed:?}");
    assert_deadlines_are_enforced(&rig, JOB + 20).await;
    await_health(&rig.proxy, 0.0).await;
    drop(other);
    await_health(&rig.proxy, 1.0).await;
}

#[tokio::test]
async fn a_database_from_a_newer_version_is_left_as_it_is() {
    let mut rig = Rig::start("default: 2s").await;
    rig.proxy.terminate().await;
    let path = state(&rig.proxy, DATABASE);
    Connection::open(&path).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    let before = fs::read(&path).unwrap();
    rig.proxy.start_again().await;
    assert_deadlines_are_enforced(&rig, JOB).await;
    assert_says(&rig.proxy.event("store failed").await.to_string(), &["version 99"]);
    assert!(fs::read(&path).unwrap() == before);
}

#[tokio::test]
async fn keys_and_state_are_private_to_their_owner() {
    let rig = Rig::start("default: 10m").await;
    rig.launch(Style::ProxmoxPoll, JOB).await;
    operations(&rig.proxy, "?all").await;
    let mode = |path: &PathBuf| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&state(&rig.proxy, "")), 0o700);
    for name in ["secret", "admin-token", DATABASE, "operations.db-wal"] {
        assert_eq!(mode(&state(&rig.proxy, name)), 0o600, "{name}");
    }
    for path in fs::read_dir(state(&rig.proxy, "")).unwrap().map(|entry| entry.unwrap().path()) {
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
        let is_public = text.starts_with("-----BEGIN CERTIFICATE") && !text.contains("PRIVATE KEY");
        assert!(is_public || mode(&path) == 0o600, "{}", path.display());
    }
}
