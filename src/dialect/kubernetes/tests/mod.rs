//! The dialect on passed-in time, with the test in the part of the apiserver.

mod helm;
mod late;

use std::time::Duration;

use bytes::Bytes;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::address::{Address, Form};
use super::events::Events;
use super::object::Object;
use super::{PROFILE, client, kinds, protobuf, status};
use crate::dialect::properties::seeded;
use crate::dialect::testing::{Bench, Open, reply, request};
use crate::dialect::{Cause, Failure, Fault, Next, Reply, Request};
use crate::engine::{ConnectionId, OperationId, Progress};

const TERRAFORM: &str = "HashiCorp/1.0 Terraform/1.15.5";
const HELM: &str = "Helm/4.2.0";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/prod/deployments";
const SECRETS: &str = "/api/v1/namespaces/prod/secrets";

fn from(agent: &str, method: &str, target: &str, body: &Value) -> Request {
    request(
        method,
        target,
        &[("authorization", "Bearer t"), ("user-agent", agent)],
        &body.to_string(),
    )
}

fn get(agent: &str, target: &str) -> Request {
    from(agent, "GET", target, &Value::Null)
}

fn answer(status: u16, body: &Value) -> Reply {
    let mut reply = reply(status, body.to_string());
    reply.head.headers.insert("content-type", "application/json".parse().unwrap());
    reply
}

fn deployment(ready: u32) -> Value {
    json!({
        "kind": "Deployment",
        "metadata": { "name": "web", "uid": "u1", "generation": 1, "resourceVersion": ready.to_string() },
        "spec": { "replicas": 2 },
        "status": { "observedGeneration": 1, "replicas": 2, "updatedReplicas": 2, "readyReplicas": ready, "availableReplicas": ready },
    })
}

/// Polls every 10 s, and returns after how long the client is cut and with what.
fn poll_until_cut(bench: &mut Bench, poll: &Request, object: &Value) -> Option<(u64, String)> {
    (0..=60).find_map(|round| {
        bench.sleep(if round == 0 { 0 } else { 10 });
        Some((round * 10, bench.call(poll.clone(), &answer(200, object))?))
    })
}

fn record(bench: &mut Bench, method: &str, name: &str, status: &str) -> Option<String> {
    let name = format!("sh.helm.release.v1.{name}");
    let secret =
        json!({ "metadata": { "name": name, "labels": { "owner": "helm", "status": status } } });
    let target = if method == "POST" { SECRETS.to_owned() } else { format!("{SECRETS}/{name}") };
    bench.call(from(HELM, method, &target, &secret), &answer(200, &secret))
}

fn watch(bench: &mut Bench, request: Request) -> Open {
    let (mut open, _) = bench.open(request);
    assert!(matches!(bench.answer(&mut open, &answer(200, &Value::Null)), Next::Follow));
    open
}

fn seconds_left(bench: &mut Bench, open: &mut Open) -> Option<u64> {
    bench.tell(open, |watch, cx| Some((watch.wake_at(cx)? - cx.now).as_secs()))
}

#[test]
fn an_address_is_the_same_in_every_form_and_version() {
    for (target, key, form) in [
        (
            "/apis/apps/v1beta1/namespaces/a/deployments/b/scale",
            "deployments.apps/a/b",
            Form::Object,
        ),
        ("/api/v1/watch/namespaces/a/pods/b", "pods/a/b", Form::Watch),
        (
            "/api/v1/namespaces/a/pods?fieldSelector=x%3D1,metadata.name%3Db&watch=True",
            "pods/a/b",
            Form::Watch,
        ),
        (
            "/api/v1/namespaces/a/pods?watch=false&fieldSelector=metadata.name==b",
            "pods/a/b",
            Form::List,
        ),
        ("/api/v1/namespaces/a/status", "namespaces/a", Form::Object),
        ("/k8s/clusters/c-1/api/v1/nodes/a%3Ab", "nodes/a:b@c-1", Form::Object),
        (
            "/apis/subresources.kubevirt.io/v1/namespaces/a/virtualmachines/b/restart",
            "virtualmachines.kubevirt.io/a/b",
            Form::Object,
        ),
    ] {
        let request = get("", target);
        let address = Address::of(&request).unwrap();
        assert_eq!((&*address.key(address.name.as_ref().unwrap()), address.form), (key, form));
    }
    for target in ["/", "/api/v1", "/apis/apps/v1", "/v1/harvester/x", "/k8s/clusters/c-1/version"]
    {
        assert_eq!(Address::of(&get("", target)), None, "{target}");
    }
}

