//! Watches that begin at or after their deadline.

use super::*;

#[test]
fn a_late_watch_is_cut_once_its_first_events_have_shown_the_change_unfinished() {
    for (ready, left) in [(1, Some(1)), (2, None)] {
        let mut bench = Bench::new(&PROFILE, "{ default: 10s }");
        bench.call(
            from(TERRAFORM, "POST", DEPLOYMENTS, &deployment(0)),
            &answer(201, &deployment(0)),
        );
        bench.sleep(11);
        let target = format!("{DEPLOYMENTS}?watch=1&fieldSelector=metadata.name=web");
        let mut open = watch(&mut bench, get(TERRAFORM, &target));
        assert_eq!(seconds_left(&mut bench, &mut open), Some(3));
        let event = format!("{}\n", json!({ "type": "ADDED", "object": deployment(ready) }));
        bench.tell(&mut open, |watch, cx| watch.chunk(event.into(), cx));
        assert_eq!(seconds_left(&mut bench, &mut open), left);
    }
}

/// A Deployment whose 10 s are spent, and a watch of it.
fn overdue_rollout() -> (Bench, Request) {
    let mut bench = Bench::new(&PROFILE, "{ default: 10s }");
    bench.call(from(TERRAFORM, "POST", DEPLOYMENTS, &deployment(0)), &answer(201, &deployment(0)));
    bench.sleep(10);
    (bench, get(TERRAFORM, &format!("{DEPLOYMENTS}?watch=1&fieldSelector=metadata.name=web")))
}

/// A watch that is sent `events` and ends after `millis`. Returns the error, if it is cut first.
fn brief_watch(bench: &mut Bench, request: &Request, events: &str, millis: u64) -> Option<String> {
    let (mut open, ends) =
        (watch(bench, request.clone()), bench.now + Duration::from_millis(millis));
    bench.tell(&mut open, |watch, cx| watch.chunk(events.to_owned().into(), cx));
    if bench.tell(&mut open, |watch, cx| watch.wake_at(cx)).is_some_and(|due| due < ends) {
        let cut = bench.wake(&mut open);
        return bench.close(open, cut);
    }
    bench.now = ends;
    bench.tell(&mut open, |watch, cx| watch.stream_closed(cx));
    bench.close(open, Next::Deliver)
}

fn added(ready: u32) -> String {
    format!("{}\n", json!({ "type": "ADDED", "object": deployment(ready) }))
}

#[test]
fn late_watches_share_one_grace() {
    for (events, millis, cut_after) in [("", 2000, 3.0), ("", 1000, 3.5), (&*added(1), 1000, 3.5)] {
        let (mut bench, request) = overdue_rollout();
        let deadline = bench.now;
        let message = (0..10).find_map(|_| brief_watch(&mut bench, &request, events, millis));
        assert!(message.unwrap().contains("create of Deployment prod/web exceeded its 10s"));
        assert_eq!((bench.now - deadline).as_secs_f64(), cut_after);
    }
}

#[test]
fn a_named_operations_late_watches_share_one_grace_whatever_their_version() {
    let (mut bench, _) = overdue_rollout();
    bench.labels.operation = OperationId::parse(b"deploy");
    let cut = (0..20).find(|version| {
        let request = get(TERRAFORM, &format!("{DEPLOYMENTS}?watch=1&resourceVersion={version}"));
        brief_watch(&mut bench, &request, "", 1000).is_some()
    });
    assert_eq!(cut, Some(13));
}

#[test]
fn a_late_watch_whose_grace_is_used_up_still_learns_that_the_change_is_done() {
    let (mut bench, request) = overdue_rollout();
    for events in ["", "", "", &added(2)] {
        assert_eq!(brief_watch(&mut bench, &request, events, 1000), None);
    }
}

#[test]
fn watches_that_end_at_once_use_up_no_grace() {
    let (mut bench, request) = overdue_rollout();
    assert_eq!((0..100).find_map(|_| brief_watch(&mut bench, &request, "", 100)), None);
    let mut open = watch(&mut bench, request);
    assert_eq!(seconds_left(&mut bench, &mut open), Some(3));
}

#[test]
fn a_further_step_has_a_grace_of_its_own() {
    let (mut bench, request) = overdue_rollout();
    assert_eq!(brief_watch(&mut bench, &request, "", 2000), None);
    let update = from(TERRAFORM, "PATCH", &format!("{DEPLOYMENTS}/web"), &json!({}));
    bench.call(update, &answer(200, &deployment(0)));
    assert_eq!(brief_watch(&mut bench, &request, "", 2000), None);
}

#[test]
fn a_watch_that_is_answered_at_its_deadline_is_not_cut_before_its_first_event() {
    let mut bench = Bench::new(&PROFILE, "{ default: 10s }");
    bench.call(from(TERRAFORM, "POST", DEPLOYMENTS, &deployment(0)), &answer(201, &deployment(0)));
    let target = format!("{DEPLOYMENTS}?watch=1&fieldSelector=metadata.name=web");
    let (mut open, _) = bench.open(get(TERRAFORM, &target));
    bench.sleep(10);
    assert!(matches!(bench.answer(&mut open, &answer(200, &Value::Null)), Next::Follow));
    assert_eq!(seconds_left(&mut bench, &mut open), Some(1));
}
