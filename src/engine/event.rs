//! What the engine reports to the log and the metrics.

use std::sync::Arc;
use std::time::Duration;

use super::{Action, Budget, Expiry, Kind, Mode, OperationId, Resource};

#[derive(Clone, Debug)]
pub enum Event {
    Opened {
        summary: Summary,
        budget: Budget,
    },
    /// Once for each operation. `duration` runs to its last result, not to this event.
    Ended {
        summary: Summary,
        outcome: Outcome,
        duration: Duration,
    },
    /// A wait is past its deadline and is not cut, because of the mode or of the harm that a cut
    /// would do. Once for each step.
    Overdue(Expiry, Mode),
    /// Something goes untimed or is refused, because the table of operations is full.
    Full,
    /// A client was given an event that it had missed.
    Healed(Summary),
    /// The client stopped waiting before the deadline. Once for each step.
    GaveUp {
        summary: Summary,
        after: Duration,
    },
}

/// An operation, or one of its steps.
#[derive(Clone, Debug)]
pub struct Summary {
    pub operation: OperationId,
    pub upstream: Arc<str>,
    /// These three are absent from a named operation that has only read.
    pub kind: Option<Kind>,
    pub action: Option<Action>,
    pub resource: Option<Resource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Succeeded,
    Failed,
    Cut,
    /// The client waited for a while, then stopped.
    Abandoned,
    /// Nobody asked how it ended.
    Unwatched,
    /// A mutation was sent and no answer came, or the proxy restarted and lost sight of it.
    Unknown,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cut => "cut",
            Self::Abandoned => "abandoned",
            Self::Unwatched => "unwatched",
            Self::Unknown => "unknown",
        }
    }
}
