use proptest::prelude::*;

use super::query::{Query, Route};
use super::{Ec2, PROFILE, xml};
use crate::dialect::properties::{outside_text, seeded};
use crate::dialect::testing::{Bench, reply, request};
use crate::dialect::{Cause, Dialect, Fault, FaultKind, Next, Reply, Request, Standing, Traffic};
use crate::engine::OperationId;

const ID: &str = "i-0abc";
const TERRAFORM: &str = "APN/1.0 HashiCorp/1.0 Terraform/1.15.5";

fn signed(key: &str, agent: &str, form: &str) -> Request {
    let authorization = format!(
        "AWS4-HMAC-SHA256 Credential={key}/20270104/us-east-1/ec2/aws4_request, \
         SignedHeaders=content-type;host;x-amz-date, Signature={:x}",
        fastrand::u128(..)
    );
    request("POST", "/", &[("authorization", &authorization), ("user-agent", agent)], form)
}

fn call(action: &str) -> Request {
    let agent = format!("{TERRAFORM} m/{action}");
    signed("AKIA1", &agent, &format!("Action={action}&InstanceId.1={ID}&Version=2016-11-15"))
}

fn launch(token: &str) -> Request {
    let token: String = form_urlencoded::byte_serialize(token.as_bytes()).collect();
    signed("AKIA1", TERRAFORM, &format!("Action=RunInstances&ClientToken={token}"))
}

fn listing(instances: &[(&str, &str)]) -> Reply {
    let item = |(id, state): &(&str, &str)| {
        format!(
            "<item><instanceState><code>0</code><name>{state}</name></instanceState>\n\
             <tagSet><item><key>name</key><value>a &amp; b</value></item></tagSet>\
             <instanceId>{id}</instanceId></item>"
        )
    };
    let items: String = instances.iter().map(item).collect();
    let body = format!(
        "<?xml version=\"1.0\"?>\n<R xmlns=\"x\"><requestId>{}</requestId><reservationSet><item>\
         <instancesSet>{items}</instancesSet></item></reservationSet></R>",
        fastrand::u64(..)
    );
    reply(200, body)
}

fn state(name: &str) -> Reply {
    listing(&[(ID, name)])
}

fn done() -> Reply {
    reply(200, "<R><return>true</return></R>")
}

fn error(status: u16, code: &str) -> Reply {
    let body = format!(
        "<Response><Errors><Error><Code>{code}</Code></Error></Errors><RequestID>{}</RequestID></Response>",
        fastrand::u64(..)
    );
    reply(status, body)
}

fn after(action: &str, budgets: &str) -> Bench {
    let mut bench = Bench::new(&PROFILE, budgets);
    assert_eq!(bench.call(call(action), &done()), None);
    bench
}

/// Polls every 10 s, for at most `limit` seconds. Returns when it was cut, and the message.
fn wait(bench: &mut Bench, limit: u64, answer: impl Fn() -> Reply) -> Option<(u64, String)> {
    (10..=limit).step_by(10).find_map(|elapsed| {
        bench.sleep(10);
        Some((elapsed, bench.call(call("DescribeInstances"), &answer())?))
    })
}

#[test]
fn a_stuck_stop_is_cut_on_the_first_late_poll_and_the_next_attempt_starts_afresh() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1h, update: 2s }");
    for _ in 0..2 {
        bench.call(call("StopInstances"), &done());
        let (elapsed, message) = wait(&mut bench, 60, || state("stopping")).unwrap();
        let expected = "deadlined: stop of instance i-0abc exceeded its 2s budget (budgets.update, \
            for the whole operation); last state: stopping; the stop goes on, so the instance will \
            be left stopped; operation ";
        assert_eq!((elapsed, &message[..message.len() - 8]), (10, expected));
        assert_eq!(wait(&mut bench, 600, || state("stopping")), None);
    }
}

