//! The start of a batch that is still arriving, kept so that a link need not send those bytes again after a break.

use redoferry_common::StreamPosition;
use rusqlite::{Connection, Row, params};

use crate::sql::{SqlResult, all, number, position, run};

/// The first bytes of the payload that holds the entries from just after `after` up to `last`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partial {
    pub after: StreamPosition,
    pub last: u64,
    pub bytes: Vec<u8>,
}

pub(super) fn keep(sql: &Connection, stream: i64, partial: &Partial, start: usize) -> SqlResult<()> {
    let Partial { after, last, bytes } = partial;
    let [identity, after_run, after, last] = [after.identity, after.run, after.entry, *last].map(u64::cast_signed);
    run(sql, "DELETE FROM partials WHERE stream = ? AND start >= ?", [stream, start as i64])?;
    let values = params![stream, start as i64, identity, after_run, after, last, &bytes[start..]];
    run(sql, "INSERT INTO partials VALUES (?, ?, ?, ?, ?, ?, ?)", values).map(drop)
}

pub(super) fn read(sql: &Connection, stream: i64) -> SqlResult<Option<Partial>> {
    let query = "SELECT start, identity, after_run, after, last, piece FROM partials WHERE stream = ? ORDER BY start";
    let read = |row: &Row| {
        Ok((number(row, 0)?, Partial { after: position(row, 1)?, last: number(row, 4)?, bytes: row.get(5)? }))
    };
    let mut pieces = all(sql, query, [stream], read)?.into_iter();
    let Some((0, mut partial)) = pieces.next() else { return Ok(None) };
    for (start, piece) in pieces {
        if start == partial.bytes.len() as u64 {
            partial.bytes.extend(piece.bytes);
        }
    }
    Ok(Some(partial))
}

/// Drops the partial batch if it ends above `after` and no later than `last`.
pub(super) fn drop_within(sql: &Connection, stream: i64, after: u64, last: u64) -> SqlResult<()> {
    // All pieces belong to one batch, so only the first is tested.
    let statement = "DELETE FROM partials WHERE stream = (SELECT stream FROM partials
                     WHERE stream = ?1 AND start = 0 AND last > ?2 AND last <= ?3)";
    run(sql, statement, [stream, after as i64, last as i64]).map(drop)
}
