//! The requests of Harvester's Terraform provider, with the test as Harvester's controllers.
//!
//! Each scenario runs on the simulated apiserver and on a real one. Polls come faster than the
//! provider's 3 to 10 s.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::objects::{FINALIZER, IMAGE, Kind, PVC, SECRET, VM, VMI, held};
use super::{Api, cut, ok};
use crate::support::check::*;
use crate::support::client::Reply;
use crate::support::replay::poll;

pub const BUDGETS: &str = "default: 4s";
const BUDGET: Duration = secs(4);
/// How long the controllers take when they work.
const WORK: Duration = millis(700);
const USER_AGENT: &str = "terraform-provider-harvester/v0.0.0 (linux/amd64) kubernetes/$Format";
const RESTARTS: Kind = Kind { api_version: "subresources.kubevirt.io/v1", ..VM };

pub struct Harvester {
    provider: Api,
    controller: Api,
}

impl Harvester {
    /// `provider` goes through a proxy that has [`BUDGETS`].
    pub fn new(provider: Api, controller: Api) -> Self {
        Self { provider: provider.with("User-Agent", USER_AGENT), controller }
    }

    pub async fn a_vm_is_created_restarted_and_deleted_in_time(&self) {
        ok(self.provider.create_with(VM, "vm", held()).await);
        let (first, ()) = tokio::join!(self.await_running(&Value::Null), self.boot("Running"));
        let first = ok(first);
        // A change within 10 s of the last would be a further step of the create.
        sleep(secs(11)).await;

        self.update_and_restart().await;
        let (second, ()) = tokio::join!(self.await_running(&first), async {
            sleep(WORK).await;
            ok(self.controller.delete(VMI, "vm").await);
            self.boot("Running").await;
        });
        assert_ne!(ok(second)["metadata"]["uid"], first["metadata"]["uid"]);
        // A delete has a budget of its own however soon it comes.
        sleep(BUDGET).await;

        let (gone, ()) = tokio::join!(self.delete_vm(), async {
            self.controller.await_deletion_request(VM, "vm").await;
            ok(self.controller.delete(VMI, "vm").await);
            sleep(WORK).await;
            self.controller.remove_finalizers(VM, "vm").await;
        });
        assert_eq!(gone.status, 404, "{gone:?}");
    }

    pub async fn a_vm_that_is_never_scheduled_is_cut(&self) {
        let message = cut_after_one_budget(async {
            ok(self.provider.create(VM, "vm").await);
            tokio::join!(self.await_running(&Value::Null), self.boot("Scheduling")).0
        });
        assert_says(&message.await, &["create of", &self.named("vm"), "Scheduling"]);
        // The next plan's refresh.
        ok(self.provider.get(VM, "vm").await);
        ok(self.provider.get(VMI, "vm").await);
    }

    /// The provider's `wait_for_lease`.
    pub async fn a_running_vm_that_never_gets_an_address_is_cut(&self) {
        let message = cut_after_one_budget(async {
            ok(self.provider.create(VM, "vm").await);
            ok(self.controller.create(VMI, "vm").await);
            self.controller.set_status(VMI, "vm", json!({ "phase": "Running" })).await;
            self.await_instance(|vmi| vmi["status"]["interfaces"].is_array()).await
        });
        assert_says(&message.await, &["create of", &self.named("vm"), "no IP address"]);
    }

    /// The old instance is `Running` all along, which must not pass for the end of the restart.
    pub async fn a_restart_that_never_replaces_the_instance_is_cut(&self) {
        let old = self.running_vm().await;
        let message = cut_after_one_budget(async {
            self.update_and_restart().await;
            self.await_running(&old).await
        });
        assert_says(&message.await, &[&self.named("vm")]);
    }

    /// Between two instances there is a 404, which must not pass for a deletion.
    pub async fn a_restart_whose_new_instance_never_runs_is_cut(&self) {
        let old = self.running_vm().await;
        let message = cut_after_one_budget(async {
            self.update_and_restart().await;
            ok(self.controller.delete(VMI, "vm").await);
            tokio::join!(self.await_running(&old), self.boot("Scheduling")).0
        });
        assert_says(&message.await, &[&self.named("vm"), "Scheduling"]);
    }

    pub async fn a_vm_that_outlives_its_instance_is_cut_on_every_delete(&self) {
        self.running_vm().await;
        ok(self.controller.delete(VMI, "vm").await);
        for _ in 0..2 {
            let message = cut_after_one_budget(self.delete_vm()).await;
            assert_says(&message, &["delete of", &self.named("vm"), FINALIZER]);
        }
    }

    pub async fn an_image_import_ends_in_time_or_is_cut(&self) {
        let import = async |name, imported| {
            ok(self.provider.create(IMAGE, name).await);
            let conditions = json!([
                { "type": "Initialized", "status": "True" },
                { "type": "Imported", "status": imported, "reason": "Importing" },
            ]);
            let done = |image: &Value| image["status"]["conditions"][1]["status"] == "True";
            let controller = async {
                sleep(WORK).await;
                self.controller
                    .set_status(IMAGE, name, json!({ "conditions": conditions, "progress": 40 }))
                    .await;
            };
            tokio::join!(self.provider.poll(IMAGE, name, done), controller).0
        };
        ok(import("quick", "True").await);
        let message = cut_after_one_budget(import("slow", "Unknown")).await;
        assert_says(&message, &["create of", &self.named("slow"), "40% imported"]);
        ok(self.provider.get(IMAGE, "quick").await);
    }

