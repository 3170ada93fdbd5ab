//! When a wait is cut: only once everything that it could be for is unfinished and spent.

use std::collections::HashSet;
use std::time::Instant;

use super::tell::{LEFT_BEHIND, missed_at};
use super::{Content, LongPoll, Scene, Upstream};
use crate::dialect::vsphere::state::{Collector, Stage, Subject, Watch};
use crate::dialect::vsphere::{HEAL, actions};
use crate::dialect::{Context, Failure, Fault, Next};
use crate::engine::{
    Action, Extent, Harm, JOIN_WINDOW, Limit, OVERDUE, Progress, Sighting, Target, Verdict, Wait,
};

/// A watch that this wait may be for, with its step.
struct Timed {
    at: usize,
    wait: Wait,
    limit: Limit,
}

impl LongPoll {
    /// The watches that this wait may be for. One that was cut counts only if there is no other, and
    /// on the default collector only for a client that has yet to be told, or that asks again at once.
    pub(super) fn awaited(&self, collector: &Collector) -> Vec<usize> {
        let those = |fits: &dyn Fn(&Watch) -> bool| -> Vec<_> {
            (0..collector.watches.len()).filter(|&at| fits(&collector.watches[at])).collect()
        };
        Some(those(&Watch::is_pending)).filter(|pending| !pending.is_empty()).unwrap_or_else(|| {
            those(&|watch| match watch.stage {
                Stage::Cut { at } => {
                    collector.private || collector.cuts_owed > 0 || self.arrived < at + JOIN_WINDOW
                }
                _ => false,
            })
        })
    }

    pub(super) fn expire(&mut self, scene: &mut Scene<'_>, cx: &mut Context<'_>) -> Option<Next> {
        self.at_deadline(scene, cx)
            .or_else(|| self.in_outage(scene, cx))
            .or_else(|| self.in_silence(scene, cx))
    }

    /// A first wait is answered at once, and only an answer can open a step that no mutation has.
    fn in_silence(&mut self, scene: &Scene<'_>, cx: &Context<'_>) -> Option<Next> {
        let is_first = self.version.is_empty() && matches!(self.upstream, Upstream::Open);
        let would_open = |watch: &Watch| match watch.subject {
            Subject::Activity(_) => watch.is_pending(),
            Subject::Guest { goal, .. } => goal.harm() == Harm::None,
            Subject::Events { .. } | Subject::Other => false,
        };
        let watches = &scene.collector.watches;
        if !is_first
            || !self.ties.is_empty()
            || !watches.iter().all(would_open)
            || cx.engine.is_observing()
        {
            return None;
        }
        // Until it has a filter, a collector has nothing to answer.
        let since = watches.iter().map(|watch| watch.created).max()?.max(self.arrived);
        let limit = Limit::on_silence(since, cx.engine.budgets().read, "budgets.read");
        if !limit.is_spent(cx.now) {
            self.wake_by(limit.deadline);
            return None;
        }
        Some(Next::Fail(Failure::silence(limit, None, cx.request, self.last_fault(cx).as_ref())))
    }

