//! Ansible's community.proxmox modules, with an API token.

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::assert_shutdowns_stopped_after;
use crate::programs::{installed, run};
use crate::support::check::*;
use crate::support::pve::{Fault, Job, Pace, Power, Route, TOKEN};
use crate::support::rig::{Rig, VMID};

/// Runs a playbook with one task for each module and its arguments.
async fn play(rig: &Rig, tasks: &[(&str, Value)]) -> Result<String, String> {
    let tasks = tasks.iter().map(|(module, arguments)| {
        let mut arguments = arguments.clone();
        arguments["vmid"] = json!(VMID);
        arguments["timeout"] = json!(600);
        json!({ format!("community.proxmox.{module}"): arguments })
    });
    let play =
        json!([{ "hosts": "localhost", "gather_facts": false, "tasks": Vec::from_iter(tasks) }]);
    let playbook = NamedTempFile::with_suffix(".yml").unwrap();
    std::fs::write(&playbook, play.to_string()).unwrap();

    let (user, token) = TOKEN.trim_start_matches("PVEAPIToken=").split_once('!').unwrap();
    let (id, secret) = token.split_once('=').unwrap();
    let mut ansible = rig.proxy.shell(installed("venv/bin/ansible-playbook"));
    ansible.arg(playbook.path()).env("LC_ALL", "C.UTF-8").env("PROXMOX_VALIDATE_CERTS", "true");
    ansible
        .env("PROXMOX_USER", user)
        .env("PROXMOX_TOKEN_ID", id)
        .env("PROXMOX_TOKEN_SECRET", secret);
    run(&mut ansible).await
}

fn stop() -> (&'static str, Value) {
    ("proxmox_kvm", json!({ "state": "stopped", "force": true }))
}

#[tokio::test]
async fn a_stuck_shutdown_is_cut_alike_on_every_run() {
    let rig = Rig::stuck(Job::Shutdown, "default: 3s").await;
    for _ in 0..2 {
        let output = play(&rig, &[stop()]).await.unwrap_err();
        assert_says(&output, &["deadlined: shutdown of VM 1301 exceeded its 3s budget"]);
    }
    assert_shutdowns_stopped_after(&rig, 2, secs(3)).await;
}

#[tokio::test]
async fn force_off_lets_the_vm_be_stopped_and_removed() {
    let rule =
        "default: 1m, rules: [{ match: { action: shutdown }, budget: 8s, on_expiry: force_off }]";
    let rig = Rig::stuck(Job::Shutdown, rule).await;
    play(&rig, &[stop(), ("proxmox_kvm", json!({ "state": "absent" }))]).await.unwrap();
    assert_eq!(rig.pve.power(VMID), None);
}

#[tokio::test]
async fn a_stop_and_a_start_are_cut_as_one_update() {
    let rig = Rig::start("default: 10s").await;
    rig.pve.pace(Job::Shutdown, Pace::Takes(secs(4)));
    rig.pve.pace(Job::Start, Pace::Takes(secs(8)));
    let start = ("proxmox_kvm", json!({ "state": "started" }));
    let output = play(&rig, &[stop(), start]).await.unwrap_err();
    assert_says(&output, &["deadlined: start of VM 1301 exceeded its 10s budget"]);
}

#[tokio::test]
async fn snapshots_in_a_row_do_not_add_up() {
    let rig = Rig::start("default: 4s").await;
    rig.pve.pace(Job::Snapshot, Pace::Takes(millis(1500)));
    let snapshots = ["a", "b", "c"].map(|name| ("proxmox_snap", json!({ "snapname": name })));
    assert_says(&play(&rig, &snapshots).await.unwrap(), &["changed=3"]);
}

#[tokio::test]
async fn a_599_and_a_reset_are_invisible() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.inject(Route::TASK_POLL, 1, Fault::TOO_MANY_REDIRECTIONS);
    rig.pve.inject(Route::TASK_POLL, 1, Fault::ResetBeforeActing);
    play(&rig, &[stop()]).await.unwrap();
    assert_eq!((rig.pve.count(Route::SHUTDOWN), rig.pve.count(Route::TASK_POLL)), (1, 3));
    assert_eq!(rig.pve.power(VMID), Some(Power::Stopped));
}

#[tokio::test]
async fn a_lost_answer_is_shown_as_an_unknown_outcome() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.inject(Route::SHUTDOWN, 1, Fault::ResetAfterActing);
    assert_says(&play(&rig, &[stop()]).await.unwrap_err(), &["deadlined: ", "outcome is unknown"]);
    assert_eq!(rig.pve.count(Route::SHUTDOWN), 1);
}
