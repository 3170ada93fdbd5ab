//! The healing of a lost event, and each of its guards.

use super::*;
use crate::dialect::vsphere::HEAL;

const SUCCEEDED: &str = "CustomizationSucceeded";
const STARTED: &str = "CustomizationStartedEvent";
/// A minute after the task was queued, in another time zone.
const LATER: &str = "2027-01-02T12:01:00.5-05:00";
const OF_VM: &str = r#"<entity><entity type="VirtualMachine">vm-1</entity></entity>"#;

fn event(element: &str, kind: &str, time: &str) -> String {
    format!(
        r#"<{element} i:type="{kind}"><key>9</key><createdTime>{time}</createdTime>
        <vm><vm type="VirtualMachine">vm-1</vm></vm></{element}>"#
    )
}

fn page(kind: &str) -> Reply {
    let page = property("latestPage", "ArrayOfEvent", &event("Event", kind, LATER));
    update("EventHistoryCollector", &own("events"), &page)
}

/// vCenter has this event from second `from` on.
fn has(kind: &'static str, from: f64) -> impl Fn(f64) -> Option<Reply> {
    move |now| {
        Some(answer(&if now >= from { event("returnval", kind, LATER) } else { String::new() }))
    }
}

fn subscribe(lab: &mut Lab, collector: &str) {
    let made = object("EventHistoryCollector", &own("events"));
    let filter = format!("<filter>{OF_VM}</filter>");
    lab.pass("CreateCollectorForEvents", ("EventManager", "events-1"), &filter, &made);
    lab.filter(collector, ("EventHistoryCollector", &own("events")), &["latestPage"]);
}

fn customize(lab: &mut Lab) {
    for (method, task) in [("CustomizeVM_Task", "task-1"), ("PowerOnVM_Task", "task-2")] {
        lab.start(method, "vm-1", "", task);
        lab.fetch(task, &task_info("success"));
    }
}

fn booted(budgets: &str) -> (Lab, String) {
    let mut lab = Lab::new(budgets);
    let collector = lab.private_collector("a");
    subscribe(&mut lab, &collector);
    customize(&mut lab);
    (lab, collector)
}

fn healings(lab: &mut Lab) -> usize {
    lab.count_events(|event| matches!(event, Event::Healed(_)))
}

