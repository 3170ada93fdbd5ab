//! Terraform and OpenTofu with the Kubernetes provider, and the `kubernetes` state backend.

use std::fs;
use std::time::SystemTime;

use tokio::process::Command;

use super::{BUDGET, Rig};
use crate::programs::{fixture, installed, run};
use crate::support::check::*;
use crate::support::kube::message::Request;
use crate::support::kube::objects::{DEPLOYMENT, Kind, LEASE, NAMESPACE, PVC};
use crate::support::kube::pki::CERTIFICATE_FILES;
use crate::support::kube::{UPSTREAM, hop, ok};
use crate::support::sidecar::Workspace;

const APPLY: &str = "apply -auto-approve";
const DESTROY: &str = "destroy -auto-approve";
const WEB: &str = "kubernetes_deployment_v1.web";
const DATA: &str = "kubernetes_persistent_volume_claim_v1.data";

#[tokio::test]
async fn terraform_fails_on_a_stuck_deployment_and_claim_and_keeps_both_in_state() {
    stuck_creates("terraform").await;
}

#[tokio::test]
async fn opentofu_fails_on_a_stuck_deployment_and_claim_and_keeps_both_in_state() {
    stuck_creates("tofu").await;
}

#[tokio::test]
async fn terraform_gets_a_whole_budget_for_each_destroy_of_a_stuck_namespace() {
    stuck_destroys("terraform").await;
}

#[tokio::test]
async fn opentofu_gets_a_whole_budget_for_each_destroy_of_a_stuck_namespace() {
    stuck_destroys("tofu").await;
}

async fn stuck_creates(program: &'static str) {
    let project = Project::init(program, "default: 5s", &["deployment", "claim"]).await;
    let rig = &project.rig;
    let output = project.run(APPLY).await.unwrap_err();
    for (object, state) in [
        (format!("Deployment {}", rig.named("web")), "0 of 1 replicas ready"),
        (format!("PersistentVolumeClaim {}", rig.named("data")), "Pending"),
    ] {
        let message = format!("deadlined: create of {object} exceeded its 5s budget");
        assert_says(&output, &[&message, state]);
    }
    for (kind, name) in [(DEPLOYMENT, "web"), (PVC, "data")] {
        let creates = rig.cluster.audit(&rig.controller.collection(kind));
        assert_eq!(creates.len(), 1, "{creates:?}");
        assert_ended_by_the_first_late_poll(rig, kind, name, creates[0].1);
    }
    assert_says(&project.run("state list").await.unwrap(), &[WEB, DATA]);

    // This provider version cannot plan for a tainted Deployment, whatever timed it out.
    let (Ok(plan) | Err(plan)) = project.run("plan").await;
    assert_says(&plan, &[&format!("{WEB}: Refreshing state")]);
    assert_omits(&plan, &["deadlined"]);
    assert_says(&project.run(&format!("plan -target={DATA}")).await.unwrap(), &["is tainted"]);
}

async fn stuck_destroys(program: &'static str) {
    let project = Project::init(program, "default: 5s", &["namespace"]).await;
    let rig = &project.rig;
    let name = format!("{}-extra", rig.controller.namespace);
    project.run(APPLY).await.unwrap();
    for _ in 0..2 {
        let output = project.run(DESTROY).await.unwrap_err();
        let message = format!("deadlined: delete of Namespace {name} exceeded its 5s budget");
        assert_says(&output, &[&message, "finalizers left: kubernetes"]);
        let requests = rig.cluster.audit(&rig.controller.path(NAMESPACE, &name));
        let (_, deleted) = requests.iter().rfind(|(verb, _)| verb == "delete").unwrap();
        assert_ended_by_the_first_late_poll(rig, NAMESPACE, &name, *deleted);

        assert_says(&project.run("state list").await.unwrap(), &["kubernetes_namespace_v1.extra"]);
        assert_omits(&project.run("plan").await.unwrap(), &["deadlined"]);
    }
}

/// The provider polls at 6.3 s and next at 12.7 s, so it ends the wait before the proxy can.
#[tokio::test]
async fn a_plan_works_after_the_providers_own_timeout_has_ended_the_wait() {
    let project =
        Project::init("terraform", "default: 11s", &["claim", "impatient_override"]).await;
    assert_omits(&project.run(APPLY).await.unwrap_err(), &["deadlined"]);
    assert_says(&project.run("plan").await.unwrap(), &[&format!("{DATA}: Refreshing state")]);
}

#[tokio::test]
async fn a_manifest_is_left_to_its_own_timeout_which_keeps_it_in_state() {
    let project = Project::init("terraform", "default: 2s", &["manifest"]).await;
    assert_omits(&project.run(APPLY).await.unwrap_err(), &["deadlined"]);
    assert_says(&project.run("state list").await.unwrap(), &["kubernetes_manifest.pod"]);
    let resource = format!("pods/{}", project.rig.named("pod"));
    assert_eq!(project.rig.proxy.event("wait overdue").await["resource"], resource);
}

