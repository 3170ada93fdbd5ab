//! A client that starts a job and waits for it, over one kept-alive connection.

use std::io;
use std::time::Instant;

use super::apis::{collector, deployment, upid};
use super::envelope;
use crate::support::check::millis;
use crate::support::client::{Client, PATIENCE, Reply, Stream};
use crate::support::proxy::Proxy;
use crate::support::replay::{task_path, vm_path};
use crate::support::wire::Wire;

/// Every credential that a worker sends has this in it. It is a UUID, as the real ones are.
pub const SECRET: &str = "52e0f6b7-9d3e-4b68-a1c4-7c1f0a52d913";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/ci/deployments";

/// An API, and a way to wait in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Style {
    ProxmoxPoll,
    VsphereLongPoll,
    KubernetesPoll,
    KubernetesWatch,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Running,
    Done,
    /// The proxy's message for a spent budget.
    Cut(String),
    /// Any other error, be it the proxy's, the upstream's or the connection's.
    Broken(String),
}

pub struct Worker {
    pub style: Style,
    /// The `X-Operation-Id` and `X-Operation-Deadline` of the latest reply.
    pub operation: Option<String>,
    pub deadline: Option<String>,
    client: Client,
    wire: Option<Wire<Box<dyn Stream>>>,
    /// The job whose collector has given its first update.
    followed: Option<u32>,
}

impl Style {
    pub const ALL: [Self; 4] =
        [Self::ProxmoxPoll, Self::VsphereLongPoll, Self::KubernetesPoll, Self::KubernetesWatch];

    pub fn client(self, proxy: &Proxy) -> Client {
        let client = |upstream| proxy.client(upstream).offering("http/1.1");
        match self {
            Self::ProxmoxPoll => {
                client("proxmox").with("Authorization", format!("PVEAPIToken=ci@pve!ci={SECRET}"))
            }
            Self::VsphereLongPoll => client("vsphere")
                .with("Cookie", format!("vmware_soap_session=\"{SECRET}\""))
                .with("Content-Type", "text/xml"),
            Self::KubernetesPoll | Self::KubernetesWatch => client("kubernetes")
                .with("Authorization", format!("Bearer {SECRET}"))
                .with("Content-Type", "application/json"),
        }
    }

    pub fn worker(self, proxy: &Proxy) -> Worker {
        Worker::new(self, self.client(proxy))
    }
}

impl Worker {
    pub fn new(style: Style, client: Client) -> Self {
        Self { style, operation: None, deadline: None, client, wire: None, followed: None }
    }

    /// Sends the job's mutation, once.
    pub async fn begin(&mut self, id: u32) -> Result<(), String> {
        let reply = match self.style {
            Style::ProxmoxPoll => self.send("POST", &vm_path(id, "/status/start"), "").await,
            Style::VsphereLongPoll => {
                self.soap(id, "PowerOnVM_Task", ("VirtualMachine", &format!("vm-{id}")), "").await
            }
            _ => self.send("POST", DEPLOYMENTS, &deployment(id, false)).await,
        };
        reply.map(drop)
    }

    /// What a client does between its mutation and its wait. It may be repeated.
    pub async fn prepare(&mut self, id: u32) -> Result<(), String> {
        if self.style == Style::VsphereLongPoll {
            let root = ("PropertyCollector", "propertyCollector");
            self.soap(id, "CreatePropertyCollector", root, "").await?;
            let spec = format!(
                "<spec><propSet><type>Task</type><pathSet>info</pathSet></propSet>\
                 <objectSet><obj type=\"Task\">task-job-{id}</obj></objectSet></spec>"
            );
            self.soap(id, "CreateFilter", ("PropertyCollector", &collector(id)), &spec).await?;
        }
        Ok(())
    }

    /// Begins a job that must meet no fault, and asks about it once.
    pub async fn launch(&mut self, id: u32) {
        self.begin(id).await.unwrap();
        self.prepare(id).await.unwrap();
        if self.style != Style::KubernetesWatch {
            assert_eq!(self.ask(id).await, Answer::Running);
        }
    }

    /// One poll, long poll or watch.
    pub async fn ask(&mut self, id: u32) -> Answer {
        let reply = match self.style {
            Style::ProxmoxPoll => self.send("GET", &task_path(&upid(id), "/status"), "").await,
            Style::KubernetesPoll => self.send("GET", &format!("{DEPLOYMENTS}/job-{id}"), "").await,
            Style::KubernetesWatch => {
                let query = format!("watch=true&fieldSelector=metadata.name%3Djob-{id}");
                self.send("GET", &format!("{DEPLOYMENTS}?{query}"), "").await
            }
            Style::VsphereLongPoll => {
                let version = if self.followed.replace(id) == Some(id) { "1" } else { "" };
                let this = ("PropertyCollector", &*collector(id));
                self.soap(id, "WaitForUpdatesEx", this, &format!("<version>{version}</version>"))
                    .await
            }
        };
        let finals = [r#""exitstatus":"OK""#, r#""availableReplicas":1"#, "<state>success<"];
        let cuts = [" exceeded its ", " by an operator "];
        match reply {
            Ok(text) if finals.iter().any(|mark| text.contains(mark)) => Answer::Done,
            Ok(text) | Err(text) if cuts.iter().any(|mark| text.contains(mark)) => {
                Answer::Cut(text)
            }
            Ok(_) => Answer::Running,
            Err(text) => Answer::Broken(text),
        }
    }

    /// Asks until the answer is anything but "running", or the client's own timeout has passed.
    pub async fn wait(&mut self, id: u32) -> Answer {
        let start = Instant::now();
        loop {
            match self.ask(id).await {
                Answer::Running if start.elapsed() < PATIENCE => {
                    tokio::time::sleep(millis(100)).await
                }
                last => return last,
            }
        }
    }

    pub async fn clean_up(&mut self, id: u32) -> Result<(), String> {
        if self.style == Style::VsphereLongPoll {
            let this = ("PropertyCollector", &*collector(id));
            self.soap(id, "DestroyPropertyCollector", this, "").await?;
        }
        Ok(())
    }

    async fn soap(
        &mut self,
        id: u32,
        method: &str,
        (kind, this): (&str, &str),
        arguments: &str,
    ) -> Result<String, String> {
        let header = format!("<Header><operationID>job-{id}</operationID></Header>");
        let call = format!(
            r#"<{method} xmlns="urn:vim25"><_this type="{kind}">{this}</_this>{arguments}</{method}>"#
        );
        self.send("POST", "/sdk", &envelope(&header, &call)).await
    }

    /// The body of a success, or else what went wrong.
    async fn send(&mut self, method: &str, target: &str, body: &str) -> Result<String, String> {
        let request = self.client.request(method, target, body);
        let reply = self.exchange(&request).await.map_err(|error| error.to_string())?;
        self.operation = reply.headers.get("X-Operation-Id").map(str::to_owned);
        self.deadline = reply.headers.get("X-Operation-Deadline").map(str::to_owned);
        match reply.status {
            200..300 => Ok(reply.text()),
            status => Err(format!("{status} {}", reply.text())),
        }
    }

    async fn exchange(&mut self, request: &[u8]) -> io::Result<Reply> {
        let mut wire = match self.wire.take() {
            Some(wire) => wire,
            None => self.client.connect().await?,
        };
        wire.write(request).await?;
        let reply = Reply::read(&mut wire).await?;
        self.wire = Some(wire).filter(|_| reply.headers.get("Connection") != Some("close"));
        Ok(reply)
    }
}
