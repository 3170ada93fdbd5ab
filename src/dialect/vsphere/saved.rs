//! What outlasts a restart. This is a stored format, so a field may be added but not changed.
//!
//! It has no id of a collector or a filter. Until an update shows a filter's id again, its wait can
//! be cut, but not answered by the proxy.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::logins::Logins;
use super::state::{
    Activity, Collector, Customization, Customizations, Goal, Login, Origin, Page, Phase, Stage,
    Subject, Watch,
};
use super::wire::Reference;
use crate::engine::Digest;

#[derive(Serialize, Deserialize)]
struct Saved {
    secret: Digest,
    logins: Vec<(Digest, SavedLogin)>,
}

#[derive(Serialize, Deserialize)]
struct SavedLogin {
    user: Option<Digest>,
    collectors: Vec<(Digest, SavedCollector)>,
    event_collectors: Vec<(Digest, String)>,
    event_manager: Option<String>,
    customizations: Vec<SavedCustomization>,
}

#[derive(Serialize, Deserialize)]
struct SavedCollector {
    private: bool,
    overflowed: bool,
    watches: Vec<SavedWatch>,
}

#[derive(Serialize, Deserialize)]
struct SavedWatch {
    key: Digest,
    filter: Digest,
    subject: SavedSubject,
    paths: Vec<String>,
    cut: bool,
}

#[derive(Serialize, Deserialize)]
enum SavedSubject {
    #[serde(rename = "Job")]
    Activity(Activity),
    Guest {
        vm: String,
        goal: Goal,
        addressed: bool,
    },
    Events {
        vm: String,
        result_sent: bool,
    },
    Other,
}

#[derive(Serialize, Deserialize)]
struct SavedCustomization {
    task: String,
    origin: Origin,
    vm: Option<String>,
    /// Nanoseconds since 1970.
    queued: Option<i128>,
    power_on: Option<String>,
    booted: bool,
}

pub fn save(logins: &Logins, now: Instant) -> Option<String> {
    let each = logins.iter(now).map(|(key, login)| (key, SavedLogin::of(login)));
    serde_json::to_string(&Saved { secret: logins.secret(), logins: each.collect() }).ok()
}

pub fn restore(text: &str, now: Instant) -> Option<Logins> {
    let saved: Saved = serde_json::from_str(text).ok()?;
    let mut logins = Logins::new(saved.secret);
    for (key, login) in saved.logins {
        *logins.open(key, now) = login.restore(now);
    }
    Some(logins)
}

impl SavedLogin {
    fn of(login: &Login) -> Self {
        let collector = |(key, it): (&Digest, &Collector)| {
            let watches = it.watches.iter().filter_map(SavedWatch::of).collect();
            (*key, SavedCollector { private: it.private, overflowed: it.overflowed, watches })
        };
        let customization = |it: &Customization| SavedCustomization {
            task: it.task.clone(),
            origin: it.origin,
            vm: it.vm.clone(),
            queued: it.queued.map(OffsetDateTime::unix_timestamp_nanos),
            power_on: it.power_on.clone(),
            booted: !matches!(it.phase, Phase::Off),
        };
        Self {
            user: login.user,
            collectors: login.collectors.iter().map(collector).collect(),
            event_collectors: login.event_collectors.clone().into_iter().collect(),
            event_manager: login.event_manager.as_ref().map(|it| it.public_id().to_owned()),
            customizations: login.customizations.0.iter().map(customization).collect(),
        }
    }

    fn restore(self, now: Instant) -> Login {
        let collector = |(key, it): (Digest, SavedCollector)| {
            let watches = it.watches.into_iter().map(|watch| watch.restore(now)).collect();
            let (private, overflowed) = (it.private, it.overflowed);
            // The waits that the restart broke off may have taken updates with them.
            (key, Collector { private, overflowed, watches, lossy: true, ..Collector::default() })
        };
        let customization = |it: SavedCustomization| Customization {
            task: it.task,
            origin: it.origin,
            vm: it.vm,
            queued: it.queued.and_then(|at| OffsetDateTime::from_unix_timestamp_nanos(at).ok()),
            power_on: it.power_on,
            // The next look-up tells the rest.
            phase: if it.booted { Phase::Booted { asked: false } } else { Phase::Off },
            last_seen: now,
        };
        Login {
            user: self.user,
            collectors: self.collectors.into_iter().map(collector).collect(),
            event_collectors: self.event_collectors.into_iter().collect(),
            event_manager: self.event_manager.map(|id| Reference::new("EventManager", &id)),
            customizations: Customizations(
                self.customizations.into_iter().map(customization).collect(),
            ),
            ..Login::default()
        }
    }
}

impl SavedWatch {
    fn of(watch: &Watch) -> Option<Self> {
        let subject = match (&watch.stage, watch.subject.clone()) {
            (Stage::Told, _) => return None,
            (Stage::Healed { .. }, _) | (_, Subject::Other) => SavedSubject::Other,
            (_, Subject::Activity(activity)) => SavedSubject::Activity(activity),
            (_, Subject::Guest { vm, goal, addressed }) => {
                SavedSubject::Guest { vm, goal, addressed }
            }
            (_, Subject::Events { vm, last_page }) => {
                SavedSubject::Events { vm, result_sent: last_page.is_some() }
            }
        };
        let cut = matches!(watch.stage, Stage::Cut { .. });
        Some(Self {
            key: watch.key,
            filter: watch.filter,
            subject,
            paths: watch.paths.clone(),
            cut,
        })
    }

    fn restore(self, now: Instant) -> Watch {
        let subject = match self.subject {
            SavedSubject::Activity(activity) => Subject::Activity(activity),
            SavedSubject::Guest { vm, goal, addressed } => Subject::Guest { vm, goal, addressed },
            SavedSubject::Events { vm, result_sent } => Subject::Events {
                vm,
                last_page: result_sent.then_some(Page { first: now, latest: now }),
            },
            SavedSubject::Other => Subject::Other,
        };
        let stage = if self.cut { Stage::Cut { at: now } } else { Stage::Pending };
        Watch {
            key: self.key,
            subject,
            paths: self.paths,
            stage,
            ..Watch::lasting(self.filter, now)
        }
    }
}
