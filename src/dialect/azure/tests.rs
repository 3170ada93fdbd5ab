use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use proptest::prelude::*;
use serde_json::json;

use super::{PROFILE, address, error};
use crate::dialect::properties::{outside_text, seeded};
use crate::dialect::testing::{Bench, reply, request};
use crate::dialect::{Cause, Fault, FaultKind, Reply, Request, Standing};
use crate::engine::OperationId;

const VM: &str =
    "/subscriptions/s/resourceGroups/rg/providers/Microsoft.Compute/virtualMachines/web";
const TASK: &str = "/subscriptions/s/providers/Microsoft.Compute/locations/x/operations/1";
const RESULT: &str = "/subscriptions/s/providers/Microsoft.Compute/locations/x/operationResults/1";

/// From one azurerm process, with a token that is renewed every time.
fn from(subject: &str, process: &str, method: &str, path: &str) -> Request {
    let claims = json!({ "iss": "tenant", "sub": subject, "uti": fastrand::u64(..) });
    let token = format!("Bearer eyJ0.{}.x", URL_SAFE_NO_PAD.encode(claims.to_string()));
    let headers = [
        ("authorization", &*token),
        ("user-agent", "HashiCorp/go-azure-sdk terraform-provider-azurerm/4.0"),
        ("x-ms-correlation-request-id", process),
    ];
    request(method, &format!("{path}?api-version=2024-03-01"), &headers, "")
}

fn send(method: &str, path: &str) -> Request {
    from("ci", "apply", method, path)
}

fn with(mut reply: Reply, header: &'static str, value: &str) -> Reply {
    reply.head.headers.insert(header, value.parse().unwrap());
    reply
}

fn pointing(reply: Reply, header: &'static str, path: &str) -> Reply {
    let signature = fastrand::u64(..);
    with(reply, header, &format!("https://arm{path}?api-version=2024-03-01&t=1&s={signature}"))
}

fn begun(status: u16) -> Reply {
    pointing(reply(status, ""), "azure-asyncoperation", TASK)
}

fn status(word: &str) -> Reply {
    reply(200, json!({ "status": word }).to_string())
}

fn resource(status: u16, word: &str) -> Reply {
    reply(status, json!({ "properties": { "provisioningState": word } }).to_string())
}

fn throttled(seconds: u64) -> Reply {
    with(reply(429, "{}"), "retry-after", &seconds.to_string())
}

fn after(method: &str, answer: &Reply, budgets: &str) -> Bench {
    let mut bench = Bench::new(&PROFILE, budgets);
    assert_eq!(bench.call(send(method, VM), answer), None);
    bench
}

/// Polls every 10 s, for at most `limit` seconds. Returns when it was cut, and the message.
fn wait(bench: &mut Bench, limit: u64, path: &str, answer: &Reply) -> Option<(u64, String)> {
    (10..=limit).step_by(10).find_map(|elapsed| {
        bench.sleep(10);
        Some((elapsed, bench.call(send("GET", path), answer)?))
    })
}

#[test]
fn a_stuck_create_is_cut_and_its_resource_can_still_be_read() {
    let mut bench = after("PUT", &begun(201), "{ default: 1s, create: 1m }");
    let (elapsed, message) = wait(&mut bench, 120, TASK, &status("InProgress")).unwrap();
    let expected = "deadlined: create of virtualMachines/web exceeded its 1m budget (budgets.create, \
        for the whole operation); last state: InProgress; Azure goes on with it, so the resource may \
        have to be imported; operation ";
    assert_eq!((elapsed, &message[..message.len() - 8]), (60, expected));
    assert_eq!(wait(&mut bench, 120, VM, &resource(200, "Creating")), None);
    assert_eq!(bench.call(send("GET", TASK), &status("InProgress")), Some(message));
    assert_eq!(bench.call(send("GET", TASK), &status("Succeeded")), None);
}

#[test]
fn each_way_of_polling_is_cut_at_the_deadline() {
    let accepted = || reply(202, "");
    let lower = VM.to_lowercase();
    for (method, answer, path, pending) in [
        ("PATCH", begun(200), TASK, status("Deploying")),
        ("PATCH", begun(200), TASK, status("PartlyDone")),
        ("PATCH", begun(202), TASK, reply(404, "")),
        ("PUT", pointing(accepted(), "location", RESULT), RESULT, accepted()),
        ("PUT", pointing(begun(202), "location", RESULT), RESULT, accepted()),
        ("PUT", pointing(accepted(), "location", RESULT), RESULT, resource(200, "ResolvingDNS")),
        ("PUT", resource(201, "Creating"), &*lower, resource(200, "Creating")),
        ("PUT", pointing(accepted(), "location", &lower), VM, resource(200, "Accepted")),
        ("DELETE", begun(202), VM, resource(200, "Deleting")),
        ("DELETE", begun(202), TASK, status("InProgress")),
        ("DELETE", reply(200, ""), VM, reply(200, "{}")),
    ] {
        let mut bench = after(method, &answer, "{ default: 1m }");
        let elapsed = wait(&mut bench, 120, path, &pending).map(|cut| cut.0);
        assert_eq!(elapsed, Some(60), "{method} {answer:?} {pending:?}");
    }
}

