//! Harvester's provider, replayed.

use crate::rig::Rig;
use crate::support::kube::harvester::{BUDGETS, Harvester};

crate::harvester_tests!(start);

async fn start() -> (Harvester, Rig) {
    let rig = Rig::start(BUDGETS).await;
    (Harvester::new(rig.user(), rig.controller.clone()), rig)
}

#[tokio::test]
async fn a_restart_is_cut_behind_rancher_too() {
    let rig = Rig::start(BUDGETS).await;
    let [provider, controller] =
        [rig.user(), rig.controller.clone()].map(|it| it.behind_rancher("c-1"));
    Harvester::new(provider, controller).a_restart_that_never_replaces_the_instance_is_cut().await;
}
