//! The table of batches, which is the same in both queues.

use redoferry_common::{Batch, Result, StreamPosition, unix_seconds};
use rusqlite::{Connection, Row, params};

use crate::file::{Outcome, all, number, one, run};
use crate::{Backlog, QueueFile, checksum};

/// `after` is the entry before the batch's first. `whole` is its last entry that ends a transaction, if any does.
pub(crate) const SCHEMA: &str = "
    CREATE TABLE batches (
        stream INTEGER NOT NULL, after INTEGER NOT NULL, last INTEGER NOT NULL, whole INTEGER,
        identity INTEGER NOT NULL, after_run INTEGER NOT NULL, run INTEGER NOT NULL, checksum INTEGER NOT NULL,
        changes INTEGER NOT NULL, bytes INTEGER NOT NULL, stored_at INTEGER NOT NULL, payload BLOB NOT NULL);
    CREATE UNIQUE INDEX batches_by_entry ON batches (stream, last);";

const PLACE: &str = "identity, after_run, after, run, last, whole, checksum";
const REACHING: &str = "FROM batches WHERE stream = ? AND last >= ? ORDER BY last";

/// Where a batch lies in its stream.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) after: StreamPosition,
    pub(crate) end: StreamPosition,
    pub(crate) whole: Option<u64>,
}

impl Place {
    fn checksum(&self, stream: i64) -> i64 {
        checksum::of(&(stream, self.after, self.end, self.whole))
    }

    fn read(row: &Row, stream: i64) -> Outcome<Self> {
        let after = StreamPosition { identity: number(row, 0)?, run: number(row, 1)?, entry: number(row, 2)? };
        let end = StreamPosition { run: number(row, 3)?, entry: number(row, 4)?, ..after };
        let place = Self { after, end, whole: row.get::<_, Option<i64>>(5)?.map(i64::cast_unsigned) };
        checksum::verify(row, place.checksum(stream), "a batch's position").map(|()| place)
    }
}

pub(crate) fn insert(sql: &Connection, stream: i64, batch: &Batch) -> Outcome<()> {
    let (summary, last) = (batch.summary(), batch.end().entry);
    let whole = (summary.unfinished < summary.entries).then(|| last - summary.unfinished);
    let values = params![
        stream,
        batch.after.entry as i64,
        last as i64,
        whole.map(u64::cast_signed),
        batch.after.identity as i64,
        batch.after.run as i64,
        batch.run as i64,
        Place { after: batch.after, end: batch.end(), whole }.checksum(stream),
        summary.changes as i64,
        batch.payload().len() as i64,
        unix_seconds(),
        batch.payload(),
    ];
    run(sql, "INSERT OR REPLACE INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values).map(drop)
}

impl QueueFile {
    /// The batches that end above `after`, and no later than `through`.
    pub fn backlog_between(&self, stream: i64, after: u64, through: u64) -> Result<Backlog> {
        let query = "SELECT coalesce(sum(changes), 0), coalesce(sum(bytes), 0), min(stored_at) FROM batches
                     WHERE stream = ? AND last > ? AND last <= ?";
        let read = |row: &Row| {
            Ok(Backlog { changes: number(row, 0)?, bytes: number(row, 1)?, oldest_unix_seconds: row.get(2)? })
        };
        self.read(|sql| one(sql, query, [stream, after as i64, through as i64], read)).map(Option::unwrap_or_default)
    }
}

/// No stored batch lies within another, so only the first that reaches `entry` can hold it.
pub(crate) fn first_reaching(sql: &Connection, stream: i64, entry: u64) -> Outcome<Option<Place>> {
    one(sql, &format!("SELECT {PLACE} {REACHING} LIMIT 1"), [stream, entry as i64], |row| Place::read(row, stream))
}

pub(crate) fn all_reaching(sql: &Connection, stream: i64, entry: u64) -> Outcome<Vec<Place>> {
    all(sql, &format!("SELECT {PLACE} {REACHING}"), [stream, entry as i64], |row| Place::read(row, stream))
}

/// The batch that holds `entry`.
pub(crate) fn holding(sql: &Connection, stream: i64, entry: u64) -> Outcome<Option<Batch>> {
    let found = one(sql, &format!("SELECT {PLACE}, payload {REACHING} LIMIT 1"), [stream, entry as i64], |row| {
        let Place { after, end, .. } = Place::read(row, stream)?;
        if after.entry >= entry {
            return Ok(None);
        }
        Ok(Some(Batch::from_payload(after, end.run, row.get("payload")?)?))
    });
    found.map(Option::flatten)
}

/// The position just behind `entry`, if a batch holds it.
pub(crate) fn position_at(sql: &Connection, stream: i64, entry: u64) -> Outcome<Option<StreamPosition>> {
    let holder = first_reaching(sql, stream, entry)?.filter(|place| place.after.entry < entry);
    Ok(holder.map(|place| StreamPosition { entry, ..place.end }))
}
