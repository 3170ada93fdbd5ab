//! `deadlined env`, for a job that shares a running service.

use crate::job::*;
use crate::support::check::*;
use crate::support::client::Client;
use crate::support::kube::pki::CERTIFICATE_FILES;
use crate::support::kube::sim::Kube;
use crate::support::proxy::Proxy;
use crate::support::pve::{self, Pace, TOKEN};
use crate::support::replay::Bpg;
use crate::support::rig::VMID;
use crate::support::sidecar::Workspace;
use crate::support::tunnel::Gateway;

const BUDGETS: &str = "budgets: { default: 1m }\n";

async fn env(workspace: &Workspace, admin: impl ToString, flags: &str) -> Ended {
    let mut env = workspace.program(env!("CARGO_BIN_EXE_deadlined"));
    outcome(env.args(["env", "--admin", &admin.to_string()]).args(flags.split_whitespace())).await
}

#[tokio::test]
async fn a_shell_that_evaluates_it_reaches_the_upstream_through_the_service() {
    let (workspace, pve) = (Workspace::new(), node());
    let export = workspace.path("it's $public # ca");
    let config = format!("{BUDGETS}ca_export: {export:?}\n{}", pve.upstream("pve", "proxmox"));
    let proxy = Proxy::start(&config).await;
    let printed = env(&workspace, proxy.address("admin"), "").await.stdout;

    let script = format!(r#"{printed}printf '%s\n' "$PROXMOX_VE_ENDPOINT" "$SSL_CERT_FILE""#);
    let values = outcome(workspace.program("sh").args(["-ec", &script])).await.stdout;
    let (url, bundle) = values.trim().split_once('\n').unwrap();
    assert_eq!(url, format!("https://{}/", proxy.address("pve")));
    assert_eq!(bundle, export.join("trust.pem").to_str().unwrap());
    let client = Client::https(proxy.address("pve"), bundle.as_ref()).with("Authorization", TOKEN);
    assert_eq!(client.get(VERSION).await.status, 200);
}

#[tokio::test]
async fn a_job_elsewhere_gets_the_name_that_it_asked_by_and_its_own_path_to_the_ca() {
    let (workspace, pve) = (Workspace::new(), node());
    let rest = format!(
        "ca_export: {:?}\nconnect: {{ listen: '127.0.0.1:0' }}\n",
        workspace.path("theirs")
    );
    let proxy = Proxy::start(&format!("{BUDGETS}{rest}{}", pve.upstream("pve", "proxmox"))).await;
    std::fs::rename(workspace.path("theirs"), workspace.path("ours")).unwrap();
    let admin = format!("localhost:{}", proxy.address("admin").port());

    let lost = env(&workspace, &admin, "").await;
    assert_eq!((lost.code, &*lost.stdout), (Some(1), ""));
    assert_says(&lost.stderr, &["ca_export", "--ca-dir"]);
    let printed = env(&workspace, &admin, "--ca-dir ours --format plain").await.stdout;
    let port = |name| proxy.address(name).port();
    assert_says(
        &printed,
        &[
            &format!("\nPM_API_URL=https://localhost:{}/api2/json\n", port("pve")),
            &format!("\nHTTPS_PROXY=http://localhost:{}\n", port("connect")),
            "\nPROXMOX_HOST=localhost\n",
            "/ours/trust.pem\n",
            "/ours/ca.pem\n",
        ],
    );
}

#[tokio::test]
async fn of_two_upstreams_of_one_kind_one_must_be_chosen() {
    let (workspace, pve) = (Workspace::new(), node());
    let second = pve.upstream("lab", "proxmox").replace("upstreams:\n", "");
    let proxy = Proxy::start(&format!("{BUDGETS}{}{second}", pve.upstream("pve", "proxmox"))).await;
    let ask = async |flags| env(&workspace, proxy.address("admin"), flags).await;
    assert_says(&ask("").await.stderr, &["choose one with --upstream"]);
    assert_says(&ask("--upstream lap").await.stderr, &["did you mean `lab`?"]);
    assert_says(
        &ask("--upstream lab").await.stdout,
        &[&format!("https://{}/", proxy.address("lab"))],
    );
}

#[tokio::test]
async fn a_kubeconfig_is_named_only_if_the_job_can_read_it_and_its_secret_is_never_sent() {
    let (workspace, kube) = (Workspace::new(), Kube::start());
    let path = kube.pki.kubeconfig(&kube.url(), "team", CERTIFICATE_FILES);
    let upstream =
        format!("k: {{ kind: kubernetes, listen: '127.0.0.1:0', kubeconfig: {path:?} }}");
    let proxy = Proxy::start(&format!("{BUDGETS}upstreams: {{ {upstream} }}")).await;
    let admin = proxy.address("admin");
    assert_says(&env(&workspace, admin, "").await.stdout, &["KUBECONFIG=", "/state/k.kubeconfig"]);
    assert_omits(&proxy.admin().get("/listeners").await.text(), &["deadlined.", "token"]);

    // The job's copy of the config names a kubeconfig that it cannot read either.
    std::fs::remove_file(proxy.dir().join("state/k.kubeconfig")).unwrap();
    std::fs::remove_file(&path).unwrap();
    workspace.write("c.yaml", &format!("admin: {admin}\n{BUDGETS}upstreams: {{ {upstream} }}"));
    let mut env = workspace.program(env!("CARGO_BIN_EXE_deadlined"));
    let ended = outcome(env.args(["env", "--config", "c.yaml"])).await;
    assert_says(&ended.stderr, &["`k` is left out", "deadlined kubeconfig"]);
    assert_says(&ended.stdout, &["SSL_CERT_FILE"]);
    assert_omits(&ended.stdout, &["KUBE"]);
}

#[tokio::test]
async fn with_no_service_it_fails_and_prints_nothing() {
    let (workspace, pve) = (Workspace::new(), node());
    pve.close_port();
    tokio::task::yield_now().await;
    let ended = env(&workspace, pve.address(), "").await;
    assert_eq!((ended.code, &*ended.stdout), (Some(1), ""));
    assert_says(&ended.stderr, &["no proxy answers"]);
}

#[tokio::test]
async fn a_run_and_its_total_go_in_the_proxy_user_name() {
    let (workspace, pve) = (Workspace::new(), node());
    pve.pace(pve::Job::Shutdown, Pace::Stuck);
    let cluster =
        "  cluster: { kind: kubernetes, listen: '127.0.0.1:0', url: 'https://127.0.0.1:9' }";
    let upstreams = pve.upstream("pve", "proxmox");
    let proxy = Proxy::start(&format!("{BUDGETS}connect: 127.0.0.1:0\n{upstreams}{cluster}")).await;
    let printed =
        env(&workspace, proxy.address("admin"), "--run job-42 --total 2s --format plain").await;
    let url = format!("http://job-42~2s:x@{}", proxy.address("connect"));
    assert_says(&printed.stdout, &[&format!("\nHTTPS_PROXY={url}\n")]);
    assert_omits(&printed.stdout, &["PROXMOX_VE_ENDPOINT"]);
    assert_eq!(
        printed.stderr,
        "deadlined: `cluster` is outside the run, as its clients use its own listener\n"
    );

    let client = Client::https(pve.address(), &proxy.ca_file()).through(Gateway::parse(&url));
    let client = client.with("Authorization", TOKEN);
    let (cut, elapsed) = timed(Bpg::new(&client).shutdown(VMID)).await;
    assert_says(&cut.unwrap_err(), &["its 2s budget", "for the whole run"]);
    assert_took(elapsed, secs(2));
}

#[tokio::test]
async fn a_total_that_nothing_would_carry_is_an_error() {
    let (workspace, pve) = (Workspace::new(), node());
    let proxy = Proxy::start(&format!("{BUDGETS}{}", pve.upstream("pve", "proxmox"))).await;
    for (flags, remedy) in [("--run 1 --total 5m", "needs `connect`"), ("--total 5m", "--run")] {
        let ended = env(&workspace, proxy.address("admin"), flags).await;
        assert!(ended.code != Some(0) && ended.stdout.is_empty(), "{ended:?}");
        assert_says(&ended.stderr, &[remedy]);
    }
}
