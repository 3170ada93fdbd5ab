//! What is remembered of each login: which collector's filters watch which task or VM.
//!
//! It is plain data, and finds steps again by their task or topic. Sessions, collectors and filters
//! are known by keyed hashes, because their ids can contain the cookie. Only [`Quote`] and
//! [`Stage::Owed`] hold such an id, and a wait keeps its deadline without either.

use std::collections::HashMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::placement::Placements;
use super::wire::{Data, Reference};
use crate::engine::{Digest, Engine};

/// Of each kind of thing in one login. Waits beyond it are forwarded and never cut.
pub const CAPACITY: usize = 1024;

#[derive(Default)]
pub struct Login {
    /// Known if it logged in through the proxy.
    pub user: Option<Digest>,
    pub collectors: HashMap<Digest, Collector>,
    /// The VM of each event collector that would show a customization's result.
    pub event_collectors: HashMap<Digest, String>,
    /// The object that the client asks for events.
    pub event_manager: Option<Reference>,
    pub customizations: Customizations,
    pub placements: Placements,
    /// Counts the changes that an open wait may have to act on.
    pub revision: u64,
    pub open_waits: usize,
}

#[derive(Default)]
pub struct Collector {
    /// The client made it for itself. The default collector is any of its threads'.
    pub private: bool,
    /// An update may go to a wait that is not its own, or to one that nobody reads any more.
    pub lossy: bool,
    /// It has filters that are not among the watches.
    pub overflowed: bool,
    pub watches: Vec<Watch>,
    /// Filters that were cut together, less the waits that have been told so.
    pub cuts_owed: usize,
    /// When one of its waits last looked up what they watch.
    pub looked: Option<Instant>,
    /// Since when its look-ups have had no answer.
    pub unanswered: Option<Instant>,
}

/// One object of one filter.
pub struct Watch {
    pub key: Digest,
    pub filter: Digest,
    pub subject: Subject,
    pub paths: Vec<String>,
    pub created: Instant,
    pub stage: Stage,
    pub quote: Option<Quote>,
}

/// The ids that a reply of the proxy's has to repeat.
pub struct Quote {
    pub filter: Reference,
    pub object: Reference,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Subject {
    Activity(Activity),
    /// `addressed` is whether it has been seen with an address that a client might take.
    Guest {
        vm: String,
        goal: Goal,
        addressed: bool,
    },
    /// The latest page of a VM's events.
    Events {
        vm: String,
        last_page: Option<Page>,
    },
    /// Whatever may rightly be watched for ever.
    Other,
}

/// A task or a lease, by the public part of its id. Its state says when it is over.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    Task(String),
    /// It is over once the transfer can begin.
    Lease(String),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Goal {
    Address,
    /// An address that suits the client, in a way that only it knows.
    Route,
    PoweredOff,
}

/// A page with a customization's result went to the client, which may or may not have taken it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Page {
    pub first: Instant,
    pub latest: Instant,
}

pub enum Stage {
    Pending,
    /// It is over, and the client that waits for it may not have been told.
    Owed {
        update: Data,
        since: Instant,
    },
    /// It is over, and the client was told.
    Told,
    Healed {
        at: Instant,
    },
    Cut {
        at: Instant,
    },
}

#[derive(Default)]
pub struct Customizations(pub Vec<Customization>);

pub struct Customization {
    /// The task that applies the spec.
    pub task: String,
    pub origin: Origin,
    /// A clone's is known once it has finished.
    pub vm: Option<String>,
    /// By vCenter's clock, as events are.
    pub queued: Option<OffsetDateTime>,
    /// The task that powers the VM on, which lets the guest begin.
    pub power_on: Option<String>,
    pub phase: Phase,
    pub last_seen: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    CustomizeTask,
    CloneSpec,
}

pub enum Phase {
    Off,
    /// `asked` is whether vCenter has been asked for events since, and had none.
    Booted {
        asked: bool,
    },
    Started {
        at: OffsetDateTime,
    },
    Ended(Ending),
}

pub struct Ending {
    pub succeeded: bool,
    pub at: OffsetDateTime,
    pub first_seen: Instant,
    pub event: Option<Data>,
}

impl Login {
    /// The collector, which is taken for a shared one if it is new.
    pub fn collector(&mut self, key: Digest) -> Option<&mut Collector> {
        let fits = self.collectors.len() < CAPACITY || self.collectors.contains_key(&key);
        fits.then(|| self.collectors.entry(key).or_default())
    }

    /// Makes its open waits think again.
    pub fn announce(&mut self, engine: &mut Engine) {
        self.revision += 1;
        if self.open_waits > 0 {
            engine.stir();
        }
    }
}

impl Collector {
    pub fn add(&mut self, mut watch: Watch) {
        self.watches.retain(|known| known.key != watch.key);
        self.looked.get_or_insert(watch.created);
        self.lossy |= self.watches.iter().any(|known| known.filter != watch.filter);
        // A wait is for one guest. Whoever watches several is a monitor.
        let is_guest = |watch: &Watch| matches!(watch.subject, Subject::Guest { .. });
        if is_guest(&watch) {
            for known in self.watches.iter_mut().filter(|it| is_guest(it) && it.is_pending()) {
                (known.subject, watch.subject) = (Subject::Other, Subject::Other);
            }
        }
        if self.watches.len() < CAPACITY {
            self.watches.push(watch);
        } else {
            self.overflowed = true;
        }
    }

    pub fn is_shared(&self) -> bool {
        self.watches.windows(2).any(|pair| pair[0].filter != pair[1].filter)
    }
}

impl Watch {
    /// Stands for a whole filter that is never cut.
    pub fn lasting(filter: Digest, created: Instant) -> Self {
        let (subject, stage) = (Subject::Other, Stage::Pending);
        Self { key: filter, filter, subject, paths: Vec::new(), created, stage, quote: None }
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.stage, Stage::Pending)
    }

    /// The object whose properties tell how it stands.
    pub fn object(&self) -> Option<Reference> {
        match (&self.subject, &self.quote) {
            (Subject::Events { .. } | Subject::Other, _) => None,
            (_, Some(quote)) => Some(quote.object.clone()),
            (Subject::Activity(Activity::Task(id)), None) => Some(Reference::new("Task", id)),
            (Subject::Guest { vm, .. }, None) => Some(Reference::new(super::actions::VM, vm)),
            (Subject::Activity(Activity::Lease(_)), None) => None,
        }
    }
}

/// The key of a collector, a filter or an event collector within its login.
pub fn key(login: Digest, object: &Reference) -> Digest {
    login.with(&[object.id.as_bytes()])
}
