//! The engine on passed-in time: worked examples, and seeded properties.

mod properties;
mod scenarios;

use std::time::{Duration, Instant};

use wildmatch::WildMatch;

use super::*;

const CLONE: Move = Move("clone", Effect::Create, Work::Awaited);
const CONFIG: Move = Move("config", Effect::Configure, Work::Immediate);
const START: Move = Move("start", Effect::Modify, Work::Awaited);
const SNAPSHOT: Move = Move("snapshot", Effect::Modify, Work::Awaited);
const SHUTDOWN: Move = Move("shutdown", Effect::PowerOff, Work::Awaited);
const STOP: Move = Move("stop", Effect::PowerOff, Work::CleanUp);
const DESTROY: Move = Move("destroy", Effect::Delete, Work::CleanUp);

#[derive(Clone, Copy, Debug)]
struct Move(&'static str, Effect, Work);

#[derive(Clone, Debug)]
struct Client {
    upstream: &'static str,
    identity: &'static str,
    credential: &'static str,
    labels: Labels,
}

/// An engine and its clock.
struct World {
    engine: Engine,
    epoch: Instant,
    now: Instant,
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn budgets(default: u64, rules: &[(&str, u64)]) -> Budgets {
    let rule = |&(action, seconds): &(&str, u64)| Rule {
        matcher: Matcher { action: Some(WildMatch::new(action)), ..Matcher::default() },
        budget: Some(Budget::Limited(secs(seconds))),
        ..Rule::default()
    };
    Budgets {
        rules: rules.iter().map(rule).collect(),
        ..Budgets::new(Budget::Limited(secs(default)))
    }
}

impl Move {
    fn on(self, resource: &str) -> Intent {
        Intent {
            resource: Resource::new(resource, resource),
            action: Action(self.0),
            effect: self.1,
            work: self.2,
        }
    }
}

impl Client {
    fn new(identity: &'static str) -> Self {
        Self { upstream: "pve", identity, credential: "secret", labels: Labels::default() }
    }

    fn named(mut self, id: &str, seconds: Option<u64>) -> Self {
        self.labels.operation = OperationId::parse(id.as_bytes());
        self.labels.operation_budget = seconds.map(secs);
        self
    }

    fn in_run(mut self, id: &str, seconds: u64) -> Self {
        self.labels.run = OperationId::parse(id.as_bytes());
        self.labels.run_budget = Some(secs(seconds));
        self
    }
}

impl World {
    fn new(budgets: Budgets) -> Self {
        let epoch = Instant::now();
        Self { engine: Engine::new(budgets, 1), epoch, now: epoch }
    }

    fn sleep(&mut self, seconds: u64) {
        self.now += secs(seconds);
    }

    fn seconds(&self) -> u64 {
        (self.now - self.epoch).as_secs()
    }

    fn arrive(&mut self, client: &Client) -> Visit {
        let credentials = (client.identity.as_bytes(), client.credential.as_bytes());
        let scope = Scope::new(
            Digest::PUBLIC,
            client.upstream.into(),
            secs(25),
            credentials,
            client.labels.clone(),
            Program::Unknown,
        );
        self.engine.arrive(scope, self.now)
    }

    fn visit<T>(
        &mut self,
        client: &Client,
        request: impl FnOnce(&mut Engine, &mut Visit, Instant) -> T,
    ) -> T {
        let mut visit = self.arrive(client);
        let result = request(&mut self.engine, &mut visit, self.now);
        self.engine.leave(visit, self.now);
        result
    }

    /// A mutation that the upstream accepts. Returns its operation.
    fn send(
        &mut self,
        client: &Client,
        intent: Intent,
        started: Started<'_>,
    ) -> Result<OperationId, Box<Expiry>> {
        self.visit(client, |engine, visit, now| {
            let step = engine.begin(visit, intent, now)?.step;
            engine.accept(visit, now);
            engine.confirm(visit, step, now, started, now);
            Ok(engine.summary(step).operation)
        })
    }

    /// Starts the task `task` on the resource `vm`.
    fn task(&mut self, client: &Client, step: Move, task: &str) -> OperationId {
        self.send(client, step.on("vm"), Started::Task(task, Follow::Reads)).expect("not refused")
    }

    /// An accepted poll. Returns the cut, if there is one.
    fn look(&mut self, client: &Client, target: Target<'_>, sighting: &Sighting) -> Option<Expiry> {
        self.visit(client, |engine, visit, now| {
            let wait = engine.join(visit, target);
            engine.accept(visit, now);
            match engine.observe(wait?, sighting, now) {
                Verdict::Pass => None,
                Verdict::Cut(limit) => Some(engine.cut(wait?.step, limit, now)),
            }
        })
    }

    fn poll(&mut self, client: &Client, task: &str, progress: Progress) -> Option<Expiry> {
        self.look(client, Target::Task(task), &Sighting::new(progress, "running"))
    }

    /// Polls each second while the task runs for `seconds`.
    fn wait(&mut self, client: &Client, task: &str, seconds: u64) -> Option<Expiry> {
        for _ in 0..seconds {
            if let Some(expiry) = self.poll(client, task, Progress::Unfinished) {
                return Some(expiry);
            }
            self.sleep(1);
        }
        self.poll(client, task, Progress::Succeeded)
    }

    /// How long a task that never ends is waited for.
    fn time_to_cut(&mut self, client: &Client, step: Move, task: &str) -> u64 {
        let began = self.seconds();
        self.task(client, step, task);
        self.wait(client, task, 100_000).expect("a cut");
        self.seconds() - began
    }

    fn events(&mut self) -> Vec<Event> {
        self.engine.tick(self.now);
        self.engine.take_events()
    }

    fn outcomes(&mut self) -> Vec<Outcome> {
        let outcome =
            |event| if let Event::Ended { outcome, .. } = event { Some(outcome) } else { None };
        self.events().into_iter().filter_map(outcome).collect()
    }
}