#[tokio::test]
async fn the_state_backend_saves_and_unlocks_after_its_run_is_spent() {
    fn name_the_run(request: &mut Request) -> Option<&'static str> {
        request.headers.set("X-Run-Id", "apply-1");
        request.headers.set("X-Run-Timeout", "25s");
        None
    }
    let project = Project::init("terraform", "default: 10m", &["backend", "deployment"]).await;
    let Rig { cluster, proxy, controller } = &project.rig;
    let front = hop::start(&cluster.pki, proxy.client(UPSTREAM), name_the_run);
    let user = format!("token: '{}'", cluster.token);
    let kubeconfig = cluster.pki.kubeconfig(&front.url(), "run", &user);

    // `env` has the last word over the variables that `serve` printed.
    let mut apply = proxy.shell("env");
    apply.arg(format!("KUBE_CONFIG_PATH={}", kubeconfig.display()));
    apply.arg(installed("kubernetes/bin/terraform"));
    let output = project.run_as(apply, APPLY).await.unwrap_err();
    assert_says(&output, &["deadlined: create of Deployment", "25s"]);
    assert_omits(
        &output,
        &["was not sent", "Failed to save state", "Error releasing the state lock"],
    );

    assert_says(&project.run("state list").await.unwrap(), &[WEB]);
    let lock = ok(controller.get(LEASE, "lock-tfstate-default-test").await);
    assert!(lock["spec"]["holderIdentity"].is_null(), "{lock}");
}

#[tokio::test]
async fn code_that_pins_the_ca_and_has_a_client_certificate_still_applies_under_run() {
    let project = Project::init("terraform", "default: 1m", &["pinned", "namespace"]).await;
    let (Rig { cluster, proxy, controller }, workspace) = (&project.rig, Workspace::new());
    let server = cluster.url().replace("127.0.0.1", "localhost");
    let kubeconfig = cluster.pki.kubeconfig(&server, "pinned", CERTIFICATE_FILES);
    let mut apply = workspace.run(&format!("--budget 1m --kubeconfig {}", kubeconfig.display()));
    apply.current_dir(proxy.dir()).arg(installed("kubernetes/bin/terraform"));
    // Go sends no request for `localhost` through a proxy, but compares the name by case.
    apply
        .env("TF_VAR_host", server.replace("localhost", "LOCALHOST"))
        .env("TF_VAR_pki", cluster.pki.file(""));
    let output = project.run_as(apply, APPLY).await.unwrap();
    assert_says(
        &output,
        &["1 added", &format!("not enforced: - cluster ({server})"), "--open-tunnel"],
    );
    ok(controller.get(NAMESPACE, &format!("{}-extra", controller.namespace)).await);
}

/// Goes by the apiserver's clock, since a program's own running time includes its start-up.
fn assert_ended_by_the_first_late_poll(rig: &Rig, kind: Kind, name: &str, began: SystemTime) {
    let requests = rig.cluster.audit(&rig.controller.path(kind, name));
    let polls: Vec<_> =
        requests.iter().filter_map(|(_, at)| at.duration_since(began).ok()).collect();
    let [.., before, last] = polls[..] else { panic!("too few polls: {polls:?}") };
    // The proxy's clock and the apiserver's start a moment apart.
    assert!(before < BUDGET + millis(500) && last > BUDGET - millis(500), "{polls:?}");
}

/// A working directory, which is the proxy's.
struct Project {
    rig: Rig,
    program: &'static str,
}

impl Project {
    async fn init(program: &'static str, budgets: &str, files: &[&str]) -> Self {
        let rig = Rig::start(budgets).await;
        let dir = rig.proxy.dir();
        for file in files.iter().chain(&["provider"]).map(|name| format!("{name}.tf")) {
            fs::copy(fixture("kubernetes/terraform").join(&file), dir.join(file)).unwrap();
        }
        // With a mirror as the only source, nothing is downloaded.
        let mirror = installed("kubernetes/plugins");
        let settings = format!(
            "provider_installation {{\n filesystem_mirror {{\n path = {mirror:?}\n }}\n}}\n"
        );
        fs::write(dir.join("mirror.tfrc"), settings).unwrap();
        let project = Self { rig, program };
        project.run("init").await.unwrap();
        project
    }

    async fn run(&self, arguments: &str) -> Result<String, String> {
        self.run_as(self.rig.program(self.program), arguments).await
    }

    /// The output is one line, because Terraform wraps long messages.
    async fn run_as(&self, mut command: Command, arguments: &str) -> Result<String, String> {
        let namespace = &self.rig.controller.namespace;
        command.args(arguments.split(' ')).arg("-no-color");
        command.env("CHECKPOINT_DISABLE", "1").env("TF_CLI_CONFIG_FILE", "mirror.tfrc");
        command.env("TF_VAR_namespace", namespace).env("KUBE_NAMESPACE", namespace);
        let unwrap = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
        run(&mut command).await.map(unwrap).map_err(unwrap)
    }
}