#[test]
fn stop_modify_and_start_share_one_clock() {
    let mut bench = after("StopInstances", "{ default: 1m }");
    assert_eq!(wait(&mut bench, 30, || state("stopping")), None);
    assert_eq!(wait(&mut bench, 10, || state("stopped")), None);
    bench.call(call("ModifyInstanceAttribute"), &done());
    bench.call(call("StartInstances"), &done());
    let (elapsed, message) = wait(&mut bench, 60, || state("pending")).unwrap();
    assert_eq!(elapsed, 20);
    assert!(message.contains("start of instance") && !message.contains("stopped"), "{message}");
}

#[test]
fn a_late_stop_that_has_finished_is_followed_by_its_start() {
    let mut bench = after("StopInstances", "{ default: 2s }");
    assert_eq!(wait(&mut bench, 10, || state("stopped")), None);
    for action in ["ModifyInstanceAttribute", "StartInstances"] {
        assert_eq!(bench.call(call(action), &done()), None);
    }
    assert_eq!(wait(&mut bench, 60, || state("running")), None);
}

#[test]
fn a_start_that_falls_back_says_that_the_instance_is_left_stopped() {
    let mut bench = after("StartInstances", "{ default: 30s }");
    let (elapsed, message) = wait(&mut bench, 60, || state("stopped")).unwrap();
    assert!(elapsed == 30 && message.contains("the instance is left stopped"), "{message}");
}

#[test]
fn a_spent_run_refuses_only_a_launch() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1h }");
    bench.labels.run = OperationId::parse(b"job");
    bench.labels.run_budget = Some(std::time::Duration::from_secs(60));
    bench.call(call("DescribeTags"), &done());
    bench.sleep(61);
    assert!(bench.call(launch("t"), &state("pending")).unwrap().contains("was not sent"));
    for action in [
        "StartInstances",
        "StopInstances",
        "ModifyInstanceAttribute",
        "TerminateInstances",
        "CreateTags",
        "DescribeVolumes",
    ] {
        assert_eq!(bench.call(call(action), &done()), None, "{action}");
        bench.sleep(30);
    }
}

#[test]
fn a_launch_is_known_by_the_id_in_its_reply_and_outlasts_a_modify() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1s, create: 40s }");
    bench.call(launch("t"), &state("pending"));
    bench.call(call("ModifyInstanceAttribute"), &done());
    assert_eq!(wait(&mut bench, 20, || error(400, "InvalidInstanceID.NotFound")), None);
    let (elapsed, message) = wait(&mut bench, 60, || state("pending")).unwrap();
    assert_eq!(elapsed, 20);
    assert!(message.contains("create of instance i-0abc exceeded its 40s"), "{message}");
}

#[test]
fn a_late_poll_gets_any_answer_that_may_be_final() {
    for (action, answer) in [
        ("StopInstances", state("stopped")),
        ("StopInstances", state("terminated")),
        ("StopInstances", state("hibernated")),
        ("StopInstances", reply(200, &b"\x1f\x8b\x08"[..])),
        ("StopInstances", reply(200, state("stopping").body.unwrap().slice(..200))),
        ("StartInstances", state("running")),
        ("StartInstances", state("shutting-down")),
        ("TerminateInstances", state("terminated")),
        ("TerminateInstances", listing(&[])),
        ("TerminateInstances", error(400, "InvalidInstanceID.NotFound")),
        ("RebootInstances", state("pending")),
    ] {
        let mut bench = after(action, "{ default: 1s }");
        let same = || reply(answer.status().as_u16(), answer.body.clone().unwrap());
        assert_eq!(wait(&mut bench, 60, same), None, "{action} {answer:?}");
    }
}

