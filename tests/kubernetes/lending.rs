//! The kubeconfig's identity goes only to callers with a secret that the proxy issued.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Output;

use serde_json::Value;

use crate::rig::*;
use crate::support::check::*;
use crate::support::client::Reply;
use crate::support::kube::objects::{POD, held};
use crate::support::kube::pki::{CERTIFICATE_FILES, CERTIFIED_USER};
use crate::support::kube::sim::Kube;
use crate::support::kube::{UPSTREAM, cut, ok, own_error};
use crate::support::proxy::command;

async fn certified() -> Rig {
    Rig::lending(Kube::start(), "default: 2s", CERTIFICATE_FILES).await
}

async fn deadlined_kubeconfig(rig: &Rig, arguments: &[&str]) -> Output {
    let mut command = command(rig.proxy.dir());
    command
        .args(["kubeconfig", "--config", "deadlined.yaml"])
        .args(arguments)
        .output()
        .await
        .unwrap()
}

fn url(rig: &Rig) -> String {
    format!("https://{}", rig.proxy.address(UPSTREAM))
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[track_caller]
fn assert_no_secret_left_the_proxy(rig: &Rig) {
    assert_omits(&format!("{:?}", rig.kube.requests()), &["deadlined."]);
    assert_omits(&rig.proxy.log(), &[secret(&rig.issued())]);
}

#[tokio::test]
async fn a_state_directory_that_is_not_the_proxys_gives_no_kubeconfig_and_is_not_made() {
    let rig = certified().await;
    let output = deadlined_kubeconfig(&rig, &["--server", &url(&rig), "--state-dir", "typo"]).await;
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    assert_says(&String::from_utf8_lossy(&output.stderr), &["typo/secret", "--state-dir"]);
    assert!(!rig.proxy.dir().join("typo").exists());
}

#[tokio::test]
async fn serve_writes_a_private_kubeconfig_and_exports_it() {
    let rig = Rig::lending(Kube::start(), "default: 1m", "token: token-owner").await;
    let issued = rig.issued();
    let cluster = &issued["clusters"][0]["cluster"];
    assert_eq!(cluster["server"], url(&rig));
    assert!(cluster["certificate-authority-data"].is_string(), "{issued}");
    assert_eq!(issued["contexts"][0]["context"]["namespace"], "team");
    assert!(secret(&issued).starts_with("deadlined."), "{issued}");
    assert_omits(&issued.to_string(), &["token-owner"]);
    assert_omits(rig.proxy.banner(), &[secret(&issued)]);

    for variable in ["KUBECONFIG", "KUBE_CONFIG_PATH"] {
        let printed = rig.proxy.shell("printenv").arg(variable).output().await.unwrap().stdout;
        let path = String::from_utf8(printed).unwrap();
        let path = Path::new(path.trim_end());
        assert!(path.is_absolute(), "{path:?}");
        assert_eq!((read_json(path), mode(path)), (issued.clone(), 0o600));
    }
}

#[tokio::test]
async fn a_caller_with_no_credential_gets_no_identity() {
    for user in [CERTIFICATE_FILES, "token: token-owner"] {
        let rig = Rig::lending(Kube::start(), "default: 1m", user).await;
        whoami(&rig.borrower()).await;
        assert_eq!(rig.anonymous().list(POD, "").await.status, 403);
        let seen = rig.kube.received("GET", "/pods").remove(0);
        assert_eq!((seen.certified, seen.token()), (false, None));
    }
}

#[tokio::test]
async fn lent_and_own_identities_never_mix_even_on_one_client_connection() {
    let rig = certified().await;
    let callers = [
        (rig.borrower(), 201, Some(CERTIFIED_USER)),
        (rig.user(), 201, Some("alice")),
        (rig.anonymous(), 403, None),
        (rig.anonymous().bearing("wrong"), 401, None),
    ];
    let mut wire = rig.anonymous().client.connect().await.unwrap();
    for (caller, status, name) in callers.iter().cycle().take(12) {
        let review = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        wire.write(&caller.client.request("POST", review, "{}")).await.unwrap();
        let reply = Reply::read(&mut wire).await.unwrap();
        let seen = reply.json()["status"]["userInfo"]["username"].clone();
        assert_eq!((reply.status, seen.as_str()), (*status, *name));
    }
    assert_no_secret_left_the_proxy(&rig);
}

#[tokio::test]
async fn a_secret_that_this_proxy_did_not_issue_is_refused_unsent() {
    let (rig, other) = tokio::join!(certified(), certified());
    let valid = secret(&rig.issued()).to_owned();
    let (start, _) = valid.split_at(valid.len() - 4);
    for wrong in [
        "deadlined.",
        start,
        &format!("{start}zzzz"),
        &format!("{valid}00"),
        secret(&other.issued()),
    ] {
        own_error(&rig.anonymous().bearing(wrong).list(POD, "").await);
    }
    assert!(rig.kube.received("GET", "/pods").is_empty());
    assert_no_secret_left_the_proxy(&rig);
}

#[tokio::test]
async fn a_secret_is_not_forwarded_by_a_proxy_that_lends_nothing() {
    let (rig, other) = tokio::join!(Rig::start("default: 1m"), certified());
    own_error(&rig.anonymous().bearing(secret(&other.issued())).list(POD, "").await);
    assert!(rig.kube.received("GET", "/pods").is_empty());
}

#[tokio::test]
async fn the_secret_is_recognised_however_its_scheme_is_spelled() {
    let rig = certified().await;
    for scheme in ["bearer ", "BEARER ", "Bearer   "] {
        let caller =
            rig.anonymous().with("Authorization", format!("{scheme}{}", secret(&rig.issued())));
        assert_eq!(whoami(&caller).await, CERTIFIED_USER);
    }
    assert_no_secret_left_the_proxy(&rig);
}

#[tokio::test]
async fn upgrades_and_the_proxys_own_look_ups_are_made_as_their_caller() {
    let rig = certified().await;
    for (caller, name, lent) in [(rig.borrower(), "lent", true), (rig.user(), "own", false)] {
        let exec = caller.with("Connection", "Upgrade").with("Upgrade", "websocket");
        assert_eq!(exec.get(POD, &format!("{name}/exec")).await.status, 101);

        ok(rig.controller.create_with(POD, name, held()).await);
        let kubectl =
            caller.with("Kubectl-Command", "kubectl delete").with("Kubectl-Session", name);
        ok(kubectl.delete(POD, name).await);
        cut(&kubectl.get(POD, name).await);

        let mut seen = rig.kube.requests();
        seen.retain(|request| request.target.contains(name));
        assert!(seen.len() > 3 && seen.iter().all(|request| request.certified == lent), "{seen:?}");
    }
    assert_no_secret_left_the_proxy(&rig);
}

#[tokio::test]
async fn each_kubeconfig_that_the_command_writes_is_a_caller_of_its_own() {
    let rig = certified().await;
    let printed = deadlined_kubeconfig(&rig, &["--server", &url(&rig)]).await;
    assert!(printed.status.success(), "{printed:?}");
    let printed: Value = serde_json::from_slice(&printed.stdout).unwrap();
    let arguments = ["--server", &url(&rig), "--upstream", UPSTREAM, "--output", "second"];
    assert!(deadlined_kubeconfig(&rig, &arguments).await.status.success());
    let file = rig.proxy.dir().join("second");
    let written = read_json(&file);
    assert_eq!(mode(&file), 0o600);
    assert_eq!(printed["clusters"], rig.issued()["clusters"]);

    let [first, second] = [&printed, &written].map(|it| rig.anonymous().bearing(secret(it)));
    assert_eq!([whoami(&first).await, whoami(&second).await], [CERTIFIED_USER; 2]);
    ok(first.create(POD, "pod").await);
    assert_polls_pass(&second, POD, "pod").await;
    cut(&first.get(POD, "pod").await);
}

#[tokio::test]
async fn the_command_asks_for_a_server_when_the_port_is_not_fixed() {
    let output = deadlined_kubeconfig(&certified().await, &[]).await;
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    assert_says(&String::from_utf8_lossy(&output.stderr), &["--server"]);
}
