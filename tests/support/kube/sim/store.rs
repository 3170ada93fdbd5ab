//! Objects of any kind, with versions, finalizers and the history that watches replay.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::kube::message::Request;
use crate::support::kube::objects::merge;

/// What a request's path and selector name.
#[derive(Default)]
pub struct Target {
    /// The path up to the resource, with Rancher's prefix.
    collection: String,
    api_version: String,
    namespace: Option<String>,
    pub name: Option<String>,
    pub subresource: Option<String>,
    selected: Option<String>,
}

impl Target {
    pub fn of(request: &Request) -> Option<Self> {
        let parts: Vec<_> = request.path().split('/').collect();
        let root = parts.iter().position(|part| ["api", "apis"].contains(part))?;
        let mut at = root + if parts[root] == "api" { 2 } else { 3 };
        let api_version = parts.get(root + 1..at)?.join("/");
        let part = |at: usize| parts.get(at).map(|part| part.to_string());
        let mut namespace = None;
        if let ["namespaces", _, _, ..] = parts[at..] {
            namespace = part(at + 1);
            at += 2;
        }
        let selector = request.param("fieldSelector").unwrap_or_default();
        Some(Self {
            collection: parts.get(..=at)?.join("/"),
            api_version,
            namespace,
            name: part(at + 1),
            subresource: part(at + 2),
            selected: selector.strip_prefix("metadata.name=").map(str::to_owned),
        })
    }

    fn selects(&self, (collection, name): &Key) -> bool {
        *collection == self.collection && self.selected.as_ref().is_none_or(|it| it == name)
    }
}

/// A collection and a name.
type Key = (String, String);

/// An event's type and object.
pub type Event = (&'static str, Value);

#[derive(Default)]
pub struct Store {
    objects: BTreeMap<Key, Value>,
    /// An event's resource version is its position, counted from 2, since 0 means "any".
    history: Vec<(Key, Event)>,
}

impl Store {
    pub fn version(&self) -> usize {
        self.history.len() + 1
    }

    /// The events after `version`, or without one an `ADDED` for each object.
    pub fn events(&self, target: &Target, version: Option<usize>) -> Vec<Event> {
        let Some(version) = version.filter(|&version| version > 0) else {
            let selected = self.objects.iter().filter(|(key, _)| target.selects(key));
            return selected.map(|(_, object)| ("ADDED", object.clone())).collect();
        };
        let later = self.history.iter().skip(version - 1);
        later.filter(|(key, _)| target.selects(key)).map(|(_, event)| event.clone()).collect()
    }

    pub fn answer(&mut self, request: &Request, target: &Target) -> (u16, Value) {
        let (method, sent) = (request.method.as_str(), request.object());
        let name = match (&target.name, sent["metadata"]["name"].as_str()) {
            _ if method == "GET" && target.name.is_none() => return (200, self.list(target)),
            (Some(name), _) => name.clone(),
            (None, Some(name)) => name.to_owned(),
            (None, None) => format!("{}x7k2p", sent["metadata"]["generateName"].as_str().unwrap()),
        };
        let key = (target.collection.clone(), name);
        let applies = request.headers.get("Content-Type") == Some("application/apply-patch+yaml");
        let dry_run = request.param("dryRun").is_some() || sent["dryRun"].is_array();
        let (code, object) = match (method, self.objects.get(&key).cloned()) {
            ("POST", Some(_)) => return failure(409, "AlreadyExists"),
            (_, None) if method == "POST" || applies => (201, self.new_object(target, &key, sent)),
            (_, None) => return failure(404, "NotFound"),
            ("GET", Some(object)) => return (200, object),
            ("DELETE", Some(mut object)) => {
                object["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
                (200, object)
            }
            (_, Some(old)) => (200, updated(old, sent, method, target.subresource.as_deref())),
        };
        let object = if dry_run { object } else { self.save(key, object) };
        if method == "DELETE" && is_gone(&object) && object["kind"] != "Pod" {
            let details = json!({ "name": target.name, "uid": object["metadata"]["uid"] });
            return (200, status(json!({ "status": "Success", "details": details })));
        }
        (code, object)
    }

    fn list(&self, target: &Target) -> Value {
        let mut items: Vec<_> = self.events(target, None).into_iter().map(|(_, it)| it).collect();
        let kind = items.first().and_then(|item| item["kind"].as_str()).unwrap_or_default();
        let kind = format!("{kind}List");
        // The items of a real list of a built-in kind do not name their type.
        for item in &mut items {
            merge(item, json!({ "kind": null, "apiVersion": null }));
        }
        let metadata = json!({ "resourceVersion": self.version().to_string() });
        json!({ "kind": kind, "apiVersion": target.api_version, "metadata": metadata, "items": items })
    }

    fn new_object(&self, target: &Target, (_, name): &Key, mut object: Value) -> Value {
        let uid = format!("00000000-0000-4000-8000-{:012}", self.version());
        let metadata =
            json!({ "name": name, "namespace": target.namespace, "uid": uid, "generation": 1 });
        let status = match object["kind"].as_str() {
            Some("Pod" | "PersistentVolumeClaim") => json!({ "phase": "Pending" }),
            Some("Deployment" | "StatefulSet" | "DaemonSet" | "Job" | "Service") => json!({}),
            _ => Value::Null,
        };
        merge(&mut object, json!({ "metadata": metadata, "status": status }));
        object
    }

    fn save(&mut self, key: Key, mut object: Value) -> Value {
        object["metadata"]["resourceVersion"] = (self.version() + 1).to_string().into();
        let event_type = match self.objects.insert(key.clone(), object.clone()) {
            _ if is_gone(&object) => {
                self.objects.remove(&key);
                "DELETED"
            }
            Some(_) => "MODIFIED",
            None => "ADDED",
        };
        self.history.push((key, (event_type, object.clone())));
        object
    }
}

/// Every kind of patch is taken for a merge patch.
fn updated(old: Value, sent: Value, method: &str, subresource: Option<&str>) -> Value {
    let mut new = old.clone();
    if method == "PUT" && subresource.is_none() {
        new = json!({ "metadata": old["metadata"] });
        merge(&mut new, json!({ "status": old["status"] }));
    }
    merge(&mut new, sent);
    let generation = old["metadata"]["generation"].as_u64().unwrap_or_default();
    new["metadata"]["generation"] = (generation + u64::from(new["spec"] != old["spec"])).into();
    new
}

fn is_gone(object: &Value) -> bool {
    let metadata = &object["metadata"];
    metadata["deletionTimestamp"].is_string() && metadata["finalizers"][0].is_null()
}

pub fn failure(code: u16, reason: &str) -> (u16, Value) {
    (
        code,
        status(json!({ "status": "Failure", "message": reason, "reason": reason, "code": code })),
    )
}

fn status(fields: Value) -> Value {
    let mut status = json!({ "kind": "Status", "apiVersion": "v1", "metadata": {} });
    merge(&mut status, fields);
    status
}