#[test]
fn each_kind_ends_in_its_own_way() {
    let holds = |name| json!({ "conditions": [{ "type": name, "status": "True" }] });
    let two = json!({ "replicas": 2 });
    let balanced = json!({ "type": "LoadBalancer" });
    let stalled =
        json!([{ "type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded" }]);
    let imported = json!([{ "type": "Initialized", "status": "True" }, { "type": "Imported", "status": "True" }]);
    let pulling =
        json!([{ "name": "app", "state": { "waiting": { "reason": "ImagePullBackOff" } } }]);
    let none = Value::Null;
    #[rustfmt::skip]
    let cases = [
        ("apps", "deployments", &two, json!({ "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2 }), "done"),
        ("apps", "deployments", &two, json!({ "replicas": 3, "updatedReplicas": 2, "availableReplicas": 2, "readyReplicas": 2 }), "2 of 2 replicas ready"),
        ("apps", "deployments", &two, json!({ "observedGeneration": -1, "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2 }), "no controller"),
        ("apps", "deployments", &two, json!({ "conditions": stalled }), "failed"),
        ("apps", "statefulsets", &two, json!({ "readyReplicas": 2, "updatedReplicas": 1 }), "1 updated"),
        ("apps", "statefulsets", &json!({ "replicas": 2, "updateStrategy": { "rollingUpdate": { "partition": 1 } } }), json!({ "readyReplicas": 2, "updatedReplicas": 1 }), "done"),
        ("apps", "statefulsets", &two, json!({ "readyReplicas": 3, "updatedReplicas": 3 }), "perhaps"),
        ("apps", "deployments", &two, json!({ "replicas": 2, "updatedReplicas": i64::MIN }), "0 of 2"),
        ("apps", "statefulsets", &json!({ "updateStrategy": { "rollingUpdate": { "partition": i64::MIN } } }), json!({}), "0 of 1"),
        ("apps", "daemonsets", &none, json!({ "desiredNumberScheduled": 3, "numberReady": 1 }), "1 of 3"),
        ("apps", "daemonsets", &none, json!({ "desiredNumberScheduled": 3, "currentNumberScheduled": 3 }), "perhaps"),
        ("apps", "daemonsets", &none, json!({ "desiredNumberScheduled": 1, "updatedNumberScheduled": 1, "numberAvailable": 1 }), "done"),
        ("batch", "jobs", &none, holds("Complete"), "done"),
        ("batch", "jobs", &none, holds("Failed"), "failed"),
        ("batch", "jobs", &none, json!({ "active": 1 }), "1 pods active"),
        ("", "pods", &none, json!({ "phase": "Pending", "containerStatuses": pulling }), "container app in ImagePullBackOff"),
        ("", "pods", &none, json!({ "phase": "Running" }), "perhaps"),
        ("", "pods", &none, json!({ "phase": "Succeeded" }), "done"),
        ("", "persistentvolumeclaims", &none, json!({ "phase": "Pending" }), "phase Pending"),
        ("", "persistentvolumeclaims", &none, json!({ "phase": "Bound" }), "done"),
        ("", "services", &json!({ "type": "ClusterIP" }), json!({}), "done"),
        ("", "services", &balanced, json!({}), "no address"),
        ("", "services", &balanced, json!({ "loadBalancer": { "ingress": [{ "ip": "192.0.2.1" }] } }), "done"),
        ("harvesterhci.io", "virtualmachineimages", &none, json!({ "progress": 40 }), "40% imported"),
        ("harvesterhci.io", "virtualmachineimages", &none, json!({ "conditions": imported }), "done"),
        ("cdi.kubevirt.io", "datavolumes", &none, json!({ "phase": "ImportInProgress" }), "phase ImportInProgress"),
        ("", "secrets", &none, json!(null), "done"),
        ("example.com", "widgets", &none, holds("Ready"), "perhaps"),
    ];
    for (group, plural, spec, status, expected) in cases {
        let row = kinds::row(group, plural);
        let object = Object {
            kind: row.kind.unwrap_or("Widget").into(),
            spec: spec.clone(),
            status,
            ..Object::default()
        };
        let sighting = row.judge(&object);
        let found = match sighting.progress {
            Progress::Succeeded => "done",
            Progress::Failed => "failed",
            Progress::Perhaps(_) => "perhaps",
            _ => &sighting.state,
        };
        assert!(found.contains(expected), "{object:?}: {found}");
    }
}

#[test]
fn a_stuck_rollout_is_cut_once_and_only_for_the_program_that_began_it() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
    let web = format!("{DEPLOYMENTS}/web");
    bench.call(from(TERRAFORM, "POST", DEPLOYMENTS, &deployment(0)), &answer(201, &deployment(0)));
    for _ in 0..6 {
        assert_eq!(bench.call(get(TERRAFORM, &web), &answer(200, &deployment(1))), None);
        bench.sleep(10);
    }
    assert_eq!(bench.call(get("monitor", &web), &answer(200, &deployment(1))), None);
    let message = bench.call(get(TERRAFORM, &web), &answer(200, &deployment(1))).unwrap();
    assert!(message.starts_with(
        "deadlined: create of Deployment prod/web exceeded its 1m budget (budgets.default, for the whole \
         operation); last state: 1 of 2 replicas ready, 2 updated; operation "
    ));
    assert_eq!(poll_until_cut(&mut bench, &get(TERRAFORM, &web), &deployment(1)), None);
}

/// An apply that polls on one connection, and is ended 4 s before its deadline.
fn interrupted_apply(collection: &str) -> (Bench, Request) {
    let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
    let poll = get(TERRAFORM, &format!("{collection}/web"));
    bench.call(from(TERRAFORM, "POST", collection, &deployment(0)), &answer(201, &deployment(0)));
    for _ in 0..7 {
        bench.sleep(8);
        assert_eq!(bench.call(poll.clone(), &answer(200, &deployment(0))), None);
    }
    (bench, poll)
}

#[test]
fn a_plan_and_an_apply_just_after_an_interrupted_apply_are_not_cut() {
    for collection in [DEPLOYMENTS, "/apis/example.com/v1/namespaces/prod/widgets"] {
        let (mut bench, refresh) = interrupted_apply(collection);
        for connection in [1, 1, 2, 2, 3, 3] {
            bench.sleep(if bench.connection == ConnectionId(connection) { 0 } else { 20 });
            bench.connection = ConnectionId(connection);
            assert_eq!(bench.call(refresh.clone(), &answer(200, &deployment(0))), None);
        }
    }
}

#[test]
fn a_client_that_changes_its_connection_is_still_cut() {
    for (connections, polls) in [([1; 4], 2), ([1, 2, 3, 4], 4)] {
        let (mut bench, poll) = interrupted_apply(DEPLOYMENTS);
        let cut = connections.into_iter().position(|connection| {
            bench.sleep(10);
            bench.connection = ConnectionId(connection);
            bench.call(poll.clone(), &answer(200, &deployment(0))).is_some()
        });
        assert_eq!(cut, Some(polls - 1));
    }
}

#[test]
fn a_write_through_a_services_proxy_has_no_budget_and_is_honest_about_its_outcome() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
    let target = "/api/v1/namespaces/prod/services/reports/proxy/build";
    let (mut open, _) = bench.open(from(TERRAFORM, "POST", target, &json!({})));
    open.mark_sent(bench.now);
    assert_eq!(seconds_left(&mut bench, &mut open), None);
    let next = bench.tell(&mut open, |exchange, cx| exchange.fault(Fault::unanswered(), cx));
    assert!(bench.close(open, next).unwrap().contains("outcome is unknown"));
}

#[test]
fn a_generated_name_gets_the_rule_for_that_name() {
    let mut bench = Bench::new(
        &PROFILE,
        "{ default: 1m, rules: [{ match: { resource: '*/prod/web' }, budget: 2m }] }",
    );
    let asked = json!({ "metadata": { "generateName": "w" } });
    bench.call(from(TERRAFORM, "POST", DEPLOYMENTS, &asked), &answer(201, &deployment(0)));
    let poll = get(TERRAFORM, &format!("{DEPLOYMENTS}/web"));
    assert_eq!(poll_until_cut(&mut bench, &poll, &deployment(0)).unwrap().0, 120);
}

#[test]
fn only_a_real_change_of_an_object_with_state_is_ever_cut() {
    let manifest = "terraform-provider-kubernetes_v3.1.0/v0.0.0";
    let widgets = "/apis/example.com/v1/namespaces/prod/widgets";
    for (agent, collection, query, status, cut) in [
        (TERRAFORM, DEPLOYMENTS, "", 200, true),
        (TERRAFORM, widgets, "", 201, true),
        (manifest, DEPLOYMENTS, "", 200, true),
        (manifest, DEPLOYMENTS, "", 201, false),
        (TERRAFORM, DEPLOYMENTS, "?dryRun=All", 200, false),
        (TERRAFORM, DEPLOYMENTS, "/status", 200, false),
        (TERRAFORM, DEPLOYMENTS, "", 409, false),
        (TERRAFORM, SECRETS, "", 201, false),
        (TERRAFORM, "/apis/coordination.k8s.io/v1/namespaces/prod/leases", "", 200, false),
    ] {
        let (mut bench, target) =
            (Bench::new(&PROFILE, "{ default: 1m }"), format!("{collection}/web"));
        bench.call(
            from(agent, "PATCH", &format!("{target}{query}"), &json!({})),
            &answer(status, &deployment(0)),
        );
        let found = poll_until_cut(&mut bench, &get(agent, &target), &deployment(0));
        assert_eq!(found.is_some(), cut, "{agent} {target}{query} {status}");
    }
}

#[test]
fn a_restart_is_over_only_when_a_new_instance_runs() {
    let base = "kubevirt.io/v1/namespaces/prod";
    let vm = json!({ "kind": "VirtualMachine", "metadata": { "name": "a", "uid": "vm" }, "spec": { "runStrategy": "RerunOnFailure" } });
    let instance = |uid| {
        let status = json!({ "phase": "Running", "interfaces": [{ "ipAddress": "192.0.2.1" }] });
        json!({ "kind": "VirtualMachineInstance", "metadata": { "name": "a", "uid": uid }, "status": status })
    };
    let poll = get(TERRAFORM, &format!("/apis/{base}/virtualmachineinstances/a"));
    for (looks, uid, expected) in
        [(true, "new", None), (true, "old", Some(60)), (false, "old", Some(60))]
    {
        let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
        bench.call(
            from(TERRAFORM, "PUT", &format!("/apis/{base}/virtualmachines/a"), &vm),
            &answer(200, &vm),
        );
        if looks {
            bench.call(poll.clone(), &answer(200, &instance("old")));
        }
        let restart = format!("/apis/subresources.{base}/virtualmachines/a/restart");
        bench.call(from(TERRAFORM, "PUT", &restart, &json!({})), &reply(202, ""));
        assert_eq!(
            poll_until_cut(&mut bench, &poll, &instance(uid)).map(|(after, _)| after),
            expected
        );
    }
}

#[test]
fn a_held_get_whose_caller_loses_its_rights_gets_the_object_and_not_the_refusal() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
    let headers = [
        ("authorization", "Bearer t"),
        ("kubectl-session", "1"),
        ("kubectl-command", "kubectl delete"),
    ];
    let namespace =
        answer(200, &json!({ "metadata": { "name": "a", "deletionTimestamp": "now" } }));
    bench.call(request("DELETE", "/api/v1/namespaces/a", &headers, ""), &namespace);
    let (mut held, _) = bench.open(request("GET", "/api/v1/namespaces/a", &headers, ""));
    assert!(matches!(bench.answer(&mut held, &namespace), Next::Hold));
    assert!(matches!(bench.wake(&mut held), Next::Forward(_)));
    let next = bench.answer(&mut held, &answer(403, &json!({})));
    assert!(matches!(next, Next::Answer(answer) if answer.body() == namespace.bytes()));
}

#[test]
fn a_rollout_is_not_held_for_replicas_that_are_to_go() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
    bench.options.set(&super::HOLD_ROLLOUT_STATUS, true);
    let headers = [
        ("authorization", "Bearer t"),
        ("kubectl-session", "1"),
        ("kubectl-command", "kubectl rollout status"),
    ];
    for (ready, is_held) in [(3, false), (1, true)] {
        let mut set = deployment(ready);
        set["kind"] = "StatefulSet".into();
        let target = "/apis/apps/v1/namespaces/prod/statefulsets/web";
        let (mut open, _) = bench.open(request("GET", target, &headers, ""));
        assert_eq!(matches!(bench.answer(&mut open, &answer(200, &set)), Next::Hold), is_held);
    }
}

#[test]
fn an_anonymous_write_that_is_turned_away_leaves_nothing() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
    bench.call(request("POST", DEPLOYMENTS, &[], "{}"), &answer(403, &json!({})));
    assert_eq!((bench.engine.live_operations(), bench.engine.take_events().len()), (0, 0));
}

#[test]
fn a_named_operations_long_step_keeps_its_budget_across_a_restart() {
    let budgets = "{ default: 1m, rules: [{ match: { action: create }, budget: 5m }] }";
    let mut bench = Bench::new(&PROFILE, budgets);
    bench.labels.operation = OperationId::parse(b"deploy");
    bench.call(from(TERRAFORM, "POST", DEPLOYMENTS, &deployment(0)), &answer(201, &deployment(0)));
    bench.restart(90);
    let poll = get(TERRAFORM, &format!("{DEPLOYMENTS}/web"));
    assert_eq!(poll_until_cut(&mut bench, &poll, &deployment(0)).unwrap().0, 210);
}

#[test]
fn a_spent_run_refuses_new_work_and_passes_clean_up_and_state() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1h }");
    bench.labels.run = OperationId::parse(b"job");
    bench.labels.run_budget = Some(Duration::from_secs(5));
    bench.call(get(TERRAFORM, "/version"), &answer(200, &json!({})));
    bench.sleep(5);
    let (web, services) = (format!("{DEPLOYMENTS}/web"), "/api/v1/namespaces/prod/services");
    for (method, target, body, refused) in [
        ("POST", DEPLOYMENTS, deployment(0), true),
        ("PATCH", &web, json!({ "spec": {} }), true),
        ("PATCH", &web, json!({ "metadata": { "finalizers": null } }), false),
        ("DELETE", &web, json!({}), false),
        ("POST", SECRETS, json!({}), false),
        ("POST", services, json!({ "spec": { "type": "ClusterIP" } }), false),
        ("POST", services, json!({ "spec": { "type": "LoadBalancer" } }), true),
    ] {
        let message = bench.call(from(TERRAFORM, method, target, &body), &answer(409, &json!({})));
        assert_eq!(message.is_some(), refused, "{method} {target} {body}");
    }
    assert!(record(&mut bench, "POST", "a.v1", "pending-install").is_some());
    assert_eq!(record(&mut bench, "PUT", "a.v1", "uninstalling"), None);
}

