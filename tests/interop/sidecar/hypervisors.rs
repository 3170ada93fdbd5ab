//! Proxmox's and vSphere's clients.

use serde_json::{Value, json};
use tokio::process::Command;

use super::outcome;
use crate::programs::{fixture, installed};
use crate::support::check::*;
use crate::support::pve::{Guest, Job, PASSWORD, Pace, Pve, Route, USER};
use crate::support::rig::VMID;
use crate::support::sidecar::Workspace;
use crate::vsphere::Simulator;

const SPENT: &str = "exceeded its 5s budget (--budget";

fn playbook(workspace: &Workspace, flags: &str, task: Value) -> Command {
    let play = json!([{ "hosts": "localhost", "gather_facts": false, "tasks": [task] }]);
    let mut run = workspace.run(&format!("--budget 5s {flags}"));
    run.arg(installed("venv/bin/ansible-playbook"))
        .arg(workspace.write("play.yml", &play.to_string()));
    run.env("LC_ALL", "C.UTF-8");
    run
}

#[tokio::test]
async fn packer_fails_on_a_stuck_start_and_cleans_up() {
    let (workspace, pve) = (Workspace::new(), Pve::start());
    pve.pace(Job::Start, Pace::Stuck);
    let mut run = workspace.run("--budget 5s");
    run.arg(installed("bin/packer"))
        .args(["build", "-color=false"])
        .arg(fixture("proxmox/packer.json"));
    run.env("PROXMOX_URL", pve.url() + "/api2/json").env("SSL_CERT_FILE", pve.ca_file());
    run.envs([
        ("PROXMOX_USERNAME", USER),
        ("PROXMOX_PASSWORD", PASSWORD),
        ("CHECKPOINT_DISABLE", "1"),
    ]);
    let ended = outcome(&mut run).await;

    let message = format!("start of VM 900 {SPENT}");
    assert_eq!(ended.code, Some(1));
    assert_says(&ended.output, &[&format!("deadlined: {message}")]);
    assert_says(&ended.summary, &[&format!("cut: - {message}")]);
    assert_eq!((pve.count(Route::START), pve.power(900)), (1, None));
}

#[tokio::test]
async fn ansible_fails_on_a_stuck_shutdown_whose_task_is_then_stopped() {
    let (workspace, pve) = (Workspace::new(), Pve::start());
    pve.add(VMID, Guest::vm().running());
    pve.pace(Job::Shutdown, Pace::Stuck);
    let stop = json!({ "vmid": VMID, "state": "stopped", "force": true, "timeout": 600 });
    let mut run = playbook(&workspace, "", json!({ "community.proxmox.proxmox_kvm": stop }));
    run.env("PROXMOX_HOST", "127.0.0.1").env("PROXMOX_PORT", pve.address().port().to_string());
    run.env("REQUESTS_CA_BUNDLE", pve.ca_file()).env("PROXMOX_VALIDATE_CERTS", "true");
    let ended = outcome(run.env("PROXMOX_USER", USER).env("PROXMOX_PASSWORD", PASSWORD)).await;

    let message = format!("shutdown of VM 1301 {SPENT}");
    assert_eq!(ended.code, Some(2));
    assert_says(&ended.output, &[&format!("deadlined: {message}")]);
    assert_says(&ended.summary, &[&format!("cut: - {message}")]);
    assert_omits(&ended.summary, &["still running upstream", PASSWORD]);
    assert_eq!((pve.count(Route::SHUTDOWN), pve.stopped_tasks().len()), (1, 1));
}

#[tokio::test]
async fn ansible_reaches_the_flags_upstream_and_a_playbook_still_reaches_its_own_host() {
    let (workspace, flagged, own) = (Workspace::new(), Pve::start(), Pve::start());
    let flags = format!("--proxmox {} --ca-file {}", flagged.url(), flagged.ca_file().display());
    let stop = json!({ "vmid": VMID, "state": "stopped", "force": true, "timeout": 600 });
    let mut with_host = stop.clone();
    with_host["api_host"] = "127.0.0.1".into();
    for (task, pve) in [(stop, &flagged), (with_host, &own)] {
        pve.add(VMID, Guest::vm().running());
        let mut run =
            playbook(&workspace, &flags, json!({ "community.proxmox.proxmox_kvm": task }));
        run.env("PROXMOX_PORT", own.address().port().to_string());
        run.env("PROXMOX_VALIDATE_CERTS", "false");
        let ended = outcome(run.env("PROXMOX_USER", USER).env("PROXMOX_PASSWORD", PASSWORD)).await;
        assert_eq!((ended.code, pve.count(Route::SHUTDOWN)), (Some(0), 1), "{}", ended.output);
    }
}

#[tokio::test]
async fn govmomi_fails_on_a_stuck_clone_that_the_summary_names() {
    let (workspace, vcenter) = (Workspace::new(), Simulator::start("CloneVM_Task=stuck").await);
    let mut run = workspace.run("--budget 5s");
    run.arg(installed("bin/vsphere-client")).arg("clone");
    run.env("GOVC_URL", format!("https://user:hunter2@{}/sdk", vcenter.address));
    let ended = outcome(run.env("GOVC_TLS_CA_CERTS", &vcenter.pem_file)).await;

    assert_eq!(ended.code, Some(1));
    assert_says(&ended.output, &["deadlined: clone of VM ", SPENT]);
    assert_says(
        &ended.summary,
        &["cut: - clone of VM ", "when last seen: - ", "on vsphere, task task-"],
    );
    assert_omits(&(ended.output + &ended.summary), &["hunter2"]);
}

#[tokio::test]
async fn ansible_fails_on_a_stuck_power_off_at_a_vcenter_that_it_does_not_verify() {
    let (workspace, vcenter) = (Workspace::new(), Simulator::start("PowerOffVM_Task=stuck").await);
    let stop = json!({ "name": "DC0_H0_VM0", "state": "poweredoff" });
    let mut run = playbook(&workspace, "", json!({ "community.vmware.vmware_guest": stop }));
    run.env("VMWARE_HOST", "127.0.0.1").env("VMWARE_PORT", vcenter.address.port().to_string());
    run.envs([
        ("VMWARE_VALIDATE_CERTS", "false"),
        ("VMWARE_USER", "user"),
        ("VMWARE_PASSWORD", "pass"),
    ]);
    let ended = outcome(&mut run).await;

    assert_eq!(ended.code, Some(2));
    assert_says(&ended.output, &["deadlined: stop of VM ", SPENT]);
    assert_says(&ended.summary, &["cut: - stop of VM ", "on vsphere, task task-"]);
}
