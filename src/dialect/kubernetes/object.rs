//! An object, as far as it says whether a change is done.

use std::collections::HashMap;

use http::header::ACCEPT;
use http::{HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use super::protobuf;
use crate::dialect::{Reply, Request};
use crate::engine::Digest;

/// `spec` and `status` are null if it came as protobuf, of which only the metadata is read.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub kind: String,
    pub metadata: Metadata,
    pub spec: Value,
    pub status: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub generate_name: String,
    pub namespace: Option<String>,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub deletion_timestamp: Option<String>,
    pub labels: Option<HashMap<String, String>>,
    pub annotations: Option<HashMap<String, String>>,
    pub finalizers: Option<Vec<String>>,
}

/// What an answer says about one object.
#[derive(Debug)]
pub enum Seen {
    Present(Box<Object>),
    Missing,
}

impl Seen {
    /// Reads the object, or the list of at most one, that a read was answered with.
    pub fn in_reply(reply: &Reply) -> Option<Self> {
        #[derive(Deserialize)]
        struct List {
            items: Option<Vec<Object>>,
        }

        match reply.status() {
            StatusCode::NOT_FOUND => return Some(Self::Missing),
            StatusCode::OK => {}
            _ => return None,
        }
        let mut object = Object::parse(reply.bytes())?;
        if let Some(kind) =
            object.kind.strip_suffix("List").filter(|_| object.metadata.name.is_empty())
        {
            let Some(item) = reply.json::<List>()?.items.unwrap_or_default().pop() else {
                return Some(Self::Missing);
            };
            object = Object { kind: kind.to_owned(), ..item };
        }
        // A table, as `kubectl get` asks for, has no name.
        (!object.metadata.name.is_empty()).then(|| Self::Present(Box::new(object)))
    }
}

impl Object {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        protobuf::object(bytes).or_else(|| serde_json::from_slice(bytes).ok())
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// The same for two answers that are the same.
    pub fn version(&self) -> Digest {
        Digest::PUBLIC.with(&[self.metadata.resource_version.as_bytes()])
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn phase(&self) -> &str {
        self.status["phase"].as_str().unwrap_or("unset")
    }

    /// A number in the status, where zero is left out.
    pub fn count(&self, field: &str) -> i64 {
        self.status[field].as_i64().unwrap_or(0)
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Value> {
        items(&self.status["conditions"])
    }

    pub fn condition(&self, name: &str) -> Option<&Value> {
        self.conditions().find(|condition| condition["type"] == name)
    }

    pub fn is(&self, condition: &str) -> bool {
        self.condition(condition).is_some_and(|condition| condition["status"] == "True")
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The request, asking for JSON, if it prefers another encoding but takes that too.
pub fn ask_for_json(request: &Request) -> Option<Request> {
    let offers = || request.header(ACCEPT).split(',').map(str::trim);
    let is_json = |offer: &&str| offer.starts_with("application/json") || *offer == "*/*";
    let json: Vec<_> = offers().filter(is_json).collect();
    if json.is_empty() || json.len() == offers().count() {
        return None;
    }
    let mut request = request.clone();
    request.head.headers.insert(ACCEPT, HeaderValue::try_from(json.join(",")).ok()?);
    Some(request)
}
