//! A client of one namespace.

use serde_json::{Value, json};

use super::objects::Kind;
use super::{Watch, ok};
use crate::support::check::eventually;
use crate::support::client::{Client, Reply};
use crate::support::replay::poll;

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    pub namespace: String,
    prefix: String,
}

impl Api {
    pub fn new(client: Client, namespace: &str) -> Self {
        let client = client.offering("http/1.1").with("Accept", "application/json");
        let client = client.with("Content-Type", "application/json");
        Self { client, namespace: namespace.to_owned(), prefix: String::new() }
    }

    /// A copy that sends this header with every request.
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        Self { client: self.client.with(name, value), ..self.clone() }
    }

    pub fn bearing(&self, token: &str) -> Self {
        self.with("Authorization", format!("Bearer {token}"))
    }

    pub fn behind_rancher(&self, cluster: &str) -> Self {
        Self { prefix: format!("/k8s/clusters/{cluster}"), ..self.clone() }
    }

    pub fn collection(&self, kind: Kind) -> String {
        let root = if kind.api_version == "v1" { "api" } else { "apis" };
        let base = format!("{}/{root}/{}", self.prefix, kind.api_version);
        match kind.plural {
            "namespaces" | "customresourcedefinitions" => format!("{base}/{}", kind.plural),
            plural => format!("{base}/namespaces/{}/{plural}", self.namespace),
        }
    }

    /// `name` may go on with a subresource or a query.
    pub fn path(&self, kind: Kind, name: &str) -> String {
        format!("{}/{name}", self.collection(kind))
    }

    pub async fn create(&self, kind: Kind, name: &str) -> Reply {
        self.create_with(kind, name, json!({})).await
    }

    pub async fn create_with(&self, kind: Kind, name: &str, changes: Value) -> Reply {
        self.client.post(&self.collection(kind), &kind.object(name, changes).to_string()).await
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Reply {
        self.client.get(&self.path(kind, name)).await
    }

    pub async fn list(&self, kind: Kind, query: &str) -> Reply {
        self.client.get(&format!("{}?{query}", self.collection(kind))).await
    }

    /// `Err` is a refusal.
    pub async fn watch(&self, kind: Kind, query: &str) -> Result<Watch, Reply> {
        Watch::open(&self.client, &format!("{}?watch=true&{query}", self.collection(kind))).await
    }

    /// Lists by name and watches from there, as client-go's reflector does.
    pub async fn follow(&self, kind: Kind, name: &str) -> Result<Watch, Reply> {
        let selector = format!("fieldSelector=metadata.name%3D{name}");
        let list = self.list(kind, &format!("{selector}&limit=500&resourceVersion=0")).await;
        let version = list.json()["metadata"]["resourceVersion"].as_str().map(str::to_owned);
        let version = version.ok_or(list)?;
        self.watch(kind, &format!("{selector}&resourceVersion={version}&timeoutSeconds=400")).await
    }

    pub async fn put(&self, kind: Kind, name: &str, object: &Value) -> Reply {
        self.client.send("PUT", &self.path(kind, name), &object.to_string()).await
    }

    pub async fn patch(&self, kind: Kind, name: &str, changes: Value) -> Reply {
        let client = self.client.with("Content-Type", "application/merge-patch+json");
        client.send("PATCH", &self.path(kind, name), &changes.to_string()).await
    }

    /// A server-side apply, which creates the object if need be.
    pub async fn apply(&self, kind: Kind, name: &str, manager: &str, changes: Value) -> Reply {
        let client = self.client.with("Content-Type", "application/apply-patch+yaml");
        let target = self.path(kind, &format!("{name}?fieldManager={manager}"));
        client.send("PATCH", &target, &kind.object(name, changes).to_string()).await
    }

    pub async fn delete(&self, kind: Kind, name: &str) -> Reply {
        self.client.delete(&self.path(kind, name)).await
    }

    /// Reads the object until it is `done` or the reply is an error, a 404 included.
    pub async fn poll(&self, kind: Kind, name: &str, done: impl Fn(&Value) -> bool) -> Reply {
        let last = |reply: &Reply| reply.status != 200 || done(&reply.json());
        poll(async || Some(self.get(kind, name).await).filter(last)).await
    }

    pub async fn poll_to_error(&self, kind: Kind, name: &str) -> Reply {
        self.poll(kind, name, |_| false).await
    }
}

/// What controllers do.
impl Api {
    pub async fn set_status(&self, kind: Kind, name: &str, status: Value) {
        ok(self.patch(kind, &format!("{name}/status"), json!({ "status": status })).await);
    }

    pub async fn remove_finalizers(&self, kind: Kind, name: &str) {
        ok(self.patch(kind, name, json!({ "metadata": { "finalizers": null } })).await);
    }

    /// Reports that this many of a workload's updated replicas are ready.
    pub async fn report_ready(&self, kind: Kind, name: &str, ready: u32) {
        let object = ok(self.get(kind, name).await);
        let wanted = &object["spec"]["replicas"];
        let status = json!({
            "observedGeneration": object["metadata"]["generation"],
            "replicas": wanted, "updatedReplicas": wanted,
            "readyReplicas": ready, "availableReplicas": ready,
            "conditions": [{ "type": "Available", "status": if *wanted == ready { "True" } else { "False" } }],
        });
        self.set_status(kind, name, status).await;
    }

    pub async fn await_deletion_request(&self, kind: Kind, name: &str) {
        let asked = |reply: Reply| reply.json()["metadata"]["deletionTimestamp"].is_string();
        eventually("the delete arrives", async || asked(self.get(kind, name).await)).await;
    }
}
