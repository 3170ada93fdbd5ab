//! The tests that need a Docker engine. Each has a network of its own that leads nowhere but to
//! its simulated Proxmox, and removes what it made.

mod compose;
mod image;
mod service;

use std::net::Ipv4Addr;
use std::process::Stdio;
use std::time::Instant;

use crate::job;
use crate::programs::{attempt, program, repo, run};
use crate::support::check::{millis, secs};
use crate::support::pve::Pve;

/// Built by `tests/deploy/run`.
const IMAGE: &str = "deadlined-test";
const DEBIAN: &str = "deadlined-test-debian";

async fn docker(arguments: &[&str]) -> String {
    run(&mut program("docker", arguments)).await.trim().to_owned()
}

/// Clean-up, which must go on whatever fails.
fn remove(arguments: &[&str]) {
    let _ = std::process::Command::new("docker").args(arguments).stdout(Stdio::null()).status();
}

fn unique_name() -> String {
    format!("deadlined-test-{:08x}", fastrand::u32(..))
}

/// The option that puts the job's script at `/job.sh`.
fn job_mount() -> String {
    format!("{}:/job.sh:ro", repo(job::SCRIPT).display())
}

/// Like `eventually`, but containers are slow to start on a busy machine.
async fn patiently(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < secs(120), "never happened: {what}");
        tokio::time::sleep(millis(500)).await;
    }
}

struct Network {
    name: String,
    /// On this machine's end of the network.
    pve: Pve,
}

impl Network {
    async fn new() -> Self {
        let name = unique_name();
        docker(&["network", "create", "--internal", &name]).await;
        let format = "--format={{(index .IPAM.Config 0).Gateway}}";
        let gateway: Ipv4Addr =
            docker(&["network", "inspect", format, &name]).await.parse().unwrap();
        Self { name, pve: job::stuck_node(gateway) }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        remove(&["network", "rm", &self.name]);
    }
}

struct Container(String);

impl Container {
    /// `arguments` are those of `docker run`.
    async fn start(arguments: &[&str]) -> Self {
        let container = Self(unique_name());
        docker(&[&["run", "--detach", "--name", &container.0], arguments].concat()).await;
        container
    }

    async fn inspect(&self, field: &str) -> String {
        docker(&["inspect", &format!("--format={{{{{field}}}}}"), &self.0]).await
    }

    async fn await_health(&self, status: &str) {
        patiently(status, async || self.inspect(".State.Health.Status").await == status).await;
    }

    async fn attempt(&self, script: &str) -> Result<String, String> {
        let token = format!("--env=PROXMOX_VE_API_TOKEN={}", job::token());
        attempt(&mut program("docker", &["exec", &token, &self.0, "sh", "-ec", script])).await
    }

    async fn shell(&self, script: &str) -> String {
        let said = self.attempt(script).await;
        said.unwrap_or_else(|said| panic!("{script}:\n{said}")).trim().to_owned()
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let journal = ["exec", &self.0, "journalctl", "--lines=25", "--output=cat"];
            for arguments in [&["logs", "--tail=60", &self.0][..], &journal] {
                let output = std::process::Command::new("docker").args(arguments).output().unwrap();
                eprintln!("{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
            }
        }
        remove(&["rm", "--force", "--volumes", &self.0]);
    }
}
