//! The releases that each caller has under way, and what is known of their objects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::super::address::Address;
use super::super::object::Seen;
use super::super::{PROFILE, UNINSTALL, kinds};
use crate::dialect::lapsing::Lapsing;
use crate::dialect::{Context, Profile};
use crate::engine::{Action, Digest, Progress};

/// The most unfinished objects that a message names.
const NAMED: usize = 3;
/// When the entry of a caller that never comes back goes. Longer than any watch stays quiet.
const SWEPT_AFTER: Duration = Duration::from_secs(24 * 3600);

/// By caller and cluster.
#[derive(Default)]
pub struct Releases {
    open: Mutex<Lapsing<Vec<Release>>>,
    /// The hash of what was last saved.
    saved: Mutex<Option<Digest>>,
}

/// What outlasts a restart: the caller, the release, its action and its namespaces.
type Saved = Vec<(Digest, Record, String, BTreeSet<String>)>;

pub struct Release {
    pub record: Record,
    pub action: Action,
    /// Its own, and those of its objects.
    namespaces: BTreeSet<String>,
    /// By label.
    objects: BTreeMap<String, Member>,
    pub last_seen: Instant,
    /// Whether a command has read its history since it opened, as each does when it starts.
    pub looked_up: bool,
    /// Each open watch or poll holds a clone, and keeps the release from lapsing.
    pub presence: Arc<()>,
}

/// One revision of a release.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Record {
    pub namespace: String,
    pub name: String,
    pub revision: String,
}

#[derive(Default)]
struct Member {
    /// Why it is unfinished, while it is.
    state: Option<String>,
    /// Helm's legacy wait polls on past most failures.
    failed: bool,
    /// When a poll was first told so.
    told: Option<Instant>,
}

impl Releases {
    /// The caller's releases in the cluster of `address`, without those whose Helm has gone silent.
    pub fn with<T>(
        &self,
        address: &Address<'_>,
        cx: &Context<'_>,
        action: impl FnOnce(&mut Vec<Release>) -> T,
    ) -> T {
        let key = cx.visit.scope().caller().with(&[address.cluster.unwrap_or("").as_bytes()]);
        let mut all = self.open.lock();
        let mut releases = all.take(key, cx.now).unwrap_or_default();
        releases.retain(|release| release.is_live(cx.now));
        let result = action(&mut releases);
        if !releases.is_empty() {
            all.insert(key, releases, cx.now + SWEPT_AFTER, cx.now);
        }
        result
    }

    pub fn save(&self, now: Instant) -> Option<String> {
        let open = self.open.lock();
        let releases = open
            .iter(now)
            .flat_map(|(caller, releases)| releases.iter().map(move |release| (caller, release)));
        let mut saved: Saved = (releases.filter(|(_, release)| release.is_live(now)))
            .map(|(caller, release)| {
                (
                    caller,
                    release.record.clone(),
                    release.action.0.into(),
                    release.namespaces.clone(),
                )
            })
            .collect();
        saved.sort_by_key(|(caller, ..)| *caller);
        let text = serde_json::to_string(&saved).ok()?;
        let hash = Some(Digest::PUBLIC.with(&[text.as_bytes()]));
        (std::mem::replace(&mut *self.saved.lock(), hash) != hash).then_some(text)
    }

    pub fn restore(&self, saved: &str, now: Instant) {
        let mut open = self.open.lock();
        for (caller, record, action, namespaces) in
            serde_json::from_str::<Saved>(saved).unwrap_or_default()
        {
            let mut releases = open.take(caller, now).unwrap_or_default();
            releases.push(Release {
                namespaces,
                ..Release::new(record, Profile::action(&action), now)
            });
            open.insert(caller, releases, now + PROFILE.silence, now);
        }
    }
}

impl Release {
    pub fn new(record: Record, action: Action, now: Instant) -> Self {
        let namespaces = BTreeSet::from([record.namespace.clone()]);
        Self {
            record,
            action,
            namespaces,
            objects: BTreeMap::new(),
            last_seen: now,
            looked_up: false,
            presence: Arc::default(),
        }
    }

    fn is_live(&self, now: Instant) -> bool {
        Arc::strong_count(&self.presence) > 1 || now < self.last_seen + PROFILE.silence
    }

