//! Housekeeping, and the traffic between the engine and the store.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::clock::now;
use crate::dialect::Profile;
use crate::proxy::{Proxy, Upstream};
use crate::store::{Batch, Resumable, SavedDialect, Store};

/// Also the most that a crash can lose.
const ROUND: Duration = Duration::from_millis(200);
/// The most operations in one batch, so that no request waits long for it to be gathered.
const BATCH: usize = 4096;
/// How often everything is written again while writes are failing.
const MAKE_UP: Duration = Duration::from_secs(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Keeper {
    proxy: Arc<Proxy>,
    upstreams: Arc<ArcSwap<Vec<Arc<Upstream>>>>,
    store: Store,
    /// What each dialect last gave, in case that write is lost.
    dialects: Mutex<HashMap<Arc<str>, SavedDialect>>,
    made_up: Mutex<Option<Instant>>,
    stopped: CancellationToken,
}

impl Keeper {
    pub fn new(
        proxy: Arc<Proxy>,
        upstreams: Arc<ArcSwap<Vec<Arc<Upstream>>>>,
        store: Store,
    ) -> Self {
        Self {
            proxy,
            upstreams,
            store,
            dialects: Mutex::default(),
            made_up: None.into(),
            stopped: CancellationToken::new(),
        }
    }

    /// Must come before the first request.
    pub fn resume(&self, resumable: Resumable) {
        let (now, count) = (now(), resumable.operations.len());
        self.proxy.with_engine(|engine| {
            for (key, runs, then) in resumable.runs {
                engine.restore_runs(key, runs, then, now);
            }
            for (serial, operation, then) in resumable.operations {
                engine.restore(serial, operation, Profile::action, then, now);
            }
        });
        for upstream in self.upstreams.load().iter() {
            let mut saved = resumable.dialects.iter();
            if let Some(found) =
                saved.find(|it| *it.upstream == *upstream.name && it.kind == upstream.profile.kind)
            {
                upstream.dialect.restore(&found.saved, now);
            }
        }
        if count > 0 {
            tracing::info!(count, "operations restored");
        }
    }

    /// Goes on through the drain, until it is stopped.
    pub async fn run(self: Arc<Self>) {
        while self.stopped.run_until_cancelled(tokio::time::sleep(ROUND)).await.is_some() {
            self.proxy.tick();
            self.upstreams.load().iter().for_each(|upstream| upstream.reap());
            self.write(BATCH);
            self.proxy.telemetry.store_health(self.store.is_healthy());
        }
    }

    pub async fn finish(&self) {
        *self.made_up.lock() = None;
        self.write(usize::MAX);
        if !matches!(tokio::time::timeout(FLUSH_TIMEOUT, self.store.hand_over()).await, Ok(Ok(())))
        {
            tracing::error!(error = "the last changes were not written in time", "store failed");
        }
    }

    pub fn stop(&self) {
        self.stopped.cancel();
    }

    fn write(&self, most: usize) {
        let (at, mut made_up) = (now(), self.made_up.lock());
        let again = made_up.is_none_or(|last| at >= last + MAKE_UP) && self.store.take_lost();
        if again {
            *made_up = Some(at);
            self.proxy.with_engine(|engine| engine.record_all());
        }
        let changes = self.proxy.with_engine(|engine| engine.take_changes(most, at));
        self.proxy.telemetry.changed(&changes);
        let (mut known, mut dialects) = (self.dialects.lock(), Vec::new());
        for upstream in self.upstreams.load().iter() {
            if let Some(saved) = upstream.dialect.save(at) {
                let saved = SavedDialect {
                    upstream: upstream.name.to_string(),
                    kind: upstream.profile.kind.into(),
                    saved,
                };
                known.insert(upstream.name.clone(), saved.clone());
                dialects.push(saved);
            } else if again {
                dialects.extend(known.get(&upstream.name).cloned());
            }
        }
        if again || !changes.is_empty() || !dialects.is_empty() {
            self.store.write(Batch { changes, dialects, at, clock: self.proxy.clock() });
        }
    }
}
