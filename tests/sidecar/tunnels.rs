//! The `HTTPS_PROXY` that the command gets.

use std::net::SocketAddr;
use std::path::Path;

use crate::job::*;
use crate::support::check::*;
use crate::support::client::Client;
use crate::support::kube::pki::{CERTIFICATE_FILES, Pki};
use crate::support::pve::{self, Pace, Pve, Route, TOKEN};
use crate::support::replay::Bpg;
use crate::support::rig::VMID;
use crate::support::sidecar::Workspace;
use crate::support::tunnel::Gateway;

/// A program that has `server` in its own code, and trusts `ca_file`.
fn fixed(job: &Job, server: SocketAddr, ca_file: impl AsRef<Path>) -> Client {
    let gateway = Gateway::parse(job.variable("HTTPS_PROXY"));
    Client::https(server, ca_file.as_ref()).through(gateway).with("Authorization", TOKEN)
}

fn flags(pve: &Pve) -> String {
    format!("--proxmox {} --ca-file {}", pve.url(), pve.ca_file().display())
}

#[tokio::test]
async fn an_endpoint_in_the_clients_own_code_is_cut_by_the_total() {
    let (workspace, pve) = (Workspace::new(), node());
    pve.pace(pve::Job::Shutdown, Pace::Stuck);
    let job =
        Job::start(&mut workspace.run(&format!("--budget 1h --total 6s {}", flags(&pve)))).await;
    let client = fixed(&job, pve.address(), job.variable("SSL_CERT_FILE"));
    assert_says(&Bpg::new(&client).shutdown(VMID).await.unwrap_err(), &["6s budget (--total"]);
    let stderr = job.finish(1).await.stderr;
    assert_says(&stderr, &["cut:\n  - shutdown of VM 1301"]);
    assert_omits(&stderr, &["no request", "not enforced"]);
}

#[tokio::test]
async fn a_named_operation_has_one_clock_by_a_variable_and_by_the_tunnel() {
    let (workspace, pve) = (Workspace::new(), node());
    let job = Job::start(&mut workspace.run(&format!("--budget 1h {}", flags(&pve)))).await;
    let deadline = async |client: Client, timeout| {
        let named = client.with("X-Operation-Id", "one").with("X-Operation-Timeout", timeout);
        named.get(VERSION).await.header("X-Operation-Deadline").to_owned()
    };
    let tunnelled = fixed(&job, pve.address(), job.variable("SSL_CERT_FILE"));
    assert_eq!(deadline(job.client(BPG), "5m").await, deadline(tunnelled, "9m").await);
}

#[tokio::test]
async fn another_destination_passes_unopened_and_only_with_this_runs_secret() {
    let (workspace, pve, registry) = (Workspace::new(), node(), node());
    let start =
        async || Job::start(&mut workspace.run(&format!("--budget 1m {}", flags(&pve)))).await;
    let (job, other) = (start().await, start().await);
    let parts = |job: &Job| {
        let (pair, address) =
            job.variable("https_proxy")["http://".len()..].split_once('@').unwrap();
        (pair.to_owned(), Gateway::new(address.parse().unwrap()))
    };
    let ((pair, gateway), (others, _)) = (parts(&job), parts(&other));
    for stranger in ["run:", &others, &pair[..pair.len() - 1]]
        .map(|it| gateway.as_user(it))
        .into_iter()
        .chain([gateway])
    {
        let refusal = stranger.refusal(registry.address()).await;
        assert_eq!(
            (refusal.status, refusal.header("Proxy-Authenticate")),
            (407, "Basic realm=\"deadlined\"")
        );
    }
    assert_eq!(fixed(&job, registry.address(), registry.ca_file()).get(VERSION).await.status, 200);
    assert_eq!(registry.count(Route::VERSION), 1);
    assert_omits(&job.finish(0).await.stderr, &[&pair[4..], &others[4..]]);
}

#[tokio::test]
async fn a_clusters_tunnel_is_reported_as_not_enforced_unless_it_is_opened() {
    let (workspace, server, pki) = (Workspace::new(), node(), Pki::new());
    std::fs::copy(server.ca_file(), pki.file("ca.crt")).unwrap();
    let kubeconfig = pki.kubeconfig(&server.url(), "default", CERTIFICATE_FILES);
    let job =
        Job::start(workspace.run("--budget 1m --strict").env("KUBECONFIG", &kubeconfig)).await;
    assert_eq!(fixed(&job, server.address(), server.ca_file()).get(VERSION).await.status, 200);
    let ended = job.finish(0).await;
    assert_says(
        &ended.stderr,
        &[&format!("not enforced:\n  - cluster ({})", server.url()), "--open-tunnel"],
    );
    assert_omits(&ended.stderr, &["no request came through"]);
    assert_eq!(ended.code, Some(123));

    let mut run = workspace.run("--budget 1m --strict --open-tunnel");
    let job = Job::start(run.env("KUBECONFIG", &kubeconfig)).await;
    let client = fixed(&job, server.address(), job.variable("SSL_CERT_FILE")).offering("http/1.1");
    assert!(
        client
            .with("X-Operation-Id", "a")
            .get(VERSION)
            .await
            .headers
            .get("X-Operation-Deadline")
            .is_some()
    );
    assert_eq!(job.finish(0).await.code, Some(0));
}

