//! Helm, replayed. A release's record says how long its operation lasts.

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::rig::*;
use crate::support::check::*;
use crate::support::client::Reply;
use crate::support::kube::objects::*;
use crate::support::kube::{Api, Watch, cut, cut_as, ok};

/// One revision of a release that holds one Deployment, of the release's name.
pub struct Revision {
    helm: Api,
    release: &'static str,
    number: u32,
}

impl Revision {
    pub fn new(user: &Api, release: &'static str, number: u32) -> Self {
        Self { helm: user.with("User-Agent", "Helm/4.2.0"), release, number }
    }

    /// Writes the record and applies the Deployment.
    pub async fn begin(self, status: &str) -> Self {
        ok(self.create_record(status).await);
        let spec = json!({ "spec": { "minReadySeconds": self.number } });
        ok(self.helm.apply(DEPLOYMENT, self.release, "helm", spec).await);
        self
    }

    pub async fn create_record(&self, status: &str) -> Reply {
        self.helm.create_with(SECRET, &self.record_name(), self.record(status)).await
    }

    pub async fn rewrite_record(&self, status: &str) {
        let name = self.record_name();
        ok(self.helm.put(SECRET, &name, &SECRET.object(&name, self.record(status))).await);
    }

    /// The watcher names no object, so the watches of all releases look alike.
    pub async fn watch(&self) -> Watch {
        self.helm.watch(DEPLOYMENT, "allowWatchBookmarks=true").await.unwrap()
    }

    fn record_name(&self) -> String {
        format!("sh.helm.release.v1.{}.v{}", self.release, self.number)
    }

    fn record(&self, status: &str) -> Value {
        let version = self.number.to_string();
        let labels =
            json!({ "name": self.release, "owner": "helm", "status": status, "version": version });
        json!({ "type": "helm.sh/release.v1", "metadata": { "labels": labels } })
    }
}

async fn install(rig: &Rig, release: &'static str) -> Revision {
    Revision::new(&rig.user(), release, 1).begin("pending-install").await
}

/// Checks that `watch` is still open, by making something happen.
async fn assert_open(rig: &Rig, mut watch: Watch) {
    ok(rig.controller.create(DEPLOYMENT, "sign").await);
    while watch.until("ADDED").await["metadata"]["name"] != "sign" {}
}

#[tokio::test]
async fn the_watcher_is_stopped_and_the_release_can_be_marked_failed_and_run_again() {
    let rig = Rig::start("default: 2s").await;
    for (number, action) in [(1, "install"), (2, "upgrade")] {
        let ((revision, message), elapsed) = timed(async {
            let revision = Revision::new(&rig.user(), "app", number);
            let revision = revision.begin(&format!("pending-{action}")).await;
            let message = revision.watch().await.cut().await;
            (revision, message)
        })
        .await;
        assert_says(
            &message,
            &[&format!("{action} of release default/app"), "2s budget", "Deployment"],
        );
        assert_took(elapsed, BUDGET);

        // Helm gives up at the second refusal, and only for this reason.
        for _ in 0..2 {
            ok(revision.helm.list(DEPLOYMENT, "limit=500").await);
            let refusal = revision.helm.watch(DEPLOYMENT, "").await.unwrap_err();
            assert_says(&cut_as(&refusal, "Forbidden"), &["release default/app"]);
        }
        revision.rewrite_record("failed").await;
    }
}

#[tokio::test]
async fn legacy_polls_are_cut_and_the_release_can_be_marked_failed() {
    let rig = Rig::start("default: 2s").await;
    let ((revision, reply), elapsed) = timed(async {
        let revision = install(&rig, "app").await;
        let reply = revision.helm.poll_to_error(DEPLOYMENT, "app").await;
        (revision, reply)
    })
    .await;
    assert_says(&cut(&reply), &["install of release default/app", "2s budget"]);
    assert_took(elapsed, BUDGET);
    revision.rewrite_record("failed").await;
    ok(revision.helm.get(DEPLOYMENT, "app").await);
}

