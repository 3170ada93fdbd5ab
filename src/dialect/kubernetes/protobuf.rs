//! The few protobuf messages that are read or written, with only the fields that matter here.

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;

use super::object::{Metadata, Object};

const MAGIC: &[u8] = b"k8s\0";

/// `runtime.Unknown`
#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = "1")]
    type_meta: TypeMeta,
    #[prost(bytes = "vec", tag = "2")]
    raw: Vec<u8>,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(string, tag = "1")]
    api_version: String,
    #[prost(string, tag = "2")]
    kind: String,
}

#[derive(Message)]
struct AnyObject {
    #[prost(message, required, tag = "1")]
    metadata: ObjectMeta,
}

#[derive(Message)]
struct ObjectMeta {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    generate_name: String,
    #[prost(string, optional, tag = "3")]
    namespace: Option<String>,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(string, tag = "6")]
    resource_version: String,
    #[prost(bytes = "vec", optional, tag = "9")]
    deletion_timestamp: Option<Vec<u8>>,
    #[prost(map = "string, string", tag = "11")]
    labels: HashMap<String, String>,
    #[prost(map = "string, string", tag = "12")]
    annotations: HashMap<String, String>,
    #[prost(string, repeated, tag = "14")]
    finalizers: Vec<String>,
}

#[derive(Message)]
struct DeleteOptions {
    #[prost(string, repeated, tag = "5")]
    dry_run: Vec<String>,
}

#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    status: String,
    #[prost(string, tag = "3")]
    message: String,
    #[prost(string, tag = "4")]
    reason: String,
    #[prost(int32, tag = "6")]
    code: i32,
}

#[derive(Message)]
struct WatchEvent {
    #[prost(string, tag = "1")]
    change: String,
    #[prost(message, required, tag = "2")]
    object: RawExtension,
}

#[derive(Message)]
struct RawExtension {
    #[prost(bytes = "vec", tag = "1")]
    raw: Vec<u8>,
}

/// An object's metadata. Its kind is left out, so that nobody takes the missing status for an
/// empty one; only a `Status` keeps it.
pub fn object(bytes: &[u8]) -> Option<Object> {
    let envelope = unwrap(bytes)?;
    if envelope.type_meta.kind == "Status" {
        return Some(Object { kind: envelope.type_meta.kind, ..Object::default() });
    }
    if envelope.type_meta.kind.ends_with("List") {
        return None;
    }
    let meta = AnyObject::decode(&*envelope.raw).ok()?.metadata;
    let metadata = Metadata {
        name: meta.name,
        generate_name: meta.generate_name,
        namespace: meta.namespace.filter(|namespace| !namespace.is_empty()),
        uid: meta.uid,
        resource_version: meta.resource_version,
        generation: 0,
        deletion_timestamp: meta.deletion_timestamp.map(|_| String::new()),
        labels: Some(meta.labels),
        annotations: Some(meta.annotations),
        finalizers: Some(meta.finalizers),
    };
    Some(Object { metadata, ..Object::default() })
}

pub fn is_dry_delete(bytes: &[u8]) -> bool {
    let options = unwrap(bytes).and_then(|envelope| DeleteOptions::decode(&*envelope.raw).ok());
    options.is_some_and(|options| !options.dry_run.is_empty())
}

/// The type and the object of a watch event, given without its length.
pub fn event(bytes: &[u8]) -> Option<(String, Object)> {
    let event = WatchEvent::decode(bytes).ok()?;
    Some((event.change, object(&event.object.raw)?))
}

/// An `ERROR` event, with its length before it.
pub fn error_event(code: u16, reason: &str, message: &str) -> Bytes {
    let status = Status {
        status: "Failure".into(),
        message: message.into(),
        reason: reason.into(),
        code: code.into(),
    };
    let type_meta = TypeMeta { api_version: "v1".into(), kind: "Status".into() };
    let envelope = Envelope { type_meta, raw: status.encode_to_vec() };
    let object = RawExtension { raw: [MAGIC, &envelope.encode_to_vec()].concat() };
    let event = WatchEvent { change: "ERROR".into(), object }.encode_to_vec();
    [&(event.len() as u32).to_be_bytes()[..], &event].concat().into()
}

fn unwrap(bytes: &[u8]) -> Option<Envelope> {
    Envelope::decode(bytes.strip_prefix(MAGIC)?).ok()
}
