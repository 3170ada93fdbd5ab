//! Giving a client the real update that it has missed: a task's last, or a customization's result.

use std::time::{Duration, Instant};

use super::news::object_update;
use super::{Content, LongPoll, Scene, Upstream};
use crate::dialect::vsphere::HEAL;
use crate::dialect::vsphere::state::{Customization, Origin, Phase, Quote, Stage, Subject, Watch};
use crate::dialect::vsphere::wire::Data;
use crate::dialect::{Context, Next};

/// A client that has its update destroys its filter well within this.
const REPEAT_AFTER: Duration = Duration::from_millis(500);
/// A finished filter that is still there after this has probably been left behind. It then holds up
/// neither waits nor cuts, and its update is repeated less and less often.
pub const LEFT_BEHIND: Duration = Duration::from_secs(5);
const SLOWEST_REPEAT: Duration = Duration::from_secs(30);

/// A client has missed an event if it is still waiting this long after it was first seen or sent.
const MISSED_AFTER: Duration = Duration::from_secs(5);
/// Any later page that has the event may be the one from which the client takes it.
const MISSED_AGAIN_AFTER: Duration = Duration::from_secs(2);
/// How long waits are held after a healing, so that the upstream cannot deliver the event as well.
const QUARANTINE: Duration = Duration::from_secs(30);

/// When a client that is still waiting can be said to have missed the result, if there is one.
pub fn missed_at(watch: &Watch, customization: &Customization) -> Option<Instant> {
    let Phase::Ended(ending) = &customization.phase else { return None };
    Some(match watch.subject {
        Subject::Events { last_page: Some(page), .. } => {
            (ending.first_seen.max(page.first) + MISSED_AFTER).max(page.latest + MISSED_AGAIN_AFTER)
        }
        _ => ending.first_seen + MISSED_AFTER,
    })
}

impl Scene<'_> {
    /// The customization, if the collector is one that govmomi's event tailer made just for it.
    pub fn awaited_alone(&mut self, now: Instant) -> Option<(&mut Watch, &mut Customization)> {
        let [watch] = &mut self.collector.watches[..] else { return None };
        let Subject::Events { vm, .. } = &watch.subject else { return None };
        let customization = self.customizations.of(vm, now)?;
        let fits = self.collector.private && customization.origin == Origin::CustomizeTask;
        (fits && watch.is_pending() && !watch.came_after(customization))
            .then_some((watch, customization))
    }
}

impl LongPoll {
    pub(super) fn tell(&mut self, scene: &mut Scene<'_>, cx: &mut Context<'_>) -> Option<Next> {
        // The upstream's own word goes first.
        if matches!(self.upstream, Upstream::Replied(Content::Progress | Content::Decisive)) {
            return None;
        }
        self.quarantine(scene, cx)
            .or_else(|| self.heal(scene, cx))
            .or_else(|| self.repeat(scene, cx))
    }

    /// A second success event crashes the Terraform provider, and govmomi may send one more wait.
    fn quarantine(&mut self, scene: &mut Scene<'_>, cx: &Context<'_>) -> Option<Next> {
        let watch = scene.collector.watches.first_mut()?;
        let Stage::Healed { at } = watch.stage else { return None };
        if cx.now >= at + QUARANTINE {
            watch.mark_told();
            return None;
        }
        self.wake_by(at + QUARANTINE);
        Some(Next::Hold)
    }

    fn heal(&mut self, scene: &mut Scene<'_>, cx: &mut Context<'_>) -> Option<Next> {
        let (watch, customization) = scene.awaited_alone(cx.now)?;
        let due = missed_at(watch, customization)?;
        if cx.now < due {
            self.wake_by(due);
            return None;
        }
        let Phase::Ended(ending) = &customization.phase else { return None };
        let event = ending.event.clone().filter(|_| cx.options.is_on(&HEAL))?;
        let (quote, wait) = (watch.quote.as_ref()?, self.wait_of(watch)?);
        let update =
            object_update(&quote.object, [("latestPage", Data::Array("Event", vec![event]))]);
        let answer = self.answer(vec![filter_update(quote, update)]);

        cx.engine.heal(wait.step);
        cx.engine.observe(wait, &customization.result()?, cx.now);
        watch.stage = Stage::Healed { at: cx.now };
        let vm = customization.vm.clone()?;
        scene.customizations.forget(&vm);
        scene.changed = true;
        Some(answer)
    }

    /// The proxy cannot tell which wait a final update is for, so each wait gets it.
    fn repeat(&mut self, scene: &mut Scene<'_>, cx: &Context<'_>) -> Option<Next> {
        let watches = &mut scene.collector.watches;
        let since = watches.iter().filter_map(Watch::owed_since).max()?;
        let age = self.arrived.saturating_duration_since(since);
        let pause = if age < LEFT_BEHIND { REPEAT_AFTER } else { age.min(SLOWEST_REPEAT) };
        let due = self.arrived.max(since) + pause;
        if cx.now < due && !matches!(self.upstream, Upstream::Replied(Content::Nothing)) {
            self.wake_by(due);
            // Sent now and dropped at the repeat, it could take the next update with it.
            let holds = matches!(self.upstream, Upstream::Unsent) && !self.version.is_empty();
            return (holds && age < LEFT_BEHIND).then_some(Next::Hold);
        }
        let mut updates = Vec::new();
        for watch in watches {
            if let (Stage::Owed { update, .. }, Some(quote)) = (&watch.stage, &watch.quote) {
                updates.push(filter_update(quote, update.clone()));
                if !matches!(watch.subject, Subject::Activity(_)) {
                    watch.mark_told();
                }
            }
        }
        Some(self.answer(updates))
    }

    /// Under the client's own version, so that the collector's count of them stands.
    fn answer(&self, updates: Vec<Data>) -> Next {
        let fields =
            vec![("version", Data::text(&self.version)), ("filterSet", Data::List(updates))];
        let result = Data::Object("UpdateSet", fields);
        Next::Answer(Box::new(self.call.encoding.response(&self.call.method, result)))
    }
}

impl Watch {
    /// Whoever subscribes once the login has had the result is reading history, and not waiting.
    pub(super) fn came_after(&self, customization: &Customization) -> bool {
        matches!(&customization.phase, Phase::Ended(ending) if ending.first_seen < self.created)
    }

    pub(super) fn owed_since(&self) -> Option<Instant> {
        match self.stage {
            Stage::Owed { since, .. } => Some(since),
            _ => None,
        }
    }
}

fn filter_update(quote: &Quote, update: Data) -> Data {
    let filter = Data::Reference(quote.filter.clone());
    Data::Object(
        "PropertyFilterUpdate",
        vec![("filter", filter), ("objectSet", Data::List(vec![update]))],
    )
}
