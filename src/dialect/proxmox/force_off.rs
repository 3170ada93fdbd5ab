//! `on_expiry: force_off`: Proxmox itself powers off a guest that will not shut down in time.

use std::time::Duration;

use super::params;
use crate::dialect::{Context, Request};
use crate::engine::{Begun, OnExpiry};

/// What Proxmox waits when a shutdown names no `timeout`.
const DEFAULT_TIMEOUT: u64 = 60;
/// After `timeout`, Proxmox sends TERM and waits up to 10 s before KILL.
const POWER_OFF_MARGIN: Duration = Duration::from_secs(15);

/// Only where the client has asked for a hard stop as its last resort. The proxy never adds one.
pub fn applies(begun: Begun, request: &Request) -> bool {
    begun.remedy.on_expiry == Some(OnExpiry::ForceOff) && params::is_set(request, "forceStop")
}

/// The shutdown with a `timeout` that ends within the budget, unless its own already does.
pub fn shorten(begun: Begun, cx: &Context<'_>) -> Option<Request> {
    let left = cx.engine.limit(begun.step, cx.now)?.deadline.saturating_duration_since(cx.now);
    // A healthy guest must not lose power because earlier steps have used the operation's time.
    let time = left.max(begun.whole_budget.duration()? / 2);
    let timeout = (time - POWER_OFF_MARGIN.min(time / 2)).as_secs().max(1);
    let asked = params::get(cx.request, "timeout")
        .map_or(Some(DEFAULT_TIMEOUT), |text| text.parse().ok())?;
    (timeout < asked).then(|| params::with(cx.request, "timeout", timeout))?
}
