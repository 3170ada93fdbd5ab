//! What `run` says at the end, and `--strict`.

use serde_json::Value;

use crate::job::*;
use crate::support::check::*;
use crate::support::pve::{self, Pace, Route, TOKEN};
use crate::support::replay::{Bpg, vm_path};
use crate::support::rig::VMID;
use crate::support::sidecar::Workspace;

#[tokio::test]
async fn a_job_in_which_all_went_well_says_nothing() {
    let (workspace, pve) = (Workspace::new(), node());
    let mut run = workspace.run("--budget 1m --total 5m --strict");
    let job = Job::start(run.envs(bpg(&pve)).env("GITHUB_STEP_SUMMARY", "step.md")).await;
    Bpg::new(&job.client(BPG)).update(VMID).await.unwrap();
    let ended = job.finish(0).await;
    assert_eq!((ended.code, &*ended.stderr, &*workspace.read("step.md")), (Some(0), "", ""));
}

#[tokio::test]
async fn a_cut_and_the_task_that_it_left_are_listed_here_and_in_the_step_summary() {
    let (workspace, pve) = (Workspace::new(), node());
    pve.pace(pve::Job::Clone, Pace::Stuck);
    let mut run = workspace.run("--budget 2s");
    run.env("GITHUB_STEP_SUMMARY", workspace.write("step.md", "earlier"));
    let job = Job::start(run.envs(bpg(&pve))).await;
    let error = Bpg::new(&job.client(BPG)).clone_vm(VMID, 1302).await.unwrap_err();
    let cut = "clone of VM 1302 exceeded its 2s budget (--budget";
    assert_says(&error, &[cut]);

    let ended = job.finish(1).await;
    let left = format!("qemu/1302 on pve, task {}", pve.running_tasks()[0]);
    assert_eq!(ended.code, Some(1));
    assert_says(&ended.stderr, &[&format!("cut:\n  - {cut}"), &format!("last seen:\n  - {left}")]);
    let step = workspace.read("step.md");
    assert_says(
        &step,
        &["earlier\n### deadlined", &format!("\n\n    {cut}"), &format!("\n\n    {left}")],
    );
    assert_omits(&(step + &ended.stderr), &[TOKEN.rsplit('=').next().unwrap(), "no request"]);
}

#[tokio::test]
async fn a_task_that_is_being_stopped_is_waited_for_and_is_not_left_running() {
    let (workspace, pve) = (Workspace::new(), node());
    pve.pace(pve::Job::Shutdown, Pace::Stuck);
    pve.slow_down_task_stops(secs(1));
    let job = Job::start(workspace.run("--budget 2s --strict").envs(bpg(&pve))).await;
    Bpg::new(&job.client(BPG)).shutdown(VMID).await.unwrap_err();
    let ended = job.finish(0).await;
    assert_eq!((pve.count(Route::TASK_STOP), pve.running_tasks().len()), (1, 0));
    assert_omits(&ended.stderr, &["still running upstream"]);
    assert_eq!(ended.code, Some(123), "--strict fails a command that has ignored its cut");
}

#[tokio::test]
async fn a_task_that_the_command_walked_away_from_is_listed_in_a_json_log_too() {
    let (workspace, pve) = (Workspace::new(), node());
    pve.pace(pve::Job::Shutdown, Pace::Stuck);
    let job = Job::start(workspace.run("--budget 1m --log-format json").envs(bpg(&pve))).await;
    assert_eq!(job.client(BPG).post(&vm_path(VMID, "/status/shutdown"), "").await.status, 200);
    let line: Value = serde_json::from_str(&job.finish(0).await.stderr).unwrap();
    assert_eq!(line["topic"], "still running upstream when last seen");
    assert_says(line["detail"].as_str().unwrap(), &[&pve.running_tasks()[0]]);
}

#[tokio::test]
async fn an_upstream_that_got_no_request_is_explained_and_fails_only_strict() {
    let (workspace, pve) = (Workspace::new(), node());
    for (flags, own, code) in [("", 0, 0), ("--strict", 0, 123), ("--strict", 2, 2)] {
        let job = Job::start(workspace.run(&format!("--budget 1m {flags}")).envs(bpg(&pve))).await;
        let ended = job.finish(own).await;
        assert_eq!(ended.code, Some(code));
        let line = format!("no request came through:\n  - to pve ({}), by way of {BPG}", pve.url());
        assert_says(&ended.stderr, &[&line, "written in HCL"]);
    }
}

#[tokio::test]
async fn a_client_that_does_not_trust_the_proxy_is_told_of_the_lasting_ca() {
    let (workspace, pve) = (Workspace::new(), node());
    let job = Job::start(workspace.run("--budget 1m").envs(bpg(&pve))).await;
    let address = job.variable(BPG)["https://".len()..].parse().unwrap();
    let client = crate::support::client::Client::https(address, &pve.ca_file());
    client.try_send("GET", VERSION, "").await.unwrap_err();
    assert_says(&job.finish(1).await.stderr, &["no request came through", "--state-dir"]);
}

#[tokio::test]
async fn with_no_upstream_the_command_runs_unless_strict() {
    let workspace = Workspace::new();
    for (flags, code, output) in [("", 0, "ran\n"), ("--strict", 125, "")] {
        let ended =
            outcome(workspace.run(&format!("--budget 1m {flags}")).args(["echo", "ran"])).await;
        assert_eq!((ended.code, &*ended.stdout), (Some(code), output));
        assert_says(&ended.stderr, &["no upstream was found", BPG, "KUBE_CONFIG_PATH"]);
    }
}
