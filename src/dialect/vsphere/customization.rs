//! A guest's customization, which has no task: only events tell how it ends.

use std::time::{Duration, Instant};

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::actions::{self, CUSTOMIZATION, VM};
use super::activity::Report;
use super::guest;
use super::state::{CAPACITY, Customization, Customizations, Ending, Origin, Phase};
use super::wire::{Data, Node, Reference};
use crate::dialect::Context;
use crate::engine::{Progress, Sighting, Target, Wait};

/// With no wait for this long, a later reader of the VM's events is only a reader.
const LAPSES_AFTER: Duration = Duration::from_secs(10 * 60);

/// A client that waits for the result has it by then, healed or not. One that reads on is a follower.
const MOVES_ON: Duration = Duration::from_secs(30);

pub const STARTED: &str = "CustomizationStartedEvent";
const SUCCEEDED: &str = "CustomizationSucceeded";
/// vCenter may not match a subtype by its base type, so each is named.
const FAILED: [&str; 5] = [
    "CustomizationFailed",
    "CustomizationLinuxIdentityFailed",
    "CustomizationNetworkSetupFailed",
    "CustomizationSysprepFailed",
    "CustomizationUnknownFailure",
];

pub fn is_result(event_type: &str) -> bool {
    event_type == SUCCEEDED || FAILED.contains(&event_type)
}

/// The VM of an `EventFilterSpec` that asks for nothing but its events, or some types of them.
pub fn filtered_vm(spec: Node<'_>) -> Option<String> {
    let narrowed =
        ["userName", "eventChainId", "alarm", "scheduledTask", "category", "type", "tag"];
    let entity = spec.get("entity")?.get("entity")?.reference()?;
    (entity.kind == VM && narrowed.iter().all(|it| spec.get(it).is_none())).then_some(entity.id)
}

/// Whether an `EventFilterSpec` lets both a success and a failure through.
pub fn admits_results(spec: Node<'_>) -> bool {
    let types: Vec<_> = spec.all("eventTypeId").into_iter().map(Node::text).collect();
    let lists = |name| types.iter().any(|it| it == name);
    types.is_empty() || (lists(SUCCEEDED) && lists(FAILED[0]))
}

impl Customizations {
    pub fn begin(&mut self, task: &str, vm: Option<&str>, now: Instant) -> &mut Customization {
        self.0.retain(|it| it.is_current(now) && (vm.is_none() || it.vm.as_deref() != vm));
        self.0.truncate(CAPACITY - 1);
        let customization = Customization {
            task: task.to_owned(),
            origin: if vm.is_some() { Origin::CustomizeTask } else { Origin::CloneSpec },
            vm: vm.map(str::to_owned),
            queued: None,
            power_on: None,
            phase: Phase::Off,
            last_seen: now,
        };
        self.0.insert(0, customization);
        &mut self.0[0]
    }

    pub fn of(&mut self, vm: &str, now: Instant) -> Option<&mut Customization> {
        self.0.iter_mut().find(|it| it.vm.as_deref() == Some(vm) && it.is_current(now))
    }

    pub fn forget(&mut self, vm: &str) {
        self.0.retain(|it| it.vm.as_deref() != Some(vm));
    }

    /// Takes in news of any task. Returns whether that has moved a customization on.
    pub fn hear(&mut self, task: &str, report: &Report, now: Instant) -> bool {
        let concerns =
            |it: &&mut Customization| it.task == task || it.power_on.as_deref() == Some(task);
        let Some(it) = self.0.iter_mut().find(concerns) else { return false };
        it.last_seen = now;
        let known = (it.queued, it.vm.is_some());
        if it.task == task {
            it.queued = it.queued.or(report.queued);
            it.vm = it.vm.take().or_else(|| Some(report.result.as_ref()?.id.clone()));
        }
        let powers_on = it.power_on.as_deref() == Some(task);
        match report.sighting().map(|sighting| sighting.progress) {
            Some(Progress::Failed) if it.task == task => self.0.retain(|it| it.task != task),
            Some(Progress::Succeeded) if powers_on && matches!(it.phase, Phase::Off) => {
                it.phase = Phase::Booted { asked: false };
            }
            _ => return known != (it.queued, it.vm.is_some()),
        }
        true
    }

