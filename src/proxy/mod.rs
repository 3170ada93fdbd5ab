//! Does what dialects and the engine decide: listeners, the pipeline, the upstream client, retries,
//! redirects and tunnels. It names no API.

mod arrival;
mod body;
mod call;
mod connect;
mod connection;
mod conversation;
pub mod egress;
mod follow;
mod forward;
pub mod gateway;
mod headers;
mod lend;
mod listener;
mod pipeline;
mod pool;
mod redirect;
mod tunnel;
mod turn;
mod upstream;

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::connect::Connector;
pub use self::lend::Lender;
pub use self::listener::{Current, accept, serve};
pub use self::upstream::{Parts, Settings, Upstream};
use crate::clock::{Clock, now};
use crate::engine::{Budgets, Digest, Engine};
use crate::telemetry::Telemetry;

/// What every listener shares.
pub struct Proxy {
    engine: Mutex<Engine>,
    /// Wakes every waiting request, to look at its deadline again.
    stirred: Notify,
    /// The same as `shutdown`, which takes a lock to read.
    draining: AtomicBool,
    /// The key under which identities are hashed.
    secret: Digest,
    clock: Mutex<Clock>,
    pub telemetry: Telemetry,
    /// Connections, and mutations that have outlived theirs.
    pub tasks: TaskTracker,
    pub shutdown: CancellationToken,
}

impl Proxy {
    pub fn new(budgets: Budgets, secret: Digest, telemetry: Telemetry) -> Self {
        Self {
            engine: Mutex::new(Engine::new(budgets, fastrand::u64(..))),
            stirred: Notify::new(),
            draining: AtomicBool::new(false),
            secret,
            clock: Mutex::new(Clock::read()),
            telemetry,
            tasks: TaskTracker::new(),
            shutdown: CancellationToken::new(),
        }
    }

    /// Ends the operations that have gone quiet, and follows a wall clock that has been set.
    pub fn tick(&self) {
        let reading = Clock::read();
        let was_set = self.clock().was_set_by(reading);
        if was_set {
            *self.clock.lock() = reading;
        }
        let live = self.with_engine(|engine| {
            engine.tick(reading.instant());
            if was_set {
                engine.record_all();
            }
            engine.live_operations()
        });
        self.telemetry.live_operations(live);
    }

    /// Takes no new connection, and lets go of the requests that are being held.
    pub fn stop(&self) {
        self.draining.store(true, Ordering::Relaxed);
        self.shutdown.cancel();
        self.with_engine(Engine::stir);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }

    pub fn clock(&self) -> Clock {
        *self.clock.lock()
    }

    pub fn secret(&self) -> Digest {
        self.secret
    }

    /// The only way to change the engine, so that no event goes unreported.
    pub fn with_engine<T>(&self, action: impl FnOnce(&mut Engine) -> T) -> T {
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
}
