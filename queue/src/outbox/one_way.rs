//! How far a stream has been sent over a diode, from which no receipt comes back.

use rusqlite::{Connection, Row, params};

use crate::progress;
use crate::sql::{SqlResult, number, one, run, scalar};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SendProgress {
    pub sent: u64,
    /// Entries up to here were first sent longer ago than the link retains them.
    pub released: u64,
}

pub(super) fn read(sql: &Connection, stream: i64, destination: &str) -> SqlResult<SendProgress> {
    let query = "SELECT sent, released FROM dispatches WHERE stream = ? AND destination = ?";
    let read = |row: &Row| Ok(SendProgress { sent: number(row, 0)?, released: number(row, 1)? });
    one(sql, query, params![stream, destination], read).map(Option::unwrap_or_default)
}

pub(super) fn save(sql: &Connection, stream: i64, destination: &str, reached: SendProgress) -> SqlResult<()> {
    // If another link brings receipts back, the receipts tell the stream's progress.
    if scalar(sql, "SELECT 1 FROM deliveries WHERE stream = ? AND destination = ?", params![stream, destination])? == 0
    {
        progress::note(sql, stream, destination, reached.sent, reached.sent)?;
    }
    let values = params![stream, destination, reached.sent as i64, reached.released as i64];
    run(sql, "INSERT OR REPLACE INTO dispatches VALUES (?, ?, ?, ?)", values).map(drop)
}
