//! What it takes for an object of each kind to be done. A new kind is a new row.

use serde_json::Value;

use super::object::{Object, items};
use crate::engine::{Digest, Progress, Sighting, Work};

pub struct Row {
    group: &'static str,
    plural: &'static str,
    /// `None` for a kind that has no row.
    pub kind: Option<&'static str>,
    pub ending: Ending,
}

/// How a create or an update ends. A delete of any kind ends when the object is gone.
#[derive(Clone, Copy)]
pub enum Ending {
    /// When this says so. The `Work` says whether clients wait for that as a rule.
    Judged(fn(&Object) -> Sighting, Work),
    /// When the VM's instance is in the state that the VM asks for.
    Machine,
    /// Nobody here knows, so only an answer that the client has polled past is cut.
    Unknown,
    /// At once: the object has no state. No read of it is a wait, unless it is being deleted.
    Immediate,
    /// Clients' own housekeeping, which is never an operation, not even to delete it.
    Ignored,
}

const AWAITED: Work = Work::Awaited;
const RBAC: &str = "rbac.authorization.k8s.io";

#[rustfmt::skip]
static ROWS: &[Row] = &[
    Row::new("apps", "deployments", "Deployment", Ending::Judged(deployment, AWAITED)),
    Row::new("apps", "statefulsets", "StatefulSet", Ending::Judged(stateful_set, AWAITED)),
    Row::new("apps", "daemonsets", "DaemonSet", Ending::Judged(daemon_set, AWAITED)),
    Row::new("batch", "jobs", "Job", Ending::Judged(job, AWAITED)),
    Row::new("", "pods", "Pod", Ending::Judged(pod, AWAITED)),
    Row::new("", "persistentvolumeclaims", "PersistentVolumeClaim", Ending::Judged(claim, AWAITED)),
    Row::new("", "services", "Service", Ending::Judged(service, Work::Immediate)),
    Row::new("kubevirt.io", "virtualmachines", "VirtualMachine", Ending::Machine),
    Row::new("kubevirt.io", "virtualmachineinstances", "VirtualMachineInstance", Ending::Judged(instance, AWAITED)),
    Row::new("cdi.kubevirt.io", "datavolumes", "DataVolume", Ending::Judged(data_volume, AWAITED)),
    Row::new("harvesterhci.io", "virtualmachineimages", "VirtualMachineImage", Ending::Judged(image, AWAITED)),
    Row::new("", "namespaces", "Namespace", Ending::Immediate),
    Row::new("", "secrets", "Secret", Ending::Immediate),
    Row::new("", "configmaps", "ConfigMap", Ending::Immediate),
    Row::new("", "serviceaccounts", "ServiceAccount", Ending::Immediate),
    Row::new("", "endpoints", "Endpoints", Ending::Immediate),
    Row::new("networking.k8s.io", "networkpolicies", "NetworkPolicy", Ending::Immediate),
    Row::new("storage.k8s.io", "storageclasses", "StorageClass", Ending::Immediate),
    Row::new(RBAC, "roles", "Role", Ending::Immediate),
    Row::new(RBAC, "rolebindings", "RoleBinding", Ending::Immediate),
    Row::new(RBAC, "clusterroles", "ClusterRole", Ending::Immediate),
    Row::new(RBAC, "clusterrolebindings", "ClusterRoleBinding", Ending::Immediate),
    Row::new("coordination.k8s.io", "leases", "Lease", Ending::Ignored),
    Row::new("", "events", "Event", Ending::Ignored),
    Row::new("events.k8s.io", "events", "Event", Ending::Ignored),
];

pub fn row(group: &str, plural: &str) -> &'static Row {
    static REVIEW: Row = Row { group: "", plural: "", kind: None, ending: Ending::Ignored };
    static OTHER: Row = Row { group: "", plural: "", kind: None, ending: Ending::Unknown };
    let other = || if plural.ends_with("reviews") { &REVIEW } else { &OTHER };
    ROWS.iter().find(|row| row.plural == plural && row.group == group).unwrap_or_else(other)
}

impl Row {
    const fn new(
        group: &'static str,
        plural: &'static str,
        kind: &'static str,
        ending: Ending,
    ) -> Self {
        Self { group, plural, kind: Some(kind), ending }
    }

