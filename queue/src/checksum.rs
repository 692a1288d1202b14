//! Checksums for the columns that decide what is sent or applied, because SQLite does not notice a changed byte.

use redoferry_common::Error;
use redoferry_common::codec::frame;
use rusqlite::{Connection, Row};
use serde::Serialize;

use crate::sql::{SqlError, SqlResult, one};

/// The CRC-32 that would end `values` as a framed record.
pub(crate) fn of(values: &impl Serialize) -> i64 {
    frame::encode_record(values).last_chunk().map_or(0, |sum| u32::from_le_bytes(*sum).into())
}

/// Compares the row's `checksum` column with the checksum of its values.
pub(crate) fn verify(row: &Row, expected: i64, what: &str) -> SqlResult<()> {
    if row.get::<_, i64>("checksum")? == expected { Ok(()) } else { Err(mismatch(what)) }
}

pub(crate) fn mismatch(what: &str) -> SqlError {
    Error::failed(format!("{what} doesn't match its checksum")).into()
}

/// What a row of the `state` table adds to the tally. A framed record ends in its own checksum, which stands for the rest.
pub(crate) fn of_state(name: &str, framed: &[u8]) -> i64 {
    of(&(name, framed.last_chunk::<4>()))
}

/// Reads the id of the last committed journal segment, and the tally. `migration/outbox_v1.sql` defines the tally.
pub(crate) fn read_tally(sql: &Connection) -> SqlResult<(i64, i64)> {
    let head = one(sql, "SELECT last_id, tally FROM journal_head", [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(head.ok_or(rusqlite::Error::QueryReturnedNoRows)?)
}
