//! The proxy's own reads of what a collector watches, made with the waiting client's session.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::news::Source;
use super::{LongPoll, Scene};
use crate::dialect::vsphere::state::{Activity, Collector, Goal, Phase, Stage, Subject, Watch};
use crate::dialect::vsphere::wire::{Data, Document, Node, Reference};
use crate::dialect::{Context, Fault, Next, Reply, Request};

/// For a collector that loses updates.
const OFTEN: Duration = Duration::from_secs(2);
/// With the 5 s before a healing, a lost event is delivered within 10 s.
const FOR_EVENTS: Duration = Duration::from_secs(4);
/// For a collector that has given no cause for doubt. Also how long a look-up may take.
const SELDOM: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Look {
    running: Option<Running>,
    /// When the latest one that was answered began.
    pub answered: Option<Instant>,
    /// Of the latest one, if it failed.
    pub failed: Option<(Instant, Fault)>,
}

struct Running {
    question: Question,
    since: Instant,
    /// The collector's `looked`, before this one.
    previous: Option<Instant>,
}

pub enum Question {
    /// Each object, and the properties to read of it.
    Properties(Vec<(Reference, Vec<String>)>),
    /// A VM's customization, by this `EventFilterSpec`.
    Events { vm: String, filter: Data },
}

impl Look {
    /// A look-up ends with its wait, and the next wait must not take it for done.
    pub fn hand_back(&self, collector: &mut Collector) {
        if let Some(running) = self.running.as_ref().filter(|it| collector.looked == Some(it.since))
        {
            collector.looked = running.previous;
        }
    }
}

impl LongPoll {
    /// A collector's waits take turns, so that ten of them ask no more than one does.
    pub(super) fn look_in_turn(&mut self, scene: &mut Scene<'_>, cx: &mut Context<'_>) -> Next {
        let Some((question, pause)) = self.question(scene, cx) else { return Next::Hold };
        let looked = scene.collector.looked.unwrap_or(self.arrived);
        let due = match &self.look.running {
            Some(running) => running.since + SELDOM,
            None if pause == SELDOM => looked.max(self.arrived) + pause,
            None => looked + pause,
        };
        self.ask_at(due, question, scene, cx)
    }

    /// Sees to an answer from after `since`. `None` if there is one, or nothing to ask.
    pub(super) fn look_since(
        &mut self,
        since: Instant,
        scene: &mut Scene<'_>,
        cx: &mut Context<'_>,
    ) -> Option<Next> {
        let (question, _) =
            self.question(scene, cx).filter(|_| self.look.answered < Some(since))?;
        let due = match (&self.look.running, &self.look.failed) {
            (Some(running), _) if running.since >= since => running.since + SELDOM,
            (_, Some((at, _))) => *at + RETRY,
            _ => cx.now,
        };
        Some(self.ask_at(due, question, scene, cx))
    }

    pub(super) fn read_look(
        &mut self,
        result: Result<Reply, Fault>,
        scene: &mut Scene<'_>,
        cx: &mut Context<'_>,
    ) {
        let Some(Running { question, since, .. }) = self.look.running.take() else { return };
        let document = result.as_ref().map_err(Fault::clone).and_then(|reply| {
            Document::of_success(self.call.encoding, reply).ok_or(Fault::status(reply.status()))
        });
        let document = match document {
            Ok(document) => document,
            Err(fault) => return self.look.failed = Some((cx.now, fault)),
        };
        (self.look.answered, self.look.failed) = (Some(since), None);
        scene.collector.unanswered = None;
        match question {
            Question::Events { vm, .. } => {
                if let Some(customization) = scene.customizations.of(&vm, cx.now) {
                    customization.read_all(&document.results(), cx.now);
                }
            }
            Question::Properties(asked) => {
                let found = document.objects().into_iter();
                let found: HashMap<_, _> =
                    found.filter_map(|it| Some((it.get("obj")?.reference()?, it))).collect();
                let mut watching = HashMap::<_, Vec<_>>::new();
                for (at, watch) in scene.collector.watches.iter().enumerate() {
                    watching.entry(watch.object()).or_default().push(at);
                }
                for (object, _) in asked {
                    let watches = watching.remove(&Some(object.clone())).unwrap_or_default();
                    self.read_object(&object, found.get(&object).copied(), watches, scene, cx);
                }
            }
        }
    }

