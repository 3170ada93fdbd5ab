//! Certificates that change under a running proxy, and `check --connect`.

use std::fs;
use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tempfile::TempDir;

use crate::rig::*;
use crate::support::check::*;
use crate::support::client::{Client, Reply};
use crate::support::proxy::{Proxy, whole_config};
use crate::support::pve::{Guest, Pve, TOKEN};
use crate::support::replay::vm_path;

/// Writes `NAME-ca.pem`, and returns a certificate under it and that certificate's key.
fn issue(dir: &Path, name: &str) -> (String, String) {
    let (root_key, key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let mut root = CertificateParams::default();
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    root.distinguished_name.push(DnType::CommonName, name);
    let pem = root.self_signed(&root_key).unwrap().pem();
    fs::write(dir.join(format!("{name}-ca.pem")), pem).unwrap();
    let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    (leaf.signed_by(&key, &Issuer::new(root, root_key)).unwrap().pem(), key.serialize_pem())
}

fn config(pve: &Pve) -> String {
    format!("budgets: {{ default: 10m }}\n{}", pve.upstream("pve", "proxmox"))
}

#[tokio::test]
async fn a_renewed_certificate_serves_new_connections_and_an_open_console_goes_on() {
    let (pve, dir) = (Pve::start(), TempDir::new().unwrap());
    pve.add(JOB, Guest::vm().running());
    let root = dir.path().to_owned();
    let write = |file, text: &str| fs::write(root.join(file), text).unwrap();
    let (old, new) = (issue(&root, "old"), issue(&root, "new"));
    write("tls.crt", &old.0);
    write("tls.key", &old.1);
    let tls = "    tls: { cert_file: tls.crt, key_file: tls.key }\n";
    write("deadlined.yaml", &whole_config(&(config(&pve) + tls)));
    let proxy = Proxy::serve(dir, |serve| serve.args(["--config", "deadlined.yaml"])).await;
    let trusting =
        |ca| Client::https(proxy.address("pve"), &root.join(ca)).with("Authorization", TOKEN);

    let upgrade = trusting("old-ca.pem").with("Connection", "Upgrade").with("Upgrade", "websocket");
    let mut console = upgrade.connect().await.unwrap();
    console.write(&upgrade.head("GET", &vm_path(JOB, "/vncwebsocket"))).await.unwrap();
    assert_eq!(Reply::read(&mut console).await.unwrap().status, 101);

    // A certificate whose key has not arrived yet would break every handshake.
    write("tls.crt", &new.0);
    proxy.event("config refused").await;
    assert_eq!(trusting("old-ca.pem").get(VERSION).await.status, 200);

    reloaded(&proxy, || write("tls.key", &new.1)).await;
    assert_eq!(trusting("new-ca.pem").get(VERSION).await.status, 200);
    assert!(trusting("old-ca.pem").connect().await.is_err());
    console.write(b"still here").await.unwrap();
    assert_eq!(console.read_exactly(10).await.unwrap(), b"still here");
}

#[tokio::test]
async fn a_changed_ca_file_decides_at_once_whether_the_upstream_is_trusted() {
    let (pve, stranger) = (Pve::start(), Pve::start());
    let proxy = Proxy::start(&config(&pve)).await;
    let client = proxy.client("pve").with("Authorization", TOKEN);
    assert_eq!(client.get(VERSION).await.status, 200);

    // The connection that is in the pool must not carry on the old trust.
    let right = fs::read(pve.ca_file()).unwrap();
    reloaded(&proxy, || _ = fs::copy(stranger.ca_file(), pve.ca_file()).unwrap()).await;
    assert_says(&client.get(VERSION).await.reason, &["deadlined: ", pve.fingerprint()]);

    reloaded(&proxy, || fs::write(pve.ca_file(), right).unwrap()).await;
    assert_eq!(client.get(VERSION).await.status, 200);
}

async fn check(config: &str) -> Result<String, String> {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("deadlined.yaml"), config).unwrap();
    cli(dir.path(), &["check", "--config", "deadlined.yaml", "--connect"]).await
}

#[tokio::test]
async fn check_connect_passes_a_good_upstream_and_explains_a_tls_failure() {
    let (pve, stranger) = (Pve::start(), Pve::start());
    assert_says(&check(&config(&pve)).await.unwrap(), &[&pve.url()]);

    let wrong = config(&stranger).replace(&stranger.url(), &pve.url());
    let remedies = [pve.fingerprint(), "ca_file", "fingerprint"];
    assert_says(&check(&wrong).await.unwrap_err(), &remedies);
}

#[tokio::test]
async fn check_connect_tries_every_url_and_fails_if_one_is_down() {
    let (down, up) = (Pve::start(), Pve::start());
    down.close_port();
    let urls = format!("['{}', '{}']", down.url(), up.url());
    let report = check(&config(&up).replace(&up.url(), &urls)).await.unwrap_err();
    assert_says(
        &report,
        &[&format!("cannot connect to {}", down.url()), &format!("connected to {}", up.url())],
    );
}
