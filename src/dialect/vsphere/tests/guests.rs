//! Waits for a VM's address and power state, and plain reads.

use std::time::Duration;

use super::*;
use crate::engine::OperationId;

const VM: (&str, &str) = ("VirtualMachine", "vm-1");
const FORCED: &str = "default: 1m, read: 1m, rules: [{ match: {}, force: true }]";

fn is(property: String) -> impl Fn(f64) -> Option<Reply> {
    move |_| Some(found(VM.0, &[(VM.1, property.clone())]))
}

fn power(state: &str) -> String {
    property("runtime.powerState", "VirtualMachinePowerState", state)
}

fn nics(address: &str) -> String {
    let nic = format!(
        "<Nic><ipConfig><ipAddress><ipAddress>{address}</ipAddress></ipAddress></ipConfig></Nic>"
    );
    property("guest.net", "ArrayOfGuestNicInfo", &nic)
}

fn overdue(lab: &mut Lab) -> usize {
    lab.count_events(|event| matches!(event, Event::Overdue(..)))
}

#[test]
fn a_shutdown_wait_is_only_overdue_unless_forced() {
    let waiting = |budgets| {
        let mut lab = Lab::new(budgets);
        lab.pass("ShutdownGuest", VM, "", &answer(""));
        lab.filter(SHARED, VM, &["runtime.powerState"]);
        let open = lab.wait(SHARED);
        (lab, open)
    };
    let (mut lab, mut open) = waiting("default: 1m");
    assert!(lab.run(&mut open, 600, is(power("poweredOn"))).is_none());
    assert_eq!(overdue(&mut lab), 1);

    let (mut lab, open) = waiting(FORCED);
    assert_says(&lab.end(open, is(power("poweredOn"))), &["shutdown of VM vm-1 exceeded its 1m"]);
    let (mut lab, open) = waiting(FORCED);
    assert_says(&lab.end(open, is(power("poweredOff"))), &[">poweredOff</val>"]);
}

#[test]
fn packers_polls_for_a_shutdown_are_cut_only_when_forced() {
    let spec = r#"<specSet><propSet><type>VirtualMachine</type><pathSet>runtime.powerState</pathSet>
        </propSet><objectSet><obj type="VirtualMachine">vm-1</obj></objectSet></specSet>"#;
    for (budgets, cut_at) in [("default: 1m", None), (FORCED, Some(60))] {
        let mut lab = Lab::new(budgets);
        lab.pass("ShutdownGuest", VM, "", &answer(""));
        let cut = (1..200).find(|_| {
            lab.sleep(1);
            let request = lab.soap("RetrieveProperties", ("PropertyCollector", SHARED), spec);
            lab.call(request, &is(power("poweredOn"))(0.0).unwrap()).is_some()
        });
        assert_eq!(cut, cut_at);
    }
}

#[test]
fn monitors_of_a_power_state_or_of_addresses_are_left_alone() {
    let mut lab = Lab::new(FORCED);
    let [state, addressed, many] = ["a", "b", "c"].map(|name| lab.private_collector(name));
    for (collector, path, news) in [
        (&state, "runtime.powerState", power("poweredOn")),
        (&addressed, "guest.net", nics("192.0.2.7")),
        (&many, "guest.net", nics("169.254.0.7")),
    ] {
        lab.filter(collector, VM, &[path]);
        lab.deliver(collector, &update(VM.0, VM.1, &news));
        if *collector == many {
            lab.filter(collector, (VM.0, "vm-2"), &[path]);
        }
        let (mut open, until) = (lab.wait(collector), lab.seconds() as u64 + 600);
        assert!(lab.run(&mut open, until, is(news)).is_none());
    }
}

