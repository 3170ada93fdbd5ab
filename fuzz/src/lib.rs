//! Plays an arbitrary conversation to a dialect, in the order that the proxy would, and checks
//! what must hold whatever is said: no panic, no mutation sent twice, no timer that spins, errors
//! that no client misreads, and no operation that is kept for ever.

// The crate's private test bench and header parser, which find their imports below.
#[allow(dead_code)]
#[path = "../../src/proxy/headers.rs"]
mod headers;
#[allow(dead_code)]
#[path = "../../src/dialect/testing.rs"]
mod testing;

mod script;

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use deadlined::dialect::*;
use deadlined::engine::{Budgets, Mode};
use deadlined::{config, dialect, engine};
use http::HeaderName;

use self::script::Step;
use self::testing::{Bench, Open};

const CONNECTIONS: usize = 4;
/// More wake-ups than this at one instant are a busy loop.
const SPIN: usize = 50;
/// Keeps an exchange that wakes every second from making a long sleep slow.
const WAKE_UPS: usize = 200;

static BUDGETS: LazyLock<[Budgets; 4]> = LazyLock::new(|| {
    let with = |rule| testing::budgets(&format!("{{ default: 1m, rules: [{rule}] }}"));
    [
        with(""),
        with("{ match: {}, on_expiry: cancel, force: true }"),
        with("{ match: { action: shutdown }, budget: 30s, on_expiry: force_off }"),
        Budgets { mode: Mode::Observe, ..with("") },
    ]
});

struct Player {
    bench: Bench,
    profile: &'static Profile,
    dialect: Arc<dyn Dialect>,
}

struct Call {
    open: Open,
    request: Request,
    forwarded: Option<Intake>,
    mutated: bool,
    answered: bool,
    looking: bool,
    following: bool,
}

/// The first byte of `script` picks the budgets.
pub fn play(kind: &str, script: &[u8]) {
    let profile = Profile::find(kind).unwrap();
    let mut player = Player::new(profile, script.first().copied().unwrap_or_default());
    let mut calls: [Option<Call>; CONNECTIONS] = Default::default();
    for (connection, step) in script::parse(script) {
        if let Step::Sleep(seconds) = step {
            let until = player.bench.now + Duration::from_secs(seconds.into());
            player.sleep(&mut calls, until);
        } else {
            let slot = &mut calls[connection % CONNECTIONS];
            *slot = player.step(slot.take(), step);
        }
    }
    calls.into_iter().flatten().for_each(|call| player.hang_up(call));
    player.assert_all_is_forgotten();
}

impl Player {
    fn new(profile: &'static Profile, choice: u8) -> Self {
        let budgets = BUDGETS[usize::from(choice) % BUDGETS.len()].clone();
        let mut bench = Bench::with_budgets(profile, budgets);
        profile.switches.iter().for_each(|switch| bench.options.set(switch, true));
        Self { bench, profile, dialect: (profile.build)() }
    }

    /// Returns the call, unless it has ended. A step that the proxy could not take is left out.
    fn step(&mut self, call: Option<Call>, step: Step) -> Option<Call> {
        if let Step::Request(request) = step {
            call.into_iter().for_each(|call| self.hang_up(call));
            return self.open(request);
        }
        let mut call = call?;
        let open = &mut call.open;
        let next = match step {
            Step::Chunk(chunk) if call.following => {
                self.bench.tell(open, |exchange, cx| exchange.chunk(chunk, cx));
                Next::Hold
            }
            Step::Break if call.following => self.bench.tell(open, |exchange, cx| {
                exchange.stream_closed(cx);
                exchange.end_stream(None);
                Next::Deliver
            }),
            _ if call.following => Next::Hold,
            Step::Reply(mut reply) if call.forwarded.is_some() => {
                let intake = call.forwarded.take();
                reply.body = reply.body.filter(|_| intake == Some(Intake::Inspect));
                call.answered = true;
                self.bench.answer(open, &reply)
            }
            Step::LookedUp(reply) if std::mem::take(&mut call.looking) => {
                self.bench.tell(open, |exchange, cx| {
                    cx.accept_if_answered(&reply);
                    exchange.looked_up(Ok(reply), cx)
                })
            }
            Step::Break if std::mem::take(&mut call.looking) => {
                self.bench.tell(open, |exchange, cx| exchange.looked_up(Err(reset()), cx))
            }
            Step::Break if call.forwarded.take().is_some() => {
                self.bench.tell(open, |exchange, cx| exchange.fault(reset(), cx))
            }
            _ => Next::Hold,
        };
        self.obey(call, next)
    }

