//! Proxmox's clients, set up with nothing but credentials and the variables that `serve` prints.

mod ansible;
mod packer;
mod proxmoxer;

use std::time::Duration;

use crate::support::check::{SLACK, millis};
use crate::support::pve::Route;
use crate::support::rig::Rig;

/// Checks, by Proxmox's clock, that each shutdown was stopped one budget after it began. A
/// program's own running time would include its start-up.
async fn assert_shutdowns_stopped_after(rig: &Rig, runs: usize, budget: Duration) {
    rig.await_stopped_tasks(runs).await;
    let (shutdowns, stops) =
        (rig.pve.received(Route::SHUTDOWN), rig.pve.received(Route::TASK_STOP));
    assert_eq!((shutdowns.len(), stops.len()), (runs, runs));
    for (shutdown, stop) in shutdowns.iter().zip(stops) {
        // The proxy's clock started a moment before Proxmox saw the request.
        let expected = budget - millis(500)..budget + SLACK;
        let elapsed = stop.at - shutdown.at;
        assert!(expected.contains(&elapsed), "stopped after {elapsed:?}");
    }
}
