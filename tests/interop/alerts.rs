//! The alert rules and the metrics, through Prometheus's own checker.

use std::process::Stdio;

use tokio::process::Command;

use crate::programs::{fixture, installed, run};
use crate::support::check::*;
use crate::support::farm::{Answer, Farm, Fault, Style};
use crate::support::proxy::Proxy;

const RULES: &str = "../../deploy/alerts.yaml";

fn promtool(arguments: [&str; 2]) -> Command {
    let mut promtool = Command::new(installed("prometheus/usr/bin/promtool"));
    promtool.args(arguments).stdin(Stdio::null());
    promtool
}

#[tokio::test]
async fn the_rules_are_valid_and_fire_when_they_should() {
    run(promtool(["check", "rules"]).arg("--lint-fatal").arg(fixture(RULES))).await.unwrap();
    run(promtool(["test", "rules"]).arg(fixture("alerts/tests.yaml"))).await.unwrap();
}

#[tokio::test]
async fn the_binary_exports_every_metric_that_a_rule_reads() {
    let farm = Farm::start();
    let config = |mode| {
        let budgets = "budgets: { default: 1s }\nlimits: { operations: 1 }";
        format!("mode: {mode}\n{budgets}\n{}", farm.upstreams())
    };
    let proxy = Proxy::start(&config("observe")).await;
    let mut worker = Style::ProxmoxPoll.worker(&proxy);
    farm.plan(101, None, Some((2, Fault::ResetAfterActing)));
    worker.launch(101).await;
    eventually("it is overdue", async || {
        worker.ask(101).await;
        !proxy.events("wait overdue").is_empty()
    })
    .await;
    proxy.rewrite(&config("enforce"));
    proxy.event("config reloaded").await;
    worker.begin(102).await.unwrap_err();
    assert!(matches!(worker.wait(101).await, Answer::Cut(_)));

    let (metrics, rules) =
        (proxy.metrics().await, std::fs::read_to_string(fixture(RULES)).unwrap());
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|word| word.starts_with("deadlined_")) {
        assert_says(&metrics, &[&format!("# TYPE {name} ")]);
    }
    let scrape = proxy.dir().join("scrape");
    std::fs::write(&scrape, metrics).unwrap();
    run(promtool(["check", "metrics"]).stdin(std::fs::File::open(scrape).unwrap())).await.unwrap();
}
