//! A KubeVirt VM and its instance, which is a second object of the same name.

use super::address::Address;
use super::kinds;
use super::object::{Object, Seen};
use crate::engine::{Digest, Progress, Sighting};

const GROUP: &str = "kubevirt.io";
const INSTANCES: &str = "virtualmachineinstances";

/// What a step on a VM has learned so far.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub wanted: Option<Power>,
    pub replaces: Replaces,
    /// The uid of the last instance seen.
    pub instance: Option<String>,
    /// Whether the client reads the instance, and so judges by that and not by the VM.
    reads_instance: bool,
}

/// The instance that has to go before a step is done.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Replaces {
    #[default]
    Nothing,
    Instance(String),
    /// A restart by a client that had not read the instance.
    Unseen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    On,
    Off,
}

/// The VM that an address of an instance belongs to.
pub fn owner<'a>(address: &Address<'a>) -> Option<Address<'a>> {
    is_instance(address).then(|| Address { plural: "virtualmachines", ..address.clone() })
}

pub fn is_instance(address: &Address<'_>) -> bool {
    address.plural == INSTANCES && address.group == GROUP
}

impl Power {
    /// `None` under the `Manual` strategy.
    pub fn asked_by(vm: &Object) -> Option<Self> {
        match (vm.spec["runStrategy"].as_str(), vm.spec["running"].as_bool()) {
            (Some("Always" | "RerunOnFailure" | "Once"), _) | (_, Some(true)) => Some(Self::On),
            (Some("Halted"), _) | (_, Some(false)) => Some(Self::Off),
            _ => None,
        }
    }
}

impl Machine {
    pub fn wanting(wanted: Option<Power>, replaces: Replaces) -> Self {
        Self { wanted, replaces, ..Self::default() }
    }

    pub fn sight_vm(&self, vm: &Object) -> Sighting {
        if self.reads_instance {
            return Sighting::unrelated();
        }
        let state = kinds::general_state(vm);
        match (self.wanted, vm.status["ready"] == true, vm.status["created"] == true) {
            // The instance may still lack the address that the client waits for.
            (Some(Power::On), true, _) | (Some(Power::Off), _, false) => {
                Sighting::new(Progress::Perhaps(vm.version()), state)
            }
            _ => Sighting::new(Progress::Unclear(vm.version()), state),
        }
    }

    pub fn sight_instance(&mut self, seen: &Seen) -> Sighting {
        self.reads_instance = true;
        let unfinished = |state| Sighting::new(Progress::Unfinished, state);
        let Seen::Present(instance) = seen else {
            return match self.wanted {
                Some(Power::On) => unfinished("no instance yet"),
                Some(Power::Off) => Sighting::new(Progress::Succeeded, "stopped"),
                None => Sighting::new(Progress::Perhaps(Digest::PUBLIC), "no instance"),
            };
        };
        let uid = &instance.metadata.uid;
        self.instance = Some(uid.clone());
        if self.wanted == Some(Power::Off) {
            return unfinished("the instance has not stopped");
        }
        if matches!(&self.replaces, Replaces::Instance(old) if old == uid) {
            return unfinished("the old instance has not stopped");
        }
        let sighting = kinds::row(GROUP, INSTANCES).judge(instance);
        match (sighting.progress, &self.replaces) {
            (Progress::Succeeded, Replaces::Unseen) => {
                let instance = Digest::PUBLIC.with(&[uid.as_bytes()]);
                Sighting::new(Progress::Perhaps(instance), "an instance runs, maybe the old one")
            }
            _ => sighting,
        }
    }
}