    /// Whether a create or an update of `object` is done.
    pub fn judge(&self, object: &Object) -> Sighting {
        match self.ending {
            // Of another kind, it is the metadata alone.
            Ending::Judged(judge, _) if self.kind == Some(&object.kind) => judge(object),
            Ending::Immediate | Ending::Ignored => done(),
            _ => perhaps(object, general_state(object)),
        }
    }
}

/// Why an object that is being deleted is still there.
pub fn terminating(object: &Object) -> Sighting {
    let own = object.metadata.finalizers.iter().flatten().map(String::as_str);
    // A Namespace keeps one more list.
    let finalizers: Vec<_> =
        own.chain(items(&object.spec["finalizers"]).filter_map(Value::as_str)).collect();
    let mut state = match finalizers.join(", ") {
        none if none.is_empty() => "terminating".to_owned(),
        list => format!("finalizers left: {list}"),
    };
    let remaining = ["NamespaceContentRemaining", "NamespaceFinalizersRemaining"].into_iter();
    for condition in
        remaining.filter(|name| object.is(name)).filter_map(|name| object.condition(name))
    {
        state += &format!(", {}", describe(condition));
    }
    Sighting::new(Progress::Unfinished, state)
}

/// The phase and the failing condition, which most kinds have.
pub fn general_state(object: &Object) -> String {
    let phase = object.status["phase"].as_str().or(object.status["printableStatus"].as_str());
    let parts: Vec<_> =
        phase.map(|phase| format!("phase {phase}")).into_iter().chain(failing(object)).collect();
    if parts.is_empty() { "unchanged".to_owned() } else { parts.join(", ") }
}

fn deployment(object: &Object) -> Sighting {
    let wanted = object.spec["replicas"].as_i64().unwrap_or(1);
    let (updated, available) = (object.count("updatedReplicas"), object.count("availableReplicas"));
    let old = object.count("replicas").saturating_sub(updated);
    let progressing = object.condition("Progressing");
    if is_observed(object)
        && progressing.is_some_and(|it| it["reason"] == "ProgressDeadlineExceeded")
    {
        return failed(object);
    }
    if is_observed(object) && updated >= wanted && old <= 0 && available >= updated {
        return done();
    }
    rolling_out(object, object.count("readyReplicas"), updated, wanted)
}

fn stateful_set(object: &Object) -> Sighting {
    let wanted = object.spec["replicas"].as_i64().unwrap_or(1);
    let (ready, updated) = (object.count("readyReplicas"), object.count("updatedReplicas"));
    let strategy = &object.spec["updateStrategy"];
    let to_update = match strategy["type"].as_str() {
        Some("OnDelete") => 0,
        _ => wanted.saturating_sub(strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0)),
    };
    let sighting = rolling_out(object, ready, updated, wanted);
    match is_observed(object) && ready >= wanted && updated >= to_update {
        true if ready == wanted => done(),
        // Enough for kubectl. Terraform and Helm wait for the others to go.
        true => perhaps(object, sighting.state.into()),
        false => sighting,
    }
}

fn daemon_set(object: &Object) -> Sighting {
    let (wanted, updated) =
        (object.count("desiredNumberScheduled"), object.count("updatedNumberScheduled"));
    let on_delete = object.spec["updateStrategy"]["type"] == "OnDelete";
    if is_observed(object)
        && (on_delete || updated >= wanted)
        && object.count("numberAvailable") >= wanted
    {
        return done();
    }
    let sighting = rolling_out(object, object.count("numberReady"), updated, wanted);
    // Terraform is content once the pods are scheduled.
    let scheduled = is_observed(object) && object.count("currentNumberScheduled") >= wanted;
    if scheduled { perhaps(object, sighting.state.into()) } else { sighting }
}

fn job(object: &Object) -> Sighting {
    if object.is("Complete") {
        return done();
    }
    if object.is("Failed") {
        return failed(object);
    }
    let [active, succeeded, failed] =
        ["active", "succeeded", "failed"].map(|field| object.count(field));
    unfinished(object, format!("{active} pods active, {succeeded} succeeded, {failed} failed"))
}

fn pod(object: &Object) -> Sighting {
    let containers =
        ["initContainerStatuses", "containerStatuses"].map(|list| items(&object.status[list]));
    let waiting = containers.into_iter().flatten().find_map(|container| {
        let reason = container["state"]["waiting"]["reason"].as_str()?;
        Some(format!(", container {} in {reason}", container["name"].as_str()?))
    });
    let state = general_state(object) + &waiting.unwrap_or_default();
    match object.phase() {
        "Succeeded" => done(),
        "Failed" => failed(object),
        "Running" if object.is("Ready") => done(),
        // Enough for Terraform, and not for Helm.
        "Running" => perhaps(object, state),
        _ => Sighting::new(Progress::Unfinished, state),
    }
}

