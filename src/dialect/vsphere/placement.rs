//! Storage DRS, by which Terraform changes a VM on a datastore cluster. The task that applies a
//! recommendation names only its key, so what it does is known from the call that asked for it.

use std::collections::VecDeque;

use super::actions::{self, CLONE, CONFIG, CREATE, MIGRATE};
use super::state::CAPACITY;
use super::wire::Node;
use crate::dialect::Context;
use crate::engine::{Action, Digest, Resource};

pub const APPLY: &str = "ApplyStorageDrsRecommendation_Task";

/// The step that a `StoragePlacementSpec` is for.
#[derive(Clone)]
pub struct Placement {
    pub action: Action,
    pub resource: Resource,
}

/// By the hash of a recommendation's key, latest first.
#[derive(Default)]
pub struct Placements(VecDeque<(Digest, Placement)>);

impl Placement {
    pub fn read(spec: Node<'_>, cx: &Context<'_>) -> Option<Self> {
        let new = |name: Option<Node<'_>>| {
            name.map_or_else(actions::unnamed_vm, |name| actions::vm(&name.text()))
        };
        let existing = || Some(actions::resource(&spec.get("vm")?.reference()?, cx));
        let (action, resource) = match &*spec.text_of("type") {
            "clone" => (CLONE, new(spec.get("cloneName"))),
            "create" => (CREATE, new(spec.get("configSpec").and_then(|it| it.get("name")))),
            "reconfigure" => (CONFIG, existing()?),
            "relocate" => (MIGRATE, existing()?),
            _ => return None,
        };
        Some(Self { action, resource })
    }
}

impl Placements {
    /// `result` is a `StoragePlacementResult`.
    pub fn add(&mut self, placement: &Placement, result: Node<'_>) {
        for key in result.all("recommendations").iter().filter_map(|it| it.get("key")) {
            self.0.push_front((hash(key), placement.clone()));
        }
        self.0.truncate(CAPACITY);
    }

    /// For the arguments of [`APPLY`].
    pub fn find(&self, arguments: Node<'_>) -> Option<Placement> {
        let wanted = hash(*arguments.all("key").first()?);
        self.0.iter().find(|(key, _)| *key == wanted).map(|(_, placement)| placement.clone())
    }
}

fn hash(key: Node<'_>) -> Digest {
    Digest::PUBLIC.with(&[key.text().as_bytes()])
}
