//! The reading end of a watch, in JSON or protobuf.

use serde_json::Value;
use tokio::time::timeout;

use super::{own_status, protobuf};
use crate::support::client::{Client, PATIENCE, Reply, Stream};
use crate::support::wire::Wire;

pub struct Watch {
    pub head: Reply,
    wire: Wire<Box<dyn Stream>>,
    unread: Vec<u8>,
}

impl Watch {
    /// `Err` is a refusal.
    pub async fn open(client: &Client, target: &str) -> Result<Self, Reply> {
        let mut wire = client.connect().await.unwrap();
        wire.write(&client.head("GET", target)).await.unwrap();
        let head = Reply::read_head(&mut wire).await.unwrap();
        match head.status {
            200 => Ok(Self { head, wire, unread: Vec::new() }),
            _ => Err(head.read_body(&mut wire).await.unwrap()),
        }
    }

    /// `None` at a clean end. A reset, or an end in the middle of an event, fails the test.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            if let Some(event) = self.take_event() {
                return Some(event);
            }
            let chunk = timeout(PATIENCE, self.wire.read_chunk()).await;
            let chunk = chunk.expect("the watch says something").expect("the watch is not reset");
            if chunk.is_empty() {
                assert_eq!(self.unread, b"", "the watch ended inside an event");
                return None;
            }
            self.unread.extend(chunk);
        }
    }

    /// Skips to the next event of this type, and returns its object.
    pub async fn until(&mut self, event_type: &str) -> Value {
        loop {
            let mut event = self.next().await.expect("the watch goes on");
            if event["type"] == event_type {
                return event["object"].take();
            }
            assert_ne!(event["type"], "ERROR", "{event}");
        }
    }

    /// Checks that the watch ends with the proxy's error event. Returns its message.
    pub async fn cut(mut self) -> String {
        let status = self.until("ERROR").await;
        assert_eq!(self.next().await, None);
        own_status(&status, 408)
    }

    fn take_event(&mut self) -> Option<Value> {
        if self.head.header("Content-Type").starts_with(protobuf::MEDIA_TYPE) {
            let end = 4 + u32::from_be_bytes(*self.unread.first_chunk()?) as usize;
            let event = protobuf::decode_event(self.unread.get(4..end)?);
            self.unread.drain(..end);
            return Some(event);
        }
        let line: Vec<_> = self.unread.drain(..=memchr::memchr(b'\n', &self.unread)?).collect();
        Some(serde_json::from_slice(&line).expect("each line is one whole event"))
    }
}

impl std::fmt::Debug for Watch {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "an open watch: {:?}", self.head)
    }
}
