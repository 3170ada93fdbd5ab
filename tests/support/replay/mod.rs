//! The requests that Terraform providers send, with their retries and what they conclude from
//! each reply. Polls come faster than the providers' 1 s and 2 s; pauses before a retry are real.

mod bpg;
mod telmate;

use std::time::Duration;

#[allow(unused_imports, reason = "each test target uses a different part")]
pub use self::{bpg::Bpg, telmate::Telmate};
use super::client::Client;

pub const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Stands for a provider's own timeout of many minutes.
const OWN_TIMEOUT: Duration = Duration::from_secs(30);

/// The error that the provider would show.
pub type Outcome<T = ()> = Result<T, String>;

pub fn vm_path(vmid: u32, rest: &str) -> String {
    format!("/api2/json/nodes/pve1/qemu/{vmid}{rest}")
}

pub fn task_path(upid: &str, rest: &str) -> String {
    format!("/api2/json/nodes/pve1/tasks/{upid}{rest}")
}

fn go_client(client: &Client) -> Client {
    client
        .with("User-Agent", "Go-http-client/1.1")
        .with("Accept", "application/json")
        .with("Accept-Encoding", "gzip")
}

/// Repeats `attempt` until it gives a result.
pub async fn poll<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let start = std::time::Instant::now();
    loop {
        if let Some(result) = attempt().await {
            return result;
        }
        assert!(start.elapsed() < OWN_TIMEOUT, "nothing ended the provider's wait");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