#[test]
fn the_watch_after_a_clean_up_in_a_spent_named_operation_has_the_clean_ups_budget() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
    bench.labels.operation = OperationId::parse(b"deploy");
    bench.call(from(TERRAFORM, "POST", DEPLOYMENTS, &deployment(0)), &answer(201, &deployment(0)));
    bench.sleep(70);
    let delete = from(TERRAFORM, "DELETE", &format!("{DEPLOYMENTS}/web"), &json!({}));
    bench.call(delete, &answer(200, &json!({ "kind": "Status" })));
    let mut open = watch(&mut bench, get(TERRAFORM, "/api/v1/namespaces/prod/pods?watch=1"));
    assert_eq!(seconds_left(&mut bench, &mut open), Some(60));
}

#[test]
fn a_renewed_jwt_is_the_same_identity() {
    use base64::Engine as _;
    let identity = |subject: &str, expiry: u32| {
        let claims = json!({ "iss": "k", "sub": subject, "exp": expiry }).to_string();
        let token = format!(
            "Bearer eyJhbGciOiJSUzI1NiJ9.{}.sig",
            base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(claims)
        );
        client::credentials(&request("GET", "/", &[("authorization", &token)], ""))
            .unwrap()
            .identity
            .to_vec()
    };
    assert_eq!(identity("ci", 1), identity("ci", 2));
    assert_ne!(identity("ci", 1), identity("other", 1));
}