    /// Ends the step if the result is known. That is put off until the client moves on, because a
    /// client that was sent the event may still have missed it.
    pub fn conclude(&mut self, vm: &str, cx: &mut Context<'_>) {
        if let Some(it) = self.of(vm, cx.now)
            && let Some(result) = it.result()
            && let Some(wait) = it.join(cx)
        {
            if matches!(&it.phase, Phase::Ended(ending) if cx.now >= ending.first_seen + MOVES_ON) {
                cx.engine.mark_neglected(wait.step);
            }
            cx.engine.observe(wait, &result, cx.now);
        }
    }
}

impl Customization {
    pub fn join(&self, cx: &mut Context<'_>) -> Option<Wait> {
        cx.engine.join(cx.visit, Target::Topic(&self.task))
    }

    /// Its clock starts once the guest is on and somebody waits for it.
    pub fn adopt(&self, cx: &mut Context<'_>) -> Option<Wait> {
        let vm = self.vm.as_ref().filter(|_| !matches!(self.phase, Phase::Off))?;
        let intent = actions::intent(CUSTOMIZATION, actions::known_vm(vm, cx));
        Some(guest::adopt(intent, &self.task, cx))
    }

    /// Takes in events of any kind, in any order. Those from before the task are another
    /// customization's, so none counts until the task's time is known.
    pub fn read(&mut self, events: &[Node<'_>], now: Instant) {
        let (Some(queued), Some(vm)) = (self.queued, &self.vm) else { return };
        let timed = events.iter().filter_map(|&event| {
            let at = event.get("createdTime")?.time().filter(|&at| at >= queued)?;
            (event.get("vm")?.get("vm")?.reference()?.id == *vm).then_some((at, event))
        });
        let mut timed: Vec<_> = timed.collect();
        timed.sort_by_key(|(at, _)| *at);
        for (at, event) in timed {
            match (&self.phase, &*event.type_name()) {
                (Phase::Ended(_), _) => return,
                (_, STARTED) => self.phase = Phase::Started { at },
                (_, name) if is_result(name) => {
                    let (succeeded, event) = (name == SUCCEEDED, Some(event.detach()));
                    self.phase = Phase::Ended(Ending { succeeded, at, first_seen: now, event });
                }
                _ => {}
            }
        }
    }

    /// The same for the answer to a query that would have shown its start.
    pub fn read_all(&mut self, events: &[Node<'_>], now: Instant) {
        self.read(events, now);
        if let Phase::Booted { asked } = &mut self.phase {
            *asked = self.queued.is_some();
        }
    }

    /// The `EventFilterSpec` for all that its guest has said.
    pub fn query(&self) -> Option<Data> {
        let entity = vec![
            ("entity", Data::Reference(Reference::new(VM, self.vm.as_ref()?))),
            ("recursion", Data::text("self")),
        ];
        let since = vec![("beginTime", Data::text(self.queued?.format(&Rfc3339).ok()?))];
        let types = [STARTED, SUCCEEDED].into_iter().chain(FAILED).map(Data::text);
        let fields = vec![
            ("entity", Data::Object("EventFilterSpecByEntity", entity)),
            ("time", Data::Object("EventFilterSpecByTime", since)),
            ("eventTypeId", Data::List(types.collect())),
        ];
        Some(Data::Object("EventFilterSpec", fields))
    }

    pub fn result(&self) -> Option<Sighting> {
        let Phase::Ended(ending) = &self.phase else { return None };
        let progress = if ending.succeeded { Progress::Succeeded } else { Progress::Failed };
        Some(Sighting::new(progress, "the customization ended"))
    }

    pub fn state(&self) -> String {
        match &self.phase {
            Phase::Off | Phase::Booted { asked: false } => "no start has been seen".to_owned(),
            Phase::Booted { asked: true } => "the customization never started".to_owned(),
            Phase::Started { at } => {
                format!("the customization started at {} and did not finish", spelled(*at))
            }
            Phase::Ended(Ending { succeeded, at, .. }) => format!(
                "the customization {} at {}, but the client missed the event",
                if *succeeded { "succeeded" } else { "failed" },
                spelled(*at)
            ),
        }
    }

    /// A clone takes as long as it takes, and its own step bounds that.
    fn is_current(&self, now: Instant) -> bool {
        self.vm.is_none() || now < self.last_seen + LAPSES_AFTER
    }
}

fn spelled(at: OffsetDateTime) -> String {
    at.replace_nanosecond(0).unwrap_or(at).format(&Rfc3339).unwrap_or_default()
}
