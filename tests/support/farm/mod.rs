//! One plain-HTTP server that speaks just enough of all three APIs to run numbered jobs, and a
//! client for them. It is for tests that need many operations, or the same one in each dialect.

mod apis;
mod server;
mod worker;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::task::JoinHandle;

#[allow(unused_imports, reason = "each test target uses a different part")]
pub use self::worker::{Answer, SECRET, Style, Worker};
use super::pve::bind;

pub struct Farm {
    address: SocketAddr,
    jobs: Arc<Jobs>,
    server: Mutex<JoinHandle<()>>,
    /// Bound but never listening, so that no other test is given the port during a restart.
    _reservation: TcpSocket,
}

type Jobs = Mutex<HashMap<u32, Job>>;

#[derive(Clone, Debug, Default)]
pub struct Job {
    /// `None` if it never ends.
    pub takes: Option<Duration>,
    /// Strikes the job's request of this number, counted from 0.
    pub fault: Option<(u32, Fault)>,
    pub started: Option<Instant>,
    pub requests: u32,
    pub mutations: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    ResetBeforeActing,
    ResetAfterActing,
    Unavailable,
    Truncated,
    /// Answers late.
    Stall,
    /// Never answers.
    Silence,
}

impl Farm {
    pub fn start() -> Self {
        let reservation = bind(([127, 0, 0, 1], 0).into());
        let (address, jobs) = (reservation.local_addr().unwrap(), Arc::default());
        let server = Mutex::new(listen(address, &jobs));
        Self { address, jobs, server, _reservation: reservation }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The `upstreams` section of a config. Each upstream is named for its kind.
    pub fn upstreams(&self) -> String {
        let upstream = |kind| {
            format!("  {kind}: {{ kind: {kind}, listen: '127.0.0.1:0', url: '{}' }}\n", self.url())
        };
        format!("upstreams:\n{}", ["proxmox", "vsphere", "kubernetes"].map(upstream).concat())
    }

    /// A job that is not planned never ends, and meets no fault.
    pub fn plan(&self, id: u32, takes: Option<Duration>, fault: Option<(u32, Fault)>) {
        self.jobs.lock().insert(id, Job { takes, fault, ..Job::default() });
    }

    pub fn finish(&self, id: u32) {
        self.jobs.lock().entry(id).or_default().takes = Some(Duration::ZERO);
    }

    pub fn job(&self, id: u32) -> Job {
        self.jobs.lock().get(&id).cloned().unwrap_or_default()
    }

    /// Drops every connection and refuses new ones. Jobs go on.
    pub async fn stop(&self) {
        self.server.lock().abort();
        while !self.server.lock().is_finished() {
            tokio::task::yield_now().await;
        }
    }

    pub async fn restart(&self, downtime: Duration) {
        self.stop().await;
        tokio::time::sleep(downtime).await;
        *self.server.lock() = listen(self.address, &self.jobs);
    }
}

impl Job {
    pub fn ends(&self) -> Option<Instant> {
        Some(self.started? + self.takes?)
    }

    fn is_done(&self) -> bool {
        self.ends().is_some_and(|end| end <= Instant::now())
    }
}

impl Drop for Farm {
    fn drop(&mut self) {
        self.server.lock().abort();
    }
}

fn listen(address: SocketAddr, jobs: &Arc<Jobs>) -> JoinHandle<()> {
    tokio::spawn(server::accept(bind(address).listen(1024).unwrap(), jobs.clone()))
}

fn envelope(header: &str, body: &str) -> String {
    format!(
        r#"<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">{header}<Body>{body}</Body></Envelope>"#
    )
}
