//! Whether the reads of a resource still come from the process that changed it.
//!
//! A `plan` that follows an interrupted `apply` sends the very same requests. All that tells them
//! apart is that the `apply` kept to one connection, and the `plan` has another.

use super::Digest;

/// One connection of a client's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConnectionId(pub u32);

/// Where a step's latest request came from.
#[derive(Clone, Copy, Default)]
pub(super) struct Presence {
    connection: ConnectionId,
    /// How many in a row have come on it.
    requests: u8,
    /// A client that opens a connection for each request never moves.
    moved: bool,
}

impl Presence {
    /// Returns whether the client has just left a connection that it was keeping.
    pub fn note(&mut self, connection: ConnectionId) -> bool {
        let earlier = if connection == self.connection { self.requests } else { 0 };
        let left = earlier == 0 && self.requests > 1;
        *self = Self { connection, requests: earlier.saturating_add(1), moved: self.moved || left };
        left
    }

    /// What makes an answer news to a client that may not have had the earlier ones.
    pub fn newcomer(self) -> Option<Digest> {
        self.moved.then(|| Digest::PUBLIC.with(&[&self.connection.0.to_le_bytes()]))
    }
}
