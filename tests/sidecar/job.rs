//! A command under `run` that hands its environment to the test, which then plays its clients.

use std::collections::HashMap;
use std::path::Path;
use std::process::Stdio;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::support::check::secs;
use crate::support::client::Client;
use crate::support::kube::Api;
use crate::support::pve::{Guest, Pve, TOKEN};
use crate::support::rig::VMID;

const SCRIPT: &str = r#"env; echo; read code; exit "$code""#;

pub struct Job {
    child: Child,
    variables: HashMap<String, String>,
}

#[derive(Debug)]
pub struct Ended {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Job {
    /// `run` has its flags and variables, and no command yet.
    pub async fn start(run: &mut Command) -> Self {
        run.args(["sh", "-c", SCRIPT]).stdin(Stdio::piped());
        let mut child = run.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let mut variables = HashMap::new();
        loop {
            let line = tokio::time::timeout(secs(30), lines.next_line()).await;
            let Some(line) = line.expect("the command starts in time").unwrap() else {
                panic!("the command never ran: {:?}", ended(child).await)
            };
            let Some((name, value)) = line.split_once('=') else { break };
            variables.insert(name.to_owned(), value.to_owned());
        }
        Self { child, variables }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    #[track_caller]
    pub fn variable(&self, name: &str) -> &str {
        self.get(name).unwrap_or_else(|| panic!("no {name} in {:?}", self.variables))
    }

    /// The text of the file that a variable names.
    pub fn file(&self, name: &str) -> String {
        std::fs::read_to_string(self.variable(name)).unwrap()
    }

    /// A Go program that finds Proxmox by this variable.
    pub fn client(&self, name: &str) -> Client {
        self.client_at(self.variable(name)).with("Authorization", TOKEN)
    }

    pub fn client_at(&self, url: &str) -> Client {
        let authority = url.trim_start_matches("https://").split('/').next().unwrap();
        Client::https(authority.parse().unwrap(), Path::new(self.variable("SSL_CERT_FILE")))
    }

    pub fn kubeconfig(&self, name: &str) -> Value {
        serde_json::from_str(&self.file(name)).unwrap()
    }

    /// A client of the kubeconfig in this variable, in this context.
    pub fn cluster(&self, name: &str, context: &str) -> Api {
        let file = self.kubeconfig(name);
        let context = entry(&file, "context", context);
        let of = |kind| entry(&file, kind, context[kind].as_str().unwrap());
        let client = self.client_at(of("cluster")["server"].as_str().unwrap());
        Api::new(client, "default").bearing(of("user")["token"].as_str().unwrap())
    }

    /// Has the command exit with `code`.
    pub async fn finish(mut self, code: u8) -> Ended {
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(format!("{code}\n").as_bytes()).await.unwrap();
        ended(self.child).await
    }

    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }
}

/// A kubeconfig's context, cluster or user of this name. `Null` if it has none.
pub fn entry<'a>(file: &'a Value, kind: &str, name: &str) -> &'a Value {
    let mut entries = file[format!("{kind}s")].as_array().unwrap().iter();
    entries.find(|entry| entry["name"] == name).map_or(&Value::Null, |entry| &entry[kind])
}

/// Runs a command to its end.
pub async fn outcome(command: &mut Command) -> Ended {
    ended(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()).await
}

pub async fn ended(child: Child) -> Ended {
    let output = tokio::time::timeout(secs(40), child.wait_with_output()).await;
    let output = output.expect("run ends in time").unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ended { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// A node with one running VM.
pub fn node() -> Pve {
    let pve = Pve::start();
    pve.add(VMID, Guest::vm().running());
    pve
}

/// The environment of a pipeline that uses bpg's provider on this node.
pub fn bpg(pve: &Pve) -> [(&'static str, String); 2] {
    [(BPG, pve.url()), ("SSL_CERT_FILE", pve.ca_file().display().to_string())]
}

pub const BPG: &str = "PROXMOX_VE_ENDPOINT";
pub const VERSION: &str = "/api2/json/version";
