//! Seeing what the proxy would have done, and choosing budgets from it.

use futures_util::future::join_all;

use crate::rig::*;
use crate::support::check::*;
use crate::support::farm::{Answer, Fault, Style};
use crate::support::pve::{self, Job, Pace, Route};
use crate::support::replay::Bpg;
use crate::support::rig::{Rig as PveRig, VMID};

const OBSERVING: &str = "mode: observe\nbudgets: { default: 1s, read: 1s }";

#[tokio::test]
async fn no_kind_of_wait_is_cut_and_each_is_reported_once() {
    let rig = Rig::with_config(OBSERVING).await;
    join_all((JOB..).zip(Style::ALL).map(async |(id, style)| {
        rig.farm.plan(id, Some(secs(2) + SLACK), None);
        assert_eq!(rig.launch(style, id).await.wait(id).await, Answer::Done, "{style:?}");
    }))
    .await;
    assert_eq!(rig.proxy.events("wait overdue").len(), 4);
    assert_eq!(rig.proxy.metric("deadlined_overdue_total", &[]).await, 4.0);
    assert_eq!(rig.proxy.metric("deadlined_cuts_total", &[]).await, 0.0);
}

#[tokio::test]
async fn a_fault_is_not_retried() {
    let rig = Rig::with_config(OBSERVING).await;
    rig.farm.plan(JOB, None, Some((2, Fault::Unavailable)));
    let answer = rig.launch(Style::ProxmoxPoll, JOB).await.ask(JOB).await;
    assert_eq!((answer, rig.farm.job(JOB).requests), (Answer::Broken("503 ".into()), 3));
}

#[tokio::test]
async fn a_slow_shutdown_is_not_stopped_and_a_slow_read_is_answered() {
    let rig = PveRig::with_config(OBSERVING).await;
    rig.pve.pace(Job::Shutdown, Pace::Takes(secs(3)));
    rig.pve.inject(Route::VERSION, 1, pve::Fault::Delay(secs(3)));
    let (client, bpg) = (rig.client(), Bpg::new(&rig.client()));
    let (shutdown, read) = tokio::join!(bpg.shutdown(VMID), client.get(VERSION));
    assert_eq!((shutdown, read.status, rig.pve.count(Route::TASK_STOP)), (Ok(()), 200, 0));
}

#[tokio::test]
async fn a_reload_to_enforce_cuts_every_kind_of_wait_that_was_overdue() {
    let rig = Rig::with_config(OBSERVING).await;
    let wait = async |(id, style)| cut(rig.launch(style, id).await.wait(id).await);
    let (_, enforced) = tokio::join!(join_all((JOB..).zip(Style::ALL).map(wait)), async {
        eventually("all are overdue", async || rig.proxy.events("wait overdue").len() == 4).await;
        rig.set_budgets("default: 1s").await;
        std::time::Instant::now()
    });
    assert!(enforced.elapsed() < SLACK);
}

#[tokio::test]
async fn suggest_prints_a_block_that_loads_with_its_sample_sizes() {
    let mut rig = PveRig::with_config(OBSERVING).await;
    let (dir, suggest) = (rig.proxy.dir().to_owned(), ["suggest", "--config", "deadlined.yaml"]);
    assert_says(&cli(&dir, &suggest).await.unwrap_err(), &["nothing to go by"]);
    rig.pve.pace(Job::Shutdown, Pace::Takes(SLACK));
    join_all((JOB..JOB + 6).map(async |id| {
        rig.pve.add(id, pve::Guest::vm().running());
        Bpg::new(&rig.client()).shutdown(id).await.unwrap();
    }))
    .await;
    eventually("all end", async || rig.proxy.events("operation ended").len() == 6).await;
    rig.proxy.terminate().await;

    let block = cli(&dir, &suggest).await.unwrap();
    let line = |text| block.lines().find(|line| line.contains(text)).unwrap_or_default();
    assert_says(line("default:"), &["6 succeeded"]);
    assert_says(line("action: shutdown"), &["6 succeeded"]);
    assert_says(line("update:"), &["update: 2m", "6 succeeded", "0 cut"]);
    rig.proxy.rewrite(&(block + &rig.pve.upstream("pve", "proxmox")));
    let checked = cli(&dir, &["check", "--config", "deadlined.yaml"]).await.unwrap();
    assert_says(&checked, &["default budget: 2m; rules: 1"]);
}
