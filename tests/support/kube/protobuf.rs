//! As much of Kubernetes's protobuf encoding as the tests need: metadata, `Status`, watch events.

use serde_json::{Value, json};

pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";

const MAGIC: &[u8] = b"k8s\0";
const TYPE_META: [(u64, &str); 2] = [(1, "apiVersion"), (2, "kind")];
const OBJECT_META: [(u64, &str); 5] =
    [(1, "name"), (2, "generateName"), (3, "namespace"), (5, "uid"), (6, "resourceVersion")];
const DELETION_TIMESTAMP: u64 = 9;
const FINALIZERS: u64 = 14;
const STATUS: [(u64, &str); 3] = [(2, "status"), (3, "message"), (4, "reason")];
const STATUS_CODE: u64 = 6;

/// Keeps only the type and the metadata.
pub fn encode(object: &Value) -> Vec<u8> {
    let metadata = &object["metadata"];
    let mut fields = write_strings(metadata, &OBJECT_META);
    if metadata["deletionTimestamp"].is_string() {
        let seconds = [varint(1 << 3), varint(1_767_225_600)].concat();
        fields.extend(field(DELETION_TIMESTAMP, &seconds));
    }
    for finalizer in metadata["finalizers"].as_array().into_iter().flatten() {
        fields.extend(field(FINALIZERS, finalizer.as_str().unwrap().as_bytes()));
    }
    let raw = field(1, &fields);
    [MAGIC, &field(1, &write_strings(object, &TYPE_META)), &field(2, &raw)].concat()
}

/// With the length that frames it.
pub fn encode_event(event_type: &str, object: &Value) -> Vec<u8> {
    let event = [field(1, event_type.as_bytes()), field(2, &field(1, &encode(object)))].concat();
    [&u32::try_from(event.len()).unwrap().to_be_bytes(), &event[..]].concat()
}

pub fn decode(bytes: &[u8]) -> Value {
    let envelope = bytes.strip_prefix(MAGIC).expect("the protobuf magic");
    let mut object = read_strings(find(envelope, 1), &TYPE_META);
    let raw = find(envelope, 2);
    if object["kind"] == "Status" {
        super::objects::merge(&mut object, read_strings(raw, &STATUS));
        object["code"] = read_varint(&mut find(raw, STATUS_CODE)).into();
    } else {
        object["metadata"] = read_strings(find(raw, 1), &OBJECT_META);
    }
    object
}

pub fn decode_event(event: &[u8]) -> Value {
    let event_type = String::from_utf8_lossy(find(event, 1));
    json!({ "type": event_type, "object": decode(find(find(event, 2), 1)) })
}

fn write_strings(object: &Value, names: &[(u64, &str)]) -> Vec<u8> {
    let written =
        |&(number, name)| Some(field(number, object.get::<&str>(name)?.as_str()?.as_bytes()));
    names.iter().filter_map(written).flatten().collect()
}

fn read_strings(message: &[u8], names: &[(u64, &str)]) -> Value {
    let read = names.iter().map(|&(at, name)| (name, String::from_utf8_lossy(find(message, at))));
    read.filter(|(_, text)| !text.is_empty()).collect()
}

fn field(number: u64, bytes: &[u8]) -> Vec<u8> {
    [&varint(number << 3 | 2), &varint(bytes.len() as u64), bytes].concat()
}

/// The bytes of a varint or length-delimited field. Empty if it is absent.
fn find(mut message: &[u8], number: u64) -> &[u8] {
    while !message.is_empty() {
        let tag = read_varint(&mut message);
        let length = match tag & 7 {
            0 => 1 + message.iter().take_while(|&&byte| byte >= 0x80).count(),
            2 => read_varint(&mut message) as usize,
            other => panic!("unexpected wire type {other}"),
        };
        let value = message.split_off(..length).expect("a whole field");
        if tag >> 3 == number {
            return value;
        }
    }
    &[]
}

fn varint(value: u64) -> Vec<u8> {
    match value {
        0..0x80 => vec![value as u8],
        _ => [vec![value as u8 | 0x80], varint(value >> 7)].concat(),
    }
}

fn read_varint(bytes: &mut &[u8]) -> u64 {
    match *bytes.split_off_first().expect("a whole varint") {
        last @ 0..0x80 => last.into(),
        byte => u64::from(byte & 0x7f) | read_varint(bytes) << 7,
    }
}
