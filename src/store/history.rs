//! Questions about operations that have ended.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, params};

use super::{Entry, Error, View, rows};
use crate::engine::{Outcome, Serial};

const TIMELINE: i64 = 1000;

/// How long one sort of work has taken.
#[derive(Debug, Default)]
pub struct Sample {
    /// Of those that succeeded, shortest first.
    pub seconds: Vec<f64>,
    pub cut: usize,
}

/// The latest that have ended, with this id or key if one is given, and how many there are in all.
pub fn ended(
    connection: &Connection,
    id: Option<&str>,
    most: usize,
) -> Result<(usize, Vec<View>), Error> {
    let serial = id.and_then(|id| id.parse().ok()).map(|Serial(serial)| serial.cast_signed());
    let which = if id.is_some() { "(id = ?1 OR serial = ?2)" } else { "?1 IS ?2" };
    let from = format!("FROM operations WHERE outcome IS NOT NULL AND {which}");
    let total: u32 =
        connection
            .query_row(&format!("SELECT count(*) {from}"), params![id, serial], |row| row.get(0))?;
    // Orphans come first, so that no number of later operations hides one.
    let orphans = if id.is_some() { "" } else { r#"instr(view, '"left_running":[{') = 0,"# };
    let mut statement = connection
        .prepare(&format!("SELECT view {from} ORDER BY {orphans} started DESC LIMIT {most}"))?;
    let views = rows::readable::<(String,)>(&mut statement, params![id, serial])?;
    Ok((total as usize, views.iter().filter_map(|(view,)| rows::parse(view)).collect()))
}

pub fn timeline(connection: &Connection, Serial(serial): Serial) -> Result<Vec<Entry>, Error> {
    let mut statement = connection.prepare(
        "SELECT at, event, action, resource, detail FROM moments WHERE operation = ? ORDER BY at DESC, rowid DESC LIMIT ?",
    )?;
    let rows = statement.query_map([serial.cast_signed(), TIMELINE], |row| {
        let (at, event, action, resource, detail): (i64, _, _, _, _) = row.try_into()?;
        // Within what RFC 3339 can write, whatever the file says.
        let at =
            SystemTime::UNIX_EPOCH + Duration::from_micros(at.clamp(0, 1 << 57).cast_unsigned());
        Ok(Entry {
            at: humantime::format_rfc3339_millis(at).to_string(),
            event,
            action,
            resource,
            detail,
        })
    })?;
    let mut entries = rows.collect::<Result<Vec<_>, _>>()?;
    entries.reverse();
    Ok(entries)
}

/// Whole operations, by kind.
pub fn by_kind(connection: &Connection) -> Result<BTreeMap<String, Sample>, Error> {
    samples(
        connection,
        "SELECT kind, outcome, seconds FROM operations WHERE kind IS NOT NULL AND outcome IS NOT NULL",
    )
}

/// Steps that a client waited for, by action.
pub fn by_action(connection: &Connection) -> Result<BTreeMap<String, Sample>, Error> {
    samples(connection, "SELECT action, event, waited FROM moments WHERE waited IS NOT NULL")
}

fn samples(connection: &Connection, select: &str) -> Result<BTreeMap<String, Sample>, Error> {
    let mut samples = BTreeMap::<String, Sample>::new();
    let mut statement = connection.prepare(&format!("{select} ORDER BY 3"))?;
    for row in statement.query_map([], |row| <(String, String, f64)>::try_from(row))? {
        let (name, outcome, seconds) = row?;
        if outcome == Outcome::Succeeded.as_str() {
            samples.entry(name).or_default().seconds.push(seconds);
        } else if outcome == Outcome::Cut.as_str() {
            samples.entry(name).or_default().cut += 1;
        }
    }
    Ok(samples)
}
