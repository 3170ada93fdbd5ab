//! Every login that is remembered, by a keyed hash of its session.

use std::time::{Duration, Instant};

use super::state::Login;
use crate::dialect::lapsing::Lapsing;
use crate::engine::Digest;

/// vCenter ends a session after 30 minutes of silence, unless it is set otherwise.
const LOGIN_SILENCE: Duration = Duration::from_secs(2 * 3600);

pub struct Logins {
    secret: Digest,
    logins: Lapsing<Login>,
    /// Counts the changes that no login's revision shows.
    edits: u64,
    /// The edits, the logins and their revisions, as they were last saved.
    saved: Option<(u64, usize, u64)>,
}

impl Logins {
    pub fn new(secret: Digest) -> Self {
        Self { secret, logins: Lapsing::default(), edits: 0, saved: None }
    }

    pub fn key(&self, session: &str) -> Digest {
        self.secret.with(&[b"session", session.as_bytes()])
    }

    /// The user if that is known, so that a run outlasts its logins, and the session otherwise.
    pub fn identity(&self, session: &str) -> Digest {
        let key = self.key(session);
        self.logins.peek(key).and_then(|login| login.user).unwrap_or(key)
    }

    pub fn log_in(&mut self, session: &str, user: &str, now: Instant) {
        let user = self.secret.with(&[b"user", user.as_bytes()]);
        self.open(self.key(session), now).user = Some(user);
    }

    pub fn log_out(&mut self, key: Digest) {
        self.edits += 1;
        self.logins.remove(key);
    }

    /// Finding a login counts as a sign of life.
    pub fn find(&mut self, key: Digest, now: Instant) -> Option<&mut Login> {
        self.logins.renew(key, now + LOGIN_SILENCE, now)
    }

    pub fn get(&self, key: Digest, now: Instant) -> Option<&Login> {
        self.logins.get(key, now)
    }

    pub fn peek_mut(&mut self, key: Digest) -> Option<&mut Login> {
        self.logins.peek_mut(key)
    }

    /// Only for a session that the upstream has just accepted, so that nobody else takes memory.
    pub fn open(&mut self, key: Digest, now: Instant) -> &mut Login {
        self.edits += 1;
        self.logins.renew_or_default(key, now + LOGIN_SILENCE, now)
    }

    pub fn secret(&self) -> Digest {
        self.secret
    }

    pub fn iter(&self, now: Instant) -> impl Iterator<Item = (Digest, &Login)> {
        self.logins.iter(now)
    }

    /// Whether there is something new to save since this was last called.
    pub fn take_changed(&mut self, now: Instant) -> bool {
        let revisions = self.iter(now).map(|(_, login)| login.revision).sum();
        let mark = Some((self.edits, self.iter(now).count(), revisions));
        std::mem::replace(&mut self.saved, mark) != mark
    }
}