    fn at_deadline(&mut self, scene: &mut Scene<'_>, cx: &mut Context<'_>) -> Option<Next> {
        let spent = self.spent.take().unwrap_or(cx.now);
        let Some((timed, due)) = self.due(scene, cx) else {
            return self.at_named_deadline(scene, cx);
        };
        if cx.now < due {
            self.wake_by(due);
            return None;
        }
        let mut spared = false;
        for it in &timed {
            let watch = &scene.collector.watches[it.at];
            if let Subject::Events { vm, .. } = &watch.subject {
                let state = scene.customizations.of(vm, cx.now)?.state();
                cx.engine.observe(it.wait, &Sighting::new(Progress::Unfinished, state), cx.now);
            }
            spared |= cx.engine.verdict(it.wait.step, harm(watch), cx.now) == Verdict::Pass;
        }
        // Updates that might be what the client wants are passed on for a while yet.
        let may_satisfy = matches!(self.upstream, Upstream::Replied(Content::Decisive));
        if spared
            || (may_satisfy && cx.now < due + OVERDUE)
            || matches!(self.upstream, Upstream::Unsent)
        {
            return None;
        }

        self.spent = Some(spent);
        let last_chance = spent + cx.engine.budgets().grace;
        let unseen = self.version.is_empty() && matches!(self.upstream, Upstream::Open);
        if cx.now < last_chance {
            self.wake_by(last_chance);
            if let Some(next) = self.look_since(spent, scene, cx).or(unseen.then_some(Next::Hold)) {
                return Some(next);
            }
        }
        let fault =
            (cx.now >= last_chance).then(|| self.last_fault(cx).unwrap_or_else(Fault::unanswered));
        self.cut(&timed, fault, scene, cx)
    }

    /// The latest deadline of all that this wait may be for, if each has one.
    fn due(&self, scene: &mut Scene<'_>, cx: &Context<'_>) -> Option<(Vec<Timed>, Instant)> {
        let tailer = scene.awaited_alone(cx.now).is_some();
        let (mut timed, mut due) = (Vec::new(), None);
        for at in self.awaited(scene.collector) {
            let watch = &scene.collector.watches[at];
            let wait = self.wait_of(watch)?;
            let limit = cx.engine.limit(wait.step, cx.now)?;
            // A further step of a spent operation gets a moment, as its first poll would.
            let late =
                limit.is_spent(watch.created).then(|| watch.created + cx.engine.budgets().grace);
            due = due.max(late).max(Some(limit.deadline));
            if let Subject::Events { vm, last_page } = &watch.subject {
                let missed = missed_at(watch, scene.customizations.of(vm, cx.now)?);
                // Any other client that was sent the result, and reads on, is following the events.
                if missed.is_some() && last_page.is_some() && !tailer {
                    return None;
                }
                due = due.max(missed);
            }
            timed.push(Timed { at, wait, limit });
        }
        let owed = scene.collector.watches.iter().filter_map(Watch::owed_since).max();
        let due = due.filter(|_| !scene.collector.overflowed)?;
        Some((timed, owed.map_or(due, |since| due.max(since + LEFT_BEHIND))))
    }

    /// Within a named operation, any watch is a wait.
    fn at_named_deadline(&mut self, scene: &Scene<'_>, cx: &mut Context<'_>) -> Option<Next> {
        let limit = cx.engine.named_limit(cx.visit, cx.now).filter(|_| !self.version.is_empty())?;
        let is_lasting = |watch: &Watch| match watch.subject {
            Subject::Activity(_) => !watch.is_pending(),
            _ => self.wait_of(watch).is_none(),
        };
        let has_news =
            matches!(self.upstream, Upstream::Replied(Content::Progress | Content::Decisive));
        let owes = scene.collector.watches.iter().any(|watch| watch.owed_since().is_some());
        if has_news || owes || !scene.collector.watches.iter().all(is_lasting) {
            return None;
        }
        let limit =
            if limit.is_spent(cx.now) { self.clean_up_limit(cx).unwrap_or(limit) } else { limit };
        if !limit.is_spent(cx.now) {
            self.wake_by(limit.deadline);
            return None;
        }
        Some(Next::Fail(Failure::cut(&cx.engine.cut_named(cx.visit, cx.now)?, cx.request, None)))
    }

    /// The fresh budget of a clean-up in the named operation.
    fn clean_up_limit(&self, cx: &mut Context<'_>) -> Option<Limit> {
        let topic = hex::encode(self.collector.to_bytes());
        let intent = actions::intent(Action::POLL, actions::resource(&self.call.this, cx));
        let wait = cx.engine.adopt(cx.visit, intent, Target::Topic(&topic), cx.now);
        cx.engine.limit(wait.step, cx.now).filter(|limit| limit.extent == Extent::CleanUp)
    }

