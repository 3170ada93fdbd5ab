//! The steps that requests and tasks stand for, and the guests that they change.

use crate::dialect::actions::actions;
use crate::engine::{Action, Effect, Intent, Resource, Work};

actions! {
    CREATE = "create", RESTORE = "restore", CLONE = "clone", DESTROY = "destroy",
    START = "start", STOP = "stop", SHUTDOWN = "shutdown", REBOOT = "reboot", RESET = "reset",
    SUSPEND = "suspend", RESUME = "resume", HA = "ha", AGENT = "agent",
    CONFIG = "config", RESIZE = "resize", MOVE = "move", MIGRATE = "migrate", TEMPLATE = "template",
    SNAPSHOT = "snapshot", ROLLBACK = "rollback", DELETE_SNAPSHOT = "delete-snapshot",
    UPLOAD = "upload", DOWNLOAD = "download", BACKUP = "backup", RELOAD = "reload", OTHER = "other",
}

/// A mutation that is a step.
pub struct Plan {
    pub intent: Intent,
    pub guest: Option<Guest>,
    pub goal: Option<Goal>,
}

/// What a client waits to see in `status/current` after a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Running,
    Stopped,
    Unlocked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guest {
    pub family: Family,
    pub id: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Qemu,
    Lxc,
}

pub fn node_resource(node: &str, area: &str) -> Resource {
    Resource::shared(&format!("node/{node}/{area}"), &format!("node {node} ({area})"))
}

pub fn effect(action: Action) -> Effect {
    match action {
        CREATE | RESTORE | CLONE | UPLOAD | DOWNLOAD => Effect::Create,
        CONFIG | RESIZE => Effect::Configure,
        SHUTDOWN | STOP => Effect::PowerOff,
        DESTROY => Effect::Delete,
        _ => Effect::Modify,
    }
}

pub fn intent(resource: Resource, action: Action) -> Intent {
    let work = match action {
        STOP | DESTROY | ROLLBACK | DELETE_SNAPSHOT => Work::CleanUp,
        HA | OTHER => Work::Immediate,
        AGENT => Work::Observed,
        _ => Work::Awaited,
    };
    Intent { resource, action, effect: effect(action), work }
}

impl Guest {
    pub fn new(family: Family, id: &str) -> Option<Self> {
        Some(Self { family, id: id.parse().ok()? })
    }

    pub fn parse(family: &str, id: &str) -> Option<Self> {
        match family {
            "qemu" => Self::new(Family::Qemu, id),
            "lxc" => Self::new(Family::Lxc, id),
            _ => None,
        }
    }

    /// Without the node, which a migration changes.
    pub fn name(self) -> String {
        match self.family {
            Family::Qemu => format!("qemu/{}", self.id),
            Family::Lxc => format!("lxc/{}", self.id),
        }
    }

    pub fn resource(self) -> Resource {
        let noun = if self.family == Family::Qemu { "VM" } else { "container" };
        Resource::new(&self.name(), &format!("{noun} {}", self.id))
    }

    pub fn step(self, action: Action) -> Plan {
        let goal = match action {
            START | REBOOT => Some(Goal::Running),
            STOP | SHUTDOWN => Some(Goal::Stopped),
            CREATE | RESTORE | CLONE => Some(Goal::Unlocked),
            CONFIG if self.family == Family::Lxc => Some(Goal::Unlocked),
            _ => None,
        };
        Plan { intent: intent(self.resource(), action), guest: Some(self), goal }
    }
}
