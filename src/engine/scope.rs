//! Whose request it is, and which operation and run it says it belongs to.

use std::fmt;
use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;

use siphasher::sip128::{Hasher128, SipHasher13};

use super::ConnectionId;

/// A keyed hash. Identities, credentials and whatever could contain one are kept only as these.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Digest(#[serde(with = "hex")] [u8; 16]);

impl Digest {
    /// The root for hashes of text that is no secret.
    pub const PUBLIC: Self = Self([0; 16]);

    pub fn from_secret(secret: [u8; 16]) -> Self {
        Self(secret)
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0
    }

    /// The hash of `parts`, keyed by `self`.
    pub fn with(self, parts: &[&[u8]]) -> Self {
        let mut hasher = SipHasher13::new_with_key(&self.0);
        for part in parts {
            hasher.write(&(part.len() as u64).to_le_bytes());
            hasher.write(part);
        }
        Self(hasher.finish128().as_bytes())
    }
}

/// The id of an operation or a run: printable ASCII, so it is safe in headers and logs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OperationId(Arc<str>);

impl OperationId {
    pub const MAX_LENGTH: usize = 128;

    pub fn parse(text: &[u8]) -> Option<Self> {
        let valid = (1..=Self::MAX_LENGTH).contains(&text.len())
            && text.iter().all(|byte| matches!(byte, b' '..=b'~'));
        std::str::from_utf8(text).ok().filter(|_| valid).map(|text| Self(text.into()))
    }

    pub(super) fn inferred(ids: &mut fastrand::Rng) -> Self {
        Self(format!("{:08x}", ids.u32(..)).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for OperationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a request's headers say about its operation and its run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels {
    pub operation: Option<OperationId>,
    pub operation_budget: Option<Duration>,
    pub run: Option<OperationId>,
    pub run_budget: Option<Duration>,
}

/// Which of a caller's programs sent a request. One program's reads are no waits for another's steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program<'a> {
    /// The API's clients do not say.
    Unknown,
    /// Any process of the program with this name.
    Named(&'a str),
    /// One process that does one job, so all of its steps are one operation.
    Process(&'a str),
}

/// A request as the engine knows it.
#[derive(Clone, Debug)]
pub struct Scope {
    pub(super) upstream: Arc<str>,
    /// The upstream, the identity and the run together.
    pub(super) caller: Digest,
    /// The exact ticket or token.
    pub(super) credential: Digest,
    anonymous: bool,
    pub(super) labels: Labels,
    /// The caller, narrowed to its named operation or else to its program.
    lane: Digest,
    /// The lane, if it is one process.
    pub(super) process: Option<Digest>,
    /// How long this API's clients may pause between polls.
    pub(super) silence: Duration,
    pub(super) connection: ConnectionId,
}

impl Scope {
    /// `identity` outlasts a renewed `credential`. Both are hashed under `secret` and dropped.
    pub fn new(
        secret: Digest,
        upstream: Arc<str>,
        silence: Duration,
        (identity, credential): (&[u8], &[u8]),
        labels: Labels,
        program: Program<'_>,
    ) -> Self {
        let run = labels.run.as_ref().map_or("", OperationId::as_str);
        let caller = secret.with(&[upstream.as_bytes(), identity, run.as_bytes()]);
        let anonymous = credential.is_empty();
        let credential = caller.with(&[b"credential", credential]);
        let (lane, process) = match (&labels.operation, program) {
            (Some(id), _) => (caller.with(&[b"operation", id.as_str().as_bytes()]), false),
            (None, Program::Unknown) => (caller, false),
            (None, Program::Named(name)) => (caller.with(&[b"program", name.as_bytes()]), false),
            (None, Program::Process(id)) => (caller.with(&[b"process", id.as_bytes()]), true),
        };
        let process = process.then_some(lane);
        let connection = ConnectionId::default();
        Self { upstream, caller, credential, anonymous, labels, lane, process, silence, connection }
    }

    #[must_use]
    pub fn on(self, connection: ConnectionId) -> Self {
        Self { connection, ..self }
    }

    pub fn caller(&self) -> Digest {
        self.caller
    }

    pub fn is_anonymous(&self) -> bool {
        self.anonymous
    }

    pub fn is_named(&self) -> bool {
        self.labels.operation.is_some()
    }

    /// A key that only this caller can arrive at, within its named operation or its program.
    pub(super) fn key(&self, space: &str, name: &str) -> Digest {
        self.lane.with(&[space.as_bytes(), name.as_bytes()])
    }

    /// A task is found whether or not its polls repeat the operation's id.
    pub(super) fn task_key(&self, task: &str) -> Digest {
        self.caller.with(&[b"task", task.as_bytes()])
    }
}
