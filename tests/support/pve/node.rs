//! Guests and the tasks that change them. Time moves only when someone looks.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant, SystemTime};

pub const INTERRUPTED: &str = "received interrupt";
const OK: &str = "OK";
/// Proxmox waits 10 s for a guest's lock. Failing sooner only makes the tests stricter.
const LOCK_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Guest {
    pub technology: Technology,
    pub power: Power,
    pub agent: Agent,
    /// Power calls on a guest that HA manages only queue a request.
    pub ha: bool,
    /// The config lock, which shows in the status. A shutdown's file lock does not.
    pub lock: Option<&'static str>,
    pub snapshots: Vec<String>,
    pub tags: String,
}

impl Guest {
    pub fn vm() -> Self {
        Self {
            technology: Technology::Qemu,
            power: Power::Stopped,
            agent: Agent::Answers,
            ha: false,
            lock: None,
            snapshots: Vec::new(),
            tags: String::new(),
        }
    }

    pub fn container() -> Self {
        Self { technology: Technology::Lxc, ..Self::vm() }
    }

    pub fn running(self) -> Self {
        Self { power: Power::Running, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Technology {
    Qemu,
    Lxc,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Power {
    Running,
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agent {
    Answers,
    Missing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Job {
    Create,
    Clone,
    Destroy,
    Start,
    Stop,
    Shutdown,
    Reboot,
    Config,
    Snapshot,
    Template,
    Migrate,
    Backup,
    Upload,
    Download,
    Reload,
    /// The task that hands a request to the HA manager.
    HaRequest,
}

#[derive(Clone, Copy, Debug)]
pub enum Pace {
    Takes(Duration),
    FailsAfter(Duration, &'static str),
    Stuck,
}

/// What a client asked for.
pub struct Order<'a> {
    pub job: Job,
    /// The `type` and `id` fields of the UPID.
    pub label: String,
    pub vmid: Option<u32>,
    pub user: &'a str,
}

pub struct Task {
    pub upid: String,
    pub exit: Option<String>,
    job: Job,
    vmid: Option<u32>,
    /// When it will end, and with which exit status.
    plan: Option<(Instant, String)>,
}

impl Task {
    /// Ends the task after `delay`, unless it was to end sooner.
    pub fn end_within(&mut self, delay: Duration, exit: &str) {
        let at = Instant::now() + delay;
        if self.plan.as_ref().is_none_or(|(planned, _)| at < *planned) {
            self.plan = Some((at, exit.to_owned()));
        }
    }
}

#[derive(Default)]
pub struct Node {
    pub guests: BTreeMap<u32, Guest>,
    pub paces: HashMap<Job, Pace>,
    pub stop_takes: Duration,
    tasks: Vec<Task>,
}

impl Node {
    pub fn spawn(&mut self, Order { job, label, vmid, user }: Order) -> &mut Task {
        let pid = 0x1000 + self.tasks.len();
        let start = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        // The process start time has 8 digits, or 9 on a node that has been up for long.
        let pstart = if pid.is_multiple_of(2) { "05F5E100" } else { "105F5E100" };
        let upid = format!("UPID:pve1:{pid:08X}:{pstart}:{start:08X}:{label}:{user}:");
        let mut task = Task { upid, exit: None, job, vmid, plan: None };
        let locked = job != Job::HaRequest && self.shutdowns(vmid).next().is_some();
        match self.paces.get(&job) {
            _ if locked => {
                let file = format!("/var/lock/qemu-server/lock-{}.conf", vmid.unwrap_or_default());
                task.end_within(LOCK_WAIT, &format!("can't lock file '{file}' - got timeout"));
            }
            None => task.end_within(Duration::ZERO, OK),
            Some(Pace::Takes(time)) => task.end_within(*time, OK),
            Some(Pace::FailsAfter(time, error)) => task.end_within(*time, error),
            Some(Pace::Stuck) => {}
        }
        self.tasks.push_mut(task)
    }

    pub fn task(&mut self, upid: &str) -> Option<&mut Task> {
        self.tasks.iter_mut().find(|task| task.upid == upid)
    }

    pub fn upids(&self, wanted: impl Fn(&Task) -> bool) -> Vec<String> {
        self.tasks.iter().filter(|task| wanted(task)).map(|task| task.upid.clone()).collect()
    }

    pub fn overrule_shutdowns(&mut self, vmid: u32) {
        self.shutdowns(Some(vmid)).for_each(|task| task.exit = Some(INTERRUPTED.to_owned()));
    }

    pub fn finish_all(&mut self) {
        self.tasks.iter_mut().for_each(|task| task.end_within(Duration::ZERO, OK));
    }

    /// Ends the tasks whose time has come.
    pub fn caught_up(&mut self) -> &mut Self {
        let now = Instant::now();
        for task in self.tasks.iter_mut().filter(|task| task.exit.is_none()) {
            task.exit = task.plan.take_if(|(at, _)| *at <= now).map(|(_, exit)| exit);
            if let (Some(OK), Some(vmid)) = (task.exit.as_deref(), task.vmid) {
                apply(&mut self.guests, task.job, vmid);
            }
        }
        self
    }

    fn shutdowns(&mut self, vmid: Option<u32>) -> impl Iterator<Item = &mut Task> {
        let running = self.tasks.iter_mut().filter(|task| task.exit.is_none());
        running.filter(move |task| task.job == Job::Shutdown && task.vmid == vmid)
    }
}

fn apply(guests: &mut BTreeMap<u32, Guest>, job: Job, vmid: u32) {
    let Some(guest) = guests.get_mut(&vmid) else { return };
    match job {
        Job::Start => guest.power = Power::Running,
        Job::Stop | Job::Shutdown => guest.power = Power::Stopped,
        Job::Create | Job::Clone => guest.lock = None,
        Job::Destroy => drop(guests.remove(&vmid)),
        _ => {}
    }
}
