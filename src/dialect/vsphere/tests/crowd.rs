//! Any number of clients on the default collector, whose updates go to anyone or to nobody.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::dialect::properties::seeded;

/// In seconds, which is also the model's tick.
const BUDGET: u64 = 20;
const LATEST_START: u64 = 30;

#[derive(Clone, Debug)]
struct Plan {
    start: u64,
    /// `None` for a stuck task.
    takes: Option<u64>,
    /// Which of the open waits gets its final update, if any does.
    goes_to: Option<Index>,
    /// As pyVmomi does after a fault.
    leaves_filter: bool,
}

struct Client {
    plan: Plan,
    task: String,
    open: Option<Open>,
    /// Whether it was cut, and when.
    end: Option<(bool, u64)>,
}

fn plan() -> impl Strategy<Value = Plan> {
    let takes = proptest::option::weighted(0.7, 1..2 * BUDGET);
    (0..=LATEST_START, takes, any::<Option<Index>>(), any::<bool>()).prop_map(
        |(start, takes, goes_to, leaves_filter)| Plan { start, takes, goes_to, leaves_filter },
    )
}

impl Plan {
    fn is_done(&self, now: u64) -> bool {
        self.takes.is_some_and(|takes| now >= self.start + takes)
    }
}

impl Client {
    /// Acts on the end of its wait, if this is that. `upstream` is the update that it was sent.
    fn take(&mut self, lab: &mut Lab, next: Next, upstream: &str, now: u64) {
        let body = match &next {
            Next::Answer(response) => text(response.body()),
            Next::Deliver => upstream.to_owned(),
            Next::Fail(_) => String::new(),
            _ => return,
        };
        let cut = lab.close(self.open.take().unwrap(), next).is_some();
        if cut || body.contains(&format!(">{}<", self.task)) {
            self.end = Some((cut, now));
            if !self.plan.leaves_filter {
                lab.destroy_filter(&self.task);
            }
        }
    }
}

fn tick(lab: &mut Lab, clients: &mut [Client], now: u64) {
    let state = |it: &Client| info(if it.plan.is_done(now) { "success" } else { "running" });
    let truth: Vec<_> = clients.iter().map(|it| (it.task.clone(), state(it))).collect();
    let truth: Vec<_> = truth.iter().map(|(task, state)| (&**task, state.clone())).collect();
    for at in 0..clients.len() {
        let Client { plan, task, .. } = &clients[at];
        let sent: Vec<_> = (0..clients.len()).filter(|&it| clients[it].open.is_some()).collect();
        if plan.takes.map(|takes| plan.start + takes) == Some(now)
            && let Some(receiver) = plan.goes_to.filter(|_| !sent.is_empty())
        {
            let news = update("Task", task, &info("success"));
            let receiver = &mut clients[*receiver.get(&sent)];
            let next = lab.answer(receiver.open.as_mut().unwrap(), &news);
            receiver.take(lab, next, &text(news.bytes()), now);
        }
    }
    for client in clients.iter_mut().filter(|it| it.end.is_none() && it.plan.start <= now) {
        if client.plan.start == now {
            lab.watch_task(SHARED, "PowerOnVM_Task", &client.task);
        }
        client.open.get_or_insert_with(|| lab.wait_or_hold(SHARED).0);
        while let Some(open) = &mut client.open
            && lab.tell(open, |exchange, cx| exchange.wake_at(cx)) <= Some(lab.now)
        {
            let mut next = lab.wake(open);
            if matches!(next, Next::LookUp(_)) {
                next = lab.tell(open, |it, cx| it.looked_up(Ok(found("Task", &truth)), cx));
            }
            client.take(lab, next, "", now);
        }
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn nobody_is_cut_early_or_with_a_finished_task_and_nobody_waits_for_ever(
        plans in proptest::collection::vec(plan(), 1..7),
    ) {
        let mut lab = Lab::new(&format!("default: {BUDGET}s"));
        let client = |(n, plan)| Client { plan, task: format!("task-{n}"), open: None, end: None };
        let mut clients: Vec<_> = plans.into_iter().enumerate().map(client).collect();
        // Each task that finishes can put a cut off by 5 s.
        for now in 0..LATEST_START + BUDGET + 40 {
            lab.now = lab.began + Duration::from_secs(now);
            tick(&mut lab, &mut clients, now);
        }
        for Client { plan, end, .. } in &clients {
            let (cut, at) = end.ok_or_else(|| TestCaseError::fail(format!("{plan:?} hangs")))?;
            prop_assert_eq!(cut, !plan.is_done(at), "{:?} ended at {}", plan, at);
            prop_assert!(!cut || at >= plan.start + BUDGET, "{:?} was cut at {}", plan, at);
        }
    }
}
