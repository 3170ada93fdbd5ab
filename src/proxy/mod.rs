//! Does what dialects and the engine decide: listeners, the pipeline, the upstream client, retries,
//! redirects and tunnels. It names no API.

mod body;
mod call;
mod connect;
mod follow;
mod forward;
mod headers;
mod lend;
mod listener;
mod pipeline;
mod pool;
mod redirect;
mod tunnel;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use http::HeaderName;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::connect::Connector;
pub use self::lend::Lender;
pub use self::listener::{accept, serve};
use self::pool::Pool;
use crate::config::Origin;
use crate::dialect::{Dialect, Options, Profile};
use crate::engine::{Budgets, Digest, Engine};
use crate::telemetry::Telemetry;

/// The longest pause between two rounds of housekeeping.
const HOUSEKEEPING: Duration = Duration::from_secs(1);

/// What every listener shares.
pub struct Proxy {
    engine: Mutex<Engine>,
    /// Wakes every waiting request, to look at its deadline again.
    stirred: Notify,
    /// The same as `shutdown`, which takes a lock to read.
    draining: AtomicBool,
    /// The key under which identities are hashed.
    secret: Digest,
    id_headers: Vec<HeaderName>,
    /// One moment on both clocks, so that a deadline reads the same in every header.
    epoch: Mutex<(Instant, SystemTime)>,
    pub telemetry: Telemetry,
    /// Connections, and mutations that have outlived theirs.
    pub tasks: TaskTracker,
    pub shutdown: CancellationToken,
}

/// One API behind the proxy.
pub struct Upstream {
    proxy: Arc<Proxy>,
    name: Arc<str>,
    profile: &'static Profile,
    dialect: Arc<dyn Dialect>,
    options: Options,
    origin: Origin,
    pool: Arc<Pool>,
    lender: Option<Lender>,
}

impl Proxy {
    pub fn new(
        budgets: Budgets,
        id_headers: Vec<HeaderName>,
        secret: Digest,
        telemetry: Telemetry,
    ) -> Self {
        Self {
            engine: Mutex::new(Engine::new(budgets, fastrand::u64(..))),
            stirred: Notify::new(),
            draining: AtomicBool::new(false),
            secret,
            id_headers,
            epoch: Mutex::new((now(), SystemTime::now())),
            telemetry,
            tasks: TaskTracker::new(),
            shutdown: CancellationToken::new(),
        }
    }

    /// Ends the operations that have gone quiet and closes idle connections, until shutdown.
    pub async fn keep_house(&self, upstreams: &[Arc<Upstream>]) {
        loop {
            let (next, live) =
                self.with_engine(|engine| (engine.tick(now()), engine.live_operations()));
            self.telemetry.live_operations(live);
            upstreams.iter().for_each(|upstream| upstream.reap());
            self.follow_wall_clock();
            let soon = now() + HOUSEKEEPING;
            tokio::select! {
                () = tokio::time::sleep_until(next.map_or(soon, |next| next.min(soon)).into()) => {}
                () = self.shutdown.cancelled() => return,
            }
        }
    }

    /// Takes no new connection, and lets go of the requests that are being held.
    pub fn stop(&self) {
        self.draining.store(true, Ordering::Relaxed);
        self.shutdown.cancel();
        self.with_engine(Engine::stir);
    }

    fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }

    /// The only way to the engine, so that no event goes unreported.
    fn with_engine<T>(&self, action: impl FnOnce(&mut Engine) -> T) -> T {
        let mut engine = self.engine.lock();
        let result = action(&mut engine);
        let events = engine.take_events();
        if engine.take_stirred() {
            self.stirred.notify_waiters();
        }
        drop(engine);
        events.iter().for_each(|event| self.telemetry.event(event));
        result
    }

    fn wall_time(&self, instant: Instant) -> SystemTime {
        let (epoch, wall) = *self.epoch.lock();
        wall + instant.saturating_duration_since(epoch) - epoch.saturating_duration_since(instant)
    }

    /// Deadlines run on the monotonic clock. Only how they are shown follows a clock that is set.
    fn follow_wall_clock(&self) {
        let (now, wall) = (now(), SystemTime::now());
        let drift =
            wall.duration_since(self.wall_time(now)).unwrap_or_else(|behind| behind.duration());
        if drift > Duration::from_secs(1) {
            *self.epoch.lock() = (now, wall);
        }
    }
}

impl Upstream {
    pub fn new(
        proxy: Arc<Proxy>,
        name: Arc<str>,
        (profile, dialect): (&'static Profile, Arc<dyn Dialect>),
        options: Options,
        connector: Connector,
        lender: Option<Lender>,
    ) -> Self {
        let origin = connector.origin().clone();
        Self {
            proxy,
            name,
            profile,
            dialect,
            options,
            origin,
            lender,
            pool: Arc::new(Pool::new(connector)),
        }
    }

    fn reap(&self) {
        let lent = self.lender.as_ref().and_then(Lender::pool);
        lent.iter().chain([&self.pool]).for_each(|pool| pool.reap(self.profile.idle_for_reads));
    }

    /// Connects once, so that a wrong address or certificate is reported before the first job fails.
    pub async fn probe(&self) {
        if let Err(fault) = self.pool.take(Duration::ZERO).await {
            tracing::warn!(upstream = &*self.name, error = %fault, "upstream cannot be used");
        }
    }
}

/// Tokio's clock, which tests can pause.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
