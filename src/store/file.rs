//! Opening the database, whatever state it is in.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use super::Error;

pub const NAME: &str = "operations.db";
const VERSION: i64 = 1;
/// Other proxies may be adding their history to the same file.
const BUSY: Duration = Duration::from_secs(2);

/// Makes the file if it is missing, and a new one if it is damaged.
pub fn open(path: &Path) -> Result<Connection, Error> {
    match open_as_it_is(path) {
        Err(error) if error.is_damage() => {
            set_aside(path, &error)?;
            open_as_it_is(path)
        }
        opened => opened,
    }
}

/// For commands that only read the history, with or without a proxy running.
pub fn open_to_read(path: &Path) -> Result<Connection, Error> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.busy_timeout(BUSY)?;
    version(&connection)?;
    Ok(connection)
}

/// Renames the database and its log, so that nothing in them is lost.
pub fn set_aside(path: &Path, why: &Error) -> Result<(), Error> {
    let stamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    let with = |suffix: &str| path.with_file_name(format!("{NAME}{suffix}"));
    // The log first: left beside a new database, it would be applied to that one.
    for suffix in ["-wal", "-shm", ""].into_iter().filter(|suffix| with(suffix).exists()) {
        fs::rename(with(suffix), with(&format!(".damaged-{stamp}{suffix}")))?;
    }
    let kept = with(&format!(".damaged-{stamp}"));
    tracing::error!(error = %why, kept = %kept.display(), "store failed");
    Ok(())
}

fn open_as_it_is(path: &Path) -> Result<Connection, Error> {
    // SQLite would make it readable by everyone. Its log gets the same mode.
    if !path.exists() {
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    }
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY)?;
    let found = version(&connection)?;
    // Without a sync at each commit, a power cut can lose the last moments but damages nothing.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512",
    )?;
    if found == 0 {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if version(&transaction)? == 0 {
            transaction.execute_batch(include_str!("schema.sql"))?;
        }
        transaction.commit()?;
    }
    Ok(connection)
}

fn version(connection: &Connection) -> Result<i64, Error> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        found @ 0..=VERSION => Ok(found),
        found => Err(Error::Newer(found)),
    }
}

impl Error {
    pub(super) fn is_damage(&self) -> bool {
        let Self::Database(error) = self else { return false };
        matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        )
    }
}
