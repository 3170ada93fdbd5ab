//! Tasks of every kind, the reply that each client needs, and which tasks may be stopped.

use tokio::time::sleep;

use crate::calls::*;
use crate::support::check::*;
use crate::support::client::Client;
use crate::support::pve::{Guest, Job, Pace, Power, Route, TOKEN};
use crate::support::replay::{Bpg, task_path, vm_path};
use crate::support::rig::{Rig, VMID};

const CANCEL: &str =
    "default: 1m, rules: [{ match: { upstream: pve }, budget: 1s, on_expiry: cancel }]";

/// Starts a stuck task under a rule that names it, and expects that rule to cut it.
async fn assert_matched(job: Job, method: &str, path: &str, action: &str, resource: &str) -> Rig {
    let rule = format!("{{ match: {{ action: {action}, resource: {resource} }}, budget: 2s }}");
    let rig = Rig::stuck(job, &format!("default: 1m, rules: [{rule}]")).await;
    rig.pve.add(200, Guest::container().running());
    let (reply, elapsed) = timed(async {
        let reply = rig.client().send(method, &format!("/api2/json/nodes/pve1{path}"), "").await;
        wait(&rig.client(), &upid(&reply)).await
    })
    .await;
    assert_says(cut(&reply), &[action, "exceeded its 2s budget (rule 1)"]);
    assert_took(elapsed, BUDGET);
    rig
}

#[tokio::test]
async fn a_containers_shutdown_is_cut_and_stopped() {
    let path = "/lxc/200/status/shutdown";
    let rig = assert_matched(Job::Shutdown, "POST", path, "shutdown", "lxc/200").await;
    rig.await_stopped_tasks(1).await;
}

#[tokio::test]
async fn a_backup_is_a_task_of_the_node() {
    assert_matched(Job::Backup, "POST", "/vzdump", "backup", "node/pve1/vzdump").await;
}

#[tokio::test]
async fn a_network_reload_is_a_task_of_the_node() {
    assert_matched(Job::Reload, "PUT", "/network", "reload", "node/pve1/network").await;
}

#[tokio::test]
async fn a_download_is_a_task_of_the_storage() {
    let path = "/storage/local/download-url";
    assert_matched(Job::Download, "POST", path, "download", "storage/local").await;
}

#[tokio::test]
async fn a_posted_config_is_a_task() {
    assert_matched(Job::Config, "POST", "/qemu/1301/config", "config", "qemu/1301").await;
}

#[tokio::test]
async fn every_spelling_of_a_poll_joins_the_same_operation() {
    let rig = Rig::stuck(Job::Start, "default: 1m").await;
    let started = rig.client().post(&vm("/status/start"), "").await;
    let task = upid(&started);
    for target in [
        task_path(&task, "/status"),
        task_path(&task.replace('!', "%21"), "/status"),
        task_path(&task.replace(':', "%3a").replace('@', "%40"), "/status"),
        task_path(&task, "/status").replace("/api2/", "/api2//"),
    ] {
        let polled = rig.client().get(&target).await;
        assert_running(&polled);
        assert_eq!(polled.header("X-Operation-Id"), started.header("X-Operation-Id"), "{target}");
        assert_eq!(rig.pve.requests().pop().unwrap().target, target);
    }
}

#[tokio::test]
async fn a_json_body_names_the_new_vm_too() {
    let rig = Rig::stuck(Job::Clone, "default: 1s").await;
    let client = rig.client().with("Content-Type", "application/json");
    assert_says(cut(&run(&client, &vm("/clone"), r#"{"newid":200}"#).await), &["clone of VM 200"]);
}

#[tokio::test]
async fn go_proxmox_gets_a_500_because_it_takes_a_408_for_success() {
    let rig = Rig::stuck(Job::Start, "default: 1s").await;
    let client = rig.client().with("User-Agent", "go-proxmox/dev");
    let reply = run(&client, &vm("/status/start"), "").await;
    assert_eq!(reply.status, 500);
    assert_says(own_error(&reply), &["start of VM 1301 exceeded its 1s budget"]);
}

#[tokio::test]
async fn a_task_started_elsewhere_is_timed_from_its_first_poll_and_never_stopped() {
    let rig = Rig::stuck(Job::Shutdown, "default: 2s").await;
    let direct = Client::https(rig.pve.address(), &rig.pve.ca_file()).with("Authorization", TOKEN);
    let task = begin(&direct, &vm("/status/shutdown")).await;
    sleep(secs(1)).await;

    let (reply, elapsed) = timed(wait(&rig.client(), &task)).await;
    assert_omits(cut(&reply), &["stop requested"]);
    assert_took(elapsed, BUDGET);
    assert_no_task_stopped(&rig).await;
}

#[tokio::test]
async fn a_clone_is_left_running_by_default() {
    let rig = Rig::stuck(Job::Clone, "default: 1s").await;
    assert_omits(cut(&run(&rig.client(), &vm("/clone"), "newid=200").await), &["stop requested"]);
    assert_no_task_stopped(&rig).await;
}

#[tokio::test]
async fn on_expiry_cancel_stops_a_clone_once() {
    let rig = Rig::stuck(Job::Clone, CANCEL).await;
    rig.pve.slow_down_task_stops(secs(1));
    let task = upid(&rig.client().post(&vm("/clone"), "newid=200").await);
    assert_says(cut(&wait(&rig.client(), &task).await), &["stop requested"]);
    poll_once(&rig.client(), &task).await;
    rig.await_stopped_tasks(1).await;
    assert_eq!(rig.pve.count(Route::TASK_STOP), 1);
}

#[tokio::test]
async fn on_expiry_cancel_never_stops_a_destroy_a_migration_or_a_snapshot() {
    let rig = Rig::stuck(Job::Destroy, CANCEL).await;
    rig.pve.pace(Job::Migrate, Pace::Stuck);
    rig.pve.pace(Job::Snapshot, Pace::Stuck);
    rig.pve.add(200, Guest::vm());
    rig.pve.add(201, Guest::vm());

    let error = Bpg::new(&rig.client()).destroy(200).await.unwrap_err();
    assert_says(&error, &["destroy of VM 200 exceeded its 1s budget"]);
    cut(&run(&rig.client(), &vm_path(201, "/migrate"), "target=pve2").await);
    cut(&run(&rig.client(), &vm_path(VMID, "/snapshot"), "snapname=s").await);

    assert_no_task_stopped(&rig).await;
    assert_eq!(rig.pve.count(Route("DELETE", "/200/")), 1);
    assert_eq!(rig.pve.power(200), Some(Power::Stopped));
}

/// A stop would be sent in the background, so it is given time to arrive.
async fn assert_no_task_stopped(rig: &Rig) {
    sleep(secs(1)).await;
    assert_eq!(rig.pve.count(Route::TASK_STOP), 0);
}
