//! The routes of the API.

use std::time::Duration;

use serde_json::{Value, json};

use super::State;
use super::message::{Request, Response};
use super::node::{Agent, Guest, INTERRUPTED, Job, Node, Order, Power, Technology};

const DEFAULT_SHUTDOWN_TIMEOUT: u32 = 60;

pub fn answer(state: &mut State, request: &Request) -> Response {
    let path = request.path();
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let ["api2", "json", route @ ..] = &segments[..] else {
        return Response::error(500, "no such file");
    };
    if route == ["access", "ticket"] {
        return state.logins.log_in(request);
    }
    match state.logins.identify(request) {
        Ok(user) => Call { node: state.node.caught_up(), request, user: &user }.route(route),
        Err(refusal) => refusal,
    }
}

struct Call<'a> {
    node: &'a mut Node,
    request: &'a Request,
    user: &'a str,
}

impl Call<'_> {
    fn route(&mut self, route: &[&str]) -> Response {
        match (self.request.method.as_str(), route) {
            ("GET", ["version"]) => Response::data(json!({ "version": "9.0.3", "release": "9.0" })),
            ("GET", ["nodes"]) => Response::data(json!([{ "node": "pve1", "status": "online" }])),
            ("GET", ["cluster", "resources"]) => {
                Response::data(Value::from_iter(self.node.guests.iter().map(status)))
            }
            (_, ["nodes", "pve1", "tasks", upid, rest @ ..]) => self.task(upid, rest),
            ("POST", ["nodes", "pve1", "qemu"]) => self.create(Guest::vm()),
            ("POST", ["nodes", "pve1", "lxc"]) => self.create(Guest::container()),
            (_, ["nodes", "pve1", "qemu" | "lxc", vmid, rest @ ..]) => {
                self.guest(vmid.parse().unwrap_or_default(), rest)
            }
            ("POST", ["nodes", "pve1", "vzdump"]) => self.run(Job::Backup, "vzdump:", None),
            ("PUT", ["nodes", "pve1", "network"]) => {
                self.run(Job::Reload, "srvreload:networking", None)
            }
            ("POST", ["nodes", "pve1", "storage", _, "upload"]) => {
                self.run(Job::Upload, "imgcopy:", None)
            }
            ("POST", ["nodes", "pve1", "storage", _, "download-url"]) => {
                self.run(Job::Download, "download:debian.iso", None)
            }
            _ => self.not_implemented(),
        }
    }

    fn task(&mut self, upid: &str, rest: &[&str]) -> Response {
        let stop_takes = self.node.stop_takes;
        let Some(task) = self.node.task(upid) else {
            return Response::bad_parameter("upid", "no such task");
        };
        let fields: Vec<_> = upid.split(':').collect();
        match (self.request.method.as_str(), rest) {
            ("GET", ["status"]) => {
                let mut data = json!({
                    "upid": upid, "node": "pve1", "type": fields[5], "id": fields[6],
                    "user": fields[7], "status": "running",
                });
                if let Some(exit) = &task.exit {
                    data["status"] = json!("stopped");
                    data["exitstatus"] = json!(exit);
                }
                Response::data(data)
            }
            ("GET", ["log"]) => Response::data(
                json!([{ "n": 1, "t": task.exit.as_deref().unwrap_or("no content") }]),
            ),
            ("DELETE", []) if fields[7] != self.user => {
                Response::error(403, "Permission check failed (/nodes/pve1, Sys.Modify)")
            }
            ("DELETE", []) => {
                task.end_within(stop_takes, INTERRUPTED);
                Response::data(()).after(stop_takes)
            }
            _ => self.not_implemented(),
        }
    }

    fn guest(&mut self, vmid: u32, rest: &[&str]) -> Response {
        let Some(guest) = self.node.guests.get_mut(&vmid) else {
            let file = format!("nodes/pve1/qemu-server/{vmid}.conf");
            return Response::error(500, &format!("Configuration file '{file}' does not exist"));
        };
        let (job, verb) = match (self.request.method.as_str(), rest) {
            ("GET", ["status", "current"]) => return Response::data(status((&vmid, guest))),
            ("GET", ["config"]) => {
                return Response::data(json!({ "name": format!("guest{vmid}"), "cores": 1 }));
            }
            ("PUT", ["config"]) => return Response::data(()),
            ("GET", ["snapshot"]) => {
                let names = guest.snapshots.iter().map(|name| json!({ "name": name }));
                return Response::data(Value::from_iter(names));
            }
            ("GET", ["vncwebsocket"]) if self.request.headers.get("Upgrade").is_some() => {
                return Response::bare(101, "Switching Protocols").header("Upgrade", "websocket");
            }
            (_, ["agent", command]) => return agent(guest, command),
            ("DELETE", []) if guest.power == Power::Running => {
                return Response::error(500, &format!("VM {vmid} is running - destroy failed"));
            }
            ("DELETE", []) => (Job::Destroy, "destroy"),
            ("POST", ["status", "start"]) => (Job::Start, "start"),
            ("POST", ["status", "stop"]) => (Job::Stop, "stop"),
            ("POST", ["status", "shutdown"]) => (Job::Shutdown, "shutdown"),
            ("POST", ["status", "reboot"]) => (Job::Reboot, "reboot"),
            ("POST", ["config"]) => (Job::Config, "config"),
            ("POST", ["template"]) => (Job::Template, "template"),
            ("POST", ["migrate"]) => (Job::Migrate, "migrate"),
            ("POST", ["clone"]) => (Job::Clone, "clone"),
            ("POST", ["snapshot"]) => {
                guest.snapshots.extend(self.request.param("snapname"));
                (Job::Snapshot, "snapshot")
            }
            _ => return self.not_implemented(),
        };
        let guest = guest.clone();
        self.change(vmid, guest, job, verb)
    }

    fn change(&mut self, vmid: u32, guest: Guest, job: Job, verb: &str) -> Response {
        let label = label(&guest, verb, vmid);
        match job {
            Job::Start | Job::Stop | Job::Shutdown if guest.ha => {
                // The HA manager does the work in a task whose id the client never learns.
                self.node.spawn(Order { job, label, vmid: Some(vmid), user: "root@pam" });
                let request = if job == Job::Start { "hastart" } else { "hastop" };
                self.run(Job::HaRequest, &format!("{request}:{vmid}"), Some(vmid))
            }
            Job::Shutdown => {
                let timeout = self.request.number("timeout").unwrap_or(DEFAULT_SHUTDOWN_TIMEOUT);
                let exit = match self.request.number("forceStop") {
                    Some(1) => "OK",
                    _ => "VM quit/powerdown failed - got timeout",
                };
                let task = self.node.spawn(Order { job, label, vmid: Some(vmid), user: self.user });
                task.end_within(Duration::from_secs(timeout.into()), exit);
                Response::data(task.upid.as_str())
            }
            Job::Stop if self.request.number("overrule-shutdown") == Some(1) => {
                self.node.overrule_shutdowns(vmid);
                self.run(job, &label, Some(vmid))
            }
            // The UPID of a clone names the source.
            Job::Clone => {
                let copy = Guest { power: Power::Stopped, lock: Some("clone"), ..guest };
                self.add(job, &label, "newid", copy)
            }
            _ => self.run(job, &label, Some(vmid)),
        }
    }

    fn create(&mut self, guest: Guest) -> Response {
        let label = label(&guest, "create", self.request.number("vmid").unwrap_or_default());
        self.add(Job::Create, &label, "vmid", Guest { lock: Some("create"), ..guest })
    }

    fn add(&mut self, job: Job, label: &str, id_param: &str, guest: Guest) -> Response {
        let Some(vmid) = self.request.number(id_param) else {
            return Response::bad_parameter(id_param, "property is missing and it is not optional");
        };
        if self.node.guests.contains_key(&vmid) {
            return Response::error(500, &format!("VM {vmid} already exists on node 'pve1'"));
        }
        self.node.guests.insert(vmid, guest);
        self.run(job, label, Some(vmid))
    }

    fn run(&mut self, job: Job, label: &str, vmid: Option<u32>) -> Response {
        let order = Order { job, label: label.to_owned(), vmid, user: self.user };
        Response::data(self.node.spawn(order).upid.as_str())
    }

    fn not_implemented(&self) -> Response {
        let (method, path) = (&self.request.method, self.request.path());
        Response::error(501, &format!("Method '{method} {path}' not implemented"))
    }
}

