//! Packer's `vsphere-clone` builder.

use super::{CLONE, POWER_OFF, Rig};
use crate::programs::{fixture, installed, run};
use crate::support::check::*;

async fn build(rig: &Rig, communicator: &str) -> Result<String, String> {
    let mut packer = rig.proxy.shell(installed("bin/packer"));
    packer.args(["build", "-color=false", "-var", &format!("communicator={communicator}")]);
    run(packer.arg(fixture("vsphere/packer.json")).env("CHECKPOINT_DISABLE", "1")).await
}

#[tokio::test]
async fn a_build_passes() {
    let rig = Rig::start("CloneVM_Task=1s", "default: 1m").await;
    assert_says(&build(&rig, "none").await.unwrap(), &["Build 'vsphere-clone' finished"]);
}

#[tokio::test]
async fn a_stuck_clone_is_cut() {
    let rig = Rig::start("CloneVM_Task=stuck", "default: 3s").await;
    rig.assert_cut(&build(&rig, "none").await.unwrap_err(), CLONE, 3).await;
}

/// Packer powers off only to clean up. The guest gets no address, so SSH is never tried.
#[tokio::test]
async fn a_missing_address_and_then_a_stuck_power_off_are_cut() {
    let budgets = "default: 1m, update: 3s, rules: [{ match: { action: address }, budget: 2s }]";
    let rig = Rig::start("PowerOffVM_Task=stuck", budgets).await;
    let output = build(&rig, "ssh").await.unwrap_err();
    assert_says(&output, &["deadlined: address of VM web (vm-", "Destroying VM"]);
    rig.assert_cut(&output, POWER_OFF, 3).await;
    assert_eq!(rig.count("Destroy_Task").await, 1);
}
