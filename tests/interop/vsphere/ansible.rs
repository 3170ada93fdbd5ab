//! Ansible's `community.vmware.vmware_guest`, which polls a task with `Fetch`.

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{CLONE, POWER_OFF, Rig};
use crate::programs::{installed, run};
use crate::support::check::secs;

async fn play(rig: &Rig, arguments: Value) -> Result<String, String> {
    let tasks = [json!({ "community.vmware.vmware_guest": arguments })];
    let play = json!([{ "hosts": "localhost", "gather_facts": false, "tasks": tasks }]);
    let playbook = NamedTempFile::with_suffix(".yml").unwrap();
    std::fs::write(&playbook, play.to_string()).unwrap();
    let mut ansible = rig.proxy.shell(installed("venv/bin/ansible-playbook"));
    ansible.arg(playbook.path()).env("LC_ALL", "C.UTF-8");
    run(ansible.env("VMWARE_USER", "user").env("VMWARE_PASSWORD", "pass")).await
}

#[tokio::test]
async fn a_stuck_power_off_is_cut() {
    let rig = Rig::start("PowerOffVM_Task=stuck", "default: 3s").await;
    let output = play(&rig, json!({ "name": "DC0_H0_VM0", "state": "poweredoff" })).await;
    // Here the module backs off, and sleeps up to 3 s before its third poll.
    rig.assert_cut_within(&output.unwrap_err(), POWER_OFF, 3, secs(3)).await;
}

#[tokio::test]
async fn a_stuck_clone_is_cut() {
    let rig = Rig::start("CloneVM_Task=stuck", "default: 3s").await;
    let clone = json!({
        "name": "web", "template": "DC0_H0_VM0", "datacenter": "DC0", "folder": "/DC0/vm",
        "esxi_hostname": "DC0_H0", "datastore": "LocalDS_0",
    });
    rig.assert_cut(&play(&rig, clone).await.unwrap_err(), CLONE, 3).await;
}