fn label(guest: &Guest, verb: &str, vmid: u32) -> String {
    match (guest.technology, verb) {
        (Technology::Qemu, "migrate") => format!("qmigrate:{vmid}"),
        (Technology::Qemu, _) => format!("qm{verb}:{vmid}"),
        (Technology::Lxc, _) => format!("vz{verb}:{vmid}"),
    }
}

fn status((vmid, guest): (&u32, &Guest)) -> Value {
    let lower = |name: &dyn std::fmt::Debug| format!("{name:?}").to_lowercase();
    let mut data = json!({
        "vmid": vmid, "name": format!("guest{vmid}"), "node": "pve1",
        "type": lower(&guest.technology), "status": lower(&guest.power),
        "ha": { "managed": u8::from(guest.ha) }, "tags": guest.tags,
    });
    if guest.power == Power::Running {
        // No two answers about a running guest are the same bytes.
        data["cpu"] = json!(fastrand::f64());
    }
    if let Some(lock) = guest.lock {
        data["lock"] = json!(lock);
    }
    data
}

fn agent(guest: &Guest, command: &str) -> Response {
    match (guest.agent, command) {
        (Agent::Missing, _) => Response::error(500, "QEMU guest agent is not running"),
        (Agent::Answers, "network-get-interfaces") => {
            let address = json!({ "ip-address-type": "ipv4", "ip-address": "192.0.2.10" });
            Response::data(json!({ "result": [{ "name": "eth0", "ip-addresses": [address] }] }))
        }
        (Agent::Answers, _) => Response::data(json!({ "result": {} })),
    }
}
