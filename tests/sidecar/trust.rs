//! An upstream is trusted as its client would have trusted it, and no further.

use crate::job::*;
use crate::support::check::*;
use crate::support::client::Client;
use crate::support::sidecar::Workspace;

async fn assert_reaches(client: Client) {
    let reply = client.get(VERSION).await;
    assert_eq!(reply.status, 200, "{reply:?}");
}

async fn assert_distrusts(client: Client) {
    assert_says(&client.get(VERSION).await.text(), &["certificate is not trusted", "--insecure"]);
}

fn ansible(job: &Job) -> Client {
    let address = format!("{}:{}", job.variable("PROXMOX_HOST"), job.variable("PROXMOX_PORT"));
    job.client_at(&address).with("Authorization", crate::support::pve::TOKEN)
}

fn certificates(pem: &str) -> usize {
    pem.matches("BEGIN CERTIFICATE").count()
}

#[tokio::test]
async fn one_clients_insecure_setting_is_not_anothers() {
    let (workspace, pve) = (Workspace::new(), node());
    let mut run = workspace.run("--budget 1m");
    run.envs([(BPG, pve.url()), ("PM_API_URL", pve.url()), ("PROXMOX_URL", pve.url())]);
    run.envs([("PM_TLS_INSECURE", "true"), ("PROXMOX_VE_INSECURE", "false")]);
    run.env("PROXMOX_HOST", pve.address().to_string()).env("PROXMOX_VALIDATE_CERTS", "no");
    let job = Job::start(&mut run).await;
    assert_distrusts(job.client(BPG)).await;
    assert_distrusts(job.client("PROXMOX_URL")).await;
    assert!(pve.requests().is_empty());
    assert_reaches(job.client("PM_API_URL")).await;
    assert_reaches(job.client("PROXMOX_HOST")).await;
    assert_says(&job.finish(1).await.stderr, &["deadlined: failed:\n  - ", pve.fingerprint()]);
}

#[tokio::test]
async fn a_clients_ca_file_is_used_for_it_alone_and_gains_only_the_proxys_ca() {
    let (workspace, pve) = (Workspace::new(), node());
    let mut run = workspace.run("--budget 1m");
    run.env("PROXMOX_HOST", "127.0.0.1").env("PROXMOX_PORT", pve.address().port().to_string());
    let job = Job::start(run.env("PROXMOX_CA_PATH", pve.ca_file()).env(BPG, pve.url())).await;
    assert_reaches(ansible(&job)).await;
    assert_distrusts(job.client(BPG)).await;
    let (bundle, own) =
        (job.file("PROXMOX_CA_PATH"), std::fs::read_to_string(pve.ca_file()).unwrap());
    assert_eq!(certificates(&bundle), 2);
    assert_says(&bundle, &[own.trim()]);
    assert_omits(&job.file("SSL_CERT_FILE"), &[own.trim()]);
    let address = ([127, 0, 0, 1], job.variable("PROXMOX_PORT").parse().unwrap()).into();
    Client::https(address, job.variable("PROXMOX_CA_PATH").as_ref()).get(VERSION).await;
}

#[tokio::test]
async fn the_bundles_keep_the_roots_that_each_had() {
    let (workspace, pve, other) = (Workspace::new(), node(), node());
    let mut run = workspace.run("--budget 1m");
    let job = Job::start(run.envs(bpg(&pve)).env("REQUESTS_CA_BUNDLE", other.ca_file())).await;
    for (variable, had) in [("SSL_CERT_FILE", &pve), ("REQUESTS_CA_BUNDLE", &other)] {
        assert_eq!(certificates(&job.file(variable)), 2);
        assert_says(&job.file(variable), &[std::fs::read_to_string(had.ca_file()).unwrap().trim()]);
    }
}

#[tokio::test]
async fn a_ca_that_is_given_for_go_takes_the_usual_roots_from_no_other_program() {
    let (workspace, pve) = (Workspace::new(), node());
    let (own, usual) =
        (std::fs::read_to_string(pve.ca_file()).unwrap(), deadlined::tls::usual_roots());
    let job = Job::start(workspace.run("--budget 1m").envs(bpg(&pve))).await;
    let bundle = job.file("REQUESTS_CA_BUNDLE");
    assert_omits(&bundle, &[own.trim()]);
    let bundle = deadlined::tls::parse_certificates(bundle.as_bytes()).unwrap();
    assert!(usual.iter().all(|root| bundle.contains(root)));
}

#[tokio::test]
async fn a_flag_says_whom_to_trust_when_the_clients_setting_is_in_its_hcl() {
    let (workspace, pve) = (Workspace::new(), node());
    let ca_file = format!("--ca-file {}", pve.ca_file().display());
    for flag in ["--insecure", &ca_file, &format!("--fingerprint {}", pve.fingerprint())] {
        let mut run = workspace.run(&format!("--budget 1m {flag}"));
        assert_reaches(Job::start(run.env(BPG, pve.url())).await.client(BPG)).await;
    }
}

#[tokio::test]
async fn insecure_is_never_spread_over_several_upstreams() {
    let (workspace, pve, other) = (Workspace::new(), node(), node());
    let mut run = workspace.run("--budget 1m --insecure");
    let ended = outcome(run.env(BPG, pve.url()).env("PM_API_URL", other.url()).arg("true")).await;
    assert_eq!(ended.code, Some(125));
    assert_says(&ended.stderr, &["exactly one upstream"]);
}

#[tokio::test]
async fn an_insecure_setting_does_not_follow_a_flag_to_another_host() {
    let (workspace, pve, other) = (Workspace::new(), node(), node());
    let flags = format!("--budget 1m --proxmox {}", pve.url());
    let insecure = ("PROXMOX_VE_INSECURE", "1");
    let job = Job::start(workspace.run(&flags).envs([insecure]).env(BPG, other.url())).await;
    assert_distrusts(job.client(BPG)).await;
    assert_reaches(Job::start(workspace.run(&flags).envs([insecure])).await.client(BPG)).await;
}
