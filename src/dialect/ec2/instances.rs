//! The instances that one call is about, and the states that they can be in.

use std::collections::BTreeSet;

use crate::engine::Resource;

/// EC2's own limit on the ids in one call.
const MOST: usize = 1000;

/// One or more instance ids. A call on several is one step, which reads of the same set wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instances(BTreeSet<String>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Pending,
    Running,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
}

impl Instances {
    /// `None` unless all are ids, since EC2 would refuse the call or read them as patterns.
    pub fn new<'a>(ids: impl Iterator<Item = &'a str>) -> Option<Self> {
        let is_id = |id: &String| {
            let digits = id.strip_prefix("i-").unwrap_or_default();
            (1..=32).contains(&digits.len()) && digits.bytes().all(|b| b.is_ascii_alphanumeric())
        };
        let ids: BTreeSet<_> = ids.take(MOST + 1).map(str::to_owned).collect();
        ((1..=MOST).contains(&ids.len()) && ids.iter().all(is_id)).then_some(Self(ids))
    }

    pub fn ids(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// `instance/i-0abc`, or `instance/i-0abc,i-0def`.
    pub fn resource(&self) -> Resource {
        let ids = self.ids().collect::<Vec<_>>().join(",");
        let noun = if self.0.len() == 1 { "instance" } else { "instances" };
        Resource::new(&format!("instance/{ids}"), &format!("{noun} {ids}"))
    }
}

impl State {
    pub fn parse(name: &str) -> Option<Self> {
        use State::*;
        let all = [Pending, Running, Stopping, Stopped, ShuttingDown, Terminated];
        all.into_iter().find(|state| state.as_str() == name)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
            Self::ShuttingDown => "shutting-down",
            Self::Terminated => "terminated",
        }
    }
}
