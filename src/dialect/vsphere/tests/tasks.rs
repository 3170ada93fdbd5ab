//! One task, on a collector of its own or in polls.

use super::*;
use crate::dialect::{Fault, FaultKind};
use crate::engine::Mode;

fn stuck(budgets: &str, method: &str) -> (Lab, String) {
    let mut lab = Lab::new(budgets);
    let collector = lab.private_collector("a");
    lab.watch_task(&collector, method, "task-1");
    (lab, collector)
}

fn break_connection(lab: &mut Lab, open: &mut Open) -> Next {
    lab.answer(open, &reply(504, ""))
}

#[test]
fn a_stuck_task_is_cut_at_its_deadline_and_again_for_a_client_that_waits_on() {
    let (mut lab, collector) = stuck("default: 10m", "PowerOffVM_Task");
    let open = lab.wait(&collector);
    let message = lab.end(open, running("task-1"));
    let expected = "deadlined: stop of VM vm-1 exceeded its 10m budget (budgets.default, for the \
        whole operation); last state: running; task task-1 may still be running; operation ";
    assert_eq!((&message[..message.len() - 8], lab.seconds()), (expected, 600.0));
    lab.sleep(60);
    let open = lab.wait(&collector);
    assert_eq!((lab.end(open, running("task-1")), lab.seconds()), (message.clone(), 660.0));
    assert_eq!(lab.fetch("task-1", &task_info("running")), Some(message));
    assert_eq!(lab.fetch("task-1", &task_info("success")), None);
}

#[test]
fn a_task_that_has_finished_by_the_deadline_is_reported_as_it_is() {
    for state in ["success", "error"] {
        let (mut lab, collector) = stuck("default: 20s", "CloneVM_Task");
        let open = lab.wait(&collector);
        let body = lab.end(open, |_| Some(found("Task", &[("task-1", info(state))])));
        assert_says(&body, &["<version>6</version>", &own("on-task-1"), &task_info(state)]);
    }
}

#[test]
fn a_look_up_that_gets_no_answer_delays_the_cut_by_the_grace() {
    let (mut lab, collector) = stuck("default: 20s", "CloneVM_Task");
    let open = lab.wait(&collector);
    assert_says(&lab.end(open, |_| None), &["last fault: the upstream did not answer"]);
    assert_eq!(lab.seconds(), 23.0);
}

#[test]
fn short_waits_that_are_answered_at_once_are_cut_too() {
    for news in [answer(""), update("Task", "task-1", &property("info.progress", "int", "40"))] {
        let (mut lab, collector) = stuck("default: 20s", "CloneVM_Task");
        lab.sleep(19);
        lab.deliver(&collector, &news);
        lab.sleep(1);
        let mut open = lab.wait(&collector);
        assert!(matches!(lab.answer(&mut open, &news), Next::LookUp(_)));
        let truth = running("task-1")(0.0).unwrap();
        let next = lab.tell(&mut open, |exchange, cx| exchange.looked_up(Ok(truth), cx));
        assert_says(&lab.close(open, next).unwrap(), &["exceeded its 20s budget"]);
    }
}

#[test]
fn a_wait_whose_connection_breaks_goes_on_by_look_ups() {
    let (mut lab, collector) = stuck("default: 1h, outage: 1s", "CloneVM_Task");
    let mut open = lab.wait(&collector);
    assert!(matches!(break_connection(&mut lab, &mut open), Next::Hold));
    let state = |second| if second < 900.0 { "running" } else { "success" };
    let body = lab.end(open, |second| Some(found("Task", &[("task-1", info(state(second)))])));
    assert_says(&body, &["<state>success</state>"]);
    assert_eq!(lab.seconds(), 900.5);
}

