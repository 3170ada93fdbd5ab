//! Whether the reads of a resource still come from the process that changed it.
//!
//! A `plan` that follows an interrupted `apply` sends the very same requests. All that tells them
//! apart is that the `apply` kept to one connection, and the `plan` has another.

use super::Digest;

/// One connection of a client's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConnectionId(pub u32);

/// With the connection of a step's latest request.
#[derive(Clone, Copy, Default)]
pub(super) enum Presence {
    #[default]
    Unseen,
    /// Each request so far had a connection of its own, so a new one means nothing.
    Passing(ConnectionId),
    Settled(ConnectionId),
    /// It had settled on another.
    Moved(ConnectionId),
}

impl Presence {
    pub fn note(&mut self, connection: ConnectionId) {
        *self = match *self {
            Self::Passing(last) | Self::Settled(last) if last == connection => Self::Settled(last),
            Self::Unseen | Self::Passing(_) => Self::Passing(connection),
            Self::Settled(_) | Self::Moved(_) => Self::Moved(connection),
        };
    }

    /// What makes an answer news to a client that may not have had the earlier ones.
    pub fn newcomer(self) -> Option<Digest> {
        let Self::Moved(ConnectionId(connection)) = self else { return None };
        Some(Digest::PUBLIC.with(&[&connection.to_le_bytes()]))
    }
}
