//! The real binary in front of the farm, and the operator's ways to look at it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::Value;

use crate::support::check::*;
use crate::support::client::Client;
use crate::support::farm::{Answer, Farm, Style, Worker};
use crate::support::proxy::{Proxy, command};

pub const JOB: u32 = 101;
pub const VERSION: &str = "/api2/json/version";
pub const RELOADS: &str = "deadlined_reloads_total";

pub struct Rig {
    pub farm: Farm,
    pub proxy: Proxy,
}

impl Rig {
    /// `budgets` is the inside of the config's `budgets` mapping, in YAML's flow style.
    pub async fn start(budgets: &str) -> Self {
        Self::with_config(&format!("budgets: {{ {budgets} }}")).await
    }

    /// `config` is everything but the upstreams.
    pub async fn with_config(config: &str) -> Self {
        let farm = Farm::start();
        let proxy = Proxy::start(&format!("{config}\n{}", farm.upstreams())).await;
        Self { farm, proxy }
    }

    pub fn config(&self, budgets: &str) -> String {
        format!("budgets: {{ {budgets} }}\n{}", self.farm.upstreams())
    }

    /// Returns once the proxy has applied them.
    pub async fn set_budgets(&self, budgets: &str) {
        reloaded(&self.proxy, || self.proxy.rewrite(&self.config(budgets))).await;
    }

    /// A worker whose job has begun, and will not end unless the test ends it.
    pub async fn launch(&self, style: Style, id: u32) -> Worker {
        let mut worker = style.worker(&self.proxy);
        worker.launch(id).await;
        worker
    }

    /// Runs a whole job that takes no time.
    pub async fn complete(&self, style: Style, id: u32) -> Worker {
        let mut worker = self.launch(style, id).await;
        self.farm.finish(id);
        assert_eq!(worker.wait(id).await, Answer::Done);
        worker
    }
}

/// Makes a change, and waits until the proxy has applied it.
pub async fn reloaded(proxy: &Proxy, change: impl FnOnce()) {
    let before = proxy.events("config reloaded").len();
    change();
    eventually("the reload", async || proxy.events("config reloaded").len() > before).await;
}

/// `kill -9`, once the second within which state may be lost has passed.
pub async fn kill_when_stored(proxy: &mut Proxy) {
    tokio::time::sleep(secs(1)).await;
    // The history is read after all that is queued, which a busy disk may take longer to write.
    operator(proxy).get("/v1/operations?all").await;
    proxy.kill().await;
}

/// The same, and a new start.
pub async fn crash(proxy: &mut Proxy) {
    kill_when_stored(proxy).await;
    proxy.start_again().await;
}

pub fn state(proxy: &Proxy, file: &str) -> PathBuf {
    proxy.dir().join("state").join(file)
}

pub fn admin_token(proxy: &Proxy) -> String {
    std::fs::read_to_string(state(proxy, "admin-token")).unwrap().trim().to_owned()
}

pub fn operator(proxy: &Proxy) -> Client {
    proxy.admin().with("Authorization", format!("Bearer {}", admin_token(proxy)))
}

/// `query` is empty for the open ones, or `?all`.
pub async fn operations(proxy: &Proxy, query: &str) -> Vec<Value> {
    let reply = operator(proxy).get(&format!("/v1/operations{query}")).await;
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.json()["operations"].as_array().unwrap().clone()
}

/// All that a command printed: `Ok` if it exited with success.
pub async fn cli(dir: &Path, arguments: &[&str]) -> Result<String, String> {
    let output = tokio::time::timeout(secs(60), command(dir).args(arguments).output()).await;
    let output = output.expect("the command ends").unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(text) }
}

/// `deadlined ops`, against this proxy.
pub async fn ops(proxy: &Proxy, arguments: &[&str]) -> Result<String, String> {
    let admin = proxy.address("admin").to_string();
    let place = ["--config", "deadlined.yaml", "--admin", &admin];
    cli(proxy.dir(), &[&["ops"], arguments, &place].concat()).await
}

#[track_caller]
pub fn cut(answer: Answer) -> String {
    match answer {
        Answer::Cut(message) => message,
        other => panic!("expected a cut, not {other:?}"),
    }
}

/// The deadline that the worker was last told.
pub fn deadline(worker: &Worker) -> SystemTime {
    humantime::parse_rfc3339(worker.deadline.as_deref().expect("a deadline")).unwrap()
}

/// Allows for the rounding of stored times.
#[track_caller]
pub fn assert_same_instant(one: SystemTime, other: SystemTime) {
    let apart = one.duration_since(other).unwrap_or_else(|behind| behind.duration());
    assert!(apart < millis(100), "a deadline moved by {apart:?}");
}
