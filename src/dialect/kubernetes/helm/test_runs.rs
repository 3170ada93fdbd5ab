//! `helm test` opens no release, and its watches look like those of one that is under way.

use parking_lot::Mutex;

use super::super::PROFILE;
use super::super::address::Address;
use crate::dialect::Context;
use crate::dialect::lapsing::Lapsing;
use crate::engine::Digest;

/// The namespaces in which a caller has just begun a test.
#[derive(Default)]
pub struct TestRuns(Mutex<Lapsing<()>>);

impl TestRuns {
    /// Before each test, Helm rewrites the record of a release that is already deployed.
    pub fn begin(&self, address: &Address<'_>, cx: &Context<'_>) {
        self.0.lock().insert(key(address, cx), (), cx.now + PROFILE.silence, cx.now);
    }

    /// Whether a read may be a test's wait.
    pub fn may_await(&self, address: &Address<'_>, cx: &Context<'_>) -> bool {
        matches!(address.plural, "pods" | "jobs")
            && self.0.lock().get(key(address, cx), cx.now).is_some()
    }
}

fn key(address: &Address<'_>, cx: &Context<'_>) -> Digest {
    let place = [address.cluster, address.namespace].map(|it| it.unwrap_or("").as_bytes());
    cx.visit.scope().caller().with(&place)
}
