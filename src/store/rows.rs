//! Writing changes, reading them back after a restart, and dropping what is old.

use std::time::Instant;

use rusqlite::{Connection, Params, Row, Statement, params};
use serde::de::DeserializeOwned;

use super::{Error, Role, View};
use crate::clock::Clock;
use crate::engine::{Change, Digest, Kind, Outcome, SavedOperation, SavedRuns, Serial};

const DAY: i64 = 86_400_000_000;
const KEEP_DAYS: i64 = 30;
const KEEP_OPERATIONS: i64 = 100_000;
const KEEP_MOMENTS: i64 = 1_000_000;

/// What has changed, as it stood `at` one moment.
pub struct Batch {
    pub changes: Vec<Change>,
    pub dialects: Vec<SavedDialect>,
    pub at: Instant,
    pub clock: Clock,
}

#[derive(Clone)]
pub struct SavedDialect {
    pub upstream: String,
    pub kind: String,
    pub saved: String,
}

/// What a restart resumes, each with the time when it was saved.
#[derive(Default)]
pub struct Resumable {
    pub operations: Vec<(Serial, SavedOperation, Instant)>,
    pub runs: Vec<(Digest, SavedRuns, Instant)>,
    pub dialects: Vec<SavedDialect>,
}

pub fn write(connection: &mut Connection, batch: &Batch, role: Role) -> Result<(), Error> {
    let (clock, owner) = (batch.clock, role == Role::Owner);
    let transaction = connection.transaction()?;
    let run =
        |sql, values: &[&dyn rusqlite::ToSql]| transaction.prepare_cached(sql)?.execute(values);
    for change in &batch.changes {
        match change {
            Change::Operation(record) if owner || record.report.outcome.is_some() => {
                let report = &record.report;
                let saved = record
                    .saved
                    .as_ref()
                    .filter(|_| owner)
                    .map(serde_json::to_string)
                    .transpose()?;
                run(
                    "REPLACE INTO operations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    params![
                        report.serial.0.cast_signed(),
                        report.summary.operation.as_str(),
                        report.summary.kind.map(Kind::as_str),
                        report.outcome.map(Outcome::as_str),
                        clock.micros(report.started),
                        report.elapsed.as_secs_f64(),
                        serde_json::to_string(&View::new(report, clock))?,
                        saved,
                        clock.micros(batch.at),
                    ],
                )
            }
            Change::Forgotten(serial) if owner => run(
                "UPDATE operations SET saved = NULL WHERE serial = ?",
                params![serial.0.cast_signed()],
            ),
            Change::Runs(key, runs) if owner && runs.is_empty() => {
                run("DELETE FROM runs WHERE key = ?", params![serde_json::to_string(key)?])
            }
            Change::Runs(key, runs) if owner => run(
                "REPLACE INTO runs VALUES (?, ?, ?)",
                params![
                    serde_json::to_string(key)?,
                    serde_json::to_string(runs)?,
                    clock.micros(batch.at)
                ],
            ),
            Change::Moment(moment) => run(
                "INSERT INTO moments VALUES (?, ?, ?, ?, ?, ?, ?)",
                params![
                    moment.operation.0.cast_signed(),
                    clock.micros(moment.at),
                    moment.event,
                    moment.step.as_ref().map(|(action, _)| action.0),
                    moment.step.as_ref().map(|(_, resource)| resource.name()),
                    moment.detail,
                    moment.waited.map(|waited| waited.as_secs_f64()),
                ],
            ),
            _ => Ok(0),
        }?;
    }
    for dialect in batch.dialects.iter().filter(|_| owner) {
        run(
            "REPLACE INTO dialects VALUES (?, ?, ?)",
            params![dialect.upstream, dialect.kind, dialect.saved],
        )?;
    }
    Ok(transaction.commit()?)
}

