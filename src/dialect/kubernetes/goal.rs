//! What a step waits for, and what an answer says about that.

use std::sync::Arc;

use parking_lot::Mutex;

use super::address::Address;
use super::kinds::{self, Ending};
use super::machine::{self, Machine};
use super::object::Seen;
use crate::dialect::Context;
use crate::engine::{Digest, Harm, Progress, Sighting, StepKey};

/// Kept with a step.
pub struct Goal {
    pub aim: Aim,
    /// The object that was changed. Another of its name is not what is waited for.
    pub uid: Option<String>,
    pub harm: Harm,
}

pub enum Aim {
    /// The final state of its kind.
    Ready,
    Gone,
    Machine(Mutex<Machine>),
    /// Whatever `kubectl wait` was told, which is not on the wire.
    Condition,
}

impl Goal {
    pub fn new(aim: Aim) -> Self {
        Self { aim, uid: None, harm: Harm::None }
    }

    pub fn of<'c>(step: StepKey, cx: &'c Context<'_>) -> Option<&'c Self> {
        cx.engine.note(step)
    }

    pub fn keep(self, step: StepKey, cx: &mut Context<'_>) {
        cx.engine.set_note(step, Arc::new(self));
    }

    /// `address` is what was read: the step's object, or its VM's instance.
    pub fn sight(&self, address: &Address<'_>, seen: &Seen, step: &str) -> Sighting {
        let of_owner = machine::is_instance(address) && !step.starts_with(address.plural);
        let sighting = match &self.aim {
            Aim::Machine(machine) if of_owner => machine.lock().sight_instance(seen),
            _ if of_owner => Sighting::unrelated(),
            _ => self.sight_object(address, seen),
        };
        Sighting { harm: self.harm, ..sighting }
    }

    fn sight_object(&self, address: &Address<'_>, seen: &Seen) -> Sighting {
        let object = match seen {
            Seen::Present(object)
                if self.uid.as_ref().is_none_or(|uid| *uid == object.metadata.uid) =>
            {
                object
            }
            _ => {
                let progress = match self.aim {
                    Aim::Gone => Progress::Succeeded,
                    Aim::Condition => Progress::Perhaps(Digest::PUBLIC),
                    Aim::Ready | Aim::Machine(_) => Progress::Failed,
                };
                return Sighting::new(progress, "absent");
            }
        };
        match &self.aim {
            Aim::Gone if object.is_terminating() => kinds::terminating(object),
            // Deleting an object marks it, so this is a new one.
            Aim::Gone => Sighting::new(Progress::Succeeded, "replaced"),
            Aim::Ready => address.row().judge(object),
            Aim::Machine(machine) => machine.lock().sight_vm(object),
            Aim::Condition => {
                let known = if object.is_terminating() {
                    kinds::terminating(object)
                } else {
                    address.row().judge(object)
                };
                let progress = match (known.progress, address.row().ending) {
                    (Progress::Unfinished, Ending::Judged(..)) => {
                        Progress::Unclear(object.version())
                    }
                    _ => Progress::Perhaps(object.version()),
                };
                Sighting { progress, ..known }
            }
        }
    }
}