    fn open(&mut self, mut request: Request) -> Option<Call> {
        let ids = ["x-operation-id", "operationid"].map(HeaderName::from_static);
        headers::strip_hop_by_hop(&mut request.head.headers);
        if !request.bytes().is_empty() && self.dialect.intake(&request) == Intake::Stream {
            request.body = None;
        }
        self.bench.labels = match headers::labels(&request.head.headers, &ids) {
            Ok(labels) => labels,
            Err(failure) => {
                self.word(&request, &failure);
                return None;
            }
        };
        if let Some((name, value)) = self.dialect.operation_id(&request, &ids) {
            match headers::carried_id(name, &value) {
                Ok(id) => self.bench.labels.operation = Some(id),
                Err(failure) => drop(self.word(&request, &failure)),
            }
        }
        let (open, next) = self.bench.open(request.clone());
        let (mutated, answered, looking, following) = Default::default();
        let call = Call { open, request, forwarded: None, mutated, answered, looking, following };
        self.obey(call, next)
    }

    fn obey(&mut self, mut call: Call, next: Next) -> Option<Call> {
        match &next {
            Next::Forward(forward) => {
                assert!(!call.mutated, "a mutation is sent twice");
                call.mutated = forward.traffic.is_mutation();
                call.forwarded = Some(forward.reply);
            }
            Next::LookUp(_) => call.looking = true,
            Next::Hold => {}
            Next::Follow | Next::Deliver => {
                assert!(call.answered, "there is no reply to give");
                call.following = true;
            }
            Next::Answer(_) => {}
            Next::Fail(failure) => {
                let message = self.word(&call.request, failure);
                if call.following {
                    self.bench.tell(&mut call.open, |it, _| it.end_stream(Some(&message)));
                }
            }
        }
        if !matches!(next, Next::Deliver | Next::Answer(_) | Next::Fail(_)) {
            return Some(call);
        }
        self.bench.close(call.open, next);
        None
    }

    fn word(&self, request: &Request, failure: &Failure) -> String {
        let message = failure.message(self.profile, None);
        assert!(message.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{message:?}");
        assert!(!self.profile.phrases.iter().any(|phrase| message.contains(phrase)), "{message}");
        assert!(self.dialect.error(request, failure.cause, &message).status().as_u16() >= 400);
        message
    }

    fn sleep(&mut self, calls: &mut [Option<Call>], until: Instant) {
        let mut at_this_instant = 0;
        for _ in 0..WAKE_UPS {
            let due = calls.iter_mut().enumerate().filter_map(|(index, call)| {
                let at = self.bench.tell(&mut call.as_mut()?.open, |it, cx| it.wake_at(cx));
                Some((at?, index))
            });
            let Some((at, index)) = due.min().filter(|(at, _)| *at <= until) else { break };
            at_this_instant = if at <= self.bench.now { at_this_instant + 1 } else { 0 };
            assert!(at_this_instant < SPIN, "a timer spins");
            let mut call = calls[index].take().unwrap();
            let next = self.bench.wake(&mut call.open);
            calls[index] = self.obey(call, next);
            self.bench.engine.tick(self.bench.now);
        }
        self.bench.now = until.max(self.bench.now);
        self.bench.engine.tick(self.bench.now);
    }

    fn hang_up(&mut self, mut call: Call) {
        self.bench.tell(&mut call.open, |exchange, cx| exchange.hung_up(cx));
        self.bench.close(call.open, Next::Deliver);
    }

    fn assert_all_is_forgotten(&mut self) {
        for _ in 0..3 {
            self.bench.sleep(30 * 86_400);
            self.bench.engine.tick(self.bench.now);
        }
        assert_eq!(self.bench.engine.live_operations(), 0);
    }
}

fn reset() -> Fault {
    Fault::new(FaultKind::Reset, "reset")
}
