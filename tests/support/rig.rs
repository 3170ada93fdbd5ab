//! The real binary in front of a simulated Proxmox.

use super::check::eventually;
use super::client::Client;
use super::proxy::Proxy;
use super::pve::{Guest, Job, Pace, Pve, TOKEN};

/// The guest that every rig starts with, running.
pub const VMID: u32 = 1301;

pub struct Rig {
    pub pve: Pve,
    pub proxy: Proxy,
}

impl Rig {
    /// `budgets` is the inside of the config's `budgets` mapping, in YAML's flow style.
    pub async fn start(budgets: &str) -> Self {
        Self::with_config(&format!("budgets: {{ {budgets} }}")).await
    }

    /// `config` is everything but the upstreams.
    pub async fn with_config(config: &str) -> Self {
        let pve = Pve::start();
        pve.add(VMID, Guest::vm().running());
        let proxy = Proxy::start(&format!("{config}\n{}", pve.upstream("pve", "proxmox"))).await;
        Self { pve, proxy }
    }

    /// A rig on which tasks of this kind never end by themselves.
    pub async fn stuck(job: Job, budgets: &str) -> Self {
        let rig = Self::start(budgets).await;
        rig.pve.pace(job, Pace::Stuck);
        rig
    }

    pub fn anonymous(&self) -> Client {
        self.proxy.client("pve")
    }

    pub fn client(&self) -> Client {
        self.anonymous().with("Authorization", TOKEN)
    }

    /// Waits until Proxmox has been made to stop this many tasks.
    pub async fn await_stopped_tasks(&self, count: usize) {
        eventually("the task is stopped", async || self.pve.stopped_tasks().len() == count).await;
    }
}
