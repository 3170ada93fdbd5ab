//! The VM resource of bpg/terraform-provider-proxmox 0.111, which Pulumi's provider wraps.

use std::time::Duration;

use serde_json::Value;

use super::{Outcome, go_client, poll, task_path, vm_path};
use crate::support::client::{Client, Reply};

const ATTEMPTS: u32 = 3;
const MEANS_GONE: [&str; 4] =
    ["does not exist", "no such resource", "no such ha", "No such file or directory"];

pub struct Bpg(Client);

impl Bpg {
    pub fn new(client: &Client) -> Self {
        Self(go_client(client))
    }

    pub async fn create(&self, vmid: u32) -> Outcome {
        let form = format!("cores=1&name=web&vmid={vmid}");
        Ok(self.run_with_retries("POST", "/api2/json/nodes/pve1/qemu", &form).await?)
    }

    pub async fn clone_vm(&self, source: u32, vmid: u32) -> Outcome {
        Ok(self.run("POST", &vm_path(source, "/clone"), &format!("full=1&newid={vmid}")).await?)
    }

    pub async fn start(&self, vmid: u32) -> Outcome {
        let upid = match self.call("POST", &vm_path(vmid, "/status/start"), "timeout=1800").await {
            Err(error) if error.text.contains("already running") => return Ok(()),
            other => other?,
        };
        self.wait_for_task(&upid, &[400, 599]).await?;
        self.wait_for_status(vmid, "running").await
    }

    pub async fn shutdown(&self, vmid: u32) -> Outcome {
        self.run("POST", &vm_path(vmid, "/status/shutdown"), "forceStop=1&timeout=1800").await?;
        self.wait_for_status(vmid, "stopped").await
    }

    /// A change that needs the VM to be off.
    pub async fn update(&self, vmid: u32) -> Outcome {
        self.shutdown(vmid).await?;
        self.call("PUT", &vm_path(vmid, "/config"), "cores=4").await?;
        self.start(vmid).await
    }

    /// `Ok` means that the VM is dropped from Terraform's state, whether or not it is gone.
    pub async fn destroy(&self, vmid: u32) -> Outcome {
        if self.status(vmid).await?["status"] != "stopped" {
            self.shutdown(vmid).await?;
        }
        let target = vm_path(vmid, "/?destroy-unreferenced-disks=1&purge=1");
        match self.run_with_retries("DELETE", &target, "").await {
            Err(error) if error.means_gone() => return Ok(()),
            other => other?,
        }
        // Any error at all now counts as proof that the VM is gone.
        poll(async || self.status(vmid).await.err()).await;
        Ok(())
    }

    /// The reads of a `terraform plan`. `None` drops the VM from the state.
    pub async fn refresh(&self, vmid: u32) -> Outcome<Option<Value>> {
        self.call("GET", "/api2/json/cluster/resources?type=vm", "").await?;
        match self.call("GET", &vm_path(vmid, "/config"), "").await {
            Err(error) if error.means_gone() => return Ok(None),
            other => other?,
        };
        Ok(Some(self.status(vmid).await?))
    }

    /// Only a 403 ends this wait early. The resource shows it as a warning.
    pub async fn wait_for_addresses(&self, vmid: u32) -> Outcome {
        let target = vm_path(vmid, "/agent/network-get-interfaces");
        poll(async || match self.call("GET", &target, "").await {
            Ok(data) => data["result"][0]["ip-addresses"].is_array().then_some(Ok(())),
            Err(error) => (error.status == Some(403)).then_some(Err(error.text)),
        })
        .await
    }

    /// Polls on through every error, and returns those that it ignored.
    pub async fn wait_for_unlock(&self, vmid: u32) -> Vec<String> {
        let mut ignored = Vec::new();
        poll(async || match self.status(vmid).await {
            Ok(status) => status["lock"].is_null().then_some(()),
            Err(error) => {
                ignored.push(error.text);
                None
            }
        })
        .await;
        ignored
    }

    async fn wait_for_status(&self, vmid: u32, wanted: &str) -> Outcome {
        poll(async || match self.status(vmid).await {
            Ok(status) => (status["status"] == wanted).then_some(Ok(())),
            Err(error) => Some(Err(error.text)),
        })
        .await
    }

    async fn status(&self, vmid: u32) -> Result<Value, Error> {
        self.call("GET", &vm_path(vmid, "/status/current"), "").await
    }

    /// A 5xx makes the provider send the mutation again, even if it was a poll that got it.
    async fn run_with_retries(&self, method: &str, target: &str, form: &str) -> Result<(), Error> {
        let mut attempt = 1;
        loop {
            match self.run(method, target, form).await {
                Err(error) if attempt > 1 && error.text.contains("already exists") => return Ok(()),
                Err(error) if attempt < ATTEMPTS && error.is_transient() && !error.means_gone() => {
                    tokio::time::sleep(Duration::from_secs(attempt.into())).await;
                    attempt += 1;
                }
                result => return result,
            }
        }
    }

    async fn run(&self, method: &str, target: &str, form: &str) -> Result<(), Error> {
        self.wait_for_task(&self.call(method, target, form).await?, &[400]).await
    }

    async fn wait_for_task(&self, upid: &Value, ignored: &[u16]) -> Result<(), Error> {
        let upid = upid.as_str().ok_or_else(|| Error::other("the reply has no data"))?;
        let escaped = upid.replace('!', "%21");
        let task =
            poll(async || match self.call("GET", &task_path(&escaped, "/status"), "").await {
                Ok(task) if task["status"] == "running" => None,
                Err(Error { status: Some(status), .. }) if ignored.contains(&status) => None,
                result => Some(result),
            })
            .await?;
        match task["exitstatus"].as_str().unwrap_or_default() {
            exit if exit == "OK" || exit.starts_with("WARNINGS: ") => Ok(()),
            exit => {
                let _log = self.call("GET", &task_path(&escaped, "/log"), "").await;
                Err(Error::other(format!("task failed: {exit}")))
            }
        }
    }

    /// Only a GET is repeated after a broken connection.
    async fn call(&self, method: &str, target: &str, form: &str) -> Result<Value, Error> {
        let mut attempts_left = if method == "GET" { ATTEMPTS } else { 1 };
        loop {
            attempts_left -= 1;
            match self.0.try_send(method, target, form).await {
                Ok(reply) if (200..300).contains(&reply.status) => {
                    return Ok(reply.json()["data"].take());
                }
                Ok(reply) => return Err(Error::refused(&reply)),
                Err(error) if attempts_left == 0 => return Err(Error::other(error)),
                Err(_) => {}
            }
        }
    }
}

struct Error {
    status: Option<u16>,
    text: String,
}

impl Error {
    /// The reason phrase, and whatever the body adds to it.
    fn refused(reply: &Reply) -> Self {
        let mut text = format!("HTTP {}: {}", reply.status, reply.reason);
        let body = reply.json();
        let lines = body["message"].as_str().unwrap_or_default().lines();
        text.extend(lines.filter(|it| !it.starts_with(&reply.reason)).map(|it| format!(" ({it})")));
        Self { status: Some(reply.status), text }
    }

    fn other(text: impl ToString) -> Self {
        Self { status: None, text: text.to_string() }
    }

    fn means_gone(&self) -> bool {
        self.status == Some(404)
            || self.status == Some(500) && MEANS_GONE.iter().any(|it| self.text.contains(it))
    }

    fn is_transient(&self) -> bool {
        match self.status {
            Some(status) => status >= 500,
            None => self.text.contains("got timeout") || self.text.contains("got no worker upid"),
        }
    }
}

impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.text
    }
}
