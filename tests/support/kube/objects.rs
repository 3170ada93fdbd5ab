//! The kinds that the tests use, and the least of each that a real apiserver accepts.

use serde_json::{Value, json};

pub const FINALIZER: &str = "example.com/hold";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

const fn kind(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { api_version, name, plural }
}

pub const CONFIG_MAP: Kind = kind("v1", "ConfigMap", "configmaps");
pub const NAMESPACE: Kind = kind("v1", "Namespace", "namespaces");
pub const POD: Kind = kind("v1", "Pod", "pods");
pub const PVC: Kind = kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const SECRET: Kind = kind("v1", "Secret", "secrets");
pub const SERVICE: Kind = kind("v1", "Service", "services");
pub const DAEMON_SET: Kind = kind("apps/v1", "DaemonSet", "daemonsets");
pub const DEPLOYMENT: Kind = kind("apps/v1", "Deployment", "deployments");
pub const REPLICA_SET: Kind = kind("apps/v1", "ReplicaSet", "replicasets");
pub const STATEFUL_SET: Kind = kind("apps/v1", "StatefulSet", "statefulsets");
pub const JOB: Kind = kind("batch/v1", "Job", "jobs");
pub const LEASE: Kind = kind("coordination.k8s.io/v1", "Lease", "leases");
pub const CRD: Kind =
    kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const VM: Kind = kind("kubevirt.io/v1", "VirtualMachine", "virtualmachines");
pub const VMI: Kind = kind("kubevirt.io/v1", "VirtualMachineInstance", "virtualmachineinstances");
pub const IMAGE: Kind =
    kind("harvesterhci.io/v1beta1", "VirtualMachineImage", "virtualmachineimages");
/// A custom resource whose final state no proxy can know.
pub const WIDGET: Kind = kind("example.com/v1", "Widget", "widgets");

impl Kind {
    pub fn object(self, name: &str, changes: Value) -> Value {
        let mut object = json!({
            "apiVersion": self.api_version, "kind": self.name, "metadata": { "name": name },
        });
        merge(&mut object, json!({ "spec": self.spec(name) }));
        merge(&mut object, changes);
        object
    }

    fn spec(self, name: &str) -> Value {
        let pod = json!({ "containers": [{ "name": "main", "image": "app" }] });
        let labels = json!({ "app": name });
        match self {
            POD => pod,
            DEPLOYMENT | STATEFUL_SET => json!({
                "replicas": 1,
                "selector": { "matchLabels": labels },
                "template": { "metadata": { "labels": labels }, "spec": pod },
            }),
            PVC => json!({
                "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } },
            }),
            SERVICE => json!({ "type": "LoadBalancer", "ports": [{ "port": 80 }] }),
            VM => json!({ "runStrategy": "RerunOnFailure" }),
            IMAGE => json!({ "sourceType": "download", "displayName": name }),
            _ => Value::Null,
        }
    }
}

/// The change that keeps an object from being deleted.
pub fn held() -> Value {
    json!({ "metadata": { "finalizers": [FINALIZER] } })
}

/// A JSON merge patch (RFC 7386).
pub fn merge(target: &mut Value, patch: Value) {
    let Value::Object(patch) = patch else { return *target = patch };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in patch {
        match value {
            Value::Null => drop(target.as_object_mut().unwrap().remove(&key)),
            value => merge(&mut target[key], value),
        }
    }
}