#[test]
fn an_outage_ends_the_wait_but_leaves_the_task_its_time() {
    let rules = "default: 1h, rules: [{ match: {}, on_expiry: cancel }]";
    let (mut lab, collector) = stuck(rules, "CloneVM_Task");
    let mut open = lab.wait(&collector);
    break_connection(&mut lab, &mut open);
    let message = lab.end(open, |_| Some(reply(503, "")));
    assert_says(
        &message,
        &["got no answer for 1m (budgets.outage)", "status 503", "task task-1 may"],
    );
    assert_eq!((lab.seconds(), lab.errands.len()), (62.0, 0));
    assert_eq!(lab.fetch("task-1", &task_info("running")), None);
}

#[test]
fn a_broken_wait_that_look_ups_cannot_stand_in_for_fails_at_once() {
    let mut lab = Lab::new("default: 1h");
    lab.filter(SHARED, ("HostSystem", "host-1"), &["runtime"]);
    let mut open = lab.wait(SHARED);
    assert!(matches!(break_connection(&mut lab, &mut open), Next::Deliver));
    let mut open = lab.wait(SHARED);
    let reset = Fault::new(FaultKind::Reset, "reset");
    assert!(matches!(lab.tell(&mut open, |it, cx| it.fault(reset, cx)), Next::Fail(_)));
}

