//! Harvester's provider, replayed on custom resources of the real apiserver.

use serde_json::json;

use super::cluster::Cluster;
use crate::support::check::{eventually, secs, timed};
use crate::support::kube::harvester::{BUDGETS, Harvester};
use crate::support::kube::message::{Listener, Request};
use crate::support::kube::objects::{CRD, IMAGE, Kind, VM, VMI};
use crate::support::kube::{Api, UPSTREAM, hop};
use crate::support::proxy::Proxy;

crate::harvester_tests!(start);

async fn start() -> (Harvester, (Proxy, Listener)) {
    let cluster = Cluster::shared().await;
    let controller = cluster.new_namespace().await;
    for kind in [VM, VMI, IMAGE] {
        define(&controller, kind).await;
    }
    let front = hop::start(&cluster.pki, cluster.client(), accept_restarts);
    let proxy = Proxy::start(&format!(
        "budgets: {{ {BUDGETS} }}
upstreams:
  {UPSTREAM}: {{ kind: kubernetes, listen: '127.0.0.1:0', url: '{}', ca_file: '{}' }}",
        front.url(),
        cluster.pki.file("ca.crt").display()
    ))
    .await;
    let provider = Api::new(proxy.client(UPSTREAM), &controller.namespace).bearing(&cluster.token);
    (Harvester::new(provider, controller), (proxy, front))
}

/// `restart` belongs to KubeVirt's aggregated API, which a custom resource cannot provide.
fn accept_restarts(request: &mut Request) -> Option<&'static str> {
    let accepted = "HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
    request.path().ends_with("/restart").then_some(accepted)
}

async fn define(api: &Api, kind: Kind) {
    let (group, version) = kind.api_version.split_once('/').unwrap();
    let spec = json!({
        "group": group,
        "scope": "Namespaced",
        "names": { "kind": kind.name, "plural": kind.plural },
        "versions": [{
            "name": version, "served": true, "storage": true,
            "subresources": { "status": {} },
            "schema": {
                "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true },
            },
        }],
    });
    let name = format!("{}.{group}", kind.plural);
    let reply = api.create_with(CRD, &name, json!({ "spec": spec })).await;
    assert!([201, 409].contains(&reply.status), "{reply:?}");
    // The apiserver delays creates of a kind that it has only just begun to serve, by 2 s.
    let (probe, object) = (api.collection(kind) + "?dryRun=All", kind.object("probe", json!({})));
    eventually("the kind is served promptly", async || {
        let (reply, elapsed) = timed(api.client.post(&probe, &object.to_string())).await;
        reply.status == 201 && elapsed < secs(2)
    })
    .await;
}
