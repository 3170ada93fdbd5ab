use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const MOVES: [Move; 7] = [CLONE, CONFIG, START, SNAPSHOT, SHUTDOWN, STOP, DESTROY];

/// One thing that a client does. `style` picks its headers, `resource` one of two.
#[derive(Clone, Debug)]
enum Act {
    Sleep(u64),
    Mutate {
        style: u8,
        step: Move,
        resource: bool,
        fails: bool,
    },
    /// Of the `back`th latest task.
    Poll {
        style: u8,
        back: usize,
        progress: Progress,
    },
    Read {
        style: u8,
        resource: bool,
        answer: u8,
    },
}

#[derive(Debug, PartialEq)]
enum Seen {
    Passed,
    Refused,
    Cut(Limit),
}

/// One client, acting out a script.
struct Actor {
    identity: &'static str,
    tasks: usize,
}

fn acts() -> impl Strategy<Value = Vec<Act>> {
    let progress = prop_oneof![4 => Just(Progress::Unfinished), 1 => Just(Progress::Succeeded), 1 => Just(Progress::Failed)];
    let act = prop_oneof![
        4 => select(&[1, 1, 2, 5, 9, 11, 24, 26, 61, 130][..]).prop_map(Act::Sleep),
        3 => (0..4u8, select(&MOVES[..]), any::<bool>(), proptest::bool::weighted(0.2))
            .prop_map(|(style, step, resource, fails)| Act::Mutate { style, step, resource, fails }),
        4 => (0..4u8, 0..3usize, progress).prop_map(|(style, back, progress)| Act::Poll { style, back, progress }),
        2 => (0..4u8, any::<bool>(), 0..2u8).prop_map(|(style, resource, answer)| Act::Read { style, resource, answer }),
    ];
    vec(act, 0..80)
}

fn world() -> World {
    World::new(budgets(40, &[("shutdown", 15), ("clone", 100)]))
}

fn styled(identity: &'static str, style: u8) -> Client {
    let client = Client::new(identity);
    match style {
        0 | 1 => client,
        2 => client.named("op", Some(30)),
        _ => client.in_run("job", 50),
    }
}

impl Actor {
    fn new(identity: &'static str) -> Self {
        Self { identity, tasks: 0 }
    }