    /// What its step is found by.
    pub fn task(&self, address: &Address<'_>) -> String {
        self.record.task(self.action, address)
    }

    /// Whether a request at this address may be on its behalf.
    pub fn covers(&self, address: &Address<'_>) -> bool {
        // An install waits for its chart's CRDs before it has a record.
        let precedes = address.plural == "customresourcedefinitions" && self.action != UNINSTALL;
        !precedes && address.namespace.is_none_or(|namespace| self.namespaces.contains(namespace))
    }

    pub fn has(&self, label: &str) -> bool {
        self.objects.contains_key(label)
    }

    /// Whether an object that was read is one of its own.
    pub fn claims(&self, label: &str, seen: &Seen) -> bool {
        self.owns(seen).unwrap_or_else(|| self.has(label))
    }

    /// `None` for an object that names no release, as a hook does not.
    pub fn owns(&self, seen: &Seen) -> Option<bool> {
        let Seen::Present(object) = seen else { return None };
        let name = object.annotation("meta.helm.sh/release-name")?;
        let namespace = object.annotation("meta.helm.sh/release-namespace");
        Some(name == self.record.name && namespace.is_none_or(|it| it == self.record.namespace))
    }

    pub fn see(&mut self, address: &Address<'_>, label: &str, seen: &Seen) {
        self.namespaces.extend(address.namespace.map(str::to_owned));
        let sighting = match seen {
            Seen::Present(object) if object.is_terminating() => Some(kinds::terminating(object)),
            // What is left then is waited for only if it is a hook.
            Seen::Present(_) if self.action == UNINSTALL && self.owns(seen).is_some() => None,
            Seen::Present(object) => Some(address.row().judge(object)),
            Seen::Missing => None,
        };
        let failed = sighting.as_ref().is_some_and(|it| it.progress == Progress::Failed);
        let state = sighting.and_then(|sighting| match sighting.progress {
            Progress::Unfinished | Progress::Failed => Some(sighting.state.into_owned()),
            // Helm wants more than Terraform of the kinds that have a row.
            Progress::Perhaps(_) if address.row().kind.is_some() => {
                Some(sighting.state.into_owned())
            }
            _ => None,
        });
        let member = self.objects.entry(label.to_owned()).or_default();
        member.told = member.told.filter(|_| state.is_some() && failed == member.failed);
        (member.state, member.failed) = (state, failed);
    }

    /// Since when polls have been told that this object is unfinished, if it is.
    pub fn tell(&mut self, label: &str, now: Instant) -> Option<Instant> {
        let member = self.objects.get_mut(label).filter(|member| member.state.is_some())?;
        Some(*member.told.get_or_insert(now))
    }

    /// Its unfinished objects, in words.
    pub fn state(&self) -> String {
        let mut unfinished =
            self.objects.iter().filter_map(|(label, member)| Some((label, member.state.as_ref()?)));
        let mut parts: Vec<_> = unfinished
            .by_ref()
            .take(NAMED)
            .map(|(label, state)| format!("{label} ({state})"))
            .collect();
        parts.extend(
            Some(unfinished.count()).filter(|&more| more > 0).map(|more| format!("{more} more")),
        );
        if parts.is_empty() {
            "no object is known to be unfinished".to_owned()
        } else {
            parts.join(", ")
        }
    }
}

impl Record {
    /// From the name of its Secret: `sh.helm.release.v1.NAME.v3`.
    pub fn parse(namespace: &str, secret: &str) -> Option<Self> {
        let (name, revision) = secret.strip_prefix(super::RECORD_PREFIX)?.rsplit_once(".v")?;
        Some(Self { namespace: namespace.into(), name: name.into(), revision: revision.into() })
    }

    pub fn is_same_release(&self, other: &Self) -> bool {
        self.namespace == other.namespace && self.name == other.name
    }

    pub fn key(&self, address: &Address<'_>) -> String {
        Address { group: "", plural: "helm", namespace: Some(&self.namespace), ..address.clone() }
            .key(&self.name)
    }

    pub fn task(&self, action: Action, address: &Address<'_>) -> String {
        format!("{action} {} v{}", self.key(address), self.revision)
    }
}
