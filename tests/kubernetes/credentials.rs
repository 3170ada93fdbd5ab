//! Each way in which a kubeconfig gives the proxy an identity.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::rig::*;
use crate::support::check::*;
use crate::support::kube::objects::POD;
use crate::support::kube::pki::{CERTIFICATE_FILES, CERTIFIED_USER};
use crate::support::kube::sim::Kube;
use crate::support::kube::{ok, own_error};
use crate::support::proxy::Proxy;

const EXEC: &str = "exec: { apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, \
    command: ./plugin, args: [first], env: [{ name: SECOND, value: second }] }";

async fn lent_identity(kube: Kube, user: &str) -> String {
    whoami(&Rig::lending(kube, "default: 1m", user).await.borrower()).await
}

/// A file as a kubeconfig holds it inline. A PEM block's body is base64.
fn inline(kube: &Kube, file: &str) -> String {
    let block = pem::encode(&pem::Pem::new("FILE", kube.pki.read(file)));
    block.lines().filter(|line| !line.starts_with('-')).collect()
}

/// A cluster beside whose kubeconfig is a plugin that notes each run in `runs`, then runs `script`.
fn with_plugin(script: &str) -> Kube {
    let kube = Kube::start();
    let runs = kube.pki.write("runs", "");
    let script =
        format!("#!/bin/sh\necho \"$1 $SECOND $KUBERNETES_EXEC_INFO\" >>{runs:?}\n{script}\n");
    let plugin = kube.pki.write("plugin", &script);
    std::fs::set_permissions(plugin, PermissionsExt::from_mode(0o755)).unwrap();
    kube
}

/// Makes a plugin that runs [`PRINT`] print this status from now on.
fn issue(kube: &Kube, status: Value) {
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({ "apiVersion": version, "kind": "ExecCredential", "status": status });
    kube.pki.write("credential", &credential.to_string());
}

const PRINT: &str = r#"/bin/cat "${0%/*}/credential""#;

fn runs(rig: &Rig) -> usize {
    rig.kube.pki.read("runs").lines().count()
}

#[tokio::test]
async fn a_token() {
    assert_eq!(lent_identity(Kube::start(), "token: token-owner").await, "owner");
}

#[tokio::test]
async fn a_token_file_that_is_rotated() {
    let kube = Kube::start();
    kube.pki.write("token", "token-old\n");
    let rig = Rig::lending(kube, "default: 1m", "tokenFile: token").await;
    assert_eq!(whoami(&rig.borrower()).await, "old");
    rig.kube.pki.write("token", "token-new\n");
    eventually("the file is read again", async || whoami(&rig.borrower()).await == "new").await;
}

#[tokio::test]
async fn a_client_certificate_in_files() {
    assert_eq!(lent_identity(Kube::start(), CERTIFICATE_FILES).await, CERTIFIED_USER);
}

#[tokio::test]
async fn the_chosen_context_with_its_ca_and_client_certificate_inline() {
    let kube = Kube::start();
    let cluster =
        json!({ "server": kube.url(), "certificate-authority-data": inline(&kube, "ca.crt") });
    let certified = json!({
        "client-certificate-data": inline(&kube, "client.crt"),
        "client-key-data": inline(&kube, "client.key"),
    });
    let kubeconfig = json!({
        "current-context": "usual",
        "clusters": [{ "name": "it", "cluster": cluster }],
        "contexts": [
            { "name": "usual", "context": { "cluster": "it", "user": "owner" } },
            { "name": "chosen", "context": { "cluster": "it", "user": "certified" } },
        ],
        "users": [
            { "name": "owner", "user": { "token": "token-owner" } },
            { "name": "certified", "user": certified },
        ],
    });
    let file = kube.pki.write("inline.kubeconfig", &kubeconfig.to_string());
    let rig =
        Rig::serve(kube, "default: 1m", &format!("kubeconfig: {file:?}, context: chosen")).await;
    assert_eq!(whoami(&rig.borrower()).await, CERTIFIED_USER);
}