#[test]
fn every_action_is_in_the_docs() {
    let docs = include_str!("../../../../docs/kubernetes.md");
    for action in PROFILE.actions {
        assert!(docs.contains(&format!("`{action}`")), "{action}");
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_watch_is_passed_on_whole_and_only_between_events(sizes in prop::collection::vec(1..200usize, 1..20), binary: bool) {
        let mut head = answer(200, &Value::Null);
        let event = if binary {
            head.head.headers.insert("content-type", "application/vnd.kubernetes.protobuf;stream=watch".parse().unwrap());
            protobuf::error_event(410, "Expired", "too old\n")
        } else {
            format!("{}\n", json!({ "type": "MODIFIED", "object": deployment(1) })).into()
        };
        let (mut stream, mut events) = (Bytes::from(event.repeat(5)), Events::of(&head).unwrap());
        let (mut passed, mut seen) = (Vec::new(), 0);
        for size in sizes.into_iter().chain([usize::MAX]) {
            let (whole, parsed) = events.take(stream.split_to(size.min(stream.len())));
            prop_assert_eq!(whole.len() % event.len(), 0);
            passed.extend(whole);
            seen += parsed.len();
        }
        prop_assert_eq!((passed, seen), (event.repeat(5), if binary { 0 } else { 5 }));
    }

    #[test]
    fn outside_text_stays_text_and_never_reads_as_gone(before in ".*", phrase in prop::sample::select(status::PHRASES), after in ".*") {
        let message = Failure::new(Cause::Cut, format!("{before}{phrase}{after}")).message(&PROFILE, None);
        let reply = status::reply(&get("", "/"), Cause::Cut, &message);
        let body: Value = serde_json::from_slice(reply.body()).unwrap();
        prop_assert_eq!(body["message"].as_str(), Some(&*message));
        prop_assert!(reply.headers().contains_key("warning"));
        prop_assert!(status::PHRASES.iter().all(|phrase| !message.to_lowercase().contains(phrase)));
    }
}