#[tokio::test]
async fn one_clients_insecure_setting_opens_no_tunnel() {
    let (workspace, pve) = (Workspace::new(), node());
    let variables = [(BPG, pve.url()), ("PROXMOX_VE_INSECURE", "true".into())];
    let job = Job::start(workspace.run("--budget 1m").envs(variables.clone())).await;
    assert_eq!(fixed(&job, pve.address(), pve.ca_file()).get(VERSION).await.status, 200);
    assert_says(&job.finish(0).await.stderr, &["not enforced:\n  - pve", "--insecure"]);

    let job = Job::start(workspace.run("--budget 1m --insecure").envs(variables)).await;
    let client = fixed(&job, pve.address(), job.variable("SSL_CERT_FILE"));
    assert_eq!(client.get(VERSION).await.status, 200);
    assert_eq!(job.finish(0).await.stderr, "");
}

#[tokio::test]
async fn open_tunnel_opens_none_that_kube_insecure_would_leave_unverified() {
    // The kubeconfig's CA is not this server's.
    let (workspace, server, pki) = (Workspace::new(), node(), Pki::new());
    let kubeconfig = pki.kubeconfig(&server.url(), "default", CERTIFICATE_FILES);
    let start = async |variables: &[&str]| {
        let mut run = workspace.run("--budget 1m --open-tunnel");
        run.envs(variables.iter().map(|name| (name, &kubeconfig)));
        Job::start(run.env("KUBE_INSECURE", "true")).await
    };
    let job = start(&["KUBECONFIG", "KUBE_CONFIG_PATH"]).await;
    let client = fixed(&job, server.address(), job.variable("SSL_CERT_FILE")).offering("http/1.1");
    assert_says(&client.get(VERSION).await.text(), &["certificate is not trusted"]);
    assert!(server.requests().is_empty());

    let job = start(&["KUBE_CONFIG_PATH"]).await;
    assert_eq!(fixed(&job, server.address(), server.ca_file()).get(VERSION).await.status, 200);
    assert_says(&job.finish(0).await.stderr, &["not enforced:\n  - cluster"]);
}

#[tokio::test]
async fn open_tunnel_leaves_another_apis_tunnel_as_the_config_has_it() {
    let (workspace, pve) = (Workspace::new(), node());
    let upstreams = pve.upstream("pve", "proxmox");
    workspace.write("c.yaml", &format!("budgets: {{ default: 1m }}\n{upstreams}    tunnel: pass"));
    let job = Job::start(&mut workspace.run("--config c.yaml --open-tunnel")).await;
    assert_eq!(fixed(&job, pve.address(), pve.ca_file()).get(VERSION).await.status, 200);
}

#[tokio::test]
async fn no_proxy_loses_only_what_would_hide_an_upstream() {
    let (workspace, pve) = (Workspace::new(), node());
    let mut run = workspace.run(&format!("--budget 1m {}", flags(&pve)));
    let job =
        Job::start(run.env("no_proxy", format!(".corp,127.0.0.0/8,{},*", pve.address()))).await;
    assert_eq!([job.variable("no_proxy"), job.variable("NO_PROXY")], [".corp"; 2]);
}

#[tokio::test]
async fn a_way_out_that_cannot_be_followed_is_left_to_the_command() {
    let (workspace, pve) = (Workspace::new(), node());
    for (name, value) in
        [("ALL_PROXY", "socks5://127.0.0.1:9"), ("HTTPS_PROXY", "https://127.0.0.1:9")]
    {
        let job = Job::start(workspace.run("--budget 1m").envs(bpg(&pve)).env(name, value)).await;
        assert_eq!((job.get(name), job.get("https_proxy")), (Some(value), None));
        assert_says(&job.finish(0).await.stderr, &["own code gets no deadline", "--no-connect"]);
    }
}

#[tokio::test]
async fn the_aws_bundle_gains_the_proxys_ca_and_keeps_its_own() {
    let (workspace, server) = (Workspace::new(), node());
    let upstream =
        format!("{{ kind: ec2, url: '{}', ca_file: {:?} }}", server.url(), server.ca_file());
    workspace
        .write("c.yaml", &format!("budgets: {{ default: 1m }}\nupstreams: {{ ec2: {upstream} }}"));
    for own in [None, Some(server.ca_file())] {
        let mut run = workspace.run("--config c.yaml");
        let job = Job::start(run.envs(own.iter().map(|file| ("AWS_CA_BUNDLE", file)))).await;
        let bundle = job.variable("AWS_CA_BUNDLE");
        assert_eq!(fixed(&job, server.address(), bundle).get(VERSION).await.status, 200);
        let direct = Client::https(server.address(), Path::new(bundle));
        assert_eq!(direct.try_send("GET", VERSION, "").await.is_ok(), own.is_some());
    }
}
