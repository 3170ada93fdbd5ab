//! Telmate's library, which Packer uses too, answers any failure of a power action by posting it
//! again, twice, 2 s apart. Those are not new attempts: they get the same error, unsent.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::auth;
use super::step::Guest;
use crate::dialect::lapsing::Lapsing;
use crate::dialect::{Context, Failure};
use crate::engine::{Action, Digest};

const WINDOW: Duration = Duration::from_secs(4);
const REPEATS: u8 = 2;

#[derive(Default)]
pub struct Repeats(Mutex<Lapsing<Repeat>>);

/// A power POST of a client that may repeat it.
#[derive(Clone, Copy)]
pub struct PowerPost {
    /// The caller and the guest.
    key: Digest,
    /// The action and the exact credential.
    action: Digest,
    /// The whole request, unless a restart has lost it.
    request: Option<Digest>,
}

#[derive(Clone)]
struct Repeat {
    post: PowerPost,
    failure: Failure,
    left: u8,
}

impl PowerPost {
    pub fn of(guest: Guest, action: Action, cx: &Context<'_>) -> Option<Self> {
        if !cx.request.path().contains("/status/") {
            return None;
        }
        let post = Self::behind_poll(guest, action, cx)?;
        let request = post.key.with(&[cx.request.target().as_bytes(), cx.request.bytes()]);
        Some(Self { request: Some(request), ..post })
    }

    /// As much of it as the poll of its task shows.
    pub fn behind_poll(guest: Guest, action: Action, cx: &Context<'_>) -> Option<Self> {
        let (key, credential) = (key(guest, cx)?, auth::credentials(cx.request)?.credential);
        Some(Self { key, action: key.with(&[action.0.as_bytes(), credential]), request: None })
    }

    fn is_repeated_by(self, later: Self) -> bool {
        self.action == later.action && self.request.is_none_or(|it| Some(it) == later.request)
    }
}

impl Repeats {
    pub fn remember(&self, post: PowerPost, failure: &Failure, now: Instant) {
        let repeat = Repeat { post, failure: failure.again(), left: REPEATS };
        self.0.lock().insert(post.key, repeat, now + WINDOW, now);
    }

    pub fn replay(&self, post: PowerPost, now: Instant) -> Option<Failure> {
        let mut repeats = self.0.lock();
        let repeat = repeats
            .get(post.key, now)
            .filter(|r| r.post.is_repeated_by(post) && r.left > 0)?
            .clone();
        let failure = repeat.failure.clone();
        repeats.insert(post.key, Repeat { left: repeat.left - 1, ..repeat }, now + WINDOW, now);
        Some(failure)
    }

    /// The library reads nothing between its repeats. A client that looks at the guest first, as a
    /// new Terraform run does, is making a new attempt.
    pub fn forget(&self, guest: Guest, cx: &Context<'_>) {
        if let Some(key) = key(guest, cx) {
            self.0.lock().remove(key);
        }
    }
}

/// The library sends Go's default user agent. So does bpg, which does not repeat.
fn key(guest: Guest, cx: &Context<'_>) -> Option<Digest> {
    let is_go = cx.request.user_agent().starts_with("Go-http-client/");
    is_go.then(|| cx.visit.scope().caller().with(&[&guest.id.to_le_bytes()]))
}
