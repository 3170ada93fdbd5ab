//! A leader's lease renewals, which no budget may end.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::time::sleep;

use super::objects::LEASE;
use super::{Api, ok};
use crate::support::check::millis;

/// Reads and rewrites one Lease for `how_long`, and fails the test at the first refusal.
pub async fn renew_a_lease(api: &Api, how_long: Duration) {
    ok(api.create_with(LEASE, "leader", json!({ "spec": { "holderIdentity": "me" } })).await);
    let start = Instant::now();
    for renewal in 1.. {
        let mut lease = ok(api.get(LEASE, "leader").await);
        lease["spec"]["leaseTransitions"] = renewal.into();
        assert_eq!(ok(api.put(LEASE, "leader", &lease).await)["spec"], lease["spec"]);
        if start.elapsed() > how_long {
            break;
        }
        sleep(millis(250)).await;
    }
}
