//! The table of batches, which is the same in both queues.

use redoferry_common::{Batch, StreamPosition, unix_seconds};
use rusqlite::{Connection, Row, params};

use crate::checksum;
use crate::sql::{SqlResult, all, number, one, position, run};

const PLACE: &str = "identity, after_run, after, run, last, whole, checksum";
const REACHING: &str = "FROM batches WHERE stream = ? AND last >= ? ORDER BY last";

/// The size and age of some consecutive batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub changes: u64,
    pub bytes: u64,
    pub oldest_unix_seconds: Option<i64>,
}

/// Where a batch lies in its stream.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) after: StreamPosition,
    pub(crate) end: StreamPosition,
    /// The last entry that ends a transaction, if any does.
    pub(crate) whole: Option<u64>,
}

impl Place {
    fn checksum(&self, stream: i64) -> i64 {
        checksum::of(&(stream, self.after, self.end, self.whole))
    }

    fn read(row: &Row, stream: i64) -> SqlResult<Self> {
        let after = position(row, 0)?;
        let end = StreamPosition { run: number(row, 3)?, entry: number(row, 4)?, ..after };
        let place = Self { after, end, whole: row.get::<_, Option<i64>>(5)?.map(i64::cast_unsigned) };
        checksum::verify(row, place.checksum(stream), "a batch's position").map(|()| place)
    }
}

pub(crate) fn insert(sql: &Connection, stream: i64, batch: &Batch) -> SqlResult<()> {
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

pub(crate) fn backlog(sql: &Connection, stream: i64, after: u64, through: u64) -> SqlResult<Backlog> {
    let query = "SELECT coalesce(sum(changes), 0), coalesce(sum(bytes), 0), min(stored_at) FROM batches
                 WHERE stream = ? AND last > ? AND last <= ?";
    let read =
        |row: &Row| Ok(Backlog { changes: number(row, 0)?, bytes: number(row, 1)?, oldest_unix_seconds: row.get(2)? });
    one(sql, query, [stream, after as i64, through as i64], read).map(Option::unwrap_or_default)
}

/// No stored batch lies within another, so only the first that reaches `entry` can hold it.
pub(crate) fn first_reaching(sql: &Connection, stream: i64, entry: u64) -> SqlResult<Option<Place>> {
    one(sql, &format!("SELECT {PLACE} {REACHING} LIMIT 1"), [stream, entry as i64], |row| Place::read(row, stream))
}

pub(crate) fn all_reaching(sql: &Connection, stream: i64, entry: u64) -> SqlResult<Vec<Place>> {
    all(sql, &format!("SELECT {PLACE} {REACHING}"), [stream, entry as i64], |row| Place::read(row, stream))
}

/// The batch that holds `entry`.
pub(crate) fn holding(sql: &Connection, stream: i64, entry: u64) -> SqlResult<Option<Batch>> {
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
pub(crate) fn position_at(sql: &Connection, stream: i64, entry: u64) -> SqlResult<Option<StreamPosition>> {
    let holder = first_reaching(sql, stream, entry)?.filter(|place| place.after.entry < entry);
    Ok(holder.map(|place| StreamPosition { entry, ..place.end }))
}