fn claim(object: &Object) -> Sighting {
    by_phase(object, &["Bound"], &["Lost"])
}

fn service(object: &Object) -> Sighting {
    let addressed = items(&object.status["loadBalancer"]["ingress"]).next().is_some();
    if addressed || object.spec["type"] != "LoadBalancer" {
        return done();
    }
    unfinished(object, "the load balancer has no address".into())
}

fn instance(object: &Object) -> Sighting {
    let mut interfaces = items(&object.status["interfaces"]).peekable();
    let addressed = interfaces.peek().is_some() && interfaces.all(|it| it["ipAddress"].is_string());
    match object.phase() {
        "Running" if addressed => done(),
        // Harvester's provider waits on only under `wait_for_lease`. The status churns, so the
        // version would never show the same answer twice.
        "Running" => {
            Sighting::new(Progress::Perhaps(Digest::PUBLIC), "phase Running, no IP address")
        }
        // A VM replaces an instance that has failed, so that is not final either.
        _ => by_phase(object, &[], &[]),
    }
}

fn data_volume(object: &Object) -> Sighting {
    by_phase(object, &["Succeeded", "WaitForFirstConsumer", "PendingPopulation"], &["Failed"])
}

fn image(object: &Object) -> Sighting {
    let is_false = |name| object.condition(name).is_some_and(|it| it["status"] == "False");
    if object.is("Initialized") && object.is("Imported") {
        return done();
    }
    if object.is("RetryLimitExceeded") {
        return failed(object);
    }
    let sighting = unfinished(object, format!("{}% imported", object.count("progress")));
    // The provider shows such a failure, while Harvester goes on to try again.
    if is_false("Initialized") || is_false("Imported") {
        perhaps(object, sighting.state.into())
    } else {
        sighting
    }
}

fn by_phase(object: &Object, good: &[&str], bad: &[&str]) -> Sighting {
    match object.phase() {
        phase if good.contains(&phase) => done(),
        phase if bad.contains(&phase) => failed(object),
        phase => unfinished(object, format!("phase {phase}")),
    }
}

fn is_observed(object: &Object) -> bool {
    object.count("observedGeneration") >= object.metadata.generation
}

fn rolling_out(object: &Object, ready: i64, updated: i64, wanted: i64) -> Sighting {
    let unseen = if is_observed(object) { "" } else { ", no controller has seen the change" };
    unfinished(object, format!("{ready} of {wanted} replicas ready, {updated} updated{unseen}"))
}

fn done() -> Sighting {
    Sighting::new(Progress::Succeeded, "ready")
}

fn failed(object: &Object) -> Sighting {
    Sighting::new(Progress::Failed, general_state(object))
}

fn perhaps(object: &Object, state: String) -> Sighting {
    Sighting::new(Progress::Perhaps(object.version()), state)
}

fn unfinished(object: &Object, state: String) -> Sighting {
    let failing = failing(object).map(|condition| format!(", {condition}")).unwrap_or_default();
    Sighting::new(Progress::Unfinished, state + &failing)
}

/// A failure that holds, or else something good that does not.
fn failing(object: &Object) -> Option<String> {
    let is_failure = |condition: &Value| {
        let name = condition["type"].as_str().unwrap_or_default();
        ["Fail", "Exceeded", "Stalled", "Degraded", "Paused"].iter().any(|word| name.contains(word))
    };
    let holds = object.conditions().find(|it| is_failure(it) && it["status"] == "True");
    holds
        .or_else(|| object.conditions().find(|it| !is_failure(it) && it["status"] == "False"))
        .map(describe)
}

/// `Available=False (MinimumReplicasUnavailable: Deployment does not have minimum availability.)`
fn describe(condition: &Value) -> String {
    let text = |field: &str| condition[field].as_str().filter(|text| !text.is_empty());
    let why: Vec<_> = text("reason").into_iter().chain(text("message")).collect();
    let verdict = format!("{}={}", text("type").unwrap_or("?"), text("status").unwrap_or("?"));
    if why.is_empty() { verdict } else { format!("{verdict} ({})", why.join(": ")) }
}
