//! Stopping a task whose client was cut, with the credential that started it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::auth::CSRF;
use super::step::Guest;
use super::upid::{Stoppable, Upid};
use crate::dialect::lapsing::Lapsing;
use crate::dialect::{Context, Request, cancel};
use crate::engine::{Digest, Engine, OnExpiry, StepKey};

/// Proxmox answers within about 5 s, when it gives up on TERM and sends KILL.
const PATIENCE: Duration = Duration::from_secs(15);
const SEGMENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b':').remove(b'@').remove(b'-').remove(b'.').remove(b'_');

/// What it takes to stop one task. It is kept only where a cut would stop it.
pub struct Stop {
    stoppable: Stoppable,
    /// Taken by the first cut, so the stop is sent once and the credential is dropped.
    order: Mutex<Option<Order>>,
}

struct Order {
    path: String,
    credentials: Vec<(HeaderName, HeaderValue)>,
}

/// The guests with a stop under way. Their next mutation waits, or it would meet the task's lock.
#[derive(Default)]
pub struct Stops(Mutex<Lapsing<()>>);

/// Keeps its guest among the [`Stops`] until it is dropped.
struct Stopping {
    stops: Arc<Stops>,
    step: StepKey,
    guest: Option<Guest>,
}

impl Stop {
    pub fn prepare(
        upid: Upid<'_>,
        on_expiry: Option<OnExpiry>,
        request: &Request,
    ) -> Option<Box<Self>> {
        let stoppable =
            Some(upid.stoppable()).filter(|&stoppable| is_wanted(stoppable, on_expiry))?;
        let [node, task] =
            [upid.node, upid.text].map(|segment| utf8_percent_encode(segment, SEGMENT));
        let names = [AUTHORIZATION, COOKIE, CSRF];
        let credentials = request.head.headers.iter().filter(|(name, _)| names.contains(name));
        // Copied, because a clone would keep the connection's whole read buffer alive.
        let credentials = credentials
            .filter_map(|(name, value)| {
                Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
            })
            .collect();
        let order = Order { path: format!("/api2/json/nodes/{node}/tasks/{task}"), credentials };
        Some(Box::new(Self { stoppable, order: Mutex::new(Some(order)) }))
    }

    pub fn is_wanted(&self, on_expiry: Option<OnExpiry>) -> bool {
        is_wanted(self.stoppable, on_expiry)
    }

    /// The request that stops the task, the first time it is asked for.
    pub fn take(&self) -> Option<Request> {
        let Order { path, credentials } = self.order.lock().take()?;
        let mut request = http::Request::delete(path).body(Bytes::new()).ok()?;
        request.headers_mut().extend(credentials);
        Some(request.into())
    }
}

impl Stops {
    pub fn send(
        self: &Arc<Self>,
        request: Request,
        step: StepKey,
        guest: Option<Guest>,
        cx: &mut Context<'_>,
    ) {
        let until = cx.now + PATIENCE;
        if let Some(guest) = guest {
            self.0.lock().insert(key(guest), (), until, cx.now);
        }
        let stopping = Stopping { stops: self.clone(), step, guest };
        let purpose = format!("stop the task ({})", request.describe());
        cancel::send(request, purpose, until, move |engine| stopping.succeed(engine), cx);
    }

    pub fn is_stopping(&self, guest: Guest, now: Instant) -> bool {
        self.0.lock().get(key(guest), now).is_some()
    }
}

fn is_wanted(stoppable: Stoppable, on_expiry: Option<OnExpiry>) -> bool {
    match on_expiry {
        Some(OnExpiry::Cancel) => stoppable != Stoppable::Never,
        Some(OnExpiry::Leave) => false,
        Some(OnExpiry::ForceOff) | None => stoppable == Stoppable::ByDefault,
    }
}

/// Whoever sends the next mutation meets the same lock, so the caller is not part of this.
fn key(guest: Guest) -> Digest {
    Digest::PUBLIC.with(&[&guest.id.to_le_bytes()])
}

impl Stopping {
    fn succeed(&self, engine: &mut Engine) {
        engine.task_ended(self.step);
    }
}

impl Drop for Stopping {
    fn drop(&mut self) {
        if let Some(guest) = self.guest {
            self.stops.0.lock().remove(key(guest));
        }
    }
}