    fn act(&mut self, world: &mut World, act: &Act) -> Seen {
        let name = |second| if second { "other" } else { "vm" };
        let cut = match *act {
            Act::Sleep(seconds) => {
                world.sleep(seconds);
                None
            }
            Act::Mutate { style, step, resource, fails } => {
                self.tasks += 1;
                let task = self.tasks.to_string();
                let started =
                    if fails { Started::Failed } else { Started::Task(&task, Follow::Reads) };
                let sent =
                    world.send(&styled(self.identity, style), step.on(name(resource)), started);
                return if sent.is_ok() { Seen::Passed } else { Seen::Refused };
            }
            Act::Poll { style, back, progress } => world.poll(
                &styled(self.identity, style),
                &self.tasks.saturating_sub(back).to_string(),
                progress,
            ),
            Act::Read { style, resource, answer } => {
                let sighting =
                    Sighting::new(Progress::Unclear(Digest::PUBLIC.with(&[&[answer]])), "state");
                world.look(
                    &styled(self.identity, style),
                    Target::Resource(name(resource)),
                    &sighting,
                )
            }
        };
        cut.map_or(Seen::Passed, |expiry| Seen::Cut(expiry.limit))
    }
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1301), failure_persistence: None, ..Config::default() })]

    #[test]
    fn rule_1_a_stuck_task_is_cut_by_the_first_poll_past_its_earliest_deadline(
        whole in 1..300u64, own in proptest::option::of(1..300u64), run in proptest::option::of(1..300u64),
        gaps in vec(1..70u64, 300),
    ) {
        let mut world = World::new(budgets(whole, own.map(|own| ("start", own)).as_slice()));
        let client = run.map_or(Client::new("a"), |run| Client::new("a").in_run("job", run));
        // A shorter rule is the earliest, and a longer one takes the operation's place.
        let deadline = own.unwrap_or(whole).min(run.unwrap_or(u64::MAX));
        world.task(&client, START, "t");
        for gap in gaps {
            world.sleep(gap);
            let cut = world.poll(&client, "t", Progress::Unfinished);
            prop_assert_eq!(cut.is_some(), world.seconds() >= deadline);
        }
    }

    #[test]
    fn rule_1_further_steps_share_the_clock_but_a_longer_rule_is_not_charged(
        clone in 0..500u64, steps in vec((0..=10u64, 1..25u64), 1..4), named in any::<bool>(),
    ) {
        let mut world = World::new(budgets(200, &[("clone", 500)]));
        let client = if named { Client::new("a").named("op", None) } else { Client::new("a") };
        world.task(&client, CLONE, "clone");
        prop_assert!(world.wait(&client, "clone", clone).is_none());
        for (number, (pause, seconds)) in steps.into_iter().enumerate() {
            world.sleep(pause);
            world.task(&client, CONFIG, &number.to_string());
            prop_assert!(world.wait(&client, &number.to_string(), seconds).is_none());
        }
        world.time_to_cut(&client, START, "start");
        prop_assert_eq!(world.seconds(), clone + 200);
    }

    #[test]
    fn rule_2_a_loop_of_successful_changes_never_adds_up(
        cycle in proptest::sample::subsequence(&[SHUTDOWN, CONFIG, SNAPSHOT, START][..], 1..=4),
        times in vec((0..12u64, 0..12u64), 50..120),
    ) {
        // One round of the cycle fits, however the pauses fall.
        let (mut world, client) = (World::new(budgets(90, &[])), Client::new("a"));
        for (number, (step, (pause, seconds))) in cycle.iter().cycle().zip(times).enumerate() {
            world.sleep(pause);
            world.task(&client, *step, &number.to_string());
            prop_assert!(world.wait(&client, &number.to_string(), seconds).is_none());
        }
    }

    #[test]
    fn rule_2_whatever_a_named_operation_does_it_has_one_deadline(steps in vec((select(&MOVES[..]), 0..60u64), 1..10)) {
        let (mut world, client) = (world(), Client::new("a").named("op", Some(600)));
        for (number, (step, pause)) in steps.into_iter().enumerate() {
            world.send(&client, step.on(&number.to_string()), Started::Done(Follow::Nothing)).unwrap();
            world.sleep(pause);
        }
        world.time_to_cut(&client, START, "t");
        prop_assert_eq!(world.seconds(), 600);
    }

    #[test]
    fn rule_3_nothing_that_others_do_or_claim_changes_what_a_caller_sees(own in acts(), others in acts()) {
        let mut alone = world();
        let mut shared = World { engine: world().engine, ..alone };
        let (mut first, mut second, mut other) = (Actor::new("a"), Actor::new("a"), Actor::new("b"));
        let mut others = others.iter().filter(|act| !matches!(act, Act::Sleep(_)));
        for act in &own {
            if let Some(act) = others.next() {
                other.act(&mut shared, act);
                if let Act::Mutate { style, step, .. } = *act {
                    // The upstream turns this one away.
                    let forged = Client { credential: "guess", ..styled("a", style) };
                    shared.visit(&forged, |engine, visit, now| {
                        engine.join(visit, Target::Resource("vm"));
                        engine.begin(visit, step.on("vm"), now).is_ok()
                    });
                }
            }
            prop_assert_eq!(first.act(&mut alone, act), second.act(&mut shared, act));
        }
    }

    #[test]
    fn rules_4_and_6_no_result_and_no_clean_up_is_ever_stopped_and_no_cut_is_early(script in acts()) {
        let (mut world, mut actor) = (world(), Actor::new("a"));
        for act in &script {
            match (actor.act(&mut world, act), act) {
                (Seen::Passed, _) => {}
                (Seen::Refused, Act::Mutate { style, step, .. }) => {
                    prop_assert!(step.2 == Work::Awaited && *style >= 2 && world.seconds() >= 30);
                }
                (Seen::Cut(limit), Act::Poll { progress: Progress::Unfinished, .. } | Act::Read { .. }) => {
                    prop_assert!(limit.deadline <= world.now && limit.deadline >= world.epoch + limit.budget);
                }
                (seen, act) => prop_assert!(false, "{act:?} got {seen:?}"),
            }
        }
    }

    #[test]
    fn rule_5_the_attempt_after_a_cut_gets_a_whole_budget(history in acts(), step in select(&MOVES[..]), pause in 0..30u64) {
        let (mut world, mut actor, client) = (world(), Actor::new("a"), Client::new("a"));
        history.iter().for_each(|act| { actor.act(&mut world, act); });
        world.time_to_cut(&client, step, "first");
        world.sleep(pause);
        let whole = self::world().time_to_cut(&client, step, "alone");
        prop_assert_eq!(world.time_to_cut(&client, step, "second"), whole);
    }

    #[test]
    fn every_operation_ends_once_and_leaves_nothing_behind(script in acts()) {
        let (mut world, mut actor) = (world(), Actor::new("a"));
        script.iter().for_each(|act| { actor.act(&mut world, act); });
        while let Some(next) = world.engine.tick(world.now) {
            prop_assert!(next > world.now && world.seconds() < 200_000);
            world.now = next;
        }
        let events = world.events();
        let opened = events.iter().filter(|event| matches!(event, Event::Opened { .. })).count();
        prop_assert_eq!(events.iter().filter(|event| matches!(event, Event::Ended { .. })).count(), opened);
        let Engine { operations, steps, named, runs, index, .. } = &world.engine;
        prop_assert_eq!(operations.len() + steps.len() + named.len() + runs.len() + index.len(), 0);
    }
}
