//! The streams of the outbox, and the history of their positions.

use redoferry_common::StreamPosition;
use rusqlite::{Connection, Row, params};

use crate::checksum;
use crate::sql::{SqlResult, all, number, one, position, run};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutStream {
    /// The stream's row id in this file.
    pub id: i64,
    pub policy: String,
    /// The position just after the newest entry.
    pub head: StreamPosition,
    /// Entries up to here have been purged.
    pub purged: u64,
}

const STREAMS: &str = "SELECT id, policy, identity, head_run, head, purged, checksum FROM streams";

fn checksum_of(stream: &OutStream) -> i64 {
    checksum::of(&(stream.id, &stream.policy, stream.head, stream.purged))
}

fn read_stream(row: &Row) -> SqlResult<OutStream> {
    let stream = OutStream { id: row.get(0)?, policy: row.get(1)?, head: position(row, 2)?, purged: number(row, 5)? };
    checksum::verify(row, checksum_of(&stream), "a stream's position").map(|()| stream)
}

pub(super) fn save_stream(sql: &Connection, stream: &OutStream) -> SqlResult<()> {
    let [head_run, head, purged] = [stream.head.run, stream.head.entry, stream.purged].map(u64::cast_signed);
    let values = [head_run, head, purged, checksum_of(stream), stream.id];
    run(sql, "UPDATE streams SET head_run = ?, head = ?, purged = ?, checksum = ? WHERE id = ?", values).map(drop)
}

pub(super) fn streams(sql: &Connection) -> SqlResult<Vec<OutStream>> {
    all(sql, &format!("{STREAMS} ORDER BY policy"), [], read_stream)
}

pub(super) fn stream_by_policy(sql: &Connection, policy: &str) -> SqlResult<Option<OutStream>> {
    one(sql, &format!("{STREAMS} WHERE policy = ?"), [policy], read_stream)
}

pub(super) fn stream_by_id(sql: &Connection, id: i64) -> SqlResult<OutStream> {
    Ok(one(sql, &format!("{STREAMS} WHERE id = ?"), [id], read_stream)?.ok_or(rusqlite::Error::QueryReturnedNoRows)?)
}

/// Whether `position` is a place in this stream's history.
pub(super) fn is_own_position(sql: &Connection, stream: &OutStream, position: StreamPosition) -> SqlResult<bool> {
    if position.entry == 0 {
        return Ok(true);
    }
    let query = "SELECT run FROM runs WHERE stream = ? AND first <= ? ORDER BY first DESC LIMIT 1";
    let run = one(sql, query, params![stream.id, position.entry as i64], |row| Ok(number(row, 0)?))?;
    Ok(position.identity == stream.head.identity && position.entry <= stream.head.entry && run == Some(position.run))
}