#[test]
fn only_a_task_that_is_ours_safe_and_cancelable_is_cancelled_and_only_once() {
    for (method, cancelable, fate) in [
        (Some("CloneVM_Task"), "true", "cancel requested for task task-1"),
        (Some("CloneVM_Task"), "false", "task task-1 is not cancelable"),
        (Some("Destroy_Task"), "true", "task task-1 is not safe to cancel"),
        (Some("RelocateVM_Task"), "true", "task task-1 is not safe to cancel"),
        (Some("CreateSnapshot_Task"), "true", "task task-1 is not safe to cancel"),
        (None, "true", "task task-1 may still be running"),
    ] {
        let mut lab = Lab::new("default: 1m, rules: [{ match: {}, on_expiry: cancel }]");
        method.iter().for_each(|method| lab.start(method, "vm-1", "", "task-1"));
        let info = task_info("running").replace("true", cancelable);
        assert_eq!(lab.fetch("task-1", &info), None);
        lab.sleep(60);
        for _ in 0..2 {
            assert_says(&lab.fetch("task-1", &info).unwrap(), &[fate]);
        }
        assert_eq!(lab.errands.len(), usize::from(fate.starts_with("cancel")));
        for errand in &lab.errands {
            assert_says(&text(errand.request.bytes()), &["<CancelTask", r#""Task">task-1<"#]);
            assert_says(errand.request.header("cookie"), &[COOKIE]);
        }
    }
}

#[test]
fn a_task_that_is_read_with_retrieve_properties_is_timed_from_the_first_read() {
    let mut lab = Lab::new("default: 1m");
    let spec = r#"<specSet><propSet><type>Task</type><pathSet>info</pathSet></propSet>
        <objectSet><obj type="Task">task-1</obj></objectSet></specSet>"#;
    let named = r#"<name>PowerOnVM_Task</name><entity type="VirtualMachine">vm-1</entity>
        <entityName>db</entityName><state>queued</state>"#;
    let page = answer(&format!(
        r#"<returnval><objects><obj type="Task">task-1</obj><propSet>{}</propSet></objects></returnval>"#,
        property("info", "TaskInfo", named)
    ));
    let mut poll = |pause| {
        lab.sleep(pause);
        let request = lab.soap("RetrievePropertiesEx", ("PropertyCollector", SHARED), spec);
        lab.call(request, &page)
    };
    assert_eq!([poll(500), poll(59)], [None, None]);
    assert_says(&poll(1).unwrap(), &["start of VM db (vm-1) exceeded", "last state: queued"]);
}

#[test]
fn the_steps_after_a_clone_share_its_clock() {
    let mut lab = Lab::new("default: 1h, create: 10m");
    lab.start("CloneVM_Task", "vm-1", "<name>web</name>", "task-1");
    lab.sleep(400);
    lab.fetch("task-1", &task_info("running"));
    let result = r#"<result type="VirtualMachine">vm-9</result>"#;
    lab.fetch("task-1", &(task_info("success") + result));
    lab.start("ReconfigVM_Task", "vm-9", "", "task-2");
    lab.start("ReconfigVM_Task", "vm-1", "", "task-3");
    lab.sleep(200);
    let message = lab.fetch("task-2", &task_info("running")).unwrap();
    assert_says(&message, &["config of VM web (vm-9) exceeded its 10m budget (budgets.create"]);
    assert_eq!(lab.fetch("task-3", &task_info("running")), None);
}

#[test]
fn each_of_two_clones_with_one_name_passes_its_clock_on() {
    let mut lab = Lab::new("default: 1h, create: 10m");
    for task in ["task-1", "task-2"] {
        lab.start("CloneVM_Task", "vm-1", "<name>web</name>", task);
    }
    for (task, vm, next) in [("task-1", "vm-8", "task-3"), ("task-2", "vm-9", "task-4")] {
        let result = format!(r#"<result type="VirtualMachine">{vm}</result>"#);
        lab.fetch(task, &(task_info("success") + &result));
        lab.start("ReconfigVM_Task", vm, "", next);
    }
    lab.sleep(600);
    for task in ["task-3", "task-4"] {
        assert_says(&lab.fetch(task, &task_info("running")).unwrap(), &["(budgets.create"]);
    }
}

#[test]
fn a_task_that_is_first_waited_for_long_after_it_ended_passes_no_clock_on() {
    let (mut lab, collector) = stuck("default: 10m", "ReconfigVM_Task");
    lab.sleep(630);
    lab.deliver(&collector, &update("Task", "task-1", &info("success")));
    lab.start("PowerOnVM_Task", "vm-1", "", "task-2");
    lab.sleep(599);
    assert_eq!(lab.fetch("task-2", &task_info("running")), None);
}

/// Asks Storage DRS where to put `spec`, and applies its answer as `task-1`.
fn place(lab: &mut Lab, spec: &str) {
    let manager = ("StorageResourceManager", "StorageResourceManager");
    let advice = answer("<returnval><recommendations><key>71</key></recommendations></returnval>");
    lab.pass(
        "RecommendDatastores",
        manager,
        &format!("<storageSpec>{spec}</storageSpec>"),
        &advice,
    );
    let task = object("Task", "task-1");
    lab.pass("ApplyStorageDrsRecommendation_Task", manager, "<key>71</key>", &task);
}

#[test]
fn a_change_by_storage_drs_is_the_step_that_was_asked_for() {
    let vm = r#"<vm type="VirtualMachine">vm-1</vm>"#;
    for (kind, step) in [
        ("clone", "clone of VM web"),
        ("create", "create of VM db"),
        ("reconfigure", "config of VM vm-1"),
        ("relocate", "migrate of VM vm-1"),
        ("unheard-of", "other of StorageResourceManager"),
    ] {
        let mut lab = Lab::new("default: 1m");
        let names = "<cloneName>web</cloneName><configSpec><name>db</name></configSpec>";
        place(&mut lab, &format!("<type>{kind}</type>{vm}{names}"));
        lab.sleep(60);
        assert_says(&lab.fetch("task-1", &task_info("running")).unwrap(), &[step]);
    }
}

#[test]
fn the_steps_after_a_clone_by_storage_drs_are_part_of_its_create() {
    let mut lab = Lab::new("default: 1h, create: 10m");
    place(&mut lab, "<type>clone</type><cloneName>web</cloneName>");
    let result = r#"<result i:type="ApplyStorageRecommendationResult">
        <vm type="VirtualMachine">vm-9</vm></result>"#;
    lab.fetch("task-1", &(task_info("success") + result));
    lab.start("ReconfigVM_Task", "vm-9", "", "task-2");
    lab.sleep(600);
    let message = lab.fetch("task-2", &task_info("running")).unwrap();
    assert_says(&message, &["config of VM web (vm-9) exceeded its 10m budget (budgets.create"]);
}

#[test]
fn a_filter_that_repeats_its_properties_for_each_task_is_a_wait() {
    let (mut lab, tasks) = (Lab::new("default: 1m"), ["task-1", "task-2"]);
    let mut spec = "<propSet><type>Task</type><pathSet>info</pathSet></propSet>".repeat(2);
    for task in tasks {
        lab.start("PowerOnVM_Task", &task.replace("task", "vm"), "", task);
        spec += &format!(r#"<objectSet><obj type="Task">{task}</obj></objectSet>"#);
    }
    let (spec, made) = (format!("<spec>{spec}</spec>"), object("PropertyFilter", &own("both")));
    lab.pass("CreateFilter", ("PropertyCollector", SHARED), &spec, &made);
    let open = lab.wait(SHARED);
    let message = lab.end(open, |_| Some(found("Task", &tasks.map(|it| (it, info("running"))))));
    assert_says(&message, &["task task-1 may", "task task-2 may"]);
}

#[test]
fn a_first_wait_that_vcenter_never_answers_has_the_read_budget_unless_a_cut_would_do_harm() {
    for (watched, path, ends) in [
        (("Task", "task-1"), "info", true),
        (("VirtualMachine", "vm-1"), "guest.ipStack", true),
        (("VirtualMachine", "vm-1"), "runtime.powerState", false),
        (("HostSystem", "host-1"), "runtime", false),
    ] {
        let mut lab = Lab::new("default: 1m");
        let first = lab.soap("WaitForUpdatesEx", ("PropertyCollector", SHARED), "");
        let (mut open, _) = lab.open(first);
        assert!(lab.run(&mut open, 400, |_| None).is_none());
        lab.filter(SHARED, watched, &[path]);
        let ended = lab.run(&mut open, 1000, |_| None).and_then(|next| lab.close(open, next));
        assert_eq!(ended.is_some_and(|it| it.contains("no answer for 5m")), ends, "{path}");
        assert_eq!(lab.seconds(), if ends { 700.0 } else { 1000.0 });
    }
}

#[test]
fn a_lease_that_never_gets_ready_is_cut_without_its_id() {
    let mut lab = Lab::new("default: 1m");
    let (lease, spec) = (own("lease"), "<spec><configSpec><name>web</name></configSpec></spec>");
    lab.pass("ImportVApp", ("ResourcePool", "pool"), spec, &object("HttpNfcLease", &lease));
    lab.filter(SHARED, ("HttpNfcLease", &lease), &["state", "info", "error"]);
    let state = property("state", "HttpNfcLeaseState", "initializing");
    let open = lab.wait(SHARED);
    let message = lab.end(open, |_| Some(found("HttpNfcLease", &[(&lease, state.clone())])));
    assert_says(&message, &["import of VM web exceeded its 1m", "last state: initializing"]);
    assert!(!message.contains(COOKIE));
}

#[test]
fn a_task_that_belongs_to_the_session_is_looked_up_by_its_whole_id_and_named_without_the_key() {
    let (mut lab, task) = (Lab::new("default: 20s"), own("search"));
    lab.pass("SearchDatastore_Task", ("HostDatastoreBrowser", "b"), "", &object("Task", &task));
    lab.filter(SHARED, ("Task", &task), &["info"]);
    let open = lab.wait(SHARED);
    assert_says(&lab.end(open, running(&task)), &["last state: running; task search may"]);
}

#[test]
fn observing_reports_a_stuck_task_and_sends_nothing() {
    let mut lab = Lab::new("default: 1m");
    let budgets = crate::engine::Budgets { mode: Mode::Observe, ..lab.engine.budgets().clone() };
    lab.engine = crate::engine::Engine::new(budgets, 1);
    lab.watch_task(SHARED, "CloneVM_Task", "task-1");
    let mut open = lab.wait(SHARED);
    for _ in 0..30 {
        assert!(matches!(lab.wake(&mut open), Next::Hold));
    }
    assert!(lab.seconds() > 600.0);
    assert_eq!(lab.count_events(|event| matches!(event, Event::Overdue(..))), 1);
}
