//! The command's kubeconfig is the user's, with one context pointed at the proxy.

use std::path::PathBuf;

use crate::job::*;
use crate::support::check::*;
use crate::support::kube::pki::{CERTIFICATE_FILES, CERTIFIED_USER};
use crate::support::kube::sim::Kube;
use crate::support::kube::{Api, ok};
use crate::support::sidecar::Workspace;

async fn whoami(api: Api) -> String {
    let reply = api.client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", "{}").await;
    ok(reply)["status"]["userInfo"]["username"].as_str().unwrap().to_owned()
}

/// A kubeconfig beside the cluster's certificates, in which everything is called `name`.
fn named(kube: &Kube, name: &str, user: &str) -> PathBuf {
    let text = std::fs::read_to_string(kube.pki.kubeconfig(&kube.url(), "team", user)).unwrap();
    kube.pki.write(name, &text.replace(": test", &format!(": {name}")))
}

fn list<const N: usize>(paths: [PathBuf; N]) -> std::ffi::OsString {
    std::env::join_paths(paths).unwrap()
}

#[tokio::test]
async fn a_client_certificate_is_lent_and_never_copied() {
    let (workspace, kube) = (Workspace::new(), Kube::start());
    let path = named(&kube, "dev", CERTIFICATE_FILES);
    let job = Job::start(workspace.run("--budget 1m").env("KUBE_CONFIG_PATH", path)).await;
    assert_eq!(whoami(job.cluster("KUBE_CONFIG_PATH", "dev")).await, CERTIFIED_USER);
    assert_eq!(entry(&job.kubeconfig("KUBE_CONFIG_PATH"), "context", "dev")["namespace"], "team");
    assert_omits(&job.file("KUBE_CONFIG_PATH"), &["client-key", &kube.url()]);
    assert_eq!(job.get("KUBECONFIG"), None);
}

#[tokio::test]
async fn a_list_is_merged_as_kubectl_merges_it_and_other_contexts_keep_working() {
    let (workspace, dev, prod) = (Workspace::new(), Kube::start(), Kube::start());
    let paths = list([
        workspace.path("missing"),
        workspace.write("empty", ""),
        workspace.write("choice", "current-context: dev"),
        named(&prod, "prod", CERTIFICATE_FILES),
        named(&dev, "dev", "token: token-alice"),
        named(&prod, "dev", "token: token-shadowed"),
    ]);
    let job = Job::start(workspace.run("--budget 1m").env("KUBECONFIG", paths)).await;
    assert_eq!(whoami(job.cluster("KUBECONFIG", "dev")).await, "alice");
    assert!(prod.requests().is_empty());

    let file = job.kubeconfig("KUBECONFIG");
    assert_eq!(file["current-context"], "dev");
    assert_eq!(entry(&file, "cluster", "prod")["server"], prod.url());
    assert_eq!(
        entry(&file, "user", "prod")["client-key"],
        prod.pki.file("client.key").to_str().unwrap()
    );
    assert_omits(&job.file("KUBECONFIG"), &["token-alice", "token-shadowed"]);
}

#[tokio::test]
async fn the_context_that_a_variable_or_the_flag_picks_is_the_one_behind_the_proxy() {
    let (workspace, dev, prod) = (Workspace::new(), Kube::start(), Kube::start());
    let paths =
        list([named(&dev, "dev", "token: token-alice"), named(&prod, "prod", "token: token-bob")]);
    let mut run = workspace.run("--budget 1m");
    run.env("KUBECONFIG", &paths).env("KUBE_CONFIG_PATHS", &paths).env("KUBE_CTX", "prod");
    let job = Job::start(&mut run).await;
    assert_eq!(whoami(job.cluster("KUBECONFIG", "dev")).await, "alice");
    assert_eq!(whoami(job.cluster("KUBE_CONFIG_PATHS", "prod")).await, "bob");
    assert_eq!(job.finish(0).await.stderr, "");

    let job =
        Job::start(workspace.run("--budget 1m --context prod").env("KUBECONFIG", &paths)).await;
    assert_eq!(job.kubeconfig("KUBECONFIG")["current-context"], "prod");
    assert_eq!(whoami(job.cluster("KUBECONFIG", "prod")).await, "bob");
    assert_eq!(job.finish(0).await.stderr, "");
}

