//! Many waits on the default collector.

use super::*;
use crate::dialect::Cause;

/// `task-1` is stuck, and `task-2` begins 30 s later.
fn two_tasks() -> Lab {
    let mut lab = Lab::new("default: 1m");
    lab.watch_task(SHARED, "PowerOffVM_Task", "task-1");
    lab.sleep(30);
    lab.watch_task(SHARED, "PowerOnVM_Task", "task-2");
    lab
}

fn states(second: &'static str) -> impl Fn(f64) -> Option<Reply> {
    move |_| Some(found("Task", &[("task-1", info("running")), ("task-2", info(second))]))
}

#[test]
fn an_update_that_one_wait_swallows_is_repeated_until_its_filter_is_destroyed() {
    let mut lab = two_tasks();
    let owner = lab.wait(SHARED);
    lab.deliver(SHARED, &update("Task", "task-2", &info("success")));
    assert!(lab.engine.take_stirred());
    assert_says(&lab.end(owner, |_| None), &[&own("on-task-2"), "<state>success</state>"]);

    let (again, held) = lab.wait_or_hold(SHARED);
    assert!(matches!(held, Next::Hold));
    assert_says(&lab.end(again, |_| None), &["<state>success</state>"]);
    assert_eq!(lab.seconds(), 31.0);

    let (mut last, _) = lab.wait_or_hold(SHARED);
    lab.destroy_filter("task-2");
    assert!(matches!(lab.wake(&mut last), Next::Forward(_)));
    assert_says(&lab.end(last, running("task-1")), &["stop of VM vm-1 exceeded"]);
    assert_eq!(lab.seconds(), 60.0);
}

#[test]
fn an_update_that_no_wait_got_is_looked_up() {
    let mut lab = two_tasks();
    let open = lab.wait(SHARED);
    assert_says(&lab.end(open, states("error")), &["task-2", "<state>error</state>"]);
    assert_eq!(lab.seconds(), 30.5);
}

#[test]
fn no_wait_is_cut_while_any_task_has_time_and_then_each_is_told_of_all() {
    let mut lab = two_tasks();
    let [first, second] = [lab.wait(SHARED), lab.wait(SHARED)];
    let both =
        ["start of VM vm-2 exceeded", "may be for the stop of VM vm-1 instead", "task task-1 may"];
    assert_says(&lab.end(first, states("running")), &both);
    assert_says(&lab.end(second, states("running")), &both);
    assert_eq!(lab.seconds(), 90.0);
}

#[test]
fn the_second_of_two_stuck_clients_is_cut_even_if_a_rollback_comes_between() {
    let mut lab = two_tasks();
    let first = lab.wait(SHARED);
    lab.end(first, states("running"));
    lab.destroy_filter("task-1");
    lab.watch_task(SHARED, "Destroy_Task", "task-3");
    lab.sleep(30);
    let mut second = lab.wait(SHARED);
    assert!(lab.run(&mut second, 140, running("task-3")).is_none());
    lab.destroy_filter("task-3");
    let message = lab.end(second, states("running"));
    assert_says(&message, &["start of VM vm-2 exceeded"]);
    assert!(!message.contains("task-1") && lab.seconds() == 140.0, "{message}");
}

#[test]
fn a_client_that_has_yet_to_be_cut_gets_a_result_that_another_wait_swallowed() {
    let mut lab = two_tasks();
    let [first, mut swallower] = [lab.wait(SHARED), lab.wait(SHARED)];
    lab.end(first, states("running"));
    lab.answer(&mut swallower, &update("Task", "task-2", &info("error")));
    let (owner, _) = lab.wait_or_hold(SHARED);
    assert_says(&lab.end(owner, states("error")), &["task-2", "<state>error</state>"]);
}

#[test]
fn a_cut_that_another_filter_has_put_off_still_looks_first() {
    let mut lab = two_tasks();
    let mut open = lab.wait(SHARED);
    assert!(lab.run(&mut open, 81, states("running")).is_none());
    lab.destroy_filter("task-2");
    let body = lab.end(open, |_| Some(found("Task", &[("task-1", info("success"))])));
    assert_says(&body, &["<state>success</state>"]);
}