#[test]
fn a_late_address_reaches_a_client_that_wants_a_routable_one_before_any_cut() {
    let mut lab = Lab::new("default: 1m");
    let collector = lab.private_collector("a");
    lab.filter(&collector, VM, &["guest.net", "guest.ipStack"]);
    lab.deliver(&collector, &update(VM.0, VM.1, &nics("fe80::1")));
    lab.sleep(61);
    lab.deliver(&collector, &update(VM.0, VM.1, &nics("192.0.2.7")));
    let open = lab.wait(&collector);
    assert_says(&lab.end(open, is(nics("192.0.2.7"))), &["no address that the client accepts"]);

    // A new attempt.
    lab.destroy_filter(VM.1);
    lab.filter(&collector, VM, &["guest.net", "guest.ipStack"]);
    lab.deliver(&collector, &update(VM.0, VM.1, &nics("fe80::1")));
    let open = lab.wait(&collector);
    lab.end(open, is(nics("fe80::1")));
    assert_eq!(lab.seconds(), 121.0);
}

fn wait_for_address(lab: &mut Lab, name: &str) -> String {
    let collector = lab.private_collector(name);
    lab.filter(&collector, VM, &["guest.net"]);
    lab.deliver(&collector, &update(VM.0, VM.1, &nics("fe80::1")));
    collector
}

#[test]
fn a_wait_for_an_address_keeps_its_deadline_across_a_restart() {
    let mut lab = Lab::new("default: 1m");
    let collector = wait_for_address(&mut lab, "a");
    lab.sleep(20);
    lab.restart(20);
    let open = lab.wait(&collector);
    assert_says(&lab.end(open, is(nics("fe80::1"))), &["address of VM vm-1 exceeded its 1m"]);
    assert_eq!(lab.seconds(), 60.0);
}

#[test]
fn an_address_that_came_while_the_proxy_was_down_reaches_the_client() {
    let mut lab = Lab::new("default: 1m");
    let collector = wait_for_address(&mut lab, "a");
    lab.restart(100);
    lab.deliver(&collector, &update(VM.0, VM.1, &nics("192.0.2.7")));
}

#[test]
fn an_address_that_is_looked_up_after_a_restart_is_no_timeout() {
    let mut lab = Lab::new("default: 1m");
    let collector = wait_for_address(&mut lab, "a");
    lab.restart(100);
    let mut open = lab.wait(&collector);
    assert!(lab.run(&mut open, 600, is(nics("192.0.2.7"))).is_none());
}

#[test]
fn a_new_attempt_after_a_restart_gets_a_whole_budget_for_its_address() {
    let attempts: [(_, fn(&mut Lab)); 4] = [
        (40, |lab| lab.session = "another".to_owned()),
        (40, |lab| lab.start("ResetVM_Task", "vm-1", "", "task-1")),
        (40, |lab| lab.sleep(91)),
        (151, |_| {}),
    ];
    for (downtime, attempt) in attempts {
        let mut lab = Lab::new("default: 1m");
        wait_for_address(&mut lab, "a");
        lab.restart(downtime);
        attempt(&mut lab);
        let (began, collector) = (lab.seconds(), wait_for_address(&mut lab, "b"));
        let open = lab.wait(&collector);
        assert_says(&lab.end(open, is(nics("fe80::1"))), &["address of VM vm-1"]);
        assert_eq!(lab.seconds() - began, 60.0);
    }
}

#[test]
fn an_unanswered_read_is_only_overdue_unless_forced() {
    for (budgets, cut) in [("default: 1h, read: 1m", false), (FORCED, true)] {
        let mut lab = Lab::new(budgets);
        let request = lab.soap("RetrieveProperties", ("PropertyCollector", SHARED), "");
        let (mut open, _) = lab.open(request);
        assert_eq!(lab.run(&mut open, 60, |_| None).is_some(), cut);
        assert_eq!(overdue(&mut lab), usize::from(!cut));
    }
}

