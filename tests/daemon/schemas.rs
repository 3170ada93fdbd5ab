//! A state directory of each released schema, which every later version must open whole.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rusqlite::Connection;
use serde_json::Value;

use crate::rig::*;
use crate::support::check::*;
use crate::support::farm::{Answer, Style, Worker};
use crate::support::proxy::Proxy;

const BUDGETS: &str = "default: 1h";
/// The secret keys the hashes in the database. It guards nothing but these made-up jobs.
const FILES: [&str; 2] = ["operations.db", "secret"];

fn fixture(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/daemon/schemas/{version}"))
}

/// Jobs that were running, each with the minutes that it was given.
fn running(proxy: &Proxy) -> [(u32, Worker, u64); 4] {
    let with = |style: Style, what: &str, budget| {
        let client = style.client(proxy).with(&format!("X-{what}-Id"), "nightly");
        Worker::new(style, client.with(&format!("X-{what}-Timeout"), budget))
    };
    [
        (101, Style::ProxmoxPoll.worker(proxy), 70),
        (102, Style::VsphereLongPoll.worker(proxy), 60),
        (103, with(Style::KubernetesPoll, "Operation", "2h"), 120),
        (104, with(Style::ProxmoxPoll, "Run", "30m"), 30),
    ]
}

#[tokio::test]
async fn schema_1_opens_whole() {
    let mut rig = Rig::start(BUDGETS).await;
    rig.proxy.terminate().await;
    fs::remove_dir_all(state(&rig.proxy, "")).unwrap();
    fs::create_dir(state(&rig.proxy, "")).unwrap();
    for file in FILES {
        fs::copy(fixture(1).join(file), state(&rig.proxy, file)).unwrap();
    }
    // As if it had been written just now: its deadlines and its retention have long passed.
    let database = Connection::open(state(&rig.proxy, FILES[0])).unwrap();
    let written: i64 =
        database.query_row("SELECT max(saved_at) FROM operations", [], |row| row.get(0)).unwrap();
    let age = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as i64 - written;
    let shift = format!(
        "UPDATE operations SET started = started + {age}, saved_at = saved_at + {age};
         UPDATE runs SET saved_at = saved_at + {age}; UPDATE moments SET at = at + {age}"
    );
    database.execute_batch(&shift).unwrap();
    drop(database);
    rig.proxy.start_again().await;

    let all = operations(&rig.proxy, "?all").await;
    let count = |outcome: Value| all.iter().filter(|it| it["outcome"] == outcome).count();
    assert_eq!([Value::Null, "succeeded".into(), "cut".into()].map(count), [4, 1, 1]);
    for (id, mut worker, minutes) in running(&rig.proxy) {
        assert_eq!(worker.ask(id).await, Answer::Running);
        assert!(all.iter().any(|it| it["id"].as_str() == worker.operation.as_deref()), "{id}");
        let left = deadline(&worker).duration_since(SystemTime::now()).unwrap();
        assert_eq!(left.as_secs() / 60 + 1, minutes, "{id}");
    }
    let was_cut = all.iter().find(|it| it["outcome"] == "cut").unwrap();
    let shown = ops(&rig.proxy, &["show", was_cut["id"].as_str().unwrap()]).await.unwrap();
    assert_says(&shown, &["began", "expired", "left running", "qemu/105"]);
    cut(Style::ProxmoxPoll.worker(&rig.proxy).ask(105).await);
    assert_omits(&rig.proxy.log(), &["store failed", "cannot be read"]);
}

#[tokio::test]
#[ignore = "run once for each new schema version, to write its fixture"]
async fn write_the_fixture_of_the_current_schema() {
    let mut rig = Rig::start(BUDGETS).await;
    rig.complete(Style::ProxmoxPoll, 100).await;
    // For as long as reads of the VM could join it.
    tokio::time::sleep(secs(25)).await;
    rig.proxy.event("operation ended").await;
    for (id, mut worker, _) in running(&rig.proxy) {
        worker.launch(id).await;
        if id == 101 {
            ops(&rig.proxy, &["extend", &worker.operation.unwrap(), "10m"]).await.unwrap();
        }
    }
    let mut worker = rig.launch(Style::ProxmoxPoll, 105).await;
    ops(&rig.proxy, &["expire", worker.operation.as_ref().unwrap()]).await.unwrap();
    cut(worker.ask(105).await);
    rig.proxy.terminate().await;

    let database = Connection::open(state(&rig.proxy, FILES[0])).unwrap();
    let version = database.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
    drop(database);
    fs::create_dir(fixture(version)).expect("a released fixture is never replaced");
    for file in FILES {
        fs::copy(state(&rig.proxy, file), fixture(version).join(file)).unwrap();
    }
}
