use super::*;

fn unclear(answer: &str) -> Sighting {
    Sighting::new(Progress::Unclear(Digest::PUBLIC.with(&[answer.as_bytes()])), "state")
}

#[test]
fn where_one_operation_ends_and_the_next_begins() {
    for (first, pause, second, joins) in [
        (SHUTDOWN, 10, CONFIG, true),
        (SHUTDOWN, 11, CONFIG, false),
        (CLONE, 0, START, true),
        (CLONE, 0, SHUTDOWN, false),
        (CLONE, 0, STOP, false),
        (SHUTDOWN, 0, DESTROY, false),
        (DESTROY, 0, CLONE, false),
        (SNAPSHOT, 0, SNAPSHOT, false),
        (CONFIG, 0, CONFIG, false),
    ] {
        let (mut world, client) = (World::new(budgets(600, &[])), Client::new("a"));
        let operation = world.task(&client, first, "t1");
        assert!(world.wait(&client, "t1", 5).is_none());
        world.sleep(pause);
        assert_eq!(
            world.task(&client, second, "t2") == operation,
            joins,
            "{first:?}, {pause}s, {second:?}"
        );
    }
}

#[test]
fn a_result_that_is_collected_late_passes_no_clock_to_the_next_step() {
    // After the pause, the client waits this much longer for the first step.
    for (pause, waits, budget) in [(630, 0, 600), (590, 0, 600), (24, 0, 576), (500, 1, 99)] {
        let (mut world, client) = (World::new(budgets(600, &[])), Client::new("a"));
        world.task(&client, CLONE, "t1");
        world.sleep(pause);
        assert!(world.wait(&client, "t1", waits).is_none());
        assert!(world.look(&client, Target::Resource("vm"), &unclear("off")).is_none());
        assert_eq!(world.time_to_cut(&client, START, "t2"), budget, "after {pause}s");
    }
}

#[test]
fn a_change_that_is_polled_slowly_still_finishes_in_a_spent_run() {
    let (mut world, client) = (World::new(budgets(600, &[])), Client::new("a").in_run("r", 20));
    world.task(&client, SHUTDOWN, "t1");
    world.sleep(30);
    world.poll(&client, "t1", Progress::Succeeded);
    assert!(world.send(&client, START.on("vm"), Started::Pending).is_ok());
}

#[test]
fn a_poll_that_is_long_in_being_answered_keeps_the_clock() {
    let (mut world, client) = (World::new(budgets(600, &[])), Client::new("a"));
    world.task(&client, CLONE, "t1");
    let mut visit = world.arrive(&client);
    let wait = world.engine.join(&mut visit, Target::Task("t1")).unwrap();
    world.sleep(50);
    world.engine.observe(wait, &Sighting::new(Progress::Succeeded, ""), world.now);
    world.engine.leave(visit, world.now);
    assert_eq!(world.time_to_cut(&client, START, "t2"), 550);
}

#[test]
fn a_create_may_repeat_its_config_and_a_failed_step_may_be_retried() {
    let (mut world, client) = (World::new(budgets(600, &[])), Client::new("a"));
    let done = Started::Done(Follow::Nothing);
    let create = world.send(&client, CLONE.on("vm"), done).unwrap();
    for (step, started) in [(CONFIG, done), (CONFIG, done), (START, Started::Failed), (START, done)]
    {
        assert_eq!(world.send(&client, step.on("vm"), started).unwrap(), create);
    }
    assert_ne!(world.send(&client, START.on("vm"), done).unwrap(), create);
}

#[test]
fn kinds_and_operation_rules_give_the_budget() {
    let mut config = budgets(60, &[]);
    config.create = Some(Budget::Limited(secs(90)));
    config.rules.push(Rule {
        matcher: Matcher {
            kind: Some(Kind::Delete),
            resource: Some(WildMatch::new("v?")),
            ..Matcher::default()
        },
        budget: Some(Budget::Limited(secs(30))),
        ..Rule::default()
    });
    let (mut world, client) = (World::new(config), Client::new("a"));
    assert_eq!(
        [CLONE, START, DESTROY].map(|step| world.time_to_cut(&client, step, step.0)),
        [90, 60, 30]
    );
}

