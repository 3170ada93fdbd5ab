//! vSphere's clients against govmomi's simulator, set up with the variables that `serve` prints.

mod ansible;
mod customization;
mod govmomi;
mod packer;
mod pyvmomi;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, UNIX_EPOCH};

use serde::Deserialize;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::programs::{installed, run};
use crate::support::check::*;
use crate::support::proxy::Proxy;

/// The simulator with these settings (see `simulator/main.go`), and the binary in front of it.
struct Rig {
    proxy: Proxy,
    /// Killed on drop.
    _simulator: Child,
    address: SocketAddr,
    dir: TempDir,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    seconds: f64,
}

pub struct Simulator {
    /// Killed on drop.
    _process: Child,
    pub address: SocketAddr,
    /// Its certificate, which is its own CA.
    pub pem_file: PathBuf,
    dir: TempDir,
}

impl Entry {
    /// Since 1970.
    fn time(&self) -> Duration {
        Duration::from_secs_f64(self.seconds)
    }
}

impl Simulator {
    pub async fn start(settings: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let pem_file = dir.path().join("simulator.pem");
        let own = rcgen::generate_simple_self_signed(["127.0.0.1", "localhost"].map(String::from))
            .unwrap();
        std::fs::write(&pem_file, own.cert.pem() + &own.signing_key.serialize_pem()).unwrap();
        let mut simulator = Command::new(installed("bin/vsphere-simulator"));
        simulator.args(["-pem", "simulator.pem", "-set", settings]).current_dir(&dir);
        simulator.env("TMPDIR", dir.path()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut simulator = simulator.spawn().unwrap();
        let mut lines = BufReader::new(simulator.stdout.as_mut().unwrap()).lines();
        let address = lines.next_line().await.unwrap().expect("an address").parse().unwrap();
        Self { _process: simulator, address, pem_file, dir }
    }
}

impl Rig {
    async fn start(settings: &str, budgets: &str) -> Self {
        Self::with_options(settings, budgets, "").await
    }

    async fn with_options(settings: &str, budgets: &str, options: &str) -> Self {
        let Simulator { _process, address, pem_file, dir } = Simulator::start(settings).await;
        let ca_file = pem_file.display();
        let config = format!(
            "id_headers: [X-Operation-Id, operationID]\nbudgets: {{ {budgets} }}\n\
             upstreams: {{ vcenter: {{ kind: vsphere, listen: '127.0.0.1:0', \
             url: 'https://{address}/sdk', ca_file: '{ca_file}', options: {{ {options} }} }} }}"
        );
        Self { proxy: Proxy::start(&config).await, _simulator: _process, address, dir }
    }

    async fn govmomi(&self, arguments: &[&str]) -> Result<String, String> {
        run(self.proxy.shell(installed("bin/vsphere-client")).args(arguments)).await
    }

    async fn govmomi_without_proxy(&self, arguments: &[&str]) -> Result<String, String> {
        let mut client = Command::new(installed("bin/vsphere-client"));
        client.env_clear().env("GOVC_URL", format!("https://{}/sdk", self.address));
        client.env("GOVC_TLS_CA_CERTS", self.dir.path().join("simulator.pem"));
        run(client.args(arguments).kill_on_drop(true)).await
    }

    async fn history(&self) -> Vec<Entry> {
        serde_json::from_slice(&self.proxy.client("vcenter").get("/history").await.body).unwrap()
    }

    /// When each call of this method reached the simulator.
    async fn times(&self, name: &str) -> Vec<Duration> {
        self.history().await.iter().filter(|entry| entry.name == name).map(Entry::time).collect()
    }

    async fn count(&self, name: &str) -> usize {
        self.times(name).await.len()
    }

    async fn assert_cut(&self, output: &str, step: (&str, &str), budget: u64) {
        self.assert_cut_within(output, step, budget, Duration::ZERO).await;
    }

    /// Checks that the client sent `method` once and was told of the cut, which came one budget
    /// after the operation opened, or at its first poll after that. A program's own running time
    /// would include its start-up.
    async fn assert_cut_within(
        &self,
        output: &str,
        (method, action): (&str, &str),
        budget: u64,
        pause: Duration,
    ) {
        let spent = format!("exceeded its {budget}s budget");
        let step = format!("deadlined: {action} of VM ");
        assert_says(output, &[&step, &spent, "task task-", "may still be running"]);
        assert_omits(output, &["panic", "Traceback", "session["]);
        assert_eq!(self.count(method).await, 1);
        assert!(self.count("WaitForUpdatesEx").await + self.count("WaitForUpdates").await < 20);

        let logged = |message| {
            let mut events = self.proxy.events(message).into_iter();
            let event = events.find(|event| event["action"] == action).expect(message);
            humantime::parse_rfc3339(event["timestamp"].as_str().unwrap()).unwrap()
        };
        let elapsed = logged("operation cut").duration_since(logged("operation opened")).unwrap();
        println!("{action} was cut after {elapsed:?}");
        assert!(elapsed < secs(budget) + pause + SLACK, "late: {elapsed:?}");
        // The operation is logged at its reply. Its clock cannot have started before the last call.
        let history = self.history().await;
        let before = history.windows(2).find(|pair| pair[1].name == method).expect(method);
        let earliest = UNIX_EPOCH + before[0].time() + secs(budget);
        assert!(logged("operation cut") >= earliest, "early: {elapsed:?}");
    }
}

const POWER_OFF: (&str, &str) = ("PowerOffVM_Task", "stop");
const CLONE: (&str, &str) = ("CloneVM_Task", "clone");
