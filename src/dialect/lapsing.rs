//! A map whose entries lapse, for what a dialect remembers between requests.

use std::collections::HashMap;
use std::time::Instant;

use crate::engine::Digest;

pub struct Lapsing<V> {
    entries: HashMap<Digest, (Instant, V)>,
    /// The size at which to sweep next. Doubling it keeps each insert cheap on average.
    sweep_at: usize,
}

impl<V> Default for Lapsing<V> {
    fn default() -> Self {
        Self { entries: HashMap::new(), sweep_at: 0 }
    }
}

impl<V> Lapsing<V> {
    pub fn insert(&mut self, key: Digest, value: V, until: Instant, now: Instant) {
        if self.entries.len() >= self.sweep_at {
            self.entries.retain(|_, (until, _)| *until > now);
            self.sweep_at = 2 * self.entries.len();
        }
        self.entries.insert(key, (until, value));
    }

    pub fn get(&self, key: Digest, now: Instant) -> Option<&V> {
        self.entries.get(&key).filter(|(until, _)| *until > now).map(|(_, value)| value)
    }

    /// The entry, which now lasts `until`.
    pub fn renew(&mut self, key: Digest, until: Instant, now: Instant) -> Option<&mut V> {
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

    pub fn remove(&mut self, key: Digest) {
        self.entries.remove(&key);
    }
}
