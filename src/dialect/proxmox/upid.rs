//! Task ids, and what is known about each type of task.

use super::step::{self, Family, Guest};
use crate::engine::{Intent, Work};

/// `UPID:<node>:<pid>:<pstart>:<start>:<type>:<id>:<user>:`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Upid<'a> {
    pub text: &'a str,
    pub node: &'a str,
    task_type: &'a str,
    id: &'a str,
}

/// When a task may be stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stoppable {
    /// Left running, its lock would fail every new attempt.
    ByDefault,
    OnRequest,
    /// Stopping it can leave a lock, partial disks or a guest between two nodes.
    Never,
}

impl<'a> Upid<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut fields = text.strip_prefix("UPID:")?.strip_suffix(':')?.split(':');
        let [node, pid, pstart, start, task_type, id, user] =
            std::array::from_fn(|_| fields.next());
        let hex = |field: Option<&str>, longest| {
            field.is_some_and(|f| {
                (8..=longest).contains(&f.len()) && f.bytes().all(|b| b.is_ascii_hexdigit())
            })
        };
        let upid = Self { text, node: node?, task_type: task_type?, id: id? };
        let valid = fields.next().is_none()
            && hex(pid, 8)
            && hex(pstart, 9)
            && hex(start, 8)
            && ![upid.node, upid.task_type, user?].contains(&"")
            && !text.contains(|c: char| c == '/' || c.is_whitespace());
        valid.then_some(upid)
    }

    pub fn stoppable(&self) -> Stoppable {
        match self.task_type {
            "qmshutdown" | "vzshutdown" => Stoppable::ByDefault,
            "qmreboot" | "qmclone" | "qmmove" | "vzdump" | "download" => Stoppable::OnRequest,
            _ => Stoppable::Never,
        }
    }

    /// The step that a task stands for when its mutation was not seen. A console is none.
    pub fn intent(&self) -> Option<Intent> {
        let (family, verb) = match self.task_type {
            "vncproxy" | "vncshell" | "spiceproxy" | "spiceshell" | "termproxy" => return None,
            "vzdump" => (None, "backup"),
            "imgcopy" => (None, "upload"),
            "srvreload" => (None, "reload"),
            "qmigrate" => (Some(Family::Qemu), "migrate"),
            "resize" => (Some(Family::Qemu), "resize"),
            other => match other.split_at_checked(2) {
                Some(("qm", verb)) => (Some(Family::Qemu), verb),
                Some(("vz", verb)) => (Some(Family::Lxc), verb),
                _ => (None, other),
            },
        };
        let verb = if verb == "delsnapshot" { step::DELETE_SNAPSHOT.0 } else { verb };
        let action =
            step::ACTIONS.iter().copied().find(|action| action.0 == verb).unwrap_or(step::OTHER);
        let resource = match family.and_then(|family| Guest::new(family, self.id)) {
            Some(guest) => guest.resource(),
            None => step::node_resource(self.node, self.task_type),
        };
        Some(Intent { resource, action, effect: step::effect(action), work: Work::Adopted })
    }
}
