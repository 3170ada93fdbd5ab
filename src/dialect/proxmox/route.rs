//! What a request is, going by its method and path.

use std::borrow::Cow;

use http::Method;
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use super::params;
use super::step::*;
use crate::dialect::Request;
use crate::engine::{Effect, Resource, Work};

/// A path as pveproxy reads it: percent-decoded as a whole, and with empty segments ignored.
pub struct Path<'r>(Cow<'r, str>);

pub enum Route<'p> {
    /// A poll of this task's status.
    Task(&'p str),
    /// `status/current`
    Status(Guest),
    /// A request that clients repeat until the guest agent is up.
    Agent(Guest),
    /// A read of a guest's config.
    Config(Guest),
    Read,
    /// A console, a download or a page of the web interface.
    Stream,
    Change(Plan),
    /// A mutation that is no step: a login, a console ticket, a key press, a task's stop.
    Command,
}

impl<'r> Path<'r> {
    pub fn of(request: &'r Request) -> Self {
        Self(decode(request.path()))
    }

    /// pveproxy serves the rest to anyone, so a 200 there says nothing about the credential.
    pub fn needs_login(request: &Request) -> bool {
        if request.path().starts_with("/api2/json/nodes/") {
            return true;
        }
        let path = Path::of(request);
        let mut segments = path.segments();
        let [root, _, first, second] = std::array::from_fn(|_| segments.next());
        root == Some("api2")
            && !matches!((first, second), (Some("access"), Some("ticket" | "domains" | "openid")))
    }

    pub fn route(&self, request: &Request) -> Route<'_> {
        let segments: SmallVec<[&str; 12]> = self.segments().collect();
        match segments[..] {
            ["api2", "json" | "extjs", ref rest @ ..] if request.is_read() => read(rest, request),
            ["api2", "json" | "extjs", ref rest @ ..] => mutation(rest, request),
            _ if request.is_read() => Route::Stream,
            _ => Route::Command,
        }
    }

    fn segments(&self) -> impl Iterator<Item = &str> {
        self.0.split('/').filter(|segment| !segment.is_empty())
    }
}

/// Only from the first escape, which in a task's path is near the end.
fn decode(path: &str) -> Cow<'_, str> {
    match path.find('%').map(|at| path.split_at(at)) {
        Some((plain, rest)) => {
            let mut bytes = Vec::with_capacity(path.len());
            bytes.extend_from_slice(plain.as_bytes());
            bytes.extend(percent_decode_str(rest));
            String::from_utf8(bytes).map_or(path.into(), Cow::Owned)
        }
        None => path.into(),
    }
}

fn read<'p>(path: &[&'p str], request: &Request) -> Route<'p> {
    let route = match *path {
        _ if request.head.method != Method::GET => None,
        ["nodes", _, "tasks", upid, "status"] => Some(Route::Task(upid)),
        [.., "vncwebsocket" | "mtunnelwebsocket" | "download"] => Some(Route::Stream),
        ["nodes", _, family, id, ref rest @ ..] => {
            Guest::parse(family, id).and_then(|guest| match rest {
                ["status", "current"] => Some(Route::Status(guest)),
                ["agent", "network-get-interfaces"] => Some(Route::Agent(guest)),
                ["config"] => Some(Route::Config(guest)),
                _ => None,
            })
        }
        _ => None,
    };
    route.unwrap_or(Route::Read)
}