#[tokio::test]
async fn flags_alone_serve_a_kubeconfig() {
    let kube = Kube::start();
    let file = kube.pki.kubeconfig(&kube.url(), "team", "token: token-owner");
    let proxy = Proxy::serve(TempDir::new().unwrap(), |serve| {
        serve.args(["--budget", "2s", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]);
        serve.args(["--context", "test", "--kubeconfig"]).arg(file)
    });
    let rig = Rig { proxy: proxy.await, controller: kube.controller(), kube };
    let exported = rig.proxy.shell("/bin/sh").args(["-c", r#"cat "$KUBECONFIG""#]).output().await;
    let user = rig
        .anonymous()
        .bearing(secret(&serde_json::from_slice(&exported.unwrap().stdout).unwrap()));
    assert_eq!(whoami(&user).await, "owner");
    polled_to_a_cut(&user, POD, "pod", user.create(POD, "pod")).await;
}

#[tokio::test]
async fn an_exec_plugin_runs_once_for_many_requests() {
    let kube = with_plugin(&format!("/bin/sleep 1; {PRINT}"));
    issue(&kube, json!({ "token": "token-plugged" }));
    let rig = Rig::lending(kube, "default: 1m", EXEC).await;
    let user = rig.borrower();
    let at_once = tokio::join!(whoami(&user), whoami(&user), whoami(&user));
    assert_eq!(<[String; 3]>::from(at_once), ["plugged"; 3]);
    assert_eq!(whoami(&user).await, "plugged");
    assert_eq!(runs(&rig), 1);
    assert_says(&rig.kube.pki.read("runs"), &["first second ", "ExecCredential"]);
}

#[tokio::test]
async fn an_exec_plugin_runs_again_once_its_credential_has_expired() {
    let kube = with_plugin(PRINT);
    let soon = humantime::format_rfc3339_seconds(std::time::SystemTime::now() + secs(3));
    issue(&kube, json!({ "token": "token-old", "expirationTimestamp": soon.to_string() }));
    let rig = Rig::lending(kube, "default: 1m", EXEC).await;
    assert_eq!(whoami(&rig.borrower()).await, "old");
    issue(&rig.kube, json!({ "token": "token-new" }));
    sleep(secs(3)).await;
    assert_eq!(whoami(&rig.borrower()).await, "new");
}

#[tokio::test]
async fn an_exec_plugin_runs_again_once_its_credential_is_rejected() {
    let kube = with_plugin(PRINT);
    issue(&kube, json!({ "token": "revoked" }));
    let rig = Rig::lending(kube, "default: 1m", EXEC).await;
    assert_eq!(review_self(&rig.borrower()).await.status, 401);
    issue(&rig.kube, json!({ "token": "token-new" }));
    eventually("the new token is used", async || review_self(&rig.borrower()).await.status == 201)
        .await;
}

#[tokio::test]
async fn an_exec_plugin_may_give_a_client_certificate() {
    let kube = with_plugin(PRINT);
    let (certificate, key) = (kube.pki.read("client.crt"), kube.pki.read("client.key"));
    issue(&kube, json!({ "clientCertificateData": certificate, "clientKeyData": key }));
    let rig = Rig::lending(kube, "default: 1m", EXEC).await;
    assert_eq!(whoami(&rig.borrower()).await, CERTIFIED_USER);
    assert_eq!(whoami(&rig.user()).await, "alice");
}

#[tokio::test]
async fn an_exec_plugin_that_hangs_is_timed_out_and_holds_up_nobody_else() {
    let rig = Rig::lending(with_plugin("exec /bin/sleep 25"), "default: 1m, read: 5s", EXEC).await;
    let (borrower, alice) = (rig.borrower(), rig.user());
    let ((reply, waited), (name, elapsed)) =
        tokio::join!(timed(borrower.list(POD, "")), timed(whoami(&alice)));
    assert_says(&own_error(&reply), &["exec plugin", "did not finish"]);
    assert!(waited < secs(5) + SLACK, "{waited:?}");
    assert_eq!(name, "alice");
    assert_took(elapsed, secs(0));
    assert!(rig.kube.received("GET", "/pods").is_empty());
}

#[tokio::test]
async fn an_exec_plugin_that_fails_is_reported_and_tried_again() {
    let rig = Rig::lending(with_plugin(PRINT), "default: 1m", EXEC).await;
    assert_says(&own_error(&rig.borrower().create(POD, "pod").await), &["plugin"]);
    assert!(rig.kube.received("POST", "/pods").is_empty());
    issue(&rig.kube, json!({ "token": "token-plugged" }));
    eventually("the plugin recovers", async || review_self(&rig.borrower()).await.status == 201)
        .await;
    ok(rig.borrower().create(POD, "pod").await);
}