#[test]
fn in_a_spent_named_operation_a_watch_is_cut_but_reads_and_keep_alives_pass() {
    let mut lab = Lab::new("default: 1m");
    lab.labels.operation = OperationId::parse(b"job");
    lab.filter(SHARED, ("HostSystem", "host-1"), &["runtime"]);
    let open = lab.wait(SHARED);
    assert_says(&lab.end(open, |_| None), &["exceeded its 1m budget", "operation job"]);
    for _ in 0..5 {
        lab.sleep(2);
        lab.pass("Fetch", VM, "<prop>guest</prop>", &answer(""));
        lab.pass("CurrentTime", ("ServiceInstance", "ServiceInstance"), "", &answer(""));
    }
    assert_eq!(overdue(&mut lab), 1);
    lab.start("Destroy_Task", "vm-1", "", "task-1");
    let clone = lab.soap("CloneVM_Task", VM, "<name>web</name>");
    assert_says(&lab.call(clone, &answer("")).unwrap(), &["clone of VM web was not sent"]);
}

#[test]
fn a_watch_after_a_clean_up_in_a_spent_named_operation_has_the_clean_ups_budget() {
    let mut lab = Lab::new("default: 1m");
    lab.labels.operation = OperationId::parse(b"job");
    lab.filter(SHARED, ("HostSystem", "host-1"), &["recentTask"]);
    lab.sleep(70);
    lab.start("Destroy_Task", "vm-1", "", "task-1");
    let open = lab.wait(SHARED);
    assert_says(&lab.end(open, |_| None), &["exceeded its 1m budget"]);
    assert_eq!(lab.seconds(), 130.0);
}

#[test]
fn a_shutdown_is_sent_in_a_spent_run() {
    let mut lab = Lab::new("default: 1h");
    (lab.labels.run, lab.labels.run_budget) =
        (OperationId::parse(b"ci"), Some(Duration::from_secs(60)));
    lab.start("PowerOnVM_Task", "vm-2", "", "task-1");
    lab.sleep(61);
    let start = lab.soap("PowerOnVM_Task", VM, "");
    assert_says(&lab.call(start, &answer("")).unwrap(), &["was not sent"]);
    lab.pass("ShutdownGuest", VM, "", &answer(""));
    lab.filter(SHARED, VM, &["runtime.powerState"]);
    let mut open = lab.wait(SHARED);
    assert!(lab.run(&mut open, 600, is(power("poweredOn"))).is_none());
}

#[test]
fn a_shutdown_wait_is_not_cut_after_another_guests_filter_has_come_and_gone() {
    let mut lab = Lab::new("default: 1m");
    lab.pass("ShutdownGuest", VM, "", &answer(""));
    lab.filter(SHARED, VM, &["runtime.powerState"]);
    let mut open = lab.wait(SHARED);
    lab.filter(SHARED, (VM.0, "vm-2"), &["guest.ipAddress"]);
    lab.destroy_filter("vm-2");
    assert!(lab.run(&mut open, 600, is(power("poweredOn"))).is_none());
}

#[test]
fn an_unanswered_poll_for_a_shutdown_or_for_a_further_page_is_only_overdue_unless_forced() {
    let spec = r#"<specSet><propSet><type>VirtualMachine</type><pathSet>runtime.powerState</pathSet>
        </propSet><objectSet><obj type="VirtualMachine">vm-1</obj></objectSet></specSet>"#;
    for (method, arguments) in [("RetrieveProperties", spec), ("ContinueRetrievePropertiesEx", "")]
    {
        for (budgets, cut) in [("default: 1m, read: 1m", false), (FORCED, true)] {
            let mut lab = Lab::new(budgets);
            lab.pass("ShutdownGuest", VM, "", &answer(""));
            let request = lab.soap(method, ("PropertyCollector", SHARED), arguments);
            let (mut open, _) = lab.open(request);
            assert_eq!(lab.run(&mut open, 600, |_| None).is_some(), cut, "{method}");
            assert_eq!(overdue(&mut lab), usize::from(!cut), "{method}");
        }
    }
}
