//! A watch's body: where its events begin and end, and one more to end it with.

use bytes::{Bytes, BytesMut};
use http::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::json;

use super::object::{Object, Seen};
use super::{protobuf, status};
use crate::dialect::Reply;

/// Twice what the apiserver will store.
const EVENT_LIMIT: usize = 6 << 20;

/// Passes on whole events only, so that the stream can be ended at any moment.
pub struct Events {
    encoding: Encoding,
    partial: BytesMut,
}

#[derive(Clone, Copy)]
enum Encoding {
    /// One event on each line.
    Json,
    /// A four-byte length before each event.
    Protobuf,
    /// An event was too long to hold, so the boundaries are lost.
    Unknown,
}

#[derive(Deserialize)]
pub struct Event {
    #[serde(rename = "type")]
    change: Change,
    pub object: Object,
}

/// The types of event that are about an object. A bookmark and an error are not.
#[derive(Deserialize, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
enum Change {
    Added,
    Modified,
    Deleted,
}

impl Events {
    /// `None` for an encoding that is not known, such as CBOR.
    pub fn of(reply: &Reply) -> Option<Self> {
        let encoding = match reply.header(CONTENT_TYPE).split(';').next()?.trim() {
            "application/json" => Encoding::Json,
            "application/vnd.kubernetes.protobuf" => Encoding::Protobuf,
            _ => return None,
        };
        Some(Self { encoding, partial: BytesMut::new() })
    }

    pub fn can_end(&self) -> bool {
        !matches!(self.encoding, Encoding::Unknown)
    }

    /// Returns the bytes of the events that `chunk` completes, and those of them that change an object.
    pub fn take(&mut self, chunk: Bytes) -> (Bytes, Vec<Event>) {
        let mut searched = self.partial.len();
        self.partial.extend_from_slice(&chunk);
        let (mut whole, mut events) = (0, Vec::new());
        while let Some(length) = self.length(&self.partial[whole..], searched) {
            events.extend(self.parse(&self.partial[whole..whole + length]));
            (whole, searched) = (whole + length, 0);
        }
        if self.partial.len() - whole > EVENT_LIMIT {
            self.encoding = Encoding::Unknown;
        }
        if !self.can_end() || whole == self.partial.len() {
            // Leaves no buffer behind for an idle watch to keep.
            return (self.rest(), events);
        }
        (self.partial.split_to(whole).freeze(), events)
    }

    /// What the upstream sent after its last whole event.
    pub fn rest(&mut self) -> Bytes {
        std::mem::take(&mut self.partial).freeze()
    }

    pub fn error(&self, message: &str) -> Bytes {
        match self.encoding {
            Encoding::Protobuf => {
                protobuf::error_event(status::CODE.as_u16(), status::REASON, message)
            }
            Encoding::Json | Encoding::Unknown => {
                let object = status::body(status::CODE, status::REASON, message);
                format!("{}\n", json!({ "type": "ERROR", "object": object })).into()
            }
        }
    }

    /// The length of the first event, if it is all there. No line ends in the first `searched` bytes.
    fn length(&self, bytes: &[u8], searched: usize) -> Option<usize> {
        match self.encoding {
            Encoding::Json => {
                memchr::memchr(b'\n', &bytes[searched..]).map(|end| searched + end + 1)
            }
            Encoding::Protobuf => {
                let length = u32::from_be_bytes(*bytes.first_chunk()?) as usize;
                length.checked_add(4).filter(|&length| length <= bytes.len())
            }
            Encoding::Unknown => None,
        }
    }

    fn parse(&self, bytes: &[u8]) -> Option<Event> {
        let event = match self.encoding {
            Encoding::Protobuf => {
                let (change, object) = protobuf::event(bytes.get(4..)?)?;
                Event { change: serde_json::from_value(change.into()).ok()?, object }
            }
            Encoding::Json | Encoding::Unknown => serde_json::from_slice(bytes).ok()?,
        };
        (!event.object.metadata.name.is_empty()).then_some(event)
    }
}

impl From<Event> for Seen {
    fn from(event: Event) -> Self {
        if event.change == Change::Deleted {
            Self::Missing
        } else {
            Self::Present(Box::new(event.object))
        }
    }
}
