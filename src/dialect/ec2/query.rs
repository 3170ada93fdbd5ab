//! The Query API: every call is a form, in the body or the URL, whose `Action` says what it does.

use std::borrow::Cow;

use super::change::Verb;
use super::instances::Instances;
use crate::dialect::Request;

/// How the names of actions that change nothing begin.
const READS: &[&str] = &["Describe", "Get", "List", "Search"];

pub struct Query<'r>(Vec<(Cow<'r, str>, Cow<'r, str>)>);

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    Change(Verb),
    /// A read of the state of exactly these instances.
    State(Instances),
    Read,
    /// A mutation that is no step.
    Command,
}

impl<'r> Query<'r> {
    pub fn of(request: &'r Request) -> Self {
        let in_url = form_urlencoded::parse(request.query().as_bytes());
        Self(in_url.chain(form_urlencoded::parse(request.bytes())).collect())
    }

    /// Goes by the action alone: a read is usually a POST, and a mutation may be a GET.
    pub fn route(&self) -> Route {
        match self.action() {
            "DescribeInstances" | "DescribeInstanceStatus" => {
                self.instances().map_or(Route::Read, Route::State)
            }
            action if READS.iter().any(|start| action.starts_with(start)) => Route::Read,
            _ if self.get("DryRun") == Some("true") => Route::Command,
            action => Verb::of(action).map_or(Route::Command, Route::Change),
        }
    }

    pub fn action(&self) -> &str {
        self.get("Action").unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    /// From `InstanceId`, `InstanceId.N` or the values of a filter on `instance-id`.
    pub fn instances(&self) -> Option<Instances> {
        let filter = self.0.iter().find_map(|(key, value)| {
            key.strip_suffix("Name")
                .filter(|_| value == "instance-id" && key.starts_with("Filter."))
        });
        let names_one = |key: &str| {
            key.split('.').next() == Some("InstanceId")
                || filter
                    .and_then(|filter| key.strip_prefix(filter)?.strip_prefix("Value"))
                    .is_some()
        };
        Instances::new(self.0.iter().filter(|(key, _)| names_one(key)).map(|(_, id)| &**id))
    }
}
