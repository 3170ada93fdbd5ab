//! `--total`: one clock over all that the command does, and the end of a command that outstays it.

use std::process::Stdio;
use std::time::Instant;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::sleep;

use crate::job::*;
use crate::signals::COUNTER;
use crate::support::check::*;
use crate::support::kube::objects::{DEPLOYMENT, SECRET};
use crate::support::kube::pki::CERTIFICATE_FILES;
use crate::support::kube::sim::Kube;
use crate::support::kube::{cut, ok};
use crate::support::pve::{self, OTHER_TOKEN, Pace, Route};
use crate::support::replay::{Bpg, vm_path};
use crate::support::rig::VMID;
use crate::support::sidecar::Workspace;

const SPENT: &str = "exceeded its 5s budget (--total, for the whole run)";

#[tokio::test]
async fn one_clock_from_the_commands_start_cuts_every_upstream_and_lets_clean_up_pass() {
    let (workspace, pve, kube) = (Workspace::new(), node(), Kube::start());
    pve.pace(pve::Job::Shutdown, Pace::Stuck);
    let mut run = workspace.run("--budget 1m --total 5s");
    run.env("KUBECONFIG", kube.pki.kubeconfig(&kube.url(), "default", CERTIFICATE_FILES));
    let launched = Instant::now();
    let job = Job::start(run.envs(bpg(&pve))).await;
    let started = Instant::now();
    let (client, cluster) = (job.client(BPG), job.cluster("KUBECONFIG", "test"));

    let rollout = async {
        ok(cluster.create(DEPLOYMENT, "web").await);
        cut(&cluster.poll_to_error(DEPLOYMENT, "web").await)
    };
    let bpg = Bpg::new(&client);
    let (shutdown, rollout) = tokio::join!(bpg.shutdown(VMID), rollout);
    assert!(launched.elapsed() >= secs(5) && started.elapsed() < secs(5) + SLACK);
    assert_says(&shutdown.unwrap_err(), &["shutdown of VM 1301", SPENT]);
    assert_says(&rollout, &["create of Deployment", SPENT]);

    // Even a credential that has not been seen before begins no new work.
    let stranger = client.with("Authorization", OTHER_TOKEN).with("X-Run-Id", "fresh");
    let refused =
        stranger.with("X-Run-Timeout", "1h").post(&vm_path(VMID, "/status/start"), "").await;
    assert_says(&refused.text(), &["was not sent", SPENT]);
    assert_eq!(pve.count(Route::START), 0);

    ok(cluster.create(SECRET, "tfstate").await);
    assert!(bpg.refresh(VMID).await.unwrap().is_some());
    pve.pace(pve::Job::Stop, Pace::Takes(millis(600)));
    crate::support::replay::Telmate::new(&client).power(VMID, "stop").await.unwrap();

    let ended = job.finish(1).await;
    assert_eq!(ended.code, Some(1), "a command that fails by itself keeps its code");
    assert_says(&ended.stderr, &["  - start of VM 1301 was not sent", "  - create of Deployment"]);
}

#[tokio::test]
async fn the_clock_runs_before_the_first_request() {
    let (workspace, pve) = (Workspace::new(), node());
    let job = Job::start(workspace.run("--budget 1m --total 1s").envs(bpg(&pve))).await;
    sleep(millis(1200)).await;
    let error = Bpg::new(&job.client(BPG)).shutdown(VMID).await.unwrap_err();
    assert_says(&error, &["was not sent", "1s budget (--total"]);
    assert_eq!(pve.count(Route::SHUTDOWN), 0);
}

#[tokio::test]
async fn a_command_that_stays_gets_one_sigint_then_sigkill_and_the_code_is_124() {
    let workspace = Workspace::new();
    let mut run = workspace.run("--budget 1m --total 2s --interrupt-after 1s --kill-after 2s");
    let (ended, elapsed) = timed(outcome(run.args(["sh", "-c", COUNTER]))).await;
    assert_eq!((ended.code, &*workspace.read("signals")), (Some(124), "INT\n"));
    assert!(elapsed >= secs(5), "{elapsed:?}");
    assert_says(&ended.stderr, &["sending SIGINT", "sending SIGKILL", "  - it was killed"]);
    assert!(workspace.throwaways().is_empty());
}