#[test]
fn only_the_same_key_and_program_wait_and_only_until_they_fall_silent() {
    let mut bench = after("StopInstances", "{ default: 1s }");
    let form = format!("Action=DescribeInstances&InstanceId.1={ID}");
    bench.sleep(5);
    for other in [
        signed("AKIA2", TERRAFORM, &form),
        signed("AKIA1", "aws-cli/2.17.0", &form),
        signed("AKIA1", TERRAFORM, "Action=DescribeInstances"),
        signed("AKIA1", TERRAFORM, &format!("{form}&InstanceId.2=i-0def")),
        call("DescribeInstanceAttribute"),
    ] {
        assert_eq!(bench.call(other, &state("stopping")), None);
    }
    assert_eq!(bench.call(call("DescribeInstances"), &error(401, "AuthFailure")), None);
    bench.sleep(10);
    assert_eq!(wait(&mut bench, 60, || state("stopping")), None);
}

#[test]
fn a_call_on_several_instances_waits_for_the_slowest() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1s }");
    let send = |form| signed("AKIA1", "Boto3/1.35", form);
    bench.call(send("Action=TerminateInstances&InstanceId.1=i-b&InstanceId.2=i-a"), &done());
    bench.sleep(15);
    let poll = "Action=DescribeInstances&Filter.1.Name=instance-id&Filter.1.Value.1=i-a&Filter.1.Value.2=i-b";
    let answer = listing(&[("i-a", "shutting-down"), ("i-b", "terminated")]);
    let message = bench.call(send(poll), &answer).unwrap();
    assert!(message.contains("terminate of instances i-a,i-b"), "{message}");
    assert!(message.contains("last state: shutting-down (i-a)"), "{message}");
}

#[test]
fn throttling_reaches_the_client_until_the_budget_is_spent() {
    let throttled = || error(503, "RequestLimitExceeded");
    assert_eq!(super::standing(&throttled()), Standing::Accepted);
    assert_eq!(super::standing(&error(503, "Unavailable")), Standing::Unavailable);
    assert_eq!(super::standing(&error(400, "RequestExpired")), Standing::Rejected);
    let mut bench = after("StopInstances", "{ default: 30s }");
    assert_eq!(wait(&mut bench, 60, throttled).unwrap().0, 30);
}

#[test]
fn a_wait_outlasts_a_spell_of_errors_that_the_client_retries() {
    let mut bench = after("StopInstances", "{ default: 1m }");
    assert_eq!(wait(&mut bench, 50, || error(500, "InternalError")), None);
    assert_eq!(wait(&mut bench, 60, || state("stopping")).unwrap().0, 10);
}

#[test]
fn the_tries_of_a_launch_that_finds_no_capacity_share_one_budget() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1h, create: 2m }");
    let mut attempt = |pause, call: &str, answer: &Reply| {
        let mut request = launch("t");
        request.head.headers.insert("amz-sdk-invocation-id", call.parse().unwrap());
        bench.sleep(pause);
        bench.call(request, answer)
    };
    let short = error(500, "InsufficientInstanceCapacity");
    for (pause, call) in [(0, "a"), (0, "b"), (119, "a"), (1, "c")] {
        assert_eq!(attempt(pause, call, &short), None);
    }
    assert_eq!(attempt(0, "b", &state("pending")), None);
    let message = attempt(0, "a", &short).unwrap();
    for phrase in ["exceeded its 2m budget (budgets.create", "Capacity; nothing was launched"] {
        assert!(message.contains(phrase), "{message}");
    }
}

#[test]
fn the_action_decides_what_may_be_sent_again_and_not_the_method() {
    for (method, target, form, traffic) in [
        ("GET", "/?Action=StopInstances&InstanceId.1=i-a", "", Traffic::Mutation),
        ("GET", "/?Action=CreateVolume", "", Traffic::Mutation),
        ("POST", "/", "%%%", Traffic::Mutation),
        ("POST", "/", "Action=DescribeVpcs", Traffic::Read),
    ] {
        let (_, next) =
            Bench::new(&PROFILE, "{ default: 1m }").open(request(method, target, &[], form));
        assert!(
            matches!(next, Next::Forward(forward) if forward.traffic == traffic),
            "{target}{form}"
        );
    }
    let dry_run = request("POST", "/", &[], "Action=StopInstances&InstanceId.1=i-a&DryRun=true");
    assert_eq!(Query::of(&dry_run).route(), Route::Command);
}