    fn read_object(
        &mut self,
        object: &Reference,
        content: Option<Node<'_>>,
        watches: Vec<usize>,
        scene: &mut Scene<'_>,
        cx: &mut Context<'_>,
    ) {
        let properties = content.map(|it| it.properties("propSet")).unwrap_or_default();
        if let Some(activity) = Activity::of(object) {
            scene.changed |=
                scene.customizations.hear(activity.name(), &activity.read(&properties), cx.now);
        }
        for at in watches {
            let watch = &mut scene.collector.watches[at];
            if !watch.is_unfinished() {
                continue;
            }
            if properties.is_empty() && object.kind == "Task" && self.wait_of(watch).is_none() {
                // vCenter forgets a finished task, and a filter that was left behind outlasts it.
                watch.stage = Stage::Told;
            } else {
                self.read(at, &properties, Source::LookUp, scene, cx);
            }
        }
    }

    /// What there is to find out, and how often to ask.
    fn question(&self, scene: &mut Scene<'_>, cx: &Context<'_>) -> Option<(Question, Duration)> {
        let awaited = self.awaited(scene.collector).into_iter();
        let awaited: Vec<_> = awaited.map(|at| &scene.collector.watches[at]).collect();
        if cx.engine.is_observing() {
            return None;
        }
        if let [watch] = awaited[..]
            && let Subject::Events { vm, .. } = &watch.subject
        {
            let customization = scene.customizations.of(vm, cx.now)?;
            let pause = match customization.phase {
                Phase::Ended(_) => return None,
                Phase::Off => SELDOM,
                _ => FOR_EVENTS,
            };
            let task = (Reference::new("Task", &customization.task), vec!["info".to_owned()]);
            return Some(match customization.query() {
                Some(filter) => (Question::Events { vm: vm.clone(), filter }, pause),
                None => (Question::Properties(vec![task]), FOR_EVENTS),
            });
        }
        let is_monitor = |watch: &Watch| {
            matches!(watch.subject, Subject::Guest { goal: Goal::PoweredOff, .. })
                && self.wait_of(watch).is_none()
        };
        let timed = awaited.into_iter().filter(|&watch| !is_monitor(watch));
        let objects: Vec<_> =
            timed.filter_map(|it| Some((it.object()?, it.paths.clone()))).collect();
        let pause = if scene.collector.lossy { OFTEN } else { SELDOM };
        (!objects.is_empty()).then_some((Question::Properties(objects), pause))
    }

    fn ask_at(
        &mut self,
        due: Instant,
        question: Question,
        scene: &mut Scene<'_>,
        cx: &Context<'_>,
    ) -> Next {
        if cx.now < due {
            self.wake_by(due);
            return Next::Hold;
        }
        let Some(request) = self.request(&question, scene, cx) else { return Next::Hold };
        scene.collector.unanswered.get_or_insert(cx.now);
        let previous = scene.collector.looked.replace(cx.now);
        self.look.running = Some(Running { question, since: cx.now, previous });
        // What follows from its being under way is decided at once.
        self.wake_by(cx.now);
        Next::LookUp(Box::new(request))
    }

    fn request(&self, question: &Question, scene: &Scene<'_>, cx: &Context<'_>) -> Option<Request> {
        let (method, argument) = match question {
            Question::Properties(objects) => (
                (&self.call.this, "RetrieveProperties"),
                ("specSet", Data::List(vec![spec(objects)])),
            ),
            Question::Events { filter, .. } => {
                ((scene.event_manager?, "QueryEvents"), ("filter", filter.clone()))
            }
        };
        self.call.encoding.request(cx.request, method, vec![argument])
    }
}

fn spec(objects: &[(Reference, Vec<String>)]) -> Data {
    let mut paths = BTreeMap::<_, BTreeSet<_>>::new();
    for (object, wanted) in objects {
        paths.entry(&object.kind).or_default().extend(wanted);
    }
    let properties = paths.into_iter().map(|(kind, paths)| {
        let paths = Data::List(paths.into_iter().map(Data::text).collect());
        Data::Object("PropertySpec", vec![("type", Data::text(kind)), ("pathSet", paths)])
    });
    let object = |(it, _): &(Reference, _)| {
        Data::Object("ObjectSpec", vec![("obj", Data::Reference(it.clone()))])
    };
    let fields = vec![
        ("propSet", Data::List(properties.collect())),
        ("objectSet", Data::List(objects.iter().map(object).collect())),
        // Otherwise one forgotten task would fail the whole call.
        ("reportMissingObjectsInResults", Data::Flag(true)),
    ];
    Data::Object("PropertyFilterSpec", fields)
}