#[tokio::test]
async fn a_rollback_straight_after_a_cut_gets_a_whole_budget() {
    let rig = Rig::start("default: 2s").await;
    let upgrade = Revision::new(&rig.user(), "app", 2).begin("pending-upgrade").await;
    upgrade.watch().await.cut().await;
    upgrade.rewrite_record("failed").await;
    let (message, elapsed) = timed(async {
        let rollback = Revision::new(&rig.user(), "app", 3).begin("pending-rollback").await;
        rollback.watch().await.cut().await
    })
    .await;
    assert_says(&message, &["rollback of release default/app"]);
    assert_took(elapsed, BUDGET);
}

#[tokio::test]
async fn hooks_that_rewrite_the_record_neither_end_nor_restart_the_operation() {
    let rig = Rig::start("default: 1h").await;
    let revision = install(&rig, "app").await;
    let operation = async || revision.watch().await.head.header("X-Operation-Id").to_owned();
    let first = operation().await;
    assert!(!first.is_empty());
    for hook in ["first", "second"] {
        revision.rewrite_record("pending-install").await;
        ok(revision.helm.create(JOB, hook).await);
        let _watch = revision.helm.follow(JOB, hook).await.unwrap();
        let complete = json!({ "conditions": [{ "type": "Complete", "status": "True" }] });
        rig.controller.set_status(JOB, hook, complete).await;
    }
    revision.rewrite_record("pending-install").await;
    assert_eq!(operation().await, first);
}

#[tokio::test]
async fn a_deployed_release_has_no_deadline() {
    let rig = Rig::start("default: 2s").await;
    let revision = install(&rig, "app").await;
    let watch = revision.watch().await;
    revision.rewrite_record("deployed").await;
    sleep(BUDGET * 2).await;
    assert_open(&rig, watch).await;
}

#[tokio::test]
async fn an_uninstall_is_cut_and_its_record_can_still_be_deleted() {
    let rig = Rig::start("default: 1m, delete: 2s").await;
    let revision = install(&rig, "app").await;
    revision.rewrite_record("deployed").await;
    ok(rig.controller.patch(DEPLOYMENT, "app", held()).await);
    let (message, elapsed) = timed(async {
        revision.rewrite_record("uninstalling").await;
        ok(revision.helm.delete(DEPLOYMENT, "app").await);
        revision.watch().await.cut().await
    })
    .await;
    assert_says(&message, &["uninstall of release default/app", FINALIZER]);
    assert_took(elapsed, BUDGET);
    ok(revision.helm.delete(SECRET, &revision.record_name()).await);
}

const SLOW_AND_QUICK: &str =
    "default: 2s, rules: [{ match: { resource: helm/default/slow }, budget: 6s }]";

#[tokio::test]
async fn the_watches_of_two_releases_are_cut_only_when_both_are_spent() {
    let rig = Rig::start(SLOW_AND_QUICK).await;
    let start = std::time::Instant::now();
    let wait = async |release| {
        install(&rig, release).await.watch().await.cut().await;
        assert_took(start.elapsed(), secs(6));
    };
    tokio::join!(wait("slow"), async {
        sleep(millis(300)).await;
        wait("quick").await;
    });
}

#[tokio::test]
async fn a_spent_release_is_cut_as_soon_as_the_other_is_deployed() {
    let rig = Rig::start(&SLOW_AND_QUICK.replace("6s", "1m")).await;
    let slow = install(&rig, "slow").await;
    let watch = install(&rig, "quick").await.watch().await;
    let ((message, elapsed), ()) = tokio::join!(timed(watch.cut()), async {
        sleep(secs(4)).await;
        slow.rewrite_record("deployed").await;
    });
    assert_says(&message, &["release default/quick", "2s budget"]);
    assert_took(elapsed, secs(4));
}

#[tokio::test]
async fn another_callers_release_neither_delays_a_cut_nor_shares_it() {
    let rig = Rig::start(&SLOW_AND_QUICK.replace("6s", "1m")).await;
    let bobs = Revision::new(&rig.user().bearing(BOB), "slow", 1).begin("pending-install").await;
    let bobs = bobs.watch().await;
    let (_, elapsed) =
        timed(async { install(&rig, "quick").await.watch().await.cut().await }).await;
    assert_took(elapsed, BUDGET);
    assert_open(&rig, bobs).await;
}