#[tokio::test]
async fn the_flag_serves_every_client_and_is_an_error_if_it_cannot() {
    let (workspace, kube) = (Workspace::new(), Kube::start());
    let flags =
        format!("--budget 1m --kubeconfig {}", named(&kube, "dev", CERTIFICATE_FILES).display());
    let job = Job::start(workspace.run(&flags).env("KUBECONFIG", "elsewhere")).await;
    for variable in ["KUBECONFIG", "KUBE_CONFIG_PATH"] {
        assert_eq!(whoami(job.cluster(variable, "dev")).await, CERTIFIED_USER);
    }
    let ended =
        outcome(workspace.run(&format!("{flags} --context dve")).args(["echo", "ran"])).await;
    assert_eq!((ended.code, &*ended.stdout), (Some(125), ""));
    assert_says(&ended.stderr, &["did you mean `dev`?"]);
}

/// Writes `c.yaml`, with an upstream for each of these contexts.
fn configure(workspace: &Workspace, kube: &Kube, contexts: &[&str]) {
    let upstream = |(port, name)| {
        let path = named(kube, name, CERTIFICATE_FILES);
        format!(
            "  {name}: {{ kind: kubernetes, listen: '127.0.0.1:{port}', kubeconfig: {path:?} }}\n"
        )
    };
    let upstreams: String = (6443..).zip(contexts.iter().copied()).map(upstream).collect();
    workspace.write("c.yaml", &format!("budgets: {{ default: 1m }}\nupstreams:\n{upstreams}"));
}

#[tokio::test]
async fn a_configs_kubeconfig_serves_a_command_that_has_none_unless_it_is_one_of_several() {
    let (workspace, kube) = (Workspace::new(), Kube::start());
    configure(&workspace, &kube, &["dev"]);
    let job = Job::start(&mut workspace.run("--config c.yaml")).await;
    assert_eq!(whoami(job.cluster("KUBE_CONFIG_PATH", "dev")).await, CERTIFIED_USER);

    configure(&workspace, &kube, &["dev", "prod"]);
    let job = Job::start(&mut workspace.run("--config c.yaml")).await;
    assert_eq!((job.get("KUBECONFIG"), job.get("KUBE_CONFIG_PATH")), (None, None));
    assert_says(&job.finish(0).await.stderr, &["several of `kind: kubernetes`", "KUBECONFIG"]);
}

#[tokio::test]
async fn a_context_that_the_command_would_not_go_to_is_refused() {
    let (workspace, kube) = (Workspace::new(), Kube::start());
    configure(&workspace, &kube, &["prod"]);
    let paths = list(["dev", "prod"].map(|name| named(&kube, name, CERTIFICATE_FILES)));
    for (file, choice, why) in [
        ("UNREAD", "UNREAD_TOO", "--context needs a kubeconfig"),
        ("KUBE_CONFIG_PATHS", "KUBE_CTX", "KUBE_CTX names another"),
        ("KUBECONFIG", "HELM_KUBECONTEXT", "HELM_KUBECONTEXT names another"),
    ] {
        let mut run = workspace.run("--config c.yaml --context dev");
        let ended = outcome(run.env(file, &paths).env(choice, "prod").args(["echo", "ran"])).await;
        assert_eq!((ended.code, &*ended.stdout), (Some(125), ""), "{choice}");
        assert_says(&ended.stderr, &[why]);
    }
}

#[tokio::test]
async fn a_kubeconfig_that_would_not_work_through_the_proxy_is_left_alone() {
    let (workspace, kube) = (Workspace::new(), Kube::start());
    for (user, host, why) in [
        ("password: hunter2", "", "`password` is not supported"),
        ("token: [hunter2]", "", "it is not a kubeconfig"),
        ("token: hunter2", "https://other.invalid", "KUBE_HOST is set"),
    ] {
        let path = named(&kube, "dev", user);
        let mut run = workspace.run("--budget 1m");
        let job = Job::start(run.env("KUBE_CONFIG_PATH", &path).env("KUBE_HOST", host)).await;
        assert_eq!(job.variable("KUBE_CONFIG_PATH"), path.to_str().unwrap());
        let stderr = job.finish(0).await.stderr;
        assert_says(&stderr, &["KUBE_CONFIG_PATH is left as it is", why]);
        assert_omits(&stderr, &["hunter2"]);
    }
}