fn mutation(path: &[&str], request: &Request) -> Route<'static> {
    let method = &request.head.method;
    let param = |name| params::get(request, name);
    let (resource, action) = match *path {
        ["access", "ticket" | "vncticket" | "openid", ..]
        | ["nodes", _, "tasks", ..]
        | [.., "vncproxy" | "termproxy" | "spiceproxy" | "vncshell" | "spiceshell"] => {
            return Route::Command;
        }
        ["nodes", _, family @ ("qemu" | "lxc")] => {
            let restores = param("archive").is_some() || params::is_set(request, "restore");
            let guest = param("vmid").and_then(|id| Guest::parse(family, &id));
            return guest.map_or(Route::Command, |guest| {
                Route::Change(guest.step(if restores { RESTORE } else { CREATE }))
            });
        }
        ["nodes", _, family @ ("qemu" | "lxc"), id, ref rest @ ..] => {
            return Guest::parse(family, id)
                .map_or(Route::Command, |guest| guest_mutation(guest, rest, request));
        }
        ["cluster", "ha", "resources", ref rest @ ..] => match ha_request(rest, request) {
            Some(plan) => return Route::Change(plan),
            None => (Resource::shared("cluster/ha", "cluster/ha"), OTHER),
        },
        ["nodes", _, "storage", id, ref rest @ ..] => {
            let action = match rest {
                ["upload"] => UPLOAD,
                ["download-url" | "oci-registry-pull"] => DOWNLOAD,
                _ => OTHER,
            };
            (Resource::shared(&format!("storage/{id}"), &format!("storage {id}")), action)
        }
        ["nodes", node, "vzdump"] => (node_resource(node, "vzdump"), BACKUP),
        ["nodes", node, "network"] if method == Method::PUT => {
            (node_resource(node, "network"), RELOAD)
        }
        ["nodes", node, area, ..] => (node_resource(node, area), OTHER),
        ["cluster", "sdn"] => (Resource::shared("cluster/sdn", "cluster/sdn"), RELOAD),
        ["cluster", area, ..] | [area, ..] => {
            let name = format!("cluster/{area}");
            (Resource::shared(&name, &name), OTHER)
        }
        [] => return Route::Command,
    };
    let action = if method == Method::DELETE { DESTROY } else { action };
    Route::Change(Plan { intent: intent(resource, action), guest: None, goal: None })
}

fn guest_mutation(guest: Guest, path: &[&str], request: &Request) -> Route<'static> {
    let method = &request.head.method;
    let action = match *path {
        [] if method == Method::DELETE => DESTROY,
        ["agent", "ping"] => return Route::Agent(guest),
        ["agent" | "sendkey" | "monitor" | "mtunnel", ..] => return Route::Command,
        ["clone"] => {
            // The task carries the source's id, but the operation is the new guest's.
            let new = params::get(request, "newid").and_then(|id| Guest::new(guest.family, &id));
            return new.map_or(Route::Command, |new| Route::Change(new.step(CLONE)));
        }
        ["status", verb] => [START, STOP, SHUTDOWN, REBOOT, RESET, SUSPEND, RESUME]
            .into_iter()
            .find(|a| a.0 == verb)
            .unwrap_or(OTHER),
        ["config" | "cloudinit" | "unlink" | "firewall", ..] => {
            let mut plan = guest.step(CONFIG);
            // Only `POST config` starts a task.
            if !(method == Method::POST && path == ["config"]) {
                plan.intent.work = Work::Immediate;
            }
            return Route::Change(plan);
        }
        ["resize"] => RESIZE,
        ["move_disk" | "move_volume"] => MOVE,
        ["migrate" | "remote_migrate"] => MIGRATE,
        ["template"] => TEMPLATE,
        ["snapshot"] => SNAPSHOT,
        ["snapshot", _, "rollback"] => ROLLBACK,
        ["snapshot", _] if method == Method::DELETE => DELETE_SNAPSHOT,
        _ => OTHER,
    };
    Route::Change(guest.step(action))
}

/// A request that the HA manager start or stop a guest.
fn ha_request(path: &[&str], request: &Request) -> Option<Plan> {
    let sid = match path {
        [] => params::get(request, "sid")?,
        [sid] => (*sid).to_owned(),
        _ => return None,
    };
    let guest = match sid.split_once(':')? {
        ("vm", id) => Guest::new(Family::Qemu, id),
        ("ct", id) => Guest::new(Family::Lxc, id),
        _ => None,
    }?;
    let mut plan = guest.step(HA);
    match params::get(request, "state")?.as_str() {
        "started" | "enabled" => plan.goal = Some(Goal::Running),
        "stopped" | "disabled" => {
            (plan.goal, plan.intent.effect) = (Some(Goal::Stopped), Effect::PowerOff);
            plan.intent.work = Work::CleanUp;
        }
        _ => return None,
    }
    Some(plan)
}
