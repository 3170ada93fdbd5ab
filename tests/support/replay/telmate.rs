//! Telmate/proxmox-api-go, the library under Telmate's provider and Packer's plugin.

use std::time::Duration;

use serde_json::Value;
use tokio::time::sleep;

use super::{Outcome, go_client, poll, task_path, vm_path};
use crate::support::client::Client;

const ATTEMPTS: u64 = 3;
const POWER_RETRY_PAUSE: Duration = Duration::from_secs(2);

pub struct Telmate(Client);

enum Error {
    /// The body was a JSON object. Only its `message` is shown.
    Api(String),
    /// Anything else, after which even a mutation is sent again.
    Retryable(String),
}

impl Telmate {
    pub fn new(client: &Client) -> Self {
        Self(go_client(client))
    }

    /// The older power calls post three times, whatever the error was. Returns the last.
    pub async fn power(&self, vmid: u32, action: &str) -> Outcome {
        let target = vm_path(vmid, &format!("/status/{action}"));
        let mut outcome = Ok(());
        for attempt in 1..=ATTEMPTS {
            outcome = match self.call_once("POST", &target, "").await {
                Ok(upid) => self.wait_for_task(&upid).await,
                Err(Error::Api(text) | Error::Retryable(text)) => Err(text),
            };
            if outcome.is_ok() || attempt == ATTEMPTS {
                break;
            }
            sleep(POWER_RETRY_PAUSE).await;
        }
        outcome
    }

    pub async fn create(&self, vmid: u32) -> Outcome {
        self.run("POST", "/api2/json/nodes/pve1/qemu", &format!("name=web&vmid={vmid}")).await
    }

    /// What every run of the provider begins with.
    pub async fn read(&self, vmid: u32) -> Outcome<Value> {
        self.call("GET", "/api2/json/cluster/resources?type=vm", "").await?;
        self.call("GET", &vm_path(vmid, "/config"), "").await
    }

    /// Powers the VM off hard first. `Ok` drops it from Terraform's state.
    pub async fn destroy(&self, vmid: u32) -> Outcome {
        let steps = async {
            self.read(vmid).await?;
            self.call("GET", "/api2/json/version", "").await?;
            match self.run("POST", &vm_path(vmid, "/status/stop"), "overrule-shutdown=1").await {
                Err(text) if text.ends_with(" not running") => {}
                other => other?,
            }
            self.run("DELETE", &vm_path(vmid, "?destroy-unreferenced-disks=1&purge=1"), "").await
        };
        match steps.await {
            Err(text) if text.ends_with(" does not exist") => Ok(()),
            outcome => outcome,
        }
    }

    async fn run(&self, method: &str, target: &str, form: &str) -> Outcome {
        self.wait_for_task(&self.call(method, target, form).await?).await
    }

    /// No task at all is a success, and a task is done once it has an exit status.
    async fn wait_for_task(&self, upid: &Value) -> Outcome {
        let Some(upid) = upid.as_str() else { return Ok(()) };
        poll(async || match self.call_once("GET", &task_path(upid, "/status"), "").await {
            Ok(task) => {
                assert!(task.is_object(), "the library panics on {task}");
                let exit = task["exitstatus"].as_str()?;
                let succeeded = exit.starts_with("OK") || exit.starts_with("WARNINGS");
                Some(if succeeded { Ok(()) } else { Err(exit.to_owned()) })
            }
            Err(Error::Api(text) | Error::Retryable(text)) => Some(Err(text)),
        })
        .await
    }

    async fn call(&self, method: &str, target: &str, form: &str) -> Outcome<Value> {
        let mut attempt = 1;
        loop {
            match self.call_once(method, target, form).await {
                Ok(data) => return Ok(data),
                Err(Error::Retryable(_)) if attempt < ATTEMPTS => {
                    sleep(Duration::from_secs(attempt)).await;
                    attempt += 1;
                }
                Err(Error::Api(text) | Error::Retryable(text)) => return Err(text),
            }
        }
    }

    async fn call_once(&self, method: &str, target: &str, form: &str) -> Result<Value, Error> {
        let reply = self.0.try_send(method, target, form).await;
        let reply = reply.map_err(|error| Error::Retryable(error.to_string()))?;
        let mut body = reply.json();
        if (200..300).contains(&reply.status) {
            return Ok(body["data"].take());
        }
        if !body.is_object() {
            return Err(Error::Retryable(format!("{} {}", reply.status, reply.reason)));
        }
        assert!(body.get("errors").is_none_or(Value::is_object), "the library panics on {body}");
        assert!(body.get("message").is_none_or(Value::is_string), "the library panics on {body}");
        Err(Error::Api(body["message"].as_str().unwrap_or_default().trim_end().to_owned()))
    }
}
