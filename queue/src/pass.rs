//! Capture's side of the outbox: the journal of open transactions, its saved state, and the commit of a pass.
//!
//! A pass may write far more than fits in memory. So it *stages* journal segments and batches as it goes, where nobody
//! else looks, and one last transaction makes them real together with the new position.

use redoferry_common::codec::frame;
use redoferry_common::{Batch, Error, Instruction, Result, StreamPosition};
use rusqlite::{Connection, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::file::{Outcome, all, one, record, run};
use crate::outbox::{save_stream, stream_by_id, streams};
use crate::{OutStream, Outbox, batches, checksum, delivery, erase};

/// `tally` is the XOR of `last_id` and the marks of all heads and state. It shows a row that is lost or out of date,
/// which no checksum within a row can.
pub(crate) const SCHEMA: &str = "
    CREATE TABLE journal (id INTEGER PRIMARY KEY, content BLOB NOT NULL);
    CREATE TABLE journal_head (last_id INTEGER NOT NULL, tally INTEGER NOT NULL);
    INSERT INTO journal_head VALUES (0, 0);
    CREATE TABLE state (name TEXT PRIMARY KEY, content BLOB NOT NULL);";

const SEGMENT_VERSION: u8 = 1;
const SEGMENT_ID_SECTION: u64 = 1;
const SEGMENT_CONTENT_SECTION: u64 = 3;
const STATE_MARKS: &str = "SELECT name, substr(content, -4) FROM state";

/// Names a piece of an open transaction. Capture counts them up from [`Outbox::discard_staged`].
pub type SegmentId = i64;

/// All that one pass changes.
#[derive(Default)]
pub struct PassCommit {
    pub batches: Vec<(i64, Batch)>,
    pub segments: Vec<(SegmentId, Vec<u8>)>,
    pub spent_segments: Vec<SegmentId>,
    pub last_segment: SegmentId,
    pub heads: Vec<(i64, StreamPosition)>,
    pub taken_requests: Vec<u64>,
    state: Vec<(String, Option<Vec<u8>>)>,
    orders: Vec<(i64, String, Instruction, String)>,
}

impl PassCommit {
    pub fn save<T: Serialize>(&mut self, name: impl Into<String>, value: &T) {
        self.state.push((name.into(), Some(frame::encode_record(value))));
    }

    /// Like [`Outbox::add_order`], for an order that makes sense only with this pass's entries.
    pub fn order(&mut self, stream: i64, destination: &str, instruction: Instruction, given_by: &str) {
        self.orders.push((stream, destination.to_owned(), instruction, given_by.to_owned()));
    }

    pub fn forget(&mut self, name: impl Into<String>) {
        self.state.push((name.into(), None));
    }
}

fn mark_of_head(stream: &OutStream) -> i64 {
    if stream.head.entry == 0 { 0 } else { checksum::of(&(stream.id, stream.head)) }
}

/// A sealed record ends in its own checksum, which stands for the rest.
fn mark_of_state(name: &str, sealed: &[u8]) -> i64 {
    checksum::of(&(name, sealed.last_chunk::<4>()))
}

fn read_mark_of_state(row: &Row) -> Outcome<i64> {
    Ok(mark_of_state(&row.get::<_, String>(0)?, &row.get::<_, Vec<u8>>(1)?))
}

fn journal_head(sql: &Connection) -> Outcome<(SegmentId, i64)> {
    let head = one(sql, "SELECT last_id, tally FROM journal_head", [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(head.ok_or(rusqlite::Error::QueryReturnedNoRows)?)
}

fn write_bulk(sql: &Connection, pass: &PassCommit) -> Outcome<()> {
    for (stream, batch) in &pass.batches {
        batches::insert(sql, *stream, batch)?;
        if batch.run != batch.after.run {
            let values = params![stream, batch.after.entry as i64 + 1, batch.run as i64];
            run(sql, "INSERT INTO runs VALUES (?, ?, ?)", values)?;
        }
    }
    for (id, content) in &pass.segments {
        let sections = [(SEGMENT_ID_SECTION, &id.to_le_bytes()[..]), (SEGMENT_CONTENT_SECTION, content.as_slice())];
        run(sql, "INSERT INTO journal VALUES (?, ?)", params![id, frame::encode(SEGMENT_VERSION, &sections)])?;
    }
    Ok(())
}

impl Outbox {
    /// Checks that all which the last pass saved is here, and removes what an unfinished one left behind. Returns the
    /// last segment id in use.
    pub fn discard_staged(&self) -> Result<SegmentId> {
        self.write(|sql| {
            let ((last, tally), streams) = (journal_head(sql)?, streams(sql)?);
            // In name order, so that the index by which state is found is checked too.
            let marks = all(sql, &format!("{STATE_MARKS} ORDER BY name"), [], read_mark_of_state)?;
            if streams.iter().map(mark_of_head).chain(marks).fold(last, |sum, mark| sum ^ mark) != tally {
                return Err(checksum::mismatch("capture's saved state"));
            }
            erase::in_bulk(sql, || {
                for stream in streams.iter().map(|stream| [stream.id, stream.head.entry as i64]) {
                    run(sql, "DELETE FROM batches WHERE stream = ? AND last > ?", stream)?;
                    run(sql, "DELETE FROM runs WHERE stream = ? AND first > ?", stream)?;
                }
                run(sql, "DELETE FROM journal WHERE id > ?", [last]).map(drop)
            })?;
            Ok(last)
        })
    }

    /// Moves the pass's batches and segments out of memory. Until the commit they count for nothing.
    pub fn stage(&self, pass: &mut PassCommit) -> Result<()> {
        self.write(|sql| write_bulk(sql, pass))?;
        pass.batches.clear();
        pass.segments.clear();
        Ok(())
    }

    pub fn commit_pass(&self, pass: &PassCommit) -> Result<()> {
        self.write(|sql| {
            write_bulk(sql, pass)?;
            let (last_before, mut tally) = journal_head(sql)?;
            for (stream, head) in &pass.heads {
                let mut stream = stream_by_id(sql, *stream)?;
                tally ^= mark_of_head(&stream);
                (stream.head.run, stream.head.entry) = (head.run, head.entry);
                tally ^= mark_of_head(&stream);
                save_stream(sql, &stream)?;
            }
            for (stream, destination, instruction, given_by) in &pass.orders {
                delivery::insert_order(sql, *stream, destination, instruction.clone(), given_by)?;
            }
            for id in &pass.taken_requests {
                run(sql, "DELETE FROM requests WHERE id = ?", [*id as i64])?;
            }
            for (name, content) in &pass.state {
                tally ^= one(sql, &format!("{STATE_MARKS} WHERE name = ?"), [name], read_mark_of_state)?.unwrap_or(0);
                tally ^= content.as_ref().map_or(0, |content| mark_of_state(name, content));
                match content {
                    Some(content) => run(sql, "INSERT OR REPLACE INTO state VALUES (?, ?)", params![name, content])?,
                    None => run(sql, "DELETE FROM state WHERE name = ?", [name])?,
                };
            }
            let last = last_before.max(pass.last_segment);
            run(sql, "UPDATE journal_head SET last_id = ?, tally = ?", [last, tally ^ last_before ^ last])?;
            let delete = |id| run(sql, "DELETE FROM journal WHERE id = ?", [id]).map(drop);
            erase::in_bulk(sql, || pass.spent_segments.iter().try_for_each(delete))
        })
    }

    pub fn segment(&self, id: SegmentId) -> Result<Vec<u8>> {
        self.read(|sql| {
            let failed = |error: Error| error.within(format!("segment {id} of the journal"));
            let sealed = one(sql, "SELECT content FROM journal WHERE id = ?", [id], |row| Ok(row.get(0)?))?;
            let sealed: Vec<u8> = sealed.ok_or_else(|| failed(Error::failed("it is missing")))?;
            let sections = [SEGMENT_ID_SECTION, SEGMENT_CONTENT_SECTION];
            match frame::decode(&sealed, SEGMENT_VERSION, sections).map_err(failed)? {
                [Some(own_id), Some(content)] if own_id == id.to_le_bytes() => Ok(content.to_vec()),
                _ => Err(failed(Error::failed("another lies in its place")).into()),
            }
        })
    }

    pub fn state<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.read(|sql| one(sql, "SELECT content FROM state WHERE name = ?", [name], |row| record(row, 0)))
    }

    /// Every piece of state whose name starts with `prefix`, in name order.
    pub fn states<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>> {
        let query = "SELECT content FROM state WHERE name >= ?1 AND name < ?1 || char(1114111) ORDER BY name";
        self.read(|sql| all(sql, query, [prefix], |row| record(row, 0)))
    }
}