#[test]
fn a_header_replaces_every_configured_budget_up_to_the_maximum() {
    let mut world = World::new(Budgets { max: secs(500), ..budgets(60, &[("shutdown", 10)]) });
    assert_eq!(world.time_to_cut(&Client::new("a").named("x", Some(200)), SHUTDOWN, "t1"), 200);
    assert_eq!(world.time_to_cut(&Client::new("a").named("y", Some(900)), SHUTDOWN, "t2"), 500);
    assert_eq!(world.time_to_cut(&Client::new("a").named("z", None), SHUTDOWN, "t3"), 10);
}

#[test]
fn a_task_keeps_its_deadline_however_slowly_it_is_polled() {
    let (mut world, client) = (World::new(budgets(60, &[])), Client::new("a"));
    world.task(&client, START, "t");
    world.sleep(7200);
    assert!(world.poll(&client, "t", Progress::Unfinished).is_some());
}

#[test]
fn reads_of_a_resource_are_cut_only_in_an_unbroken_chain() {
    let (mut world, client) = (World::new(budgets(20, &[])), Client::new("a"));
    let read =
        |world: &mut World, answer| world.look(&client, Target::Resource("vm"), &unclear(answer));
    world.send(&client, START.on("vm"), Started::Pending).unwrap();
    world.sleep(24);
    assert!(read(&mut world, "off").is_none(), "a refresh");
    assert!(read(&mut world, "off").is_none(), "the same refresh");
    world.sleep(1);
    assert!(read(&mut world, "booting").is_none(), "an answer that is new to the client");
    world.sleep(1);
    assert!(read(&mut world, "booting").is_some());
    world.sleep(1);
    assert!(read(&mut world, "booting").is_none(), "a plan after the cut");

    world.send(&client, START.on("vm"), Started::Pending).unwrap();
    world.sleep(25);
    for _ in 0..60 {
        assert!(read(&mut world, "off").is_none(), "a monitor that came after the silence");
        world.sleep(1);
    }
}

#[test]
fn an_answer_that_keeps_changing_is_cut_thirty_seconds_late() {
    let (mut world, client) = (World::new(budgets(20, &[])), Client::new("a"));
    world.send(&client, START.on("vm"), Started::Pending).unwrap();
    while world
        .look(&client, Target::Resource("vm"), &unclear(&world.seconds().to_string()))
        .is_none()
    {
        world.sleep(1);
        assert!(world.seconds() < 100);
    }
    assert_eq!(world.seconds(), 50);
}

#[test]
fn a_harmful_cut_is_reported_once_and_made_only_by_force() {
    for force in [false, true] {
        let mut config = budgets(600, &[("clone", 5)]);
        config.rules[0].remedy.force = Some(force);
        let (mut world, client) = (World::new(config), Client::new("a"));
        world.task(&client, CLONE, "t");
        let locked = Sighting { harm: Harm::Worse, ..unclear("locked") };
        let cuts = (0..20).filter_map(|_| {
            world.sleep(1);
            world.look(&client, Target::Resource("vm"), &locked)
        });
        assert_eq!(cuts.count(), usize::from(force));
        let overdue =
            world.events().iter().filter(|event| matches!(event, Event::Overdue(..))).count();
        assert_eq!(overdue, usize::from(!force));
    }
}

#[test]
fn a_mutation_does_not_inherit_the_clock_of_somebody_polling() {
    let (mut world, client) = (World::new(budgets(60, &[])), Client::new("a"));
    world.visit(&client, |engine, visit, now| {
        engine.adopt(
            visit,
            Move("agent", Effect::Modify, Work::Observed).on("vm"),
            Target::Topic("vm"),
            now,
        )
    });
    world.sleep(9);
    assert_eq!(world.time_to_cut(&client, SHUTDOWN, "t"), 60);
}

#[test]
fn a_run_has_one_clock_across_upstreams_but_not_across_identities() {
    let mut world = World::new(budgets(600, &[]));
    let first = Client::new("a").in_run("job", 100);
    world.task(&first, START, "t1");
    world.sleep(40);
    assert_eq!(
        world.time_to_cut(
            &Client { upstream: "other", identity: "b", ..first.clone() },
            START,
            "t2"
        ),
        60
    );
    assert_eq!(world.time_to_cut(&Client { identity: "c", ..first }, START, "t3"), 100);
}

