//! kubectl: the commands that wait, the ones that must be left alone, and who it calls as.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::{sleep, timeout};

use super::cluster::TOKEN_USER;
use super::{BUDGET, Rig};
use crate::programs::run;
use crate::support::check::*;
use crate::support::kube::lasting::renew_a_lease;
use crate::support::kube::objects::{CONFIG_MAP, DEPLOYMENT, FINALIZER, Kind, held};
use crate::support::kube::ok;
use crate::support::kube::pki::CERTIFIED_USER;

const HOLD: &str = "hold_rollout_status: true";

#[tokio::test]
async fn a_delete_that_a_finalizer_blocks_exits_1_and_names_it_on_every_run() {
    let rig = Rig::start("default: 5s").await;
    ok(rig.controller.create_with(CONFIG_MAP, "held", held()).await);
    for _ in 0..2 {
        let mut delete = rig.program("kubectl");
        let output = timeout(secs(60), delete.args(["delete", "configmap", "held"]).output()).await;
        let output = output.expect("kubectl ends").unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert_says(
            &String::from_utf8_lossy(&output.stderr),
            &["Error from server (Timeout): deadlined: delete of", "5s budget", FINALIZER],
        );
        assert_took(since_last(&rig, "delete", CONFIG_MAP, "held"), BUDGET - millis(500));
    }
}

#[tokio::test]
async fn a_delete_of_several_objects_ends_after_one_budget() {
    let rig = Rig::start("default: 5s").await;
    for name in ["first", "second"] {
        ok(rig.controller.create_with(CONFIG_MAP, name, held()).await);
    }
    let output = kubectl(&rig, "delete configmaps --all").await.unwrap_err();
    assert_says(&output, &["deadlined: delete of", "5s budget", FINALIZER]);
    assert_took(since_last(&rig, "delete", CONFIG_MAP, "first"), BUDGET - millis(500));
}

#[tokio::test]
async fn a_delete_exits_0_as_soon_as_the_finalizer_is_removed() {
    let rig = Rig::start("default: 1m").await;
    ok(rig.controller.create_with(CONFIG_MAP, "held", held()).await);
    let (output, ()) = tokio::join!(kubectl(&rig, "delete configmap held"), async {
        rig.controller.await_deletion_request(CONFIG_MAP, "held").await;
        sleep(secs(3)).await;
        rig.controller.remove_finalizers(CONFIG_MAP, "held").await;
    });
    assert_omits(&output.unwrap(), &["deadlined"]);
    assert_took(since_last(&rig, "delete", CONFIG_MAP, "held"), secs(3));
}

#[tokio::test]
async fn a_held_rollout_status_fails_at_the_budget_and_succeeds_once_rolled_out() {
    let rig = Rig::with_options("default: 5s", HOLD).await;
    kubectl(&rig, "create deployment web --image=app").await.unwrap();
    let (output, elapsed) = timed(kubectl(&rig, "rollout status deployment/web")).await;
    assert_says(&output.unwrap_err(), &["(Timeout): deadlined: ", "5s budget", "0 of 1"]);
    assert!(elapsed >= BUDGET, "{elapsed:?}");

    let (output, ()) = tokio::join!(kubectl(&rig, "rollout status deployment/web"), async {
        sleep(secs(2)).await;
        rig.controller.report_ready(DEPLOYMENT, "web", 1).await;
    });
    assert_says(&output.unwrap(), &["successfully rolled out"]);
}

#[tokio::test]
async fn wait_shows_the_message_and_runs_on_to_its_own_timeout() {
    let rig = Rig::start("default: 2s").await;
    ok(rig.controller.create(DEPLOYMENT, "web").await);
    let wait = "wait deployment/web --for=condition=Available --timeout=8s";
    let (output, elapsed) = timed(kubectl(&rig, wait)).await;
    assert_says(&output.unwrap_err(), &["Warning: deadlined: ", "2s budget", "timed out waiting"]);
    assert!(elapsed >= secs(8), "{elapsed:?}");
}

#[tokio::test]
async fn get_watch_and_a_lease_outlive_ten_budgets() {
    let rig = Rig::start("default: 1s, read: 4s").await;
    // The same caller has just changed the object, which makes the watch look most like a wait.
    kubectl(&rig, "create deployment web --image=app").await.unwrap();
    let mut watch = rig.program("kubectl");
    watch.args(["get", "deployment", "web", "-w", "--no-headers"]).stdout(Stdio::piped());
    let mut watch = watch.spawn().unwrap();
    let mut rows = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut row = async || timeout(secs(30), rows.next_line()).await.unwrap().unwrap().unwrap();
    assert_says(&row().await, &["web", "0/1"]);

    renew_a_lease(&rig.user(), secs(11)).await;
    rig.controller.report_ready(DEPLOYMENT, "web", 1).await;
    assert_says(&row().await, &["web", "1/1"]);
    assert_omits(&rig.proxy.log(), &["operation cut"]);
}

#[tokio::test]
async fn only_the_issued_secret_borrows_the_certificate() {
    let rig = Rig::start("default: 1m").await;
    assert_says(&kubectl(&rig, "auth whoami").await.unwrap(), &[CERTIFIED_USER]);
    let own_token = format!("auth whoami --token={}", rig.cluster.token);
    assert_says(&kubectl(&rig, &own_token).await.unwrap(), &[TOKEN_USER]);
    let wrong_token = kubectl(&rig, "get configmaps --token=wrong").await;
    assert_says(&wrong_token.unwrap_err(), &["You must be logged in"]);
    let wrong_secret = kubectl(&rig, "get configmaps --token=deadlined.wrong").await;
    assert_says(&wrong_secret.unwrap_err(), &["deadlined: "]);
}

async fn kubectl(rig: &Rig, arguments: &str) -> Result<String, String> {
    run(rig.program("kubectl").args(arguments.split(' '))).await
}

/// Goes by the apiserver's clock, since a program's own running time includes its start-up.
fn since_last(rig: &Rig, verb: &str, kind: Kind, name: &str) -> Duration {
    let now = SystemTime::now();
    let requests = rig.cluster.audit(&rig.controller.path(kind, name));
    let (_, at) = requests.iter().rfind(|(it, _)| it == verb).expect("the request was made");
    now.duration_since(*at).unwrap()
}