pub fn resumable(connection: &Connection, clock: Clock) -> Result<Resumable, Error> {
    let mut found = Resumable::default();
    let mut statement = connection
        .prepare("SELECT serial, saved, saved_at FROM operations WHERE saved IS NOT NULL")?;
    for row in readable::<(i64, String, i64)>(&mut statement, [])? {
        let (serial, saved, at) = row;
        found.operations.extend(
            parse(&saved).map(|saved| (Serial(serial.cast_unsigned()), saved, clock.past(at))),
        );
    }
    let mut statement = connection.prepare("SELECT key, saved, saved_at FROM runs")?;
    for row in readable::<(String, String, i64)>(&mut statement, [])? {
        let (key, saved, at) = row;
        found.runs.extend(
            parse(&key).zip(parse(&saved)).map(|(key, saved)| (key, saved, clock.past(at))),
        );
    }
    let mut statement = connection.prepare("SELECT upstream, kind, saved FROM dialects")?;
    for row in readable(&mut statement, [])? {
        let (upstream, kind, saved) = row;
        found.dialects.push(SavedDialect { upstream, kind, saved });
    }
    Ok(found)
}

pub fn prune(connection: &Connection, clock: Clock) -> Result<(), Error> {
    let oldest = clock.micros(clock.instant()) - KEEP_DAYS * DAY;
    let last_kept = "SELECT started FROM operations ORDER BY started DESC LIMIT 1 OFFSET ?2";
    connection.execute(
        &format!("DELETE FROM operations WHERE started <= max(?1, coalesce(({last_kept}), 0)) AND saved IS NULL"),
        [oldest, KEEP_OPERATIONS],
    )?;
    // Older than the longest budget, these are rows that could not be read back.
    connection.execute("DELETE FROM operations WHERE started < ?", [oldest - 2 * 365 * DAY])?;
    connection.execute(
        "DELETE FROM moments WHERE at < ? OR rowid <= (SELECT max(rowid) FROM moments) - ?",
        [oldest, KEEP_MOMENTS],
    )?;
    Ok(())
}

/// The rows that have the expected types. One bad row must not cost the others their deadlines.
pub fn readable<T>(statement: &mut Statement<'_>, values: impl Params) -> Result<Vec<T>, Error>
where
    T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
{
    let rows =
        statement.query_map(values, |row| Ok(T::try_from(row).inspect_err(unreadable).ok()))?;
    Ok(rows.filter_map(Result::transpose).collect::<Result<_, _>>()?)
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_str(text).inspect_err(unreadable).ok()
}

/// Not the error's text, which can quote the row.
fn unreadable<E>(_: &E) {
    tracing::warn!("a row of the store is damaged, and is passed over");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::file;

    /// The serials that are left of operations given as `(serial, age, whether it would be resumed)`.
    fn pruned(operations: impl IntoIterator<Item = (i64, i64, bool)>) -> Vec<i64> {
        let (directory, clock) = (tempfile::tempdir().unwrap(), Clock::read());
        let mut connection = file::open(&directory.path().join(file::NAME)).unwrap();
        let store = connection.transaction().unwrap();
        let insert = "INSERT INTO operations VALUES (?, '', NULL, NULL, ?, 0, '', ?, 0)";
        for (serial, age, live) in operations {
            let values = (serial, clock.micros(clock.instant()) - age, live.then_some(""));
            store.prepare_cached(insert).unwrap().execute(values).unwrap();
        }
        prune(&store, clock).unwrap();
        let mut serials = store.prepare("SELECT serial FROM operations ORDER BY 1").unwrap();
        serials.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    #[test]
    fn history_lasts_30_days_and_a_live_operation_outlasts_it() {
        assert_eq!(
            pruned([(1, 29 * DAY, false), (2, 31 * DAY, false), (3, 31 * DAY, true)]),
            [1, 3]
        );
    }

    #[test]
    fn history_is_the_latest_100_000_and_a_live_operation_is_not_crowded_out() {
        let left = pruned((1..=100_003).map(|serial| (serial, serial, serial == 100_003)));
        assert_eq!((left.len(), &left[99_999..]), (100_001, &[100_000, 100_003][..]));
    }
}