#[test]
fn a_spent_id_is_forgotten_after_two_minutes_of_silence() {
    for client in [Client::new("a").named("x", Some(30)), Client::new("a").in_run("x", 30)] {
        let mut world = World::new(budgets(600, &[]));
        assert_eq!(world.time_to_cut(&client, START, "t1"), 30);
        for _ in 0..3 {
            world.sleep(119);
            assert!(world.send(&client, START.on("vm"), Started::Pending).is_err());
        }
        world.sleep(120);
        assert_eq!(world.time_to_cut(&client, START, "t2"), 30);
    }
}

#[test]
fn a_change_under_way_finishes_in_a_spent_run_and_clean_up_gets_two_minutes() {
    let (mut world, client) = (World::new(budgets(600, &[])), Client::new("a").in_run("job", 30));
    world.task(&client, SHUTDOWN, "t1");
    assert!(world.wait(&client, "t1", 29).is_none());
    world.sleep(5);
    assert!(world.send(&client, START.on("other"), Started::Pending).is_err());
    assert_eq!(world.time_to_cut(&client, START, "t2"), 0);
    assert_eq!(world.time_to_cut(&client, DESTROY, "t3"), 120);
}

#[test]
fn a_clean_up_has_the_time_that_a_reload_gives_its_spent_operation() {
    let (mut world, client) = (World::new(budgets(30, &[])), Client::new("a").named("x", None));
    world.time_to_cut(&client, START, "t1");
    world.task(&client, DESTROY, "t2");
    world.engine.set_budgets(budgets(600, &[]));
    assert!(world.wait(&client, "t2", 1000).is_some());
    assert_eq!(world.seconds(), 600);
}

#[test]
fn a_rule_longer_than_its_spent_operation_does_not_lift_a_clean_ups_two_minutes() {
    let mut world = World::new(budgets(30, &[("destroy", 3600), ("stop", 3600)]));
    let client = Client::new("a").named("x", None);
    world.time_to_cut(&client, START, "t1");
    assert_eq!(world.time_to_cut(&client, STOP, "t2"), 120);
    assert_eq!(world.time_to_cut(&client, DESTROY, "t3"), 120);
}

#[test]
fn a_credential_that_the_upstream_has_not_seen_is_not_answered_for_it() {
    let (mut world, client) =
        (World::new(budgets(600, &[])), Client::new("a").named("x", Some(30)));
    world.time_to_cut(&client, START, "t");
    let forged = Client { credential: "guess", ..client };
    assert!(
        world.visit(&forged, |engine, visit, now| engine.begin(visit, START.on("vm"), now)).is_ok()
    );
}

#[test]
fn two_first_requests_of_a_named_operation_end_up_with_one_clock() {
    let (mut world, client) =
        (World::new(budgets(600, &[])), Client::new("a").named("x", Some(30)));
    let mut slow = world.arrive(&client);
    let step = world.engine.begin(&mut slow, START.on("other"), world.now).unwrap().step;
    world.task(&client, START, "t1");
    world.sleep(5);
    world.engine.accept(&mut slow, world.now);
    world.engine.confirm(&slow, step, world.now, Started::Task("t2", Follow::Nothing), world.now);
    world.engine.leave(slow, world.now);
    assert!(world.wait(&client, "t2", 100).is_some());
    assert_eq!((world.seconds(), world.engine.live_operations()), (30, 1));
}

#[test]
fn each_way_to_end_has_its_outcome() {
    let (mut world, client) = (World::new(budgets(60, &[])), Client::new("a"));
    for (progress, outcome) in [
        (Some(Progress::Succeeded), Outcome::Succeeded),
        (Some(Progress::Failed), Outcome::Failed),
        (Some(Progress::Unfinished), Outcome::Abandoned),
        (None, Outcome::Unwatched),
    ] {
        world.task(&client, START, outcome.as_str());
        progress.map(|progress| world.poll(&client, outcome.as_str(), progress));
        world.sleep(25);
        world.engine.tick(world.now);
        let gave_up = world.engine.events.iter().any(|event| matches!(event, Event::GaveUp { .. }));
        assert_eq!(gave_up, outcome == Outcome::Abandoned);
        world.sleep(600);
        assert_eq!(world.outcomes(), [outcome]);
    }
    world.time_to_cut(&client, START, "stuck");
    assert_eq!(world.outcomes(), [Outcome::Cut]);
}
