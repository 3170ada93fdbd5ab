//! Taking in what an update or a look-up says about a collector's watches.

use std::borrow::Cow;

use super::{Content, LongPoll, Scene, Tie};
use crate::dialect::vsphere::customization;
use crate::dialect::vsphere::state::{self, Goal, Page, Quote, Stage, Subject, Watch};
use crate::dialect::vsphere::wire::{Data, Document, Node, Reference};
use crate::dialect::{Context, Reply};
use crate::engine::{Progress, Sighting, Wait};

/// A final update that is larger is not kept to be repeated.
const MAX_UPDATE: usize = 256 << 10;

type Properties<'a> = [(Cow<'a, str>, Node<'a>)];

#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// An `ObjectUpdate` that is on its way to a client.
    Update(Node<'a>),
    LookUp,
}

impl LongPoll {
    pub(super) fn read_updates(
        &mut self,
        reply: &Reply,
        scene: &mut Scene<'_>,
        cx: &mut Context<'_>,
    ) -> Content {
        let Some(document) = Document::of_success(self.call.encoding, reply) else {
            // It could hold anything, an event included.
            scene.collector.watches.iter_mut().for_each(|watch| note_page(watch, cx));
            return Content::Decisive;
        };
        let Some(updates) = document.result() else { return Content::Nothing };
        let mut decisive = false;
        for set in updates.all("filterSet") {
            let Some(filter) = set.get("filter").and_then(Node::reference) else { continue };
            for update in set.all("objectSet") {
                decisive |= self.read_update(&filter, update, scene, cx).unwrap_or(false);
            }
        }
        if decisive { Content::Decisive } else { Content::Progress }
    }

    /// Returns whether the update may be what its client is waiting for.
    fn read_update(
        &mut self,
        filter: &Reference,
        update: Node<'_>,
        scene: &mut Scene<'_>,
        cx: &mut Context<'_>,
    ) -> Option<bool> {
        let (object, filter_key) =
            (update.get("obj")?.reference()?, state::key(self.login, filter));
        let (key, watches) = (state::key(filter_key, &object), &mut scene.collector.watches);
        let Some(at) = watches.iter().position(|watch| watch.key == key) else {
            // A filter from before the proxy may be a controller's. One on a task is more likely
            // just being made or destroyed.
            if object.kind != "Task" && watches.iter().all(|watch| watch.filter != filter_key) {
                scene.collector.add(Watch::lasting(filter_key, cx.now));
            }
            return None;
        };
        watches[at].quote.get_or_insert_with(|| Quote { filter: filter.clone(), object });
        if update.text_of("kind") == "leave" {
            (watches[at].stage, scene.changed) = (Stage::Told, true);
            return Some(true);
        }
        Some(self.read(at, &update.properties("changeSet"), Source::Update(update), scene, cx))
    }

    /// Takes in properties of the watch `at`. Returns whether they may be what it is waiting for.
    pub(super) fn read(
        &mut self,
        at: usize,
        properties: &Properties<'_>,
        source: Source<'_>,
        scene: &mut Scene<'_>,
        cx: &mut Context<'_>,
    ) -> bool {
        let watch = &mut scene.collector.watches[at];
        let mut wait = self.wait_of(watch);
        let is_open = |it: &Sighting| it.progress == Progress::Unfinished;
        let (sighting, may_do) = match &mut watch.subject {
            Subject::Activity(activity) => {
                let report = activity.read(properties);
                let sighting = report.sighting();
                if wait.is_none()
                    && sighting.as_ref().is_some_and(is_open)
                    && matches!(watch.stage, Stage::Pending)
                {
                    wait = activity.adopt(&report, cx);
                }
                wait.iter().for_each(|wait| report.inform(wait.step, cx));
                scene.changed |= scene.customizations.hear(activity.name(), &report, cx.now);
                (sighting, false)
            }
            Subject::Guest { vm, goal, addressed } => {
                let sighting = goal.sight(properties, addressed);
                if wait.is_none() && is_open(&sighting) && *goal != Goal::PoweredOff {
                    scene.customizations.conclude(vm, cx);
                    wait = goal.adopt(vm, cx);
                }
                (Some(sighting), *addressed)
            }
            Subject::Events { vm, .. } => {
                let events: Vec<_> =
                    properties.iter().flat_map(|(_, page)| events(*page)).collect();
                if let Some(customization) = scene.customizations.of(vm, cx.now) {
                    customization.read(&events, cx.now);
                }
                let has_result = events.iter().any(|it| customization::is_result(&it.type_name()));
                if has_result {
                    note_page(watch, cx);
                }
                return has_result;
            }
            Subject::Other => (None, false),
        };
        let Some(sighting) = sighting else { return may_do };
        self.observe(watch, wait, &sighting, cx);
        if is_open(&sighting) {
            return may_do;
        }
        // The client of a filter that was cut has gone, unless it has yet to be told.
        let is_cut = matches!(watch.stage, Stage::Cut { .. });
        let shared = scene.collector.is_shared() && (!is_cut || scene.collector.cuts_owed > 0);
        finish(&mut scene.collector.watches[at], properties, (source, shared), cx);
        scene.changed = true;
        true
    }

