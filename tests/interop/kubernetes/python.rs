//! The official Python client.

use super::{BUDGET, Rig};
use crate::programs::{fixture, installed, run};
use crate::support::check::*;
use crate::support::kube::objects::{CONFIG_MAP, FINALIZER, held};
use crate::support::kube::ok;

#[tokio::test]
async fn a_watch_raises_the_message_with_or_without_a_timeout_of_its_own() {
    let rig = Rig::start("default: 5s").await;
    ok(rig.controller.create_with(CONFIG_MAP, "held", held()).await);
    for timeout in [None, Some("600")] {
        let mut python = rig.proxy.shell(installed("venv/bin/python"));
        python.arg(fixture("kubernetes/delete_and_watch.py"));
        python.args([&rig.controller.namespace, "held"]).args(timeout);
        let (output, elapsed) = timed(run(&mut python)).await;
        let subject = format!("deadlined: delete of ConfigMap {}", rig.named("held"));
        assert_says(
            &output.unwrap_err(),
            &["ApiException: (408)", &subject, "5s budget", FINALIZER],
        );
        assert!(elapsed >= BUDGET, "{elapsed:?}");
    }
}