#[tokio::test]
async fn what_a_script_has_started_is_interrupted_too_and_gets_time_to_save() {
    let workspace = Workspace::new();
    let saver = "trap 'sleep 1; [ -e $SSL_CERT_FILE ] && echo saved > state; exit' INT; sleep 30";
    let pve = node();
    let mut run = workspace.run("--budget 1m --total 2s --interrupt-after 1s");
    run.envs(bpg(&pve)).args(["sh", "-c", r#"sh -c "$0"; exit 0"#, saver]);
    let status = run.stderr(Stdio::null()).status().await.unwrap();
    assert_eq!((status.code(), &*workspace.read("state")), (Some(124), "saved\n"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_wrapper_with_a_group_of_its_own_is_left_to_pass_the_one_sigint_on() {
    let workspace = Workspace::new();
    // It notes its own signal and passes none on, so any other came from `run`.
    let wrapper = r#"trap 'echo wrapper >> signals' INT; sh -c "$0"; exit 0"#;
    let mut run = workspace.run("--budget 1m --total 1s --interrupt-after 1s --kill-after 20s");
    run.args(["setsid", "sh", "-c", wrapper, COUNTER]);
    let (ended, ()) = tokio::join!(outcome(&mut run), async {
        eventually("the command is ready", async || workspace.path("ready").exists()).await;
        sleep(secs(2) + SLACK).await;
        workspace.write("stop", "");
    });
    assert_eq!((ended.code, &*workspace.read("signals")), (Some(124), "wrapper\n"));
}

#[tokio::test]
async fn a_command_that_the_user_has_interrupted_gets_no_second_sigint() {
    let workspace = Workspace::new();
    let mut run = workspace.run("--budget 1m --total 4s --interrupt-after 1s --kill-after 1s");
    let child = run.args(["sh", "-c", COUNTER]).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the command is ready", async || workspace.path("ready").exists()).await;
    kill(Pid::from_raw(child.id().unwrap().cast_signed()), Signal::SIGINT).unwrap();
    let ended = ended(child).await;
    assert_eq!((ended.code, &*workspace.read("signals")), (Some(124), "INT\n"));
    assert_says(&ended.stderr, &["already been asked to stop"]);
}

#[tokio::test]
async fn what_a_script_runs_gets_one_sigint_whether_or_not_the_users_reached_it() {
    let interrupt = async |send: fn(Pid, Signal) -> nix::Result<()>| {
        let workspace = Workspace::new();
        let mut run = workspace.run("--budget 1m --total 5s --interrupt-after 1s --kill-after 2s");
        run.args(["sh", "-c", r#"trap : INT; sh -c "$0"; exit 0"#, COUNTER]).process_group(0);
        let child = run.stderr(Stdio::piped()).spawn().unwrap();
        eventually("the command is ready", async || workspace.path("ready").exists()).await;
        // The witness starts a moment after the command.
        sleep(millis(500)).await;
        send(Pid::from_raw(child.id().unwrap().cast_signed()), Signal::SIGINT).unwrap();
        assert_eq!((ended(child).await.code, &*workspace.read("signals")), (Some(124), "INT\n"));
    };
    tokio::join!(interrupt(kill), interrupt(killpg));
}

#[tokio::test]
async fn a_child_that_a_script_has_passed_the_signal_to_has_its_time_before_another() {
    let workspace = Workspace::new();
    let mut run = workspace.run("--budget 1m --total 4s --interrupt-after 1s --kill-after 60s");
    // A shell's background job ignores SIGINT for good, which `env` undoes.
    let wrapper = r#"trap 'kill -INT $!' INT; env --default-signal=INT sh -c "$0" & wait; wait"#;
    let child = run.args(["sh", "-c", wrapper, COUNTER]).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the command is ready", async || workspace.path("ready").exists()).await;
    kill(Pid::from_raw(child.id().unwrap().cast_signed()), Signal::SIGINT).unwrap();
    sleep(secs(5) + SLACK).await;
    workspace.write("stop", "");
    assert_eq!((ended(child).await.code, &*workspace.read("signals")), (Some(124), "INT\n"));
}

#[tokio::test]
async fn a_child_whose_script_kept_the_signal_and_left_gets_its_sigint_before_sigkill() {
    let workspace = Workspace::new();
    let mut run = workspace.run("--budget 1m --total 4s --interrupt-after 1s --kill-after 4s");
    let wrapper = r#"trap : TERM; env --default-signal=INT sh -c "$0" &
        until [ -e leave ]; do sleep 0.05; done"#;
    let mut child =
        run.args(["sh", "-c", wrapper, COUNTER]).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the command is ready", async || workspace.path("ready").exists()).await;
    kill(Pid::from_raw(child.id().unwrap().cast_signed()), Signal::SIGTERM).unwrap();
    let mut said = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    while !said.next_line().await.unwrap().expect("it goes on").contains("has 4s more") {}
    workspace.write("leave", "");
    assert_eq!((ended(child).await.code, &*workspace.read("signals")), (Some(124), "INT\n"));
}

#[tokio::test]
async fn under_observe_nothing_is_cut_or_signalled_and_the_summary_says_what_would_be() {
    let (workspace, pve) = (Workspace::new(), node());
    pve.pace(pve::Job::Shutdown, Pace::Takes(secs(3)));
    let mut run =
        workspace.run("--budget 1m --total 1s --interrupt-after 1s --mode observe --strict");
    let job = Job::start(run.envs(bpg(&pve))).await;
    Bpg::new(&job.client(BPG)).shutdown(VMID).await.unwrap();
    let ended = job.finish(0).await;
    assert_eq!(ended.code, Some(0));
    assert_says(&ended.stderr, &["overdue, and not cut:\n  - shutdown of VM 1301 exceeded its 1s"]);
}
