//! The start of a batch that is still arriving, kept so that a cut link need not carry it again.

use redoferry_common::{Result, StreamName, StreamPosition};
use rusqlite::{Connection, Row, params};

use crate::Inbox;
use crate::file::{Outcome, all, number, run};
use crate::inbox::{find, find_or_create};

/// A stream has the pieces of at most one batch. `start` is where a piece lies in the payload.
pub(crate) const SCHEMA: &str = "
    CREATE TABLE partials (
        stream INTEGER NOT NULL, start INTEGER NOT NULL, identity INTEGER NOT NULL, after_run INTEGER NOT NULL,
        after INTEGER NOT NULL, last INTEGER NOT NULL, piece BLOB NOT NULL, UNIQUE (stream, start));";

/// The first bytes of the payload that holds the entries from behind `after` up to `last`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partial {
    pub after: StreamPosition,
    pub last: u64,
    pub bytes: Vec<u8>,
}

impl Inbox {
    /// Adds the bytes from `start` on to those that are kept. A start of 0 replaces them.
    pub fn keep_partial(&self, name: &StreamName, partial: &Partial, start: usize) -> Result<()> {
        let Partial { after, last, bytes } = partial;
        let [identity, after_run, after, last] = [after.identity, after.run, after.entry, *last].map(u64::cast_signed);
        self.write(|sql| {
            let stream = find_or_create(sql, name)?.id;
            run(sql, "DELETE FROM partials WHERE stream = ? AND start >= ?", [stream, start as i64])?;
            let values = params![stream, start as i64, identity, after_run, after, last, &bytes[start..]];
            run(sql, "INSERT INTO partials VALUES (?, ?, ?, ?, ?, ?, ?)", values).map(drop)
        })
    }

    /// Nothing vouches for these bytes: the sender must compare them with its own before it builds on them.
    pub fn partial(&self, name: &StreamName) -> Result<Option<Partial>> {
        let query =
            "SELECT start, identity, after_run, after, last, piece FROM partials WHERE stream = ? ORDER BY start";
        let read = |row: &Row| {
            let after = StreamPosition { identity: number(row, 1)?, run: number(row, 2)?, entry: number(row, 3)? };
            Ok((number(row, 0)?, Partial { after, last: number(row, 4)?, bytes: row.get(5)? }))
        };
        self.read(|sql| {
            let Some(stream) = find(sql, name)? else { return Ok(None) };
            let mut pieces = all(sql, query, [stream.id], read)?.into_iter();
            let Some((0, mut partial)) = pieces.next() else { return Ok(None) };
            for (start, piece) in pieces {
                if start == partial.bytes.len() as u64 {
                    partial.bytes.extend(piece.bytes);
                }
            }
            Ok(Some(partial))
        })
    }

    pub fn drop_partial(&self, name: &StreamName) -> Result<()> {
        self.write(|sql| find(sql, name)?.map_or(Ok(()), |stream| drop_within(sql, stream.id, 0, i64::MAX as u64)))
    }
}

/// Drops the partial batch if it ends above `after` and no later than `last`.
pub(crate) fn drop_within(sql: &Connection, stream: i64, after: u64, last: u64) -> Outcome<()> {
    // The pieces are alike, so the first speaks for all.
    let statement = "DELETE FROM partials WHERE stream = (SELECT stream FROM partials
                     WHERE stream = ?1 AND start = 0 AND last > ?2 AND last <= ?3)";
    run(sql, statement, [stream, after as i64, last as i64]).map(drop)
}

#[cfg(test)]
mod tests {
    use redoferry_common::LogPosition;
    use redoferry_common::{Batch, ControlEvent};

    use super::*;

    #[test]
    fn pieces_add_up_until_another_batch_begins_or_theirs_is_stored() {
        let folder = tempfile::tempdir().unwrap();
        let inbox = Inbox::open(folder.path()).unwrap();
        let name = StreamName { origin: "hq".into(), policy: "stock".into() };
        let after = StreamPosition { identity: 1, run: 0, entry: 0 };
        let partial = |last, bytes: &[u8]| Partial { after, last, bytes: bytes.to_vec() };
        for (partial, start) in [(partial(1, b"ab"), 0), (partial(1, b"abcd"), 2), (partial(2, b"x"), 0)] {
            inbox.keep_partial(&name, &partial, start).unwrap();
            assert_eq!(inbox.partial(&name).unwrap(), Some(partial));
        }
        let first = Batch::encode(after, 7, &[ControlEvent::Heartbeat { through: LogPosition(1) }.into()]).unwrap();
        let second =
            Batch::encode(first.end(), 7, &[ControlEvent::Heartbeat { through: LogPosition(2) }.into()]).unwrap();
        for (batch, is_kept) in [(first, true), (second, false)] {
            inbox.store(&name, &[batch], u64::MAX).unwrap();
            assert_eq!(inbox.partial(&name).unwrap().is_some(), is_kept);
        }
    }
}
