//! Operations in SQLite, written by a thread of their own. No failure here stops a request.

mod file;
pub mod history;
mod rows;
mod view;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use rusqlite::Connection;

pub use self::rows::{Batch, Resumable, SavedDialect};
pub use self::view::{Entry, View};
use crate::clock::Clock;
use crate::state::StateDir;

/// Jobs that may wait for a slow disk before batches are dropped, to be made up for later.
const BACKLOG: usize = 64;
const PRUNE_EVERY: Duration = Duration::from_secs(600);
/// Locked by a proxy that is shutting down, which takes less than `HANDOVER`.
pub const LEAVING: &str = "leaving.lock";
const HANDOVER: Duration = Duration::from_secs(20);

type Job = Box<dyn FnOnce(&mut Writer) + Send>;

#[derive(Clone)]
pub struct Store {
    jobs: SyncSender<Job>,
    health: Arc<Health>,
    /// It was meant to be the owner, and is not.
    displaced: bool,
}

/// Several proxies can share a state directory, but only one may resume what is in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Owner,
    /// Adds to the history, and keeps no deadline across a restart.
    Guest,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("it has schema version {0}, from a newer deadlined, and is left as it is")]
    Newer(i64),
    #[error("the disk is not keeping up")]
    Busy,
}

#[derive(Default)]
struct Health {
    failing: AtomicBool,
    lost: AtomicBool,
}

struct Writer {
    path: PathBuf,
    role: Role,
    connection: Option<Connection>,
    pruned: Option<Instant>,
    health: Arc<Health>,
    /// Makes this process the owner.
    lock: Option<File>,
}

impl Store {
    /// An owner gets what it should resume. It becomes a guest if there is an owner already.
    pub fn open(
        directory: &StateDir,
        role: Role,
        clock: Clock,
    ) -> std::io::Result<(Self, Resumable)> {
        let lock = (role == Role::Owner).then(|| own(directory)).flatten();
        let displaced = role == Role::Owner && lock.is_none();
        if displaced {
            let advice = "deadlines will not outlast a restart; give each proxy a writable state_dir of its own";
            tracing::warn!(advice, "the state directory is in use or read-only");
        }
        let role = if lock.is_some() { Role::Owner } else { Role::Guest };
        let health = Arc::<Health>::default();
        let path = directory.path(file::NAME);
        let mut writer =
            Writer { path, role, connection: None, pruned: None, health: health.clone(), lock };
        let resumable = match role {
            Role::Owner => {
                writer.change(|connection| rows::resumable(connection, clock)).unwrap_or_default()
            }
            Role::Guest => Resumable::default(),
        };
        let (jobs, queue) = sync_channel::<Job>(BACKLOG);
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || queue.iter().for_each(|job| job(&mut writer)))?;
        Ok((Self { jobs, health, displaced }, resumable))
    }

    /// The history alone, for a command.
    pub fn read(directory: &StateDir) -> Result<Connection, Error> {
        file::open_to_read(&directory.path(file::NAME))
    }

    /// Never waits.
    pub fn write(&self, batch: Batch) {
        if self.jobs.try_send(Box::new(move |writer| writer.write(&batch))).is_err() {
            self.health.report(Some(&Error::Busy));
        }
    }

    /// Runs after every batch that has been handed in.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.call(|writer| writer.with(|connection| question(connection))).await?
    }

    /// Writes every batch that has been handed in, and then lets a successor have the state. Left to
    /// the process's exit, that could come after `LEAVING` is free, when the successor has given up.
    pub async fn hand_over(&self) -> Result<(), Error> {
        self.call(|writer| (writer.role, writer.lock) = (Role::Guest, None)).await
    }

    /// Not until what a failure lost is being written again, as a restart would still miss it.
    pub fn is_healthy(&self) -> bool {
        let Health { failing, lost } = &*self.health;
        !self.displaced && !failing.load(Ordering::Relaxed) && !lost.load(Ordering::Relaxed)
    }

    /// Whether anything has been lost since the last call, so that all must be written again.
    pub fn take_lost(&self) -> bool {
        self.health.lost.swap(false, Ordering::Relaxed)
    }

    async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Writer) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, answer) = tokio::sync::oneshot::channel();
        let job = move |writer: &mut Writer| drop(sender.send(job(writer)));
        self.jobs.try_send(Box::new(job)).map_err(|_| Error::Busy)?;
        answer.await.map_err(|_| Error::Busy)
    }
}

/// Waits for an owner that is on its way out, as its ports are free well before its state is.
fn own(directory: &StateDir) -> Option<File> {
    let give_up = Instant::now() + HANDOVER;
    loop {
        let leaving = directory.path(LEAVING).exists() && directory.claim(LEAVING).is_none();
        let lock = directory.claim("owner.lock");
        if lock.is_some() || !leaving || Instant::now() > give_up {
            return lock;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Writer {
    fn write(&mut self, batch: &Batch) {
        let role = self.role;
        let prune = self.pruned.is_none_or(|pruned| batch.at >= pruned + PRUNE_EVERY);
        if prune {
            self.pruned = Some(batch.at);
        }
        self.change(|connection| {
            // First, as it can make room on a full disk.
            prune.then(|| rows::prune(connection, batch.clock)).transpose()?;
            rows::write(connection, batch, role)
        });
    }

    /// Does something whose result says whether the store works.
    fn change<T>(&mut self, action: impl FnOnce(&mut Connection) -> Result<T, Error>) -> Option<T> {
        let result = self.with(action);
        self.health.report(result.as_ref().err());
        result.ok()
    }

    fn with<T>(
        &mut self,
        action: impl FnOnce(&mut Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut connection = self.connection.take().map_or_else(|| file::open(&self.path), Ok)?;
        let result = action(&mut connection);
        match &result {
            Ok(_) => self.connection = Some(connection),
            Err(error) if error.is_damage() => {
                drop(connection);
                self.health.lost.store(true, Ordering::Relaxed);
                file::set_aside(&self.path, error)?;
            }
            // The next try opens it anew, in case the disk has been remounted.
            Err(_) => {}
        }
        result
    }
}

impl Health {
    /// Logs a failure when it begins and when it ends.
    fn report(&self, error: Option<&Error>) {
        self.lost.fetch_or(error.is_some(), Ordering::Relaxed);
        match (self.failing.swap(error.is_some(), Ordering::Relaxed), error) {
            (false, Some(error)) => {
                let advice = "proxying goes on, but a restart now would lose deadlines";
                tracing::error!(%error, advice, "store failed");
            }
            (true, None) => tracing::info!("store recovered"),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_state_is_free_once_handed_over_though_its_owner_lives_on() {
        let temporary = tempfile::tempdir().unwrap();
        let directory = StateDir::existing(temporary.path().into());
        let open = || Store::open(&directory, Role::Owner, Clock::read()).unwrap().0;
        let owner = open();
        assert!(owner.is_healthy() && !open().is_healthy());
        owner.hand_over().await.unwrap();
        assert!(open().is_healthy());
    }
}