#[test]
fn a_late_poll_gets_any_answer_that_is_final() {
    for (method, answer, path, last) in [
        ("PUT", begun(201), TASK, status("Succeeded")),
        ("PUT", begun(201), TASK, status("failed")),
        ("PUT", begun(201), TASK, status("Canceled")),
        ("PUT", begun(201), TASK, reply(200, "")),
        ("PUT", begun(201), TASK, reply(204, "")),
        ("PUT", begun(201), TASK, reply(409, "{}")),
        ("PUT", begun(201), TASK, reply(200, "<html>")),
        ("PUT", resource(201, "Creating"), VM, resource(200, "Failed")),
        ("PUT", resource(201, "Creating"), VM, resource(200, "Ready")),
        ("PUT", resource(200, "Succeeded"), VM, resource(200, "Updating")),
        ("DELETE", begun(202), VM, reply(404, "{}")),
    ] {
        let mut bench = after(method, &answer, "{ default: 1s }");
        assert_eq!(wait(&mut bench, 120, path, &last), None, "{method} {last:?}");
    }
}

#[test]
fn a_task_that_moves_keeps_its_clock() {
    let mut bench = after("PUT", &begun(202), "{ default: 1m }");
    assert_eq!(wait(&mut bench, 30, TASK, &pointing(reply(202, ""), "location", RESULT)), None);
    assert_eq!(wait(&mut bench, 60, RESULT, &reply(202, "")).unwrap().0, 30);
}

#[test]
fn the_reply_to_a_put_tells_a_create_from_an_update() {
    for (status, state, seconds) in [
        (201, "Updating", 60),
        (200, "Creating", 60),
        (202, "", 60),
        (200, "Updating", 30),
        (202, "Updating", 30),
    ] {
        let answer = pointing(resource(status, state), "azure-asyncoperation", TASK);
        let mut bench = after("PUT", &answer, "{ default: 1h, create: 1m, update: 30s }");
        assert_eq!(
            wait(&mut bench, 120, TASK, &reply(202, "")).unwrap().0,
            seconds,
            "{status} {state}"
        );
    }
}

#[test]
fn a_create_that_is_tried_again_is_still_a_create() {
    let budgets = "{ default: 10s, rules: [{ match: { action: create }, budget: 1m }] }";
    let mut bench = after("PUT", &reply(409, "{}"), budgets);
    bench.call(send("PUT", VM), &begun(201));
    assert_eq!(wait(&mut bench, 120, TASK, &status("InProgress")).unwrap().0, 60);
}

#[test]
fn each_write_of_a_resource_that_has_just_been_created_has_a_whole_budget() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
    for answer in [201, 200, 200] {
        bench.call(send("PUT", VM), &begun(answer));
        assert_eq!(wait(&mut bench, 40, TASK, &status("InProgress")), None);
        assert_eq!(wait(&mut bench, 10, TASK, &status("Succeeded")), None);
    }
}

#[test]
fn a_spent_run_lets_a_disk_be_changed_that_a_vm_was_stopped_for() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1h }");
    bench.engine.begin_run(Duration::from_secs(1), "--total", bench.now);
    bench.sleep(1);
    let disk = VM.replace("virtualMachines", "disks");
    assert!(bench.call(send("PATCH", &disk), &begun(202)).unwrap().contains("was not sent"));
    bench.call(send("POST", &format!("{VM}/deallocate")), &reply(200, ""));
    assert!(bench.call(send("PUT", &disk), &begun(202)).unwrap().contains("was not sent"));
    assert_eq!(bench.call(send("PATCH", &disk), &throttled(307)), None);
    assert_eq!(bench.call(send("PATCH", &disk), &begun(202)), None);
    assert_eq!(wait(&mut bench, 600, TASK, &status("InProgress")).unwrap().0, 120);
}

