//! pyVmomi's `WaitForTask`, which leaves its filter on the default collector after a fault.

use super::{CLONE, POWER_OFF, Rig};
use crate::programs::{fixture, installed, run};
use crate::support::check::*;

#[tokio::test]
async fn stuck_tasks_are_cut_and_their_filters_do_not_doom_the_next_wait() {
    let settings = "PowerOffVM_Task=stuck&CloneVM_Task=stuck&ReconfigVM_Task=1s";
    let rig =
        Rig::start(settings, "default: 3s, rules: [{ match: { action: config }, budget: 20s }]")
            .await;
    let mut python = rig.proxy.shell(installed("venv/bin/python"));
    python.arg(fixture("vsphere/tasks.py")).args(["power-off", "clone", "reconfigure"]);
    let output = run(&mut python).await.unwrap();
    let lines: Vec<_> = output.lines().collect();
    rig.assert_cut(lines[0], POWER_OFF, 3).await;
    rig.assert_cut(lines[1], CLONE, 3).await;
    assert_eq!(lines[2..], ["reconfigure: success"]);
    assert_omits(&output, &["shares its collector"]);
}