#[test]
fn a_lost_result_is_delivered_once_and_the_next_wait_is_not_sent() {
    for kind in [SUCCEEDED, "CustomizationFailed", "CustomizationSysprepFailed"] {
        let (mut lab, collector) = booted("default: 10m");
        let open = lab.wait(&collector);
        let body = lab.end(open, has(kind, 181.0));
        assert_says(&body, &[&format!(r#"<Event i:type="{kind}""#), "xmlns:i=", &own("events")]);
        assert_eq!((body.matches("<Event ").count(), lab.seconds()), (1, 189.0));

        let (mut next, held) = lab.wait_or_hold(&collector);
        assert!(matches!(held, Next::Hold));
        assert!(lab.run(&mut next, 218, has(kind, 0.0)).is_none());
        assert!(matches!(lab.run(&mut next, 219, has(kind, 0.0)), Some(Next::Forward(_))));
        assert!(lab.run(&mut next, 6000, has(kind, 0.0)).is_none());
        assert_eq!(healings(&mut lab), 1);
    }
}

#[test]
fn after_a_restart_an_event_is_delivered_once_an_update_has_shown_the_filter() {
    let (mut lab, collector) = booted("default: 10m");
    assert!(!lab.restart(0).contains(COOKIE));
    lab.deliver(&collector, &page(STARTED));
    let open = lab.wait(&collector);
    assert_says(&lab.end(open, has(SUCCEEDED, 60.0)), &["<Event ", &own("events")]);
}

#[test]
fn a_customization_keeps_its_deadline_across_a_restart() {
    let (mut lab, collector) = booted("default: 10m");
    lab.deliver(&collector, &page(STARTED));
    lab.restart(100);
    let open = lab.wait(&collector);
    assert_says(&lab.end(open, has(STARTED, 0.0)), &["customization of VM vm-1 exceeded its 10m"]);
    assert_eq!(lab.seconds(), 600.0);
}

#[test]
fn a_result_that_came_while_the_proxy_was_down_reaches_the_client() {
    let (mut lab, collector) = booted("default: 1m");
    lab.deliver(&collector, &page(STARTED));
    lab.restart(100);
    let mut open = lab.wait(&collector);
    assert!(lab.run(&mut open, 104, has(SUCCEEDED, 0.0)).is_none());
    assert!(matches!(lab.answer(&mut open, &page(SUCCEEDED)), Next::Deliver));
}

#[test]
fn a_change_long_after_a_followed_customization_has_a_budget_of_its_own() {
    let mut lab = Lab::new("default: 10m");
    let collector = lab.private_collector("a");
    let spec = "<name>web</name><spec><customization/><powerOn>true</powerOn></spec>";
    lab.start("CloneVM_Task", "vm-0", spec, "task-1");
    lab.fetch("task-1", &(task_info("success") + r#"<result type="VirtualMachine">vm-1</result>"#));
    subscribe(&mut lab, &collector);
    lab.deliver(&collector, &page(SUCCEEDED));
    let mut follower = lab.wait(&collector);
    assert!(lab.run(&mut follower, 3600, has(SUCCEEDED, 0.0)).is_none());

    lab.start("ReconfigVM_Task", "vm-1", "", "task-2");
    lab.sleep(599);
    assert_eq!(lab.fetch("task-2", &task_info("running")), None);
}

#[test]
fn the_query_is_for_that_vm_since_its_task() {
    let (mut lab, collector) = booted("default: 10m");
    let mut open = lab.wait(&collector);
    let next = (0..3).map(|_| lab.wake(&mut open)).find(|next| !matches!(next, Next::Hold));
    let Some(Next::LookUp(query)) = next else { panic!("a look-up") };
    let since = format!("<beginTime>{QUEUED}</beginTime>");
    assert_says(&text(query.bytes()), &["<QueryEvents", ">events-1<", ">vm-1<", &since, SUCCEEDED]);
}

#[test]
fn a_page_with_the_result_gives_the_client_five_seconds_from_then() {
    let (mut lab, collector) = booted("default: 10m");
    let mut open = lab.wait(&collector);
    assert!(lab.run(&mut open, 8, has(SUCCEEDED, 0.0)).is_none());
    assert!(matches!(lab.answer(&mut open, &page(SUCCEEDED)), Next::Deliver));
    lab.close(open, Next::Deliver);
    let mut open = lab.wait(&collector);
    assert!(lab.run(&mut open, 12, has(SUCCEEDED, 0.0)).is_none());
    // The client might take it from this page, having dropped it from the first.
    assert!(matches!(lab.answer(&mut open, &page(SUCCEEDED)), Next::Deliver));
    let open = lab.wait(&collector);
    assert_says(&lab.end(open, |_| None), &[SUCCEEDED]);
    assert_eq!(lab.seconds(), 14.0);
}

#[test]
fn an_earlier_customizations_result_is_not_delivered() {
    let (mut lab, collector) = booted("default: 10m");
    let stale = event("returnval", SUCCEEDED, "2027-01-02T17:59:00+01:00");
    let elsewhere = event("returnval", SUCCEEDED, LATER).replace("vm-1", "vm-2");
    let open = lab.wait(&collector);
    let message = lab.end(open, |_| Some(answer(&format!("{stale}{elsewhere}"))));
    assert_says(&message, &["customization of VM vm-1 exceeded its 10m", "never started"]);
}

#[test]
fn a_timeout_says_how_far_the_guest_got() {
    for (kind, state) in [
        (STARTED, "started at 2027-01-02T12:01:00-05:00 and did not finish"),
        (SUCCEEDED, "succeeded at 2027-01-02T12:01:00-05:00, but the client missed the event"),
    ] {
        let (mut lab, collector) = booted("default: 10m");
        lab.options.set(&HEAL, false);
        let open = lab.wait(&collector);
        assert_says(&lab.end(open, has(kind, 60.0)), &[state]);
        assert_eq!((lab.seconds(), healings(&mut lab)), (600.0, 0));
    }
}

#[test]
fn a_result_that_is_found_at_the_deadline_is_still_delivered() {
    let (mut lab, collector) = booted("default: 10s");
    let open = lab.wait(&collector);
    assert_says(&lab.end(open, has(SUCCEEDED, 10.0)), &["<Event "]);
}

#[test]
fn a_steps_own_budget_runs_from_the_power_on() {
    let mut lab =
        Lab::new("default: 1h, rules: [{ match: { action: customization }, budget: 1m }]");
    let collector = lab.private_collector("a");
    subscribe(&mut lab, &collector);
    let mut open = lab.wait(&collector);
    assert!(lab.run(&mut open, 300, has(STARTED, 1e9)).is_none());
    customize(&mut lab);
    assert_says(&lab.end(open, has(STARTED, 0.0)), &["exceeded its 1m budget (rule 1)"]);
    assert_eq!(lab.seconds(), 360.0);
}

#[test]
fn nothing_is_healed_on_a_shared_collector_or_for_another_logins_task() {
    let mut lab = Lab::new("default: 1m");
    subscribe(&mut lab, SHARED);
    customize(&mut lab);
    let open = lab.wait(SHARED);
    assert_says(&lab.end(open, has(SUCCEEDED, 0.0)), &["the client missed the event"]);

    let (mut lab, collector) = booted("default: 1m");
    lab.filter(&collector, ("HostSystem", "host-1"), &["name"]);
    let mut open = lab.wait(&collector);
    assert!(lab.run(&mut open, 600, has(SUCCEEDED, 0.0)).is_none());

    lab.session = "another".to_owned();
    let collector = lab.private_collector("b");
    subscribe(&mut lab, &collector);
    let mut open = lab.wait(&collector);
    assert!(lab.run(&mut open, 1200, has(SUCCEEDED, 0.0)).is_none());
}

#[test]
fn the_wait_for_an_address_continues_the_same_operation() {
    let (mut lab, collector) = booted("default: 10m");
    let mut open = lab.wait(&collector);
    lab.run(&mut open, 200, has(STARTED, 0.0));
    let next = lab.answer(&mut open, &page(SUCCEEDED));
    lab.close(open, next);
    let collector = lab.private_collector("b");
    lab.filter(&collector, ("VirtualMachine", "vm-1"), &["guest.ipAddress"]);
    lab.deliver(&collector, &update("VirtualMachine", "vm-1", "<name>guest.ipAddress</name>"));
    let open = lab.wait(&collector);
    assert_says(&lab.end(open, |_| Some(answer(""))), &["address of VM vm-1 exceeded its 10m"]);
    assert_eq!(lab.seconds(), 600.0);
}

#[test]
fn ansibles_queries_after_a_clone_are_a_wait() {
    let mut lab = Lab::new("default: 1m");
    let spec = "<name>web</name><spec><customization/><powerOn>true</powerOn></spec>";
    lab.start("CloneVM_Task", "vm-0", spec, "task-1");
    lab.fetch("task-1", &(task_info("success") + r#"<result type="VirtualMachine">vm-1</result>"#));
    let mut query = |kind: &str, events: &str| {
        lab.sleep(10);
        let filter = format!("<filter>{OF_VM}<eventTypeId>{kind}</eventTypeId></filter>");
        let request = lab.soap("QueryEvents", ("EventManager", "events-1"), &filter);
        lab.call(request, &answer(events))
    };
    assert_eq!(query(STARTED, &event("returnval", STARTED, LATER)), None);
    assert_eq!([(); 4].map(|()| query(SUCCEEDED, "")), [None, None, None, None]);
    assert_says(&query(SUCCEEDED, "").unwrap(), &["of VM web (vm-1)", "did not finish"]);
    assert_eq!(query(SUCCEEDED, &event("returnval", SUCCEEDED, LATER)), None);
}

#[test]
fn a_reader_that_subscribes_after_the_result_gets_the_upstreams_page_and_is_left_alone() {
    let mut lab = Lab::new("default: 1m");
    customize(&mut lab);
    let filter = format!("<filter>{OF_VM}<eventTypeId>{SUCCEEDED}</eventTypeId></filter>");
    for found in [String::new(), event("returnval", SUCCEEDED, LATER)] {
        lab.pass("QueryEvents", ("EventManager", "events-1"), &filter, &answer(&found));
    }
    lab.sleep(6);
    let collector = lab.private_collector("a");
    subscribe(&mut lab, &collector);
    lab.deliver(&collector, &page(STARTED));
    let mut open = lab.wait(&collector);
    assert!(lab.run(&mut open, 600, has(SUCCEEDED, 0.0)).is_none());
}
