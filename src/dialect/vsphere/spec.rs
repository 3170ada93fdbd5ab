//! What a `PropertyFilterSpec` asks for, which tells a wait from a watch that is meant to last.

use super::actions::VM;
use super::state::{Activity, CAPACITY, Goal, Subject};
use super::wire::{Node, Reference};

/// Each object's watch keeps a copy of the paths, so their number and length have a bound.
const MAX_PATHS: usize = 32;
const MAX_PATH_LENGTH: usize = 128;

/// The same properties of some objects that are named outright.
pub struct Spec {
    pub objects: Vec<Reference>,
    /// Empty for all of them.
    paths: Vec<String>,
}

impl Spec {
    /// `None` if it follows a view or any other traversal, or mixes types.
    pub fn read(spec: Node<'_>) -> Option<Self> {
        // govmomi repeats the properties for each object.
        let mut sets = spec.all("propSet").into_iter().map(|it| (it.text_of("type"), paths(it)));
        let first = sets.next()?;
        let paths = sets.all(|other| other == first).then_some(first.1)??;
        let object = |it: Node<'_>| {
            let plain = it.all("selectSet").is_empty() && !it.is_true("skip");
            it.get("obj").filter(|_| plain)?.reference()
        };
        let objects = spec.all("objectSet").into_iter().map(object).collect::<Option<Vec<_>>>()?;
        let bounded = paths.len() <= MAX_PATHS
            && paths.iter().all(|path| path.len() <= MAX_PATH_LENGTH)
            && (1..=CAPACITY).contains(&objects.len());
        bounded.then_some(Self { objects, paths })
    }

    pub fn property(object: Reference, path: String) -> Self {
        Self { objects: vec![object], paths: vec![path] }
    }

    pub fn is_latest_page(&self) -> bool {
        self.objects.len() == 1 && self.paths == ["latestPage"]
    }

    pub fn subject(&self, object: &Reference) -> Subject {
        let shows_state = |activity: &Activity| {
            self.paths.is_empty()
                || self.paths.iter().any(|path| activity.paths().contains(&&**path))
        };
        match (Activity::of(object).filter(shows_state), Goal::of(&self.paths)) {
            (Some(activity), _) => Subject::Activity(activity),
            (None, Some(goal)) if object.kind == VM && self.objects.len() == 1 => {
                Subject::Guest { vm: object.id.clone(), goal, addressed: false }
            }
            _ => Subject::Other,
        }
    }

    /// What to look up in the client's place.
    pub fn paths(&self, subject: &Subject) -> Vec<String> {
        let all: &[&str] = match subject {
            Subject::Events { .. } | Subject::Other => return Vec::new(),
            _ if !self.paths.is_empty() => return self.paths.clone(),
            Subject::Activity(Activity::Lease(_)) => &["state", "info", "error"],
            _ => &["info"],
        };
        all.iter().map(|&path| path.to_owned()).collect()
    }
}

/// Empty if a `PropertySpec` asks for all, and `None` if for none.
fn paths(properties: Node<'_>) -> Option<Vec<String>> {
    if properties.is_true("all") {
        return Some(Vec::new());
    }
    let paths = properties.all("pathSet").into_iter().map(|path| path.text().into_owned());
    Some(paths.collect::<Vec<_>>()).filter(|paths| !paths.is_empty())
}
