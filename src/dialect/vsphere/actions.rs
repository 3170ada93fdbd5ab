//! The steps that vSphere's methods begin, in the words that rules match.

use super::wire::Reference;
use crate::dialect::Context;
use crate::dialect::actions::actions;
use crate::engine::{Action, Effect, Intent, Resource, Work};

actions! {
    ADDRESS = "address",
    CLONE = "clone",
    CONFIG = "config",
    CREATE = "create",
    /// The guest's part, which follows the power-on. `CUSTOMIZE` is the task that prepares it.
    CUSTOMIZATION = "customization",
    CUSTOMIZE = "customize",
    DELETE_SNAPSHOT = "delete-snapshot",
    DESTROY = "destroy",
    EXPORT = "export",
    IMPORT = "import",
    MIGRATE = "migrate",
    OTHER = "other",
    READ = "read",
    REBOOT = "reboot",
    RESET = "reset",
    ROLLBACK = "rollback",
    SHUTDOWN = "shutdown",
    SNAPSHOT = "snapshot",
    START = "start",
    STOP = "stop",
    SUSPEND = "suspend",
}

pub const VM: &str = "VirtualMachine";

/// The step that a method begins, if it begins one.
pub fn of_method(method: &str) -> Option<Action> {
    Some(match method {
        "CloneVM_Task" | "InstantClone_Task" | "CloneVApp_Task" => CLONE,
        "CreateVM_Task" | "CreateChildVM_Task" | "RegisterVM_Task" => CREATE,
        "ImportVApp" => IMPORT,
        "ExportVm" | "ExportVApp" | "ExportSnapshot" => EXPORT,
        "ReconfigVM_Task" | "UpgradeVM_Task" | "Rename_Task" => CONFIG,
        "CustomizeVM_Task" => CUSTOMIZE,
        "PowerOnVM_Task" | "PowerOnVApp_Task" => START,
        "PowerOffVM_Task" | "PowerOffVApp_Task" => STOP,
        "ShutdownGuest" => SHUTDOWN,
        "SuspendVM_Task" | "StandbyGuest" => SUSPEND,
        "RebootGuest" => REBOOT,
        "ResetVM_Task" => RESET,
        "RelocateVM_Task" | "MigrateVM_Task" => MIGRATE,
        "CreateSnapshot_Task" | "CreateSnapshotEx_Task" => SNAPSHOT,
        "RevertToSnapshot_Task" | "RevertToCurrentSnapshot_Task" => ROLLBACK,
        "RemoveSnapshot_Task" | "RemoveAllSnapshots_Task" => DELETE_SNAPSHOT,
        _ if !method.ends_with("_Task") => return None,
        _ if begins(method, &["Destroy", "Delete", "UnregisterAndDestroy"]) => DESTROY,
        _ => OTHER,
    })
}

/// Whether a method that begins no step changes nothing, and so may be sent again.
pub fn is_read(method: &str) -> bool {
    const VERBS: &[&str] = &["Retrieve", "Fetch", "Query", "Find", "List", "Has", "Browse"];
    begins(method.strip_prefix("Pbm").unwrap_or(method), VERBS)
}

/// Whether a method reads a further page. That moves a cursor, so it is sent only once.
pub fn turns_page(method: &str) -> bool {
    begins(method, &["ContinueRetrieve", "ReadNext", "ReadPrevious"])
}

/// Whether `on_expiry: cancel` may stop such a task, given that vSphere says it can.
pub fn is_safe_to_cancel(action: Action) -> bool {
    matches!(action, CLONE | CREATE | CONFIG | CUSTOMIZE | START | STOP | RESET | SUSPEND)
}

pub fn intent(action: Action, resource: Resource) -> Intent {
    let effect = match action {
        CLONE | CREATE | IMPORT => Effect::Create,
        CONFIG | ADDRESS => Effect::Configure,
        SHUTDOWN | STOP => Effect::PowerOff,
        DESTROY => Effect::Delete,
        _ => Effect::Modify,
    };
    let work = match action {
        // The Terraform provider answers a refused shutdown by pulling the plug.
        SHUTDOWN | STOP | DESTROY | ROLLBACK | DELETE_SNAPSHOT => Work::CleanUp,
        ADDRESS | CUSTOMIZATION => Work::Observed,
        READ | Action::POLL => Work::Repeated,
        REBOOT => Work::Immediate,
        _ => Work::Awaited,
    };
    Intent { resource, action, effect, work }
}

pub fn resource(object: &Reference, cx: &Context<'_>) -> Resource {
    let id = object.public_id();
    if object.kind == VM {
        return known_vm(id, cx);
    }
    // Folders, hosts and managers take many unrelated changes side by side.
    let name = format!("{}/{id}", object.kind.to_ascii_lowercase());
    Resource::shared(&name, &format!("{} {id}", object.kind))
}

/// For a task that does not say what it changes.
pub fn task(id: &str) -> Resource {
    Resource::shared(&format!("task/{id}"), &format!("task {id}"))
}

/// By its id. A VM that does not exist yet goes by its name.
pub fn vm(id: &str) -> Resource {
    Resource::new(&format!("vm/{id}"), &format!("VM {id}"))
}

pub fn unnamed_vm() -> Resource {
    Resource::shared("vm/", "a new VM")
}

pub fn named_vm(id: &str, name: &str) -> Resource {
    if name.is_empty() || name == id {
        return vm(id);
    }
    Resource::new(&format!("vm/{id}"), &format!("VM {name} ({id})"))
}

/// With the VM's name, if an earlier step has learned it.
pub fn known_vm(id: &str, cx: &Context<'_>) -> Resource {
    let plain = vm(id);
    let earlier = cx.engine.latest_step(cx.visit, plain.name());
    earlier.map_or(plain, |step| cx.engine.intent(step).resource.clone())
}

fn begins(method: &str, verbs: &[&str]) -> bool {
    verbs.iter().any(|verb| method.starts_with(verb))
}
