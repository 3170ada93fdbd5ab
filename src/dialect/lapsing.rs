//! A map whose entries lapse, for what a dialect remembers between requests.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::engine::Digest;

/// So that a map that has stopped growing also lets go.
const SWEEP: Duration = Duration::from_secs(60);

pub struct Lapsing<V> {
    entries: HashMap<Digest, (Instant, V)>,
    /// The size at which to sweep next. Doubling it keeps each insert cheap on average.
    sweep_at: usize,
    swept: Option<Instant>,
}

impl<V> Default for Lapsing<V> {
    fn default() -> Self {
        Self { entries: HashMap::new(), sweep_at: 0, swept: None }
    }
}

impl<V> Lapsing<V> {
    pub fn insert(&mut self, key: Digest, value: V, until: Instant, now: Instant) {
        self.sweep_if_due(now);
        self.entries.insert(key, (until, value));
    }

    pub fn get(&self, key: Digest, now: Instant) -> Option<&V> {
        self.entries.get(&key).filter(|(until, _)| *until > now).map(|(_, value)| value)
    }

    /// For a caller with no clock, so the entry may have lapsed.
    pub fn peek(&self, key: Digest) -> Option<&V> {
        self.entries.get(&key).map(|(_, value)| value)
    }

    pub fn peek_mut(&mut self, key: Digest) -> Option<&mut V> {
        self.entries.get_mut(&key).map(|(_, value)| value)
    }

    /// The entry, which now lasts `until`.
    pub fn renew(&mut self, key: Digest, until: Instant, now: Instant) -> Option<&mut V> {
        self.sweep_if_due(now);
        let (lapses, value) = self.entries.get_mut(&key).filter(|(until, _)| *until > now)?;
        *lapses = until.max(*lapses);
        Some(value)
    }

    pub fn take(&mut self, key: Digest, now: Instant) -> Option<V> {
        self.entries.remove(&key).filter(|(until, _)| *until > now).map(|(_, value)| value)
    }

    pub fn iter(&self, now: Instant) -> impl Iterator<Item = (Digest, &V)> {
        self.entries
            .iter()
            .filter(move |(_, (until, _))| *until > now)
            .map(|(key, (_, value))| (*key, value))
    }

    pub fn renew_or_default(&mut self, key: Digest, until: Instant, now: Instant) -> &mut V
    where
        V: Default,
    {
        let value = self.take(key, now).unwrap_or_default();
        self.sweep_if_due(now);
        &mut self.entries.entry(key).or_insert((until, value)).1
    }

    pub fn remove(&mut self, key: Digest) {
        self.entries.remove(&key);
    }

    fn sweep_if_due(&mut self, now: Instant) {
        if self.entries.len() > self.sweep_at || self.swept.is_none_or(|at| at + SWEEP <= now) {
            self.entries.retain(|_, (until, _)| *until > now);
            (self.sweep_at, self.swept) = (2 * self.entries.len(), Some(now));
        }
    }
}
