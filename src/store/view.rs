//! An operation as the admin API shows it and the history keeps it.

use serde::{Deserialize, Serialize};

use crate::clock::Clock;
use crate::engine::{Kind, LeftRunning, Outcome, Report};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    /// Unique, which an id that a client chose need not be.
    pub key: String,
    pub id: String,
    pub upstream: String,
    pub kind: Option<Kind>,
    pub action: Option<String>,
    pub resource: Option<String>,
    pub outcome: Option<Outcome>,
    pub started: String,
    pub deadline: Option<String>,
    pub elapsed_seconds: f64,
    pub budget_seconds: Option<f64>,
    /// How much of that budget is used. It may be a step's or a run's, and so not `elapsed_seconds`.
    pub used_seconds: Option<f64>,
    pub setting: Option<String>,
    pub last_state: Option<String>,
    pub task: Option<String>,
    pub left_running: Vec<LeftRunning>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Vec<Entry>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub at: String,
    pub event: String,
    pub action: Option<String>,
    pub resource: Option<String>,
    pub detail: Option<String>,
}

impl View {
    pub fn new(report: &Report, clock: Clock) -> Self {
        let (summary, limit, reached) =
            (&report.summary, report.limit, report.started + report.elapsed);
        Self {
            key: report.serial.to_string(),
            id: summary.operation.to_string(),
            upstream: summary.upstream.to_string(),
            kind: summary.kind,
            action: summary.action.map(|action| action.0.to_owned()),
            resource: summary.resource.as_ref().map(|resource| resource.name().to_owned()),
            outcome: report.outcome,
            started: clock.rfc3339(report.started),
            deadline: limit.map(|limit| clock.rfc3339(limit.deadline)),
            elapsed_seconds: report.elapsed.as_secs_f64(),
            budget_seconds: limit.map(|limit| limit.budget.as_secs_f64()),
            used_seconds: limit.map(|limit| {
                (reached + limit.budget).saturating_duration_since(limit.deadline).as_secs_f64()
            }),
            setting: limit.map(|limit| limit.source.to_string()),
            last_state: report.last_state.as_deref().map(str::to_owned),
            task: report.task.as_deref().map(str::to_owned),
            left_running: report.left_running.clone(),
            timeline: None,
        }
    }
}
