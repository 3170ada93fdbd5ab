use proptest::prelude::*;

use super::route::{Path, Route};
use super::step::ACTIONS;
use super::upid::Upid;
use super::{PROFILE, auth, params};
use crate::dialect::properties::{outside_text, seeded};
use crate::dialect::testing::{Bench, reply, request};
use crate::dialect::{Failure, Fault, FaultKind, Next, Reply, Request};
use crate::engine::OperationId;

const TOKEN: (&str, &str) = ("authorization", "PVEAPIToken=ci@pve!tf=secret");
const VM: &str = "/api2/json/nodes/pve1/qemu/1301";

fn upid(task_type: &str) -> String {
    format!("UPID:pve1:0000C530:001C9F2A:6A1B2C3D:{task_type}:1301:ci@pve!tf:")
}

fn post(path: &str, body: &str) -> Request {
    request("POST", &format!("{VM}/{path}"), &[TOKEN, ("user-agent", "Go-http-client/1.1")], body)
}

fn get(path: &str) -> Request {
    request("GET", &format!("{VM}/{path}"), &[TOKEN, ("user-agent", "Go-http-client/1.1")], "")
}

fn poll(task_type: &str) -> Request {
    let upid = upid(task_type).replace('!', "%21");
    request("GET", &format!("/api2//json/nodes/pve1/tasks/{upid}/status"), &[TOKEN], "")
}

