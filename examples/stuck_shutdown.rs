//! A `terraform destroy` of a VM that ignores ACPI shutdown, in a few seconds.
//!
//! The proxy is real. Proxmox is simulated, and the bpg provider's requests are replayed.

#[allow(dead_code)]
#[path = "../tests/support"]
mod support {
    pub mod client;
    pub mod pve;
    pub mod replay;
    pub mod tunnel;
    pub mod wire;
}

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use deadlined::cli::Server;
use deadlined::config::Config;
use support::client::Client;
use support::pve::{Fault, Guest, Job, Pace, Pve, Route, TOKEN};
use support::replay::{Bpg, Outcome};
use tempfile::TempDir;

const VMID: u32 = 1301;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let pve = Pve::start();
    pve.add(VMID, Guest::vm().running());
    pve.pace(Job::Shutdown, Pace::Stuck);
    println!("VM {VMID} ignores ACPI shutdown. The provider would wait for 30 minutes.");

    let proxy = Proxy::start(&pve, "{ match: { action: shutdown }, budget: 3s }").await?;
    println!("\nterraform destroy, while Proxmox answers two polls with 599 Too many redirections");
    pve.inject(Route::TASK_POLL, 2, Fault::TOO_MANY_REDIRECTIONS);
    ensure!(proxy.destroy(&pve).await.is_err(), "the first run was not cut");
    println!("\nterraform destroy, again");
    ensure!(proxy.destroy(&pve).await.is_err(), "the second run was not cut");
    drop(proxy);

    let rule = "{ match: { action: shutdown }, budget: 3s, on_expiry: force_off }";
    let proxy = Proxy::start(&pve, rule).await?;
    println!("\nterraform destroy");
    ensure!(proxy.destroy(&pve).await.is_ok(), "force_off did not help");
    Ok(())
}

struct Proxy {
    provider: Bpg,
    _server: Server,
    _dir: TempDir,
}

impl Proxy {
    async fn start(pve: &Pve, rule: &str) -> Result<Self> {
        println!("\nStarting deadlined with the rule {rule}");
        let dir = TempDir::new()?;
        let config = format!(
            "state_dir: state\nadmin: 127.0.0.1:0\nbudgets: {{ default: 30m, rules: [{rule}] }}\n{}",
            pve.upstream("pve", "proxmox")
        );
        let server = Server::start(Config::parse(&config, dir.path())?).await?;
        let address = server.address("pve").context("no listener")?;
        let client = Client::https(address, &dir.path().join("state/ca.pem"));
        let provider = Bpg::new(&client.with("Authorization", TOKEN));
        Ok(Self { provider, _server: server, _dir: dir })
    }

    /// Runs the destroy, and prints what the user saw and what Proxmox is left with.
    async fn destroy(&self, pve: &Pve) -> Outcome {
        self.provider.refresh(VMID).await?;
        let start = Instant::now();
        let outcome = self.provider.destroy(VMID).await;
        match &outcome {
            Ok(()) => println!("  succeeded after {:.1?}", start.elapsed()),
            Err(error) => println!("  failed after {:.1?}: {error}", start.elapsed()),
        }
        // The proxy stops a task in the background.
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        let vm = pve.power(VMID).map_or("gone".into(), |power| format!("{power:?}").to_lowercase());
        let (running, stopped) = (pve.running_tasks().len(), pve.stopped_tasks().len());
        println!(
            "  Proxmox: VM {VMID} is {vm}; tasks running: {running}, stopped so far: {stopped}"
        );
        outcome
    }
}
