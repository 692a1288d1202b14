//! SQLite doesn't notice a changed byte, so the columns that decide what is sent or applied have a checksum.

use redoferry_common::Error;
use redoferry_common::codec::frame;
use rusqlite::Row;
use serde::Serialize;

use crate::file::{Outcome, Trouble};

/// The CRC-32 that would end `values` as a sealed record.
pub(crate) fn of(values: &impl Serialize) -> i64 {
    frame::encode_record(values).last_chunk().map_or(0, |sum| u32::from_le_bytes(*sum).into())
}

/// Holds the row's `checksum` column against the one that its values have.
pub(crate) fn verify(row: &Row, expected: i64, what: &str) -> Outcome<()> {
    if row.get::<_, i64>("checksum")? == expected { Ok(()) } else { Err(mismatch(what)) }
}

pub(crate) fn mismatch(what: &str) -> Trouble {
    Error::failed(format!("{what} doesn't match its checksum")).into()
}
