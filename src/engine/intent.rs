//! What a dialect tells the engine about a step, in words that every API shares.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::printable;

/// The step that a request begins.
#[derive(Clone, Debug)]
pub struct Intent {
    pub resource: Resource,
    pub action: Action,
    pub effect: Effect,
    pub work: Work,
}

/// The name of a step. Static, so that metric labels stay a fixed set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Action(pub &'static str);

impl Action {
    /// A read that is being repeated within a named operation.
    pub const POLL: Self = Self("poll");
}

/// The thing that an operation changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Resource(Arc<Names>);

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Names {
    name: Box<str>,
    label: Box<str>,
    shared: bool,
}

/// What an operation does to its resource. Its first step decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Create,
    Update,
    Delete,
}

/// What a step does to its resource, which decides where one operation ends and the next begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Create,
    /// Config and resize, which one create may repeat.
    Configure,
    /// Shutdown and stop, which never belong to a create.
    PowerOff,
    Modify,
    /// The same request as the create, which is another change once that has succeeded. That matters
    /// only as the step begins, so the stored format has no word for it.
    #[serde(rename(serialize = "modify"))]
    Rewrite,
    Delete,
}

/// How a step is treated once its run or named operation is spent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// The client will wait for it. Refused, unless it continues a change under way.
    Awaited,
    /// Nothing to wait for, or nothing known. Passes.
    Immediate,
    /// Stop, delete, cancel or rollback. Passes, and its waits get a fresh budget.
    CleanUp,
    /// A wait first seen in a poll, which may continue a change under way.
    Observed,
    /// A task that some other request started.
    Adopted,
    /// A read that is being repeated within a named operation.
    Repeated,
}

impl Resource {
    /// Rules match `name` (`qemu/1301`); messages show `label` (`VM 1301`).
    pub fn new(name: &str, label: &str) -> Self {
        Self(Names::new(name, label).into())
    }

    /// A name for many unrelated things, such as a storage's files. No step on it continues another.
    pub fn shared(name: &str, label: &str) -> Self {
        Self(Names { shared: true, ..Names::new(name, label) }.into())
    }

    pub(super) fn is_shared(&self) -> bool {
        self.0.shared
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn label(&self) -> &str {
        &self.0.label
    }
}

impl Names {
    fn new(name: &str, label: &str) -> Self {
        Self {
            name: printable(name, 600).into(),
            label: printable(label, 160).into(),
            shared: false,
        }
    }
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

impl Effect {
    /// The kind of the operation that a step with this effect opens.
    pub fn kind(self) -> Kind {
        match self {
            Self::Create => Kind::Create,
            Self::Configure | Self::PowerOff | Self::Modify | Self::Rewrite => Kind::Update,
            Self::Delete => Kind::Delete,
        }
    }
}

impl Work {
    pub(super) fn is_mutation(self) -> bool {
        matches!(self, Self::Awaited | Self::Immediate | Self::CleanUp)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}