#[test]
fn a_5xx_is_the_clients_to_retry_until_its_wait_is_long_overdue() {
    let (mut bench, poll) = (after("PUT", &begun(201), "{ default: 2m }"), send("GET", TASK));
    bench.call(poll.clone(), &status("InProgress"));
    for pause in [130, 19] {
        bench.sleep(pause);
        assert_eq!(bench.call(poll.clone(), &reply(504, "")), None);
    }
    bench.sleep(1);
    assert!(bench.call(poll, &reply(504, "")).unwrap().contains("status 504"));
}

#[test]
fn one_5xx_does_not_cut_a_task_however_late_it_is_polled() {
    let (mut bench, poll) = (after("PUT", &begun(201), "{ default: 2m }"), send("GET", TASK));
    bench.call(poll.clone(), &status("InProgress"));
    bench.sleep(600);
    assert_eq!(bench.call(poll, &reply(504, "")), None);
}

#[test]
fn a_spent_run_passes_the_write_that_follows_a_create_at_once() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1h }");
    bench.engine.begin_run(Duration::from_secs(5), "--total", bench.now);
    bench.call(send("PUT", VM), &begun(201));
    assert_eq!(wait(&mut bench, 10, TASK, &status("Succeeded")), None);
    assert_eq!(bench.call(send("PATCH", VM), &reply(200, "{}")), None);
}

#[test]
fn a_create_that_is_tried_again_after_a_late_look_at_its_failure_is_still_a_create() {
    let mut bench = after("PUT", &begun(201), "{ default: 1m, create: 5m }");
    bench.sleep(100);
    bench.call(send("GET", TASK), &status("Failed"));
    bench.call(send("PUT", VM), &begun(201));
    assert_eq!(wait(&mut bench, 600, TASK, &status("InProgress")).unwrap().0, 300);
}

#[test]
fn only_a_cut_or_a_refusal_is_a_400() {
    let status = |cause| error::reply(cause, "").status().as_u16();
    assert_eq!([Cause::Cut, Cause::CutAgain, Cause::Refused].map(status), [400; 3]);
    let others =
        [Cause::Silence, Cause::Upstream(FaultKind::Tls), Cause::Overloaded, Cause::Invalid];
    assert_eq!(others.map(status), [501; 4]);
}

#[test]
fn deallocate_update_and_start_share_one_clock() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
    for (method, path) in [("POST", &*format!("{VM}/deallocate")), ("PUT", VM)] {
        bench.call(send(method, path), &begun(202));
        assert_eq!(wait(&mut bench, 10, TASK, &status("InProgress")), None);
        assert_eq!(wait(&mut bench, 10, TASK, &status("Succeeded")), None);
        bench.call(send("POST", &format!("{VM}/listKeys")), &reply(200, "{}"));
    }
    bench.call(send("POST", &format!("{VM}/start")), &begun(202));
    let (elapsed, message) = wait(&mut bench, 60, TASK, &status("InProgress")).unwrap();
    assert!(elapsed == 20 && message.contains("start of virtualMachines/web"), "{message}");
}

#[test]
fn another_caller_or_the_next_plan_is_no_wait() {
    let mut bench = after("PUT", &resource(201, "Creating"), "{ default: 25s }");
    assert_eq!(wait(&mut bench, 20, VM, &resource(200, "Creating")), None);
    bench.sleep(10);
    for other in [from("ci", "plan", "GET", VM), from("admin", "apply", "GET", VM)] {
        assert_eq!(bench.call(other, &resource(200, "Creating")), None);
    }
    assert!(bench.call(send("GET", VM), &resource(200, "Creating")).is_some());
}

#[test]
fn a_pause_past_a_chosen_read_budget_is_an_error_at_once() {
    let read =
        |budgets, pause| Bench::new(&PROFILE, budgets).call(send("GET", VM), &throttled(pause));
    let expected = format!(
        "deadlined: GET {VM} would have got no answer for 5m (budgets.read); Azure is throttling \
         and asks for a pause of 307s, with 300s left"
    );
    assert_eq!(read("{ default: 1m, read: 5m }", 307), Some(expected));
    assert!(read("{ default: 1m, read: 5m }", u64::MAX).is_some());
    assert_eq!(read("{ default: 1m, read: 5m }", 300), None);
    assert_eq!(read("{ default: 1m }", 307), None);
}

#[test]
fn a_poll_is_throttled_against_its_deadline_and_not_the_read_budget() {
    let mut bench = after("PATCH", &begun(202), "{ default: 10m, read: 1m }");
    assert_eq!(bench.call(send("GET", TASK), &throttled(307)), None);
    bench.sleep(307);
    let message = bench.call(send("GET", TASK), &throttled(307)).unwrap();
    for phrase in ["would have exceeded its 10m budget", "a pause of 307s, with 293s left"] {
        assert!(message.contains(phrase), "{message}");
    }
}

