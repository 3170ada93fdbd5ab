//! What `run` writes, who can read it, and what is left of it afterwards.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::job::*;
use crate::support::check::*;
use crate::support::kube::pki::CERTIFICATE_FILES;
use crate::support::kube::sim::Kube;
use crate::support::proxy::{Proxy, command};
use crate::support::pve::{self, Pace};
use crate::support::replay::Bpg;
use crate::support::rig::VMID;
use crate::support::sidecar::Workspace;

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn the_files_are_private_and_only_the_history_stays() {
    let (workspace, pve, kube) = (Workspace::new(), node(), Kube::start());
    pve.pace(pve::Job::Shutdown, Pace::Takes(secs(1)));
    workspace.write("c.yaml", "state_dir: state\nbudgets: { default: 1m }");
    let mut run = workspace.run("--config c.yaml");
    run.env("KUBECONFIG", kube.pki.kubeconfig(&kube.url(), "team", CERTIFICATE_FILES));
    let job = Job::start(run.envs(bpg(&pve))).await;
    let [directory] = &workspace.throwaways()[..] else { panic!("one directory") };
    assert_eq!((mode(directory), mode(job.variable("KUBECONFIG"))), (0o700, 0o600));
    Bpg::new(&job.client(BPG)).update(VMID).await.unwrap();
    job.finish(0).await;

    assert!(workspace.throwaways().is_empty());
    for entry in fs::read_dir(workspace.path("state")).unwrap() {
        assert_says(entry.unwrap().file_name().to_str().unwrap(), &["operations.db"]);
    }
    let suggested =
        outcome(command(workspace.dir()).args(["suggest", "--state-dir", "state"])).await;
    assert_says(&suggested.stdout, &["update: 2m # 1 succeeded", "action: shutdown"]);
}

#[tokio::test]
async fn the_files_go_even_if_run_is_killed() {
    let (workspace, pve) = (Workspace::new(), node());
    let job = Job::start(workspace.run("--budget 1m").envs(bpg(&pve))).await;
    // Once it answers, it has started its witness.
    job.client(BPG).get(VERSION).await;
    job.kill().await;
    eventually("the files are gone", async || workspace.throwaways().is_empty()).await;
}

#[tokio::test]
async fn what_a_killed_group_left_is_removed_by_the_next_run_and_nothing_else_is() {
    let (workspace, pve) = (Workspace::new(), node());
    let mut run = workspace.run("--budget 1m");
    outcome(run.process_group(0).args(["sh", "-c", "kill -KILL 0"])).await;
    assert_eq!(workspace.throwaways().len(), 1);
    let precious = workspace.write("precious/in-use", "");
    std::os::unix::fs::symlink(
        workspace.path("precious"),
        workspace.path("tmp/deadlined-run-link"),
    )
    .unwrap();

    let job = Job::start(workspace.run("--budget 1m").envs(bpg(&pve))).await;
    outcome(workspace.run("--budget 1m").arg("true")).await;
    assert_eq!(job.client(BPG).get(VERSION).await.status, 200);
    job.finish(0).await;
    assert_eq!(workspace.throwaways(), [workspace.path("tmp/deadlined-run-link")]);
    assert!(precious.exists());
}

#[tokio::test]
async fn jobs_side_by_side_have_their_own_ports_and_cas() {
    let (workspace, pve) = (Workspace::new(), node());
    let start = async || Job::start(workspace.run("--budget 1m").envs(bpg(&pve))).await;
    let (first, second) = tokio::join!(start(), start());
    assert_ne!(first.variable(BPG), second.variable(BPG));
    first.client_at(second.variable(BPG)).try_send("GET", VERSION, "").await.unwrap_err();
    for job in [first, second] {
        Bpg::new(&job.client(BPG)).update(VMID).await.unwrap();
        assert_eq!(job.finish(0).await.code, Some(0));
    }
    let suggested = outcome(command(workspace.dir()).arg("suggest")).await;
    assert_says(&suggested.stdout, &["update: 2m # 2 succeeded"]);
}

#[tokio::test]
async fn a_state_directory_gives_a_lasting_ca_and_stays_free_for_a_service() {
    let (workspace, pve) = (Workspace::new(), node());
    let start =
        async || Job::start(workspace.run("--budget 1m --state-dir s").envs(bpg(&pve))).await;
    let first = start().await;
    let ca = workspace.read("s/ca.pem");
    assert_says(&ca, &["BEGIN CERTIFICATE"]);
    first.finish(0).await;
    let second = start().await;
    assert_says(&second.file("SSL_CERT_FILE"), &[&ca]);
    assert_eq!(second.client(BPG).get(VERSION).await.status, 200);

    let service = Proxy::serve(tempfile::TempDir::new().unwrap(), |serve| {
        serve.args(["--budget", "1m", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]);
        serve.args(["--insecure", "--proxmox", &pve.url(), "--state-dir"]).arg(workspace.path("s"))
    })
    .await;
    assert_omits(&service.log(), &["in use"]);
}

#[tokio::test]
async fn a_job_with_no_usable_home_runs_without_a_history() {
    let (workspace, pve) = (Workspace::new(), node());
    let mut run = workspace.run("--budget 1m");
    let job = Job::start(run.envs(bpg(&pve)).env("HOME", workspace.write("a-file", ""))).await;
    Bpg::new(&job.client(BPG)).update(VMID).await.unwrap();
    let ended = job.finish(0).await;
    assert_eq!((ended.code, &*ended.stderr), (Some(0), ""));
}