#[test]
fn a_step_that_fails_in_the_proxy_says_what_it_leaves() {
    let mut bench = after("StopInstances", "{ default: 1m }");
    wait(&mut bench, 10, || state("stopped"));
    for action in ["ModifyInstanceAttribute", "StartInstances"] {
        let (mut open, _) = bench.open(call(action));
        let fault = Fault::new(FaultKind::Connect, "refused");
        let next = bench.tell(&mut open, |exchange, cx| exchange.fault(fault, cx));
        let message = bench.close(open, next).unwrap();
        assert!(message.contains("not sent; the instance may be left stopped"), "{message}");
    }
}

#[test]
fn within_a_named_operation_only_the_same_form_is_a_repeated_read() {
    let mut bench = Bench::new(&PROFILE, "{ default: 10s }");
    bench.labels.operation = OperationId::parse(b"op");
    assert_eq!(wait(&mut bench, 60, || state("pending")).unwrap().0, 20);
    bench.sleep(60);
    assert_eq!(bench.call(call("DescribeTags"), &state("pending")), None);
}

#[test]
fn observing_cuts_nothing() {
    let mut bench = Bench::observing(&PROFILE, "{ default: 1s }");
    bench.call(call("StopInstances"), &done());
    assert_eq!(wait(&mut bench, 120, || state("stopping")), None);
}

#[test]
fn the_host_and_the_listed_headers_are_signed() {
    let is_signed =
        |name: &str| Ec2::default().is_signed(&call("DescribeTags"), &name.parse().unwrap());
    assert_eq!(["host", "x-amz-date", "accept-encoding"].map(is_signed), [true, true, false]);
}

const MISREAD: &[&str] = &["connection reset", "InvalidInstanceID.NotFound", "does not exist"];

const MARKUP: &[&str] = &["</Message><Code>RequestTimeout</Code>", "&", "]]>", "\r\n"];

fn outside() -> impl Strategy<Value = String> {
    outside_text(MISREAD, MARKUP)
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn outside_text_stays_text(token in outside(), id in outside(), detail in outside()) {
        let mut bench = Bench::new(&PROFILE, "{ default: 1s }");
        bench.labels.operation = OperationId::parse(id.as_bytes());
        bench.call(call("StopInstances"), &done());
        for request in [launch(&token), call("DescribeInstances")] {
            let (mut open, _) = bench.open(request.clone());
            open.mark_sent(bench.now);
            let fault = Fault::new(FaultKind::Reset, &detail);
            let next = bench.tell(&mut open, |exchange, cx| exchange.fault(fault, cx));
            let message = bench.close(open, next).unwrap();
            prop_assert!(message.starts_with("deadlined: ") && message.bytes().all(|b| matches!(b, b' '..=b'~')));
            prop_assert_eq!(MISREAD.iter().find(|phrase| message.contains(*phrase)), None);

            let response = Ec2::default().error(&request, Cause::Cut, &message);
            let body = std::str::from_utf8(response.body()).unwrap();
            let text = body.split_once("<Message>").unwrap().1.split_once('<').unwrap().0;
            prop_assert_eq!(quick_xml::escape::unescape(text).unwrap(), &*message);
            prop_assert_eq!((response.status().as_u16(), body.matches("<Code>").count()), (400, 1));
            prop_assert_eq!(xml::error_code(response.body()).unwrap(), "OperationBudgetExceeded");
        }
    }

    #[test]
    fn a_damaged_reply_is_never_cut_as_if_it_were_whole(end in 0usize..280, junk in ".{0,8}") {
        let mut bench = after("StopInstances", "{ default: 1s }");
        let damaged = [&state("stopping").bytes()[..end], junk.as_bytes()].concat();
        prop_assert_eq!(wait(&mut bench, 10, || reply(200, damaged.clone())), None);
    }
}
