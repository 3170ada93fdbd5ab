//! A changed budget reaches the operations and the requests that are already under way.

use std::cell::Cell;
use std::time::Instant;

use futures_util::future::join_all;
use tokio::time::{sleep, sleep_until};

use crate::rig::*;
use crate::support::check::*;
use crate::support::farm::{Answer, Fault, Style};

#[tokio::test]
async fn a_budget_lowered_from_10m_to_3s_cuts_every_kind_of_running_wait() {
    let rig = Rig::start("default: 10m").await;
    let wait = async |(id, style)| {
        let (answer, elapsed) = timed(async { rig.launch(style, id).await.wait(id).await }).await;
        assert_says(&cut(answer), &["exceeded its 3s budget"]);
        assert_took(elapsed, secs(3));
    };
    tokio::join!(join_all((JOB..).zip(Style::ALL).map(wait)), async {
        eventually("all begin", async || operations(&rig.proxy, "").await.len() == 4).await;
        rig.set_budgets("default: 3s").await;
    });
}

#[tokio::test]
async fn a_lowered_budget_counts_from_the_start_and_not_from_the_reload() {
    let rig = Rig::start("default: 10m").await;
    let mut worker = rig.launch(Style::ProxmoxPoll, JOB).await;
    let before = deadline(&worker);
    rig.set_budgets("default: 4m").await;
    assert_eq!(worker.ask(JOB).await, Answer::Running);
    assert_same_instant(deadline(&worker), before - secs(6 * 60));
}

#[tokio::test]
async fn a_read_budget_lowered_from_10m_to_3s_cuts_a_hanging_read() {
    let rig = Rig::start("default: 10m, read: 10m").await;
    rig.farm.plan(JOB, None, Some((0, Fault::Silence)));
    let client = Style::ProxmoxPoll.client(&rig.proxy);
    let ((reply, elapsed), ()) =
        tokio::join!(timed(client.get("/api2/json/nodes/pve1/qemu/101/config")), async {
            eventually("the read arrives", async || rig.farm.job(JOB).requests == 1).await;
            rig.set_budgets("default: 10m, read: 3s").await;
        });
    assert_eq!(reply.status, 408, "{reply:?}");
    assert_says(&reply.reason, &["3s", "budgets.read"]);
    assert_took(elapsed, secs(3));
}

#[tokio::test]
async fn a_hanging_vsphere_read_takes_a_lowered_budget_and_then_a_rule_that_forces_its_cut() {
    let rig = Rig::start("default: 10m, read: 10m").await;
    rig.farm.plan(JOB, None, Some((0, Fault::Silence)));
    let client = Style::VsphereLongPoll.client(&rig.proxy);
    let read = r#"<Envelope><Body><QueryOptions><_this type="OptionManager">job-101</_this>
        </QueryOptions></Body></Envelope>"#;
    let (reply, ()) = tokio::join!(client.post("/sdk", read), async {
        eventually("the read arrives", async || rig.farm.job(JOB).requests == 1).await;
        rig.set_budgets("default: 10m, read: 1s").await;
        rig.proxy.event("wait overdue").await;
        rig.set_budgets("default: 10m, read: 1s, rules: [{ match: {}, force: true }]").await;
    });
    assert_says(&reply.text(), &["deadlined: ", "budgets.read"]);
}

#[tokio::test]
async fn a_budget_raised_just_before_its_deadline_lets_every_kind_of_wait_finish() {
    let rig = Rig::start("default: 6s").await;
    let start = Instant::now();
    let wait = async |(id, style)| {
        rig.farm.plan(id, Some(secs(10)), None);
        assert_eq!(rig.launch(style, id).await.wait(id).await, Answer::Done, "{style:?}");
    };
    tokio::join!(join_all((JOB..).zip(Style::ALL).map(wait)), async {
        sleep_until((start + secs(6) - SLACK).into()).await;
        rig.set_budgets("default: 10m").await;
    });
    assert_eq!(rig.proxy.metric("deadlined_cuts_total", &[]).await, 0.0);
}

#[tokio::test]
async fn a_new_rule_reaches_only_the_running_steps_that_it_matches() {
    let rig = Rig::start("default: 10m").await;
    let mut matched = rig.launch(Style::ProxmoxPoll, JOB).await;
    let mut other = rig.launch(Style::ProxmoxPoll, JOB + 1).await;
    let rule = "{ match: { action: start, resource: qemu/101 }, budget: 1s }";
    rig.set_budgets(&format!("default: 10m, rules: [{rule}]")).await;
    assert_says(&cut(matched.wait(JOB).await), &["its 1s budget (rule 1)"]);
    assert_eq!(other.ask(JOB + 1).await, Answer::Running);
}

#[tokio::test]
async fn reloads_under_load_lose_no_request() {
    let rig = Rig::start("default: 10m").await;
    let (next, reloading) = (Cell::new(JOB), Cell::new(true));
    let work = async |style: Style| {
        // One connection throughout, and a new one for each job.
        let mut kept = style.worker(&rig.proxy);
        while reloading.get() {
            for worker in [&mut kept, &mut style.worker(&rig.proxy)] {
                let id = next.replace(next.get() + 1);
                rig.farm.plan(id, Some(millis(100)), None);
                worker.begin(id).await.unwrap();
                worker.prepare(id).await.unwrap();
                assert_eq!(worker.wait(id).await, Answer::Done);
                worker.clean_up(id).await.unwrap();
                assert_eq!(rig.farm.job(id).mutations, 1);
            }
        }
    };
    tokio::join!(join_all(Style::ALL.repeat(2).into_iter().map(work)), async {
        for minutes in 11..31 {
            // A changed upstream is replaced, which is the harder case.
            let url = format!("{}{}", rig.farm.url(), ["", "/"][minutes % 2]);
            let config = rig.config(&format!("default: {minutes}m"));
            let config = config.replace(&rig.farm.url(), &url);
            tokio::join!(reloaded(&rig.proxy, || rig.proxy.rewrite(&config)), async {
                sleep(millis(100)).await;
                rig.proxy.signal("HUP").await;
            });
        }
        reloading.set(false);
    });
    println!("{} jobs across 20 reloads", next.get() - JOB);
    assert!(next.get() - JOB >= 16);
    assert_eq!(rig.proxy.metric("deadlined_upstream_errors_total", &[]).await, 0.0);
}