    /// A wait whose request is lost goes on by look-ups, if they can show all that it waits for.
    fn in_outage(&mut self, scene: &mut Scene<'_>, cx: &mut Context<'_>) -> Option<Next> {
        let Upstream::Lost { since, fault } = &self.upstream else { return None };
        let heals = cx.options.is_on(&HEAL) && scene.awaited_alone(cx.now).is_some();
        let (awaited, watches) = (self.awaited(scene.collector), &scene.collector.watches);
        let is_owed = watches.iter().any(|watch| watch.owed_since().is_some());
        let shows =
            awaited.iter().all(|&at| heals || matches!(watches[at].subject, Subject::Activity(_)));
        let failed = Next::Fail(Failure::fault(fault, None, cx.request));
        if !shows
            || (awaited.is_empty() && !is_owed)
            || !fault.kind.is_transient()
            || cx.engine.is_observing()
        {
            return Some(failed);
        }
        let heard = match cx.transit.sent {
            Some(_) => scene.collector.unanswered?.max(*since),
            // It has been tried since it arrived.
            None => self.arrived,
        };
        let limit = Limit::on_silence(heard, cx.engine.budgets().outage, "budgets.outage");
        if !limit.is_spent(cx.now) {
            self.wake_by(limit.deadline);
            return None;
        }
        let timed = |&at: &usize| Some(Timed { at, wait: self.wait_of(&watches[at])?, limit });
        let timed: Vec<_> = awaited.iter().filter_map(timed).collect();
        self.cut(&timed, self.last_fault(cx), scene, cx).or(Some(failed))
    }

    fn last_fault(&self, cx: &Context<'_>) -> Option<Fault> {
        let lost = match &self.upstream {
            Upstream::Lost { fault, .. } => Some(fault),
            _ => cx.transit.fault.as_ref(),
        };
        self.look.failed.as_ref().map(|(_, fault)| fault).or(lost).cloned()
    }

    /// Ends every step that the wait may be for. The newest leads the message, as an older filter
    /// may have been left behind.
    fn cut(
        &self,
        timed: &[Timed],
        fault: Option<Fault>,
        scene: &mut Scene<'_>,
        cx: &mut Context<'_>,
    ) -> Option<Next> {
        let (collector, mut failure) = (&mut *scene.collector, None::<Failure>);
        let mut filters = HashSet::new();
        for it in timed.iter().rev() {
            let expiry = cx.engine.cut(it.wait.step, it.limit, cx.now);
            let mut so_far = match (failure, expiry.summary.action, &expiry.summary.resource) {
                (Some(mut failure), Some(action), Some(resource)) => {
                    // An outage fails each wait by itself, and each of those is logged.
                    if !expiry.repeat && it.limit.extent != Extent::Silence {
                        failure.others.push(expiry.summary.clone());
                    }
                    failure.and(format!(
                        "the wait shares its collector, and may be for the {action} of {} instead",
                        resource.label()
                    ))
                }
                _ => Failure::cut(&expiry, cx.request, fault.as_ref()),
            };
            let watch = &mut collector.watches[it.at];
            if let Subject::Activity(activity) = &watch.subject {
                so_far =
                    activity.after_cut((it.wait.step, &expiry), self.call.encoding, so_far, cx);
                if it.limit.extent != Extent::Silence {
                    filters.extend(watch.is_pending().then_some(watch.filter));
                    watch.stage = Stage::Cut { at: cx.now };
                }
            }
            failure = Some(so_far);
        }
        collector.cuts_owed = (collector.cuts_owed + filters.len()).saturating_sub(1);
        scene.changed = true;
        failure.map(Next::Fail)
    }
}

fn harm(watch: &Watch) -> Harm {
    match watch.subject {
        Subject::Guest { goal, .. } => goal.harm(),
        _ => Harm::None,
    }
}
