//! Terraform and kubectl, with a client-certificate kubeconfig for a real apiserver.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Command;

use super::{ended, outcome, start};
use crate::kubernetes::cluster::Cluster;
use crate::programs::{fixture, installed};
use crate::support::check::*;
use crate::support::kube::objects::{DEPLOYMENT, LEASE};
use crate::support::kube::pki::CERTIFICATE_FILES;
use crate::support::kube::{Api, ok};
use crate::support::sidecar::Workspace;

const APPLY: &str = "apply -auto-approve";

/// A Deployment that never rolls out, with its state and its lock in the same cluster.
struct Project {
    workspace: Workspace,
    kubeconfig: PathBuf,
    controller: Api,
}

impl Project {
    async fn new() -> Self {
        let (workspace, cluster) = (Workspace::new(), Cluster::shared().await);
        let controller = cluster.new_namespace().await;
        let kubeconfig =
            cluster.pki.kubeconfig(&cluster.url(), &controller.namespace, CERTIFICATE_FILES);
        Self { workspace, kubeconfig, controller }
    }

    async fn init() -> Self {
        let project = Self::new().await;
        for file in ["provider.tf", "backend.tf", "deployment.tf"] {
            fs::copy(fixture("kubernetes/terraform").join(file), project.workspace.path(file))
                .unwrap();
        }
        let mirror =
            format!("filesystem_mirror {{\n path = {:?}\n }}", installed("kubernetes/plugins"));
        project
            .workspace
            .write(".terraformrc", &format!("provider_installation {{\n {mirror}\n}}\n"));
        // In a run of its own, whose kubeconfig has gone by the time of the next.
        assert_eq!(outcome(&mut project.terraform("--budget 1m", "init")).await.code, Some(0));
        project
    }

    fn terraform(&self, flags: &str, arguments: &str) -> Command {
        self.with(self.workspace.run(flags), arguments)
    }

    fn with(&self, mut command: Command, arguments: &str) -> Command {
        let namespace = &self.controller.namespace;
        command
            .arg(installed("kubernetes/bin/terraform"))
            .args(arguments.split(' '))
            .arg("-no-color");
        command.env("KUBE_CONFIG_PATH", &self.kubeconfig).env("CHECKPOINT_DISABLE", "1");
        command.env("TF_VAR_namespace", namespace).env("KUBE_NAMESPACE", namespace);
        command
    }

    /// As Terraform finds them with no proxy.
    async fn assert_saved_and_unlocked(&self) {
        let lock = ok(self.controller.get(LEASE, "lock-tfstate-default-test").await);
        assert!(lock["spec"]["holderIdentity"].is_null(), "{lock}");
        let listed = outcome(&mut self.with(self.workspace.program("env"), "state list")).await;
        assert_eq!(listed.output, "kubernetes_deployment_v1.web");
        assert!(self.workspace.throwaways().is_empty());
    }
}

#[tokio::test]
async fn terraform_fails_on_a_stuck_deployment_with_its_state_saved_and_unlocked() {
    let project = Project::init().await;
    let ended = outcome(&mut project.terraform("--budget 5s", APPLY)).await;
    let web = format!("{}/web", project.controller.namespace);
    let message = format!("create of Deployment {web} exceeded its 5s budget (--budget");
    assert_eq!(ended.code, Some(1));
    assert_says(&ended.output, &[&format!("deadlined: {message}"), "0 of 1 replicas ready"]);
    assert_says(&ended.summary, &[&format!("cut: - {message}"), &format!("{web} on cluster")]);
    project.assert_saved_and_unlocked().await;
}

#[tokio::test]
async fn terraform_fails_by_itself_when_the_total_is_spent() {
    let project = Project::init().await;
    let flags = format!("--budget 10m --total 25s --kubeconfig {}", project.kubeconfig.display());
    let ended = outcome(&mut project.terraform(&flags, APPLY)).await;
    assert_eq!(ended.code, Some(1));
    assert_says(&ended.output, &["/web exceeded its 25s budget (--total, for the whole run)"]);
    project.assert_saved_and_unlocked().await;
}

#[tokio::test]
async fn terraform_takes_a_signal_to_the_group_as_one_and_saves_through_the_proxy() {
    let project = Project::init().await;
    let child = start(project.terraform("--budget 12s", APPLY).process_group(0));
    let began = Instant::now();
    while project.controller.get(DEPLOYMENT, "web").await.status != 200 {
        assert!(began.elapsed() < secs(90), "the Deployment is never created");
        tokio::time::sleep(millis(200)).await;
    }
    tokio::time::sleep(secs(2)).await;
    killpg(Pid::from_raw(child.id().unwrap().cast_signed()), Signal::SIGINT).unwrap();
    let ended = ended(child).await;
    assert_eq!(ended.code, Some(1));
    // The provider goes on waiting after an interrupt, so it is the cut that ends it.
    assert_says(&ended.output, &["Interrupt received", "exceeded its 12s budget"]);
    assert_omits(&ended.output, &["Two interrupts"]);
    project.assert_saved_and_unlocked().await;
}

#[tokio::test]
async fn kubectl_wait_which_no_reply_ends_is_interrupted() {
    let Project { workspace, kubeconfig, controller } = Project::new().await;
    ok(controller.create(DEPLOYMENT, "web").await);
    let mut run = workspace.run("--budget 10m --total 8s --interrupt-after 2s");
    run.arg(installed("kubernetes/bin/kubectl"));
    run.args(["wait", "--for=condition=Available", "--timeout=10m", "deployment/web"]);
    let list = std::env::join_paths([workspace.path("missing"), kubeconfig]).unwrap();
    let ended = outcome(run.env("KUBECONFIG", list)).await;
    assert_eq!(ended.code, Some(124));
    assert_says(&ended.summary, &["outstayed --total: - it was interrupted"]);
    assert_omits(&ended.summary, &["no request came through"]);
}
