//! govmomi, with the Terraform provider's sequences.

use super::{CLONE, POWER_OFF, Rig};
use crate::programs::{installed, run};
use crate::support::check::*;
use crate::support::sidecar::Workspace;

/// Private collectors, and the default one.
const COLLECTORS: [&str; 2] = ["-shared=false", "-shared=true"];

#[tokio::test]
async fn a_stuck_power_off_and_a_stuck_clone_are_cut() {
    for collector in COLLECTORS {
        let rig = Rig::start("PowerOffVM_Task=stuck&CloneVM_Task=stuck", "default: 3s").await;
        for (scenario, step) in [("power-off", POWER_OFF), ("clone", CLONE)] {
            let output = rig.govmomi(&[collector, scenario]).await.unwrap_err();
            rig.assert_cut(&output, step, 3).await;
        }
        assert_eq!(rig.count("CancelTask").await, 0);
    }
}

#[tokio::test]
async fn an_endpoint_that_run_cannot_replace_is_cut_through_its_tunnel() {
    let (rig, workspace) =
        (Rig::start("PowerOffVM_Task=stuck", "default: 1h").await, Workspace::new());
    let port = rig.address.port();
    let mut command = workspace.run(&format!("--budget 3s --vsphere https://localhost:{port}"));
    command.env("GOVC_TLS_CA_CERTS", rig.dir.path().join("simulator.pem"));
    // Go sends no request for `localhost` through a proxy, but compares the name by case.
    command.arg(installed("bin/vsphere-client")).arg(format!("-url=https://LOCALHOST:{port}/sdk"));
    let (output, elapsed) = timed(run(command.arg("power-off"))).await;
    println!("run took {elapsed:?}");
    let phrases =
        ["error: ServerFaultCode: deadlined: stop of VM", "its 3s budget", "cut:\n  - stop of VM"];
    assert_says(&output.unwrap_err(), &phrases);
    assert!(elapsed >= secs(3));
    assert_eq!(rig.count(POWER_OFF.0).await, 1);
}

#[tokio::test]
async fn of_ten_parallel_clones_only_the_stuck_one_is_cut() {
    for collector in COLLECTORS {
        // Some finish together, and some while the others' updates are being repeated.
        let delays = "CloneVM_Task=2s&web-0=1ms&web-1=2300ms&web-2=2700ms&web-3=stuck&web-4=5s";
        let rig = Rig::start(delays, "default: 10s").await;
        let (output, elapsed) = timed(rig.govmomi(&[collector, "ten-clones"])).await;
        let output = output.unwrap();
        println!("{collector}: {elapsed:?}, {} waits", rig.count("WaitForUpdatesEx").await);
        assert_eq!(output.matches(" cloned\n").count(), 9);
        assert_says(&output, &["web-3 failed: ServerFaultCode: deadlined: clone of VM web-3 exc"]);
        assert_took(elapsed, secs(10));
        assert_eq!(rig.count("CloneVM_Task").await, 10);
        assert!(rig.count("WaitForUpdatesEx").await < 200);
        assert_eq!(rig.proxy.events("operation opened").len(), 10);
        assert_eq!(rig.proxy.events("operation cut").len(), 1);
    }
}

#[tokio::test]
async fn ten_stuck_clones_on_the_default_collector_are_all_cut_and_cancelled() {
    let rules = "default: 4s, rules: [{ match: { action: clone }, on_expiry: cancel }]";
    let rig = Rig::start("CloneVM_Task=stuck", rules).await;
    let output = rig.govmomi(&["-shared", "ten-clones"]).await.unwrap();
    // A client may learn of the cancel before it is cut.
    let stopped =
        |line: &&str| line.contains("deadlined: clone of VM") || line.ends_with("cancelled");
    assert_eq!(output.lines().filter(stopped).count(), 10);
    eventually("ten cancels arrive", async || rig.count("CancelTask").await == 10).await;
}

#[tokio::test]
async fn the_rollback_after_a_cut_reconfigure_destroys_the_vm() {
    for collector in COLLECTORS {
        let rig = Rig::start("ReconfigVM_Task=stuck&Destroy_Task=1s", "default: 4s").await;
        let output = rig.govmomi(&[collector, "reconfigure"]).await.unwrap_err();
        assert_says(&output, &["deadlined: config of VM web (vm-", "the clone is gone"]);
    }
}

#[tokio::test]
async fn a_task_is_cancelled_on_request() {
    let rules = "default: 1m, rules: [{ match: { action: clone }, budget: 2s, on_expiry: cancel }]";
    let rig = Rig::start("CloneVM_Task=stuck", rules).await;
    assert_says(&rig.govmomi(&["clone"]).await.unwrap_err(), &["cancel requested for task task-"]);
    eventually("the cancel arrives", async || rig.count("CancelTask").await == 1).await;
    assert_omits(&rig.proxy.log(), &["could not cancel"]);
}

#[tokio::test]
async fn the_guest_shutdown_wait_is_cut_only_when_forced() {
    let rig = Rig::start("ShutdownGuest=stuck", "default: 2s").await;
    let output = rig.govmomi(&["-timeout=8s", "shutdown"]).await.unwrap_err();
    assert_says(&output, &["context deadline exceeded"]);
    assert_eq!(rig.proxy.event("wait overdue").await["action"], "shutdown");

    let forced = "default: 2s, rules: [{ match: { action: shutdown }, force: true }]";
    let rig = Rig::start("ShutdownGuest=stuck", forced).await;
    let (output, elapsed) = timed(rig.govmomi(&["shutdown"])).await;
    assert_says(&output.unwrap_err(), &["deadlined: shutdown of VM", "last state: powered on"]);
    assert_took(elapsed, secs(2));
}

#[tokio::test]
async fn a_guest_that_gets_no_address_is_cut() {
    let rig = Rig::start("", "default: 2s").await;
    let (output, elapsed) = timed(rig.govmomi(&["address"])).await;
    assert_says(&output.unwrap_err(), &["deadlined: address of VM", "the guest has no address"]);
    assert_took(elapsed, secs(2));
}

#[tokio::test]
async fn an_import_is_a_create_that_ends_when_its_lease_is_ready() {
    let rig = Rig::start("", "default: 5s").await;
    rig.govmomi(&["import"]).await.unwrap();
    let ended = rig.proxy.event("operation ended").await.to_string();
    assert_says(&ended, &["\"import\"", "\"create\"", "\"vm/web\"", "\"succeeded\""]);
}

#[tokio::test]
async fn a_view_an_event_tail_and_keep_alives_outlive_ten_budgets() {
    let rig = Rig::start("", "default: 1s, read: 4s, outage: 1s").await;
    let output = rig.govmomi(&["-timeout=12s", "watch"]).await.unwrap();
    assert_says(&output, &["the view saw the change", "the tail saw the change"]);
    assert_omits(&rig.proxy.log(), &["operation cut", "request failed"]);
}

#[tokio::test]
async fn the_soap_header_names_the_operation() {
    let rules = "default: 1m, rules: [{ match: { id: 'deploy-*' }, budget: 3s }]";
    let rig = Rig::start("PowerOffVM_Task=stuck", rules).await;
    let output = rig.govmomi(&["-id=deploy-7", "power-off"]).await.unwrap_err();
    assert_says(&output, &["exceeded its 3s budget (rule 1", "operation deploy-7"]);
}