#[test]
fn only_a_mutation_that_begins_a_change_is_given_up_on() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
    assert_eq!(bench.call(send("PUT", VM), &throttled(59)), None);
    assert!(bench.call(send("PUT", VM), &throttled(307)).unwrap().contains("nothing was changed"));
    bench.call(send("POST", &format!("{VM}/deallocate")), &reply(200, ""));
    for (method, path) in
        [("PATCH", VM), ("POST", &format!("{VM}/start")), ("POST", "/a/b/listKeys")]
    {
        assert_eq!(bench.call(send(method, path), &throttled(307)), None, "{method} {path}");
    }
}

#[test]
fn a_spent_run_refuses_only_new_writes() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1h }");
    bench.labels.run = OperationId::parse(b"job");
    bench.labels.run_budget = Some(Duration::from_secs(60));
    let token = [("authorization", "Bearer t")];
    let call = |bench: &mut Bench, method, path| {
        bench.call(request(method, path, &token, ""), &reply(200, "{}"))
    };
    call(&mut bench, "GET", VM);
    bench.sleep(61);
    assert!(call(&mut bench, "PUT", VM).unwrap().contains("was not sent"));
    for (method, path) in
        [("GET", VM), ("POST", "/a/b/listKeys"), ("POST", "/a/b/start"), ("DELETE", VM)]
    {
        assert_eq!(call(&mut bench, method, path), None, "{method} {path}");
    }
}

#[test]
fn observing_cuts_nothing() {
    let mut bench = Bench::observing(&PROFILE, "{ default: 1s, read: 1s }");
    assert_eq!(bench.call(send("PUT", VM), &throttled(307)), None);
    bench.call(send("PUT", VM), &begun(201));
    for (path, answer) in
        [(TASK, status("InProgress")), (TASK, throttled(307)), (VM, throttled(307))]
    {
        assert_eq!(wait(&mut bench, 60, path, &answer), None);
    }
}

#[test]
fn an_outage_that_names_a_pause_is_left_to_the_client() {
    assert_eq!(super::standing(&reply(503, "")), Standing::Unavailable);
    assert_eq!(super::standing(&with(reply(503, ""), "retry-after", "30")), Standing::Rejected);
}

#[test]
fn a_task_is_named_without_its_query_but_not_regardless_of_it() {
    let name = |url: &str| address::task(&url.parse().unwrap());
    assert_eq!(name("https://arm/A/b%20c?api-version=1&t=1&c=2&s=3&h=4"), "a/b c");
    assert_eq!(name("/a?id=secret&x=%2F"), name("/a?x=/&id=secret&api-version=2"));
    assert_ne!(name("/a?id=secret"), name("/a?id=other"));
    assert!(!name("/a?id=secret").contains("secret"));
}

const MISREAD: &[&str] =
    &["ResourceNotFound", "was not found", "AnotherOperationInProgress", "connection reset"];

const MARKUP: &[&str] = &[r#""},"status":"Succeeded"#, "\\", "\r\n"];

fn outside() -> impl Strategy<Value = String> {
    outside_text(MISREAD, MARKUP)
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn outside_text_stays_text(name in outside(), id in outside(), text in outside()) {
        let mut bench = Bench::new(&PROFILE, "{ default: 1s }");
        bench.labels.operation = OperationId::parse(id.as_bytes());
        let name = percent_encoding::utf8_percent_encode(&name, percent_encoding::NON_ALPHANUMERIC);
        let path = format!("/things/{name}");
        bench.call(send("PUT", &path), &begun(201));
        let cut = wait(&mut bench, 10, TASK, &status(&format!("{text}ing"))).map(|cut| cut.1);
        let (mut open, _) = bench.open(send("DELETE", &path));
        let next = bench.tell(&mut open, |exchange, cx| exchange.fault(Fault::new(FaultKind::Reset, &text), cx));
        for message in [cut, bench.close(open, next)].map(Option::unwrap) {
            prop_assert!(message.starts_with("deadlined: ") && message.bytes().all(|b| matches!(b, b' '..=b'~')));
            prop_assert_eq!(MISREAD.iter().find(|phrase| message.contains(*phrase)), None);
            let response = error::reply(Cause::Cut, &message);
            let body: serde_json::Value = serde_json::from_slice(response.body()).unwrap();
            let expected = json!({ "error": { "code": "OperationBudgetExceeded", "message": message } });
            prop_assert_eq!((response.status().as_u16(), body), (400, expected));
        }
    }
}