    fn observe(
        &mut self,
        watch: &Watch,
        wait: Option<Wait>,
        sighting: &Sighting,
        cx: &mut Context<'_>,
    ) {
        let Some(wait) = wait else { return };
        self.ties.entry(watch.key).or_insert(Tie::new(wait));
        // One step's verdict does not decide for the whole collector.
        cx.engine.observe(wait, sighting, cx.now);
    }
}

/// Keeps a final update for as long as the client that waits for it may not have had it.
fn finish(
    watch: &mut Watch,
    properties: &Properties<'_>,
    (source, shared): (Source<'_>, bool),
    cx: &Context<'_>,
) {
    let is_activity = matches!(watch.subject, Subject::Activity(_));
    let update = match (source, &watch.stage) {
        (Source::Update(_), Stage::Owed { .. }) if shared && is_activity => return,
        (Source::Update(update), Stage::Pending | Stage::Cut { .. }) if shared && is_activity => {
            Some(update.detach())
        }
        (Source::Update(_), _) => None,
        (Source::LookUp, Stage::Pending | Stage::Cut { .. }) => as_update(watch, properties),
        (Source::LookUp, _) => return,
    };
    match update.filter(|update| update.size() <= MAX_UPDATE) {
        Some(update) => watch.stage = Stage::Owed { update, since: cx.now },
        None => watch.mark_told(),
    }
}

impl Watch {
    pub(super) fn mark_told(&mut self) {
        if matches!(self.subject, Subject::Activity(_)) {
            self.stage = Stage::Told;
        } else {
            // A client that goes on watching a VM is a monitor.
            (self.subject, self.stage) = (Subject::Other, Stage::Pending);
        }
    }
}

/// The update that the collector would have made of these properties.
fn as_update(watch: &Watch, properties: &Properties<'_>) -> Option<Data> {
    let wanted = properties.iter().filter(|(path, _)| watch.paths.iter().any(|it| it == path));
    let changes = wanted.map(|(path, value)| (&**path, value.detach()));
    Some(object_update(&watch.quote.as_ref()?.object, changes))
}

pub fn object_update<'a>(
    object: &Reference,
    changes: impl IntoIterator<Item = (&'a str, Data)>,
) -> Data {
    let change = |(path, value)| {
        let fields = vec![("name", Data::text(path)), ("op", Data::text("assign")), ("val", value)];
        Data::Object("PropertyChange", fields)
    };
    let fields = vec![
        ("kind", Data::text("modify")),
        ("obj", Data::Reference(object.clone())),
        ("changeSet", Data::List(changes.into_iter().map(change).collect())),
    ];
    Data::Object("ObjectUpdate", fields)
}

/// With partial updates, a change is one event and not the page.
fn events(value: Node<'_>) -> Vec<Node<'_>> {
    if value.type_name().starts_with("ArrayOf") { value.items() } else { vec![value] }
}

fn note_page(watch: &mut Watch, cx: &Context<'_>) {
    if let Subject::Events { last_page, .. } = &mut watch.subject {
        let first = last_page.map_or(cx.now, |page| page.first);
        *last_page = Some(Page { first, latest: cx.now });
    }
}