#[test]
fn a_filter_that_was_cut_does_not_doom_later_waits() {
    let mut lab = Lab::new("default: 1m");
    lab.watch_task(SHARED, "PowerOffVM_Task", "task-1");
    let open = lab.wait(SHARED);
    lab.end(open, running("task-1"));
    lab.sleep(10);
    let mut unrelated = lab.wait(SHARED);
    assert!(lab.run(&mut unrelated, 600, running("task-1")).is_none());

    lab.watch_task(SHARED, "PowerOnVM_Task", "task-2");
    let open = lab.wait(SHARED);
    assert_says(&lab.end(open, states("running")), &["start of VM vm-2 exceeded"]);
    assert_eq!(lab.seconds(), 660.0);
}

#[test]
fn a_finished_filter_that_is_left_behind_neither_spins_nor_prevents_a_cut() {
    let mut lab = Lab::new("default: 10m");
    lab.watch_task(SHARED, "PowerOffVM_Task", "task-1");
    lab.watch_task(SHARED, "PowerOnVM_Task", "task-2");
    let waits = (1..100).find(|_| {
        let (open, _) = lab.wait_or_hold(SHARED);
        lab.end(open, states("success")).contains("stop of VM vm-1 exceeded")
    });
    assert!(waits.is_some_and(|waits| waits < 40), "{waits:?}");
    assert_eq!(lab.seconds(), 600.0);
}

#[test]
fn a_collector_that_also_follows_a_view_is_never_cut() {
    let view = r#"<spec><propSet><type>Task</type><pathSet>info</pathSet></propSet><objectSet>
        <obj type="ListView">list</obj><selectSet><path>view</path></selectSet></objectSet></spec>"#;
    for seen_made in [true, false] {
        let mut lab = Lab::new("default: 1m, read: 1m");
        lab.watch_task(SHARED, "CloneVM_Task", "task-1");
        if seen_made {
            lab.pass(
                "CreateFilter",
                ("PropertyCollector", SHARED),
                view,
                &object("PropertyFilter", "f"),
            );
        } else {
            lab.deliver(
                SHARED,
                &update("VirtualMachine", "vm-7", &property("name", "string", "db")),
            );
        }
        let mut open = lab.wait(SHARED);
        assert!(lab.run(&mut open, 4 * 3600, running("task-1")).is_none());
    }
}

#[test]
fn a_restart_keeps_each_filters_task_and_saves_no_id_of_the_session() {
    let mut lab = two_tasks();
    lab.watch_task(SHARED, "PowerOnVM_Task", "task-3");
    lab.deliver(SHARED, &update("Task", "task-3", &info("success")));
    assert!(!lab.restart(0).contains(COOKIE));
    let open = lab.wait(SHARED);
    assert_says(&lab.end(open, states("running")), &["task task-2 may", "task task-1 may"]);
    assert_eq!(lab.seconds(), 90.0);
}

#[test]
fn another_logins_default_collector_is_its_own() {
    let mut lab = Lab::new("default: 1m");
    lab.watch_task(SHARED, "CloneVM_Task", "task-1");
    lab.session = "another".to_owned();
    let mut open = lab.wait(SHARED);
    assert!(lab.run(&mut open, 600, running("task-1")).is_none());
}

#[test]
fn each_task_that_is_cut_with_another_is_reported_once() {
    let mut lab = two_tasks();
    let reported = [lab.wait(SHARED), lab.wait(SHARED)].map(|mut open| {
        let Some(Next::Fail(failure)) = lab.run(&mut open, 90, states("running")) else {
            panic!("a cut")
        };
        let lead = failure.summary.as_deref().filter(|_| failure.cause == Cause::Cut);
        let all = lead.into_iter().chain(&failure.others);
        all.map(|it| it.resource.as_ref().unwrap().name()).collect::<Vec<_>>().join(" ")
    });
    assert_eq!(reported, ["vm/vm-2 vm/vm-1", ""]);
}