    pub async fn a_volume_delete_ends_in_time_or_is_cut(&self) {
        let delete = async |name| {
            ok(self.provider.delete(PVC, name).await);
            self.provider.poll_to_error(PVC, name).await
        };
        for name in ["free", "attached"] {
            ok(self.provider.create_with(PVC, name, held()).await);
        }
        let (gone, ()) = tokio::join!(delete("free"), async {
            sleep(WORK).await;
            self.controller.remove_finalizers(PVC, "free").await;
        });
        assert_eq!(gone.status, 404, "{gone:?}");
        let message = cut_after_one_budget(delete("attached")).await;
        assert_says(&message, &["delete of", &self.named("attached"), FINALIZER]);
    }

    pub async fn a_cloud_init_secret_has_nothing_to_wait_for(&self) {
        let user_data = json!({ "stringData": { "userdata": "#cloud-config" } });
        let (created, elapsed) = timed(self.provider.create_with(SECRET, "init", user_data)).await;
        ok(created);
        assert_took(elapsed, secs(0));
        ok(self.provider.get(SECRET, "init").await);

        sleep(BUDGET + secs(1)).await;
        ok(self.provider.get(SECRET, "init").await);
        let (deleted, elapsed) = timed(self.provider.delete(SECRET, "init")).await;
        ok(deleted);
        assert_took(elapsed, secs(0));
        assert_eq!(self.provider.get(SECRET, "init").await.status, 404);
    }

    fn named(&self, name: &str) -> String {
        format!("{}/{name}", self.provider.namespace)
    }

    async fn update_and_restart(&self) {
        let mut vm = ok(self.provider.get(VM, "vm").await);
        vm["spec"]["template"] = json!({ "spec": { "domain": { "cpu": { "cores": 4 } } } });
        ok(self.provider.put(VM, "vm", &vm).await);
        ok(self.provider.get(VMI, "vm").await);
        ok(self.provider.put(RESTARTS, "vm/restart", &json!({})).await);
    }

    async fn delete_vm(&self) -> Reply {
        let mut vm = ok(self.provider.get(VM, "vm").await);
        vm["metadata"]["annotations"] =
            json!({ "harvesterhci.io/removedPersistentVolumeClaims": "" });
        ok(self.provider.put(VM, "vm", &vm).await);
        // The provider asks for foreground deletion, which needs a garbage collector.
        ok(self.provider.delete(VM, "vm").await);
        self.await_instance(|_| false).await
    }

    /// Waits for a running instance other than `old`.
    async fn await_running(&self, old: &Value) -> Reply {
        let is_new = |vmi: &Value| vmi["metadata"]["uid"] != old["metadata"]["uid"];
        self.await_instance(|vmi| vmi["status"]["phase"] == "Running" && is_new(vmi)).await
    }

    async fn await_instance(&self, done: impl Fn(&Value) -> bool) -> Reply {
        poll(async || {
            let vm = self.provider.get(VM, "vm").await;
            if vm.status != 200 {
                return Some(vm);
            }
            let vmi = self.provider.get(VMI, "vm").await;
            (![200, 404].contains(&vmi.status) || done(&vmi.json())).then_some(vmi)
        })
        .await
    }

    async fn boot(&self, phase: &str) {
        sleep(WORK).await;
        ok(self.controller.create(VMI, "vm").await);
        let interfaces = (phase == "Running").then(|| json!([{ "ipAddress": "192.0.2.7" }]));
        let status = json!({ "phase": phase, "interfaces": interfaces });
        self.controller.set_status(VMI, "vm", status).await;
    }

    /// Makes a VM behind the proxy's back, and returns its instance.
    async fn running_vm(&self) -> Value {
        ok(self.controller.create_with(VM, "vm", held()).await);
        self.boot("Running").await;
        let status = json!({ "ready": true, "printableStatus": "Running" });
        self.controller.set_status(VM, "vm", status).await;
        ok(self.controller.get(VMI, "vm").await)
    }
}

async fn cut_after_one_budget(change: impl Future<Output = Reply>) -> String {
    let (reply, elapsed) = timed(change).await;
    let message = cut(&reply);
    assert_says(&message, &["4s budget"]);
    assert_took(elapsed, BUDGET);
    message
}

/// Makes a test of each scenario. `$start` gives a [`Harvester`] and whatever must outlive it.
#[macro_export]
macro_rules! harvester_tests {
    ($start:ident) => {
        $crate::harvester_tests!($start:
            a_vm_is_created_restarted_and_deleted_in_time
            a_vm_that_is_never_scheduled_is_cut
            a_running_vm_that_never_gets_an_address_is_cut
            a_restart_that_never_replaces_the_instance_is_cut
            a_restart_whose_new_instance_never_runs_is_cut
            a_vm_that_outlives_its_instance_is_cut_on_every_delete
            an_image_import_ends_in_time_or_is_cut
            a_volume_delete_ends_in_time_or_is_cut
            a_cloud_init_secret_has_nothing_to_wait_for
        );
    };
    ($start:ident: $($scenario:ident)*) => {$(
        #[tokio::test]
        async fn $scenario() {
            let (harvester, _running) = $start().await;
            harvester.$scenario().await;
        }
    )*};
}