fn started(task_type: &str) -> Reply {
    reply(200, format!(r#"{{"data":"{}"}}"#, upid(task_type)))
}

fn running() -> Reply {
    reply(200, r#"{"data":{"status":"running"}}"#)
}

/// A shutdown under a 3 minute rule, and the message that ends it.
fn stuck_shutdown(rule: &str, body: &str) -> (Bench, String) {
    let budgets = format!(
        "{{ default: 30m, rules: [{{ match: {{ action: shutdown }}, budget: 3m, {rule} }}] }}"
    );
    let mut bench = Bench::new(&PROFILE, &budgets);
    assert_eq!(bench.call(post("status/shutdown", body), &started("qmshutdown")), None);
    bench.sleep(179);
    assert_eq!(bench.call(poll("qmshutdown"), &running()), None);
    bench.sleep(1);
    let message = bench.call(poll("qmshutdown"), &running()).expect("a cut");
    (bench, message)
}

#[test]
fn after_a_restart_a_cut_shutdown_is_not_repeated_and_only_a_credential_that_can_stops_it() {
    let (go, ticket) =
        (("user-agent", "Go-http-client/1.1"), ("cookie", "PVEAuthCookie=PVE:ci:1::s"));
    let csrf = ("csrfpreventiontoken", "c");
    for (headers, stops) in [(&[go, TOKEN][..], 1), (&[go, ticket, csrf], 1), (&[go, ticket], 0)] {
        let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
        let post = |action| request("POST", &format!("{VM}/status/{action}"), headers, "");
        bench.call(post("shutdown"), &started("qmshutdown"));
        bench.restart(60);
        let poll = request("GET", poll("qmshutdown").target(), headers, "");
        let message = bench.call(poll, &running()).unwrap();
        assert_eq!((bench.errands.len(), message.contains("stop requested")), (stops, stops == 1));

        bench.errands.clear();
        bench.sleep(2);
        assert_eq!(bench.call(post("shutdown"), &started("qmshutdown")), Some(message));
        assert_eq!(bench.call(post("stop"), &started("qmstop")), None);
    }
}

#[test]
fn a_stuck_shutdown_is_stopped_once_and_the_next_mutation_waits_for_that() {
    let (mut bench, message) = stuck_shutdown("", "");
    let expected = format!(
        "deadlined: shutdown of VM 1301 exceeded its 3m budget (rule 1); last state: running; stop requested for task \
         {}; for a guest that never shuts down, use on_expiry: force_off with forceStop=1; operation ",
        upid("qmshutdown")
    );
    assert_eq!(message[..message.len() - 8], expected);
    assert_eq!(bench.call(poll("qmshutdown"), &running()), Some(message));
    let [stop] = &bench.errands[..] else { panic!("exactly one stop") };
    assert_eq!(
        stop.request.describe(),
        format!("DELETE /api2/json/nodes/pve1/tasks/{}", upid("qmshutdown").replace('!', "%21"))
    );
    assert_eq!(stop.request.header("authorization"), TOKEN.1);

    let (mut next, held) = bench.open(post("status/stop", ""));
    assert!(matches!((held, bench.wake(&mut next)), (Next::Hold, Next::Hold)));
    bench.errands.clear();
    assert!(matches!(bench.wake(&mut next), Next::Forward(_)));
}

#[test]
fn only_a_task_that_is_safe_and_ours_is_stopped() {
    for (path, task_type, on_expiry, ours, stopped) in [
        ("status/shutdown", "qmshutdown", "leave", true, false),
        ("status/shutdown", "qmshutdown", "cancel", false, false),
        ("move_disk", "qmmove", "leave", true, false),
        ("move_disk", "qmmove", "force_off", true, false),
        ("move_disk", "qmmove", "cancel", true, true),
        ("migrate", "qmigrate", "cancel", true, false),
        ("snapshot", "qmsnapshot", "cancel", true, false),
    ] {
        let mut bench = Bench::new(
            &PROFILE,
            &format!("{{ default: 1m, rules: [{{ match: {{}}, on_expiry: {on_expiry} }}] }}"),
        );
        let (first, answer) =
            if ours { (post(path, ""), started(task_type)) } else { (poll(task_type), running()) };
        bench.call(first, &answer);
        bench.sleep(60);
        let message = bench.call(poll(task_type), &running()).expect("a cut");
        assert_eq!(
            (bench.errands.len() == 1, message.contains("stop requested")),
            (stopped, stopped),
            "{message}"
        );
    }
}

#[test]
fn a_repeated_power_post_gets_the_same_error_twice_unless_the_client_looks_first() {
    let replayed = |bench: &mut Bench, pause, body| {
        bench.errands.clear();
        bench.sleep(pause);
        bench.call(post("status/shutdown", body), &reply(401, ""))
    };
    let (mut bench, message) = stuck_shutdown("", "");
    assert_eq!(
        [2, 2, 2].map(|pause| replayed(&mut bench, pause, "")),
        [Some(message.clone()), Some(message), None]
    );
    assert_eq!(replayed(&mut stuck_shutdown("", "").0, 4, ""), None);
    assert_eq!(replayed(&mut stuck_shutdown("", "").0, 1, "forceStop=1"), None);
    let (mut bench, _) = stuck_shutdown("", "");
    bench.call(get("config"), &reply(200, "{}"));
    assert_eq!(replayed(&mut bench, 1, ""), None);
}

#[test]
fn force_off_only_ever_lowers_the_timeout_of_a_forced_shutdown() {
    let budgets = "{ default: 3m, rules: [{ match: {}, on_expiry: force_off }] }";
    let rewritten = |bench: &mut Bench, request| match bench.open(request).1 {
        Next::Forward(forward) => forward
            .rewritten
            .map(|new| format!("{}{}", new.query(), String::from_utf8_lossy(new.bytes()))),
        _ => panic!("not forwarded"),
    };
    let json = request(
        "POST",
        &format!("{VM}/status/shutdown"),
        &[TOKEN, ("content-type", "application/json")],
        r#"{"forceStop":true,"timeout":900}"#,
    );
    for (request, expected) in [
        (post("status/shutdown", "timeout=1800&forceStop=1"), Some("forceStop=1&timeout=165")),
        (post("status/shutdown?forceStop=1&timeout=999", ""), Some("forceStop=1&timeout=165")),
        (json, Some(r#"{"forceStop":true,"timeout":165}"#)),
        (post("status/shutdown", "timeout=30&forceStop=1"), None),
        (post("status/shutdown", "forceStop=1"), None),
        (post("status/shutdown", "timeout=1800"), None),
        (post("status/shutdown", "timeout=1800&forceStop=0"), None),
    ] {
        assert_eq!(rewritten(&mut Bench::new(&PROFILE, budgets), request).as_deref(), expected);
    }

    let mut bench = Bench::new(&PROFILE, budgets);
    bench.call(post("snapshot", ""), &started("qmsnapshot"));
    bench.sleep(178);
    bench.call(poll("qmsnapshot"), &running());
    bench.call(
        poll("qmsnapshot"),
        &reply(200, r#"{"data":{"status":"stopped","exitstatus":"OK"}}"#),
    );
    let late = rewritten(&mut bench, post("status/shutdown", "forceStop=1&timeout=1800"));
    assert_eq!(late.as_deref(), Some("forceStop=1&timeout=75"), "the guest keeps half a budget");

    let (bench, message) = stuck_shutdown("on_expiry: force_off", "forceStop=1");
    assert!(
        bench.errands.is_empty() && message.contains("left to power the guest off"),
        "{message}"
    );
}

#[test]
fn a_poll_gets_its_grace_and_a_mutation_at_least_the_read_budget() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
    bench.call(post("status/start", ""), &started("qmstart"));
    for (request, seconds, text) in [
        (poll("qmstart"), 63, "exceeded its 1m budget"),
        (poll("qmstart"), 3, "exceeded its 1m budget"),
        (get("config"), 300, "got no answer for 5m (budgets.read)"),
        (post("snapshot", ""), 300, "got no answer for 5m (budgets.read)"),
    ] {
        let (began, (mut open, _)) = (bench.now, bench.open(request));
        let mut next = bench.wake(&mut open);
        if matches!(next, Next::LookUp(_)) {
            next = bench.wake(&mut open);
        }
        assert_eq!((bench.now - began).as_secs(), seconds);
        assert!(bench.close(open, next).unwrap().contains(text));
    }
}

#[test]
fn an_agent_wait_lasts_until_there_is_an_address_worth_having() {
    let interfaces = |ip| {
        reply(
            200,
            format!(
                r#"{{"data":{{"result":[{{"ip-addresses":[{{"ip-address":"{ip}"}}]}},{{}}]}}}}"#
            ),
        )
    };
    for (answer, cut) in [
        (reply(500, ""), true),
        (interfaces("127.0.0.1"), true),
        (interfaces("fe80::1"), true),
        (interfaces("192.0.2.7"), false),
        (reply(403, ""), false),
    ] {
        let mut bench = Bench::new(&PROFILE, "{ default: 10s }");
        let first_cut = (0..30).find(|_| {
            let cut = bench.call(get("agent/network-get-interfaces"), &answer);
            bench.sleep(1);
            cut.is_some()
        });
        assert_eq!(first_cut, cut.then_some(10));
    }
}

#[test]
fn in_a_named_operation_only_a_read_that_is_being_repeated_is_cut() {
    let mut bench = Bench::new(&PROFILE, "{ default: 10s }");
    bench.labels.operation = OperationId::parse(b"deploy");
    let same = reply(200, "{}");
    assert_eq!(bench.call(get("config"), &same), None);
    assert_eq!(bench.call(get("snapshot"), &same), None);
    bench.sleep(10);
    assert_eq!(bench.call(get("pending"), &same), None, "a first read");
    assert!(bench.call(get("snapshot"), &same).unwrap().contains("exceeded its 10s budget"));
    assert_eq!(bench.call(get("config"), &same), None, "the clean-up's own look");
    assert!(bench.call(get("snapshot"), &same).is_some(), "polling on");
    assert_eq!(bench.call(post("status/stop", ""), &started("qmstop")), None);
    for _ in 0..9 {
        bench.sleep(1);
        assert_eq!(bench.call(get("snapshot"), &same), None, "the clean-up's wait");
    }
}

#[test]
fn requests_get_the_documented_resource_and_action() {
    for (method, path, body, expected) in [
        ("POST", "nodes/a/qemu", "vmid=7", "create qemu/7"),
        ("POST", "nodes/a/lxc", "vmid=7&restore=1", "restore lxc/7"),
        ("POST", "nodes/a/qemu/9000/clone", "newid=7", "clone qemu/7"),
        ("DELETE", "nodes/a/qemu/7/", "", "destroy qemu/7"),
        ("PUT", "nodes/a/qemu/7/config", "", "config qemu/7"),
        ("POST", "nodes/a/lxc/7/move_volume", "", "move lxc/7"),
        ("DELETE", "nodes/a/qemu/7/snapshot/s", "", "delete-snapshot qemu/7"),
        ("POST", "nodes/a/qemu/7/snapshot/s/rollback", "", "rollback qemu/7"),
        ("PUT", "cluster/ha/resources/ct%3A7", "state=stopped", "ha lxc/7"),
        ("POST", "nodes/a/storage/local/download-url", "", "download storage/local"),
        ("DELETE", "nodes/a/storage/local/content/local:iso/x.iso", "", "destroy storage/local"),
        ("POST", "nodes/a/vzdump", "", "backup node/a/vzdump"),
        ("PUT", "nodes/a/network", "", "reload node/a/network"),
        ("POST", "pools", "", "other cluster/pools"),
        ("POST", "access/ticket", "", ""),
        ("DELETE", "nodes/a/tasks/UPID", "", ""),
        ("PUT", "nodes/a/qemu/7/sendkey", "", ""),
    ] {
        let request = request(method, &format!("/api2/json/{path}"), &[], body);
        let step = match Path::of(&request).route(&request) {
            Route::Change(plan) => {
                format!("{} {}", plan.intent.action, plan.intent.resource.name())
            }
            _ => String::new(),
        };
        assert_eq!(step, expected);
    }
    let manual = include_str!("../../../docs/proxmox.md");
    assert_eq!(ACTIONS.iter().find(|action| !manual.contains(&format!("`{action}`"))), None);
}

#[test]
fn the_identity_is_the_one_that_pveproxy_checks() {
    let identity = |headers: &[(&str, &str)]| {
        let request = request("GET", "/", headers, "");
        auth::credentials(&request).map(|found| String::from_utf8(found.identity.into()).unwrap())
    };
    let cookie = ("cookie", "lang=en; PVEAuthCookie=PVE%3Aroot%40pam%3A6A1B%3A%3Asig%3D; x=y");
    assert_eq!(identity(&[TOKEN]).unwrap(), "ci@pve!tf");
    assert_eq!(
        identity(&[("authorization", "PVEAuthCookie=PVE:root@pam:6A1C::other")]).unwrap(),
        "root@pam"
    );
    assert_eq!(identity(&[TOKEN, cookie]).unwrap(), "root@pam");
    assert_eq!(identity(&[("cookie", "NotPVEAuthCookie=PVE:root@pam:1::x")]), None);
}

#[test]
fn a_upid_must_match_the_whole_grammar() {
    assert!(Upid::parse("UPID:pve1:0000C530:1001C9F2A:6A1B2C3D:aptupdate::root@pam:").is_some());
    let good = upid("qmstart");
    for bad in [
        "OK",
        good.trim_end_matches(':'),
        &good.replace("0000C530", "C530"),
        &good.replace("pve1", "a/b"),
        &format!("{good}x:"),
    ] {
        assert_eq!(Upid::parse(bad), None, "{bad}");
    }
    assert!(Upid::parse(&upid("vncproxy")).unwrap().intent().is_none());
    assert_eq!(params::get(&post("x?a=1", "a=2"), "a").unwrap(), "1");
}

/// Listed apart from the dialect's own table, from the clients' sources.
const MISREAD: &[&str] = &[
    "does not exist",
    "no such resource",
    "no such ha",
    "No such file or directory",
    "no such alias",
    "no such IPSet",
    "no such pool",
    "no such security group",
    "unrecognized pool",
    "unable to parse",
    "already exists",
    "already running",
    "you can't move to the same storage with same format",
    "got timeout",
    "got no worker upid",
    " is running",
    " not running",
    "Configuration file '",
    "failed to authenticate",
];

const MARKUP: &[&str] = &[r#"","data":null"#, "\\", "\r\n"];

fn outside() -> impl Strategy<Value = String> {
    outside_text(MISREAD, MARKUP)
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn no_error_reads_as_gone_done_or_try_again(id in outside(), os_error in outside(), name in outside()) {
        let mut bench = Bench::new(&PROFILE, "{ default: 1s }");
        bench.labels.operation = OperationId::parse(id.as_bytes());
        let name = percent_encoding::utf8_percent_encode(&name, percent_encoding::NON_ALPHANUMERIC);
        let download = request("POST", &format!("/api2/json/nodes/a/storage/{name}/download-url"), &[TOKEN], "");
        let fault = Fault::new(FaultKind::Connect, &os_error);
        bench.call(download.clone(), &started("download"));
        bench.sleep(1);
        let (mut open, _) = bench.open(poll("download"));
        let cut = bench.tell(&mut open, |exchange, cx| exchange.fault(fault.clone(), cx));
        let messages = [
            bench.close(open, cut),
            bench.call(download.clone(), &reply(599, "")),
            Some(Failure::fault(&fault, None, &download).message(&PROFILE, bench.labels.operation.as_ref())),
        ];
        for message in messages.map(Option::unwrap) {
            let response = super::error::reply(&download, &message);
            let reason = response.extensions().get::<hyper::ext::ReasonPhrase>().unwrap();
            let body: serde_json::Value = serde_json::from_slice(response.body()).unwrap();
            prop_assert_eq!((reason.as_bytes(), body["message"].as_str()), (message.as_bytes(), Some(&*message)));
            prop_assert!(message.starts_with("deadlined: ") && message.bytes().all(|b| matches!(b, b' '..=b'~')));
            prop_assert_eq!(MISREAD.iter().find(|phrase| message.to_lowercase().contains(&phrase.to_lowercase())), None);
        }
    }
}

fn finished(exit: &str) -> Reply {
    reply(200, format!(r#"{{"data":{{"status":"stopped","exitstatus":"{exit}"}}}}"#))
}

#[test]
fn the_status_wait_after_a_long_steps_task_is_not_charged_to_the_operation() {
    let budgets = "{ default: 10m, rules: [{ match: { action: shutdown }, budget: 20m }] }";
    let mut bench = Bench::new(&PROFILE, budgets);
    let status = |status| reply(200, format!(r#"{{"data":{{"status":"{status}"}}}}"#));
    bench.call(post("status/shutdown", ""), &started("hastop"));
    bench.call(poll("hastop"), &finished("OK"));
    for _ in 0..72 {
        bench.sleep(10);
        assert_eq!(bench.call(get("status/current"), &status("running")), None);
    }
    bench.call(get("status/current"), &status("stopped"));
    bench.call(post("status/start", ""), &started("qmstart"));
    bench.sleep(599);
    assert_eq!(bench.call(poll("qmstart"), &running()), None);
    bench.sleep(1);
    assert!(bench.call(poll("qmstart"), &running()).is_some());
}

#[test]
fn a_backup_after_a_failed_one_gets_a_whole_budget() {
    let mut bench = Bench::new(&PROFILE, "{ default: 10m }");
    let backup = || request("POST", "/api2/json/nodes/pve1/vzdump", &[TOKEN], "");
    bench.call(backup(), &started("vzdump"));
    bench.sleep(540);
    bench.call(poll("vzdump"), &finished("job errors"));
    bench.call(backup(), &started("vzdump"));
    bench.sleep(599);
    assert_eq!(bench.call(poll("vzdump"), &running()), None);
}

#[test]
fn an_agent_wait_starts_over_when_the_guest_does() {
    let budgets = "{ default: 1h, rules: [{ match: { action: agent }, budget: 2m }] }";
    let mut bench = Bench::new(&PROFILE, budgets);
    for _ in 0..2 {
        for _ in 0..11 {
            assert_eq!(bench.call(get("agent/network-get-interfaces"), &reply(500, "")), None);
            bench.sleep(10);
        }
        bench.call(post("status/reboot", ""), &started("qmreboot"));
        bench.call(poll("qmreboot"), &finished("OK"));
    }
}

#[test]
fn a_poll_that_was_lost_is_asked_again_at_the_deadline() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
    bench.call(post("status/start", ""), &started("qmstart"));
    let deadline = bench.now + std::time::Duration::from_secs(60);
    bench.sleep(30);
    let (mut lost, _) = bench.open(poll("qmstart"));
    assert!(matches!(bench.wake(&mut lost), Next::LookUp(_)));
    assert_eq!(bench.now, deadline);
    let next = bench.tell(&mut lost, |poll, cx| poll.looked_up(Ok(finished("OK")), cx));
    assert!(matches!(next, Next::Answer(answer) if answer.body() == finished("OK").bytes()));
}
