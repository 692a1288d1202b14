//! The streams of the inbox: how far each is stored, what apply has reported, and the orders that wait.

use redoferry_common::codec::frame;
use redoferry_common::{ApplyReport, Batch, Order, Receipt, StreamName, StreamPosition};
use rusqlite::{Connection, params};

use super::partial;
use crate::batches::{self, Place};
use crate::sql::{SqlResult, all, number, one, position, record, run, scalar, used_bytes};
use crate::{checksum, progress, scrub};

/// What the inbox did with a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    Stored,
    /// Every entry of the batch was already here, or applied.
    Duplicate,
    /// The inbox is at its limit. Offer the batch again once apply has made room.
    NoRoom,
    /// The batch belongs to another history than the entries before it: the origin's outbox was rebuilt or restored.
    Fork,
}

#[derive(Default)]
pub(super) struct InStream {
    pub(super) id: i64,
    /// The end of the unbroken run of entries from the checkpoint on.
    pub(super) stored: StreamPosition,
    /// The last entry of that run which ends a transaction.
    pub(super) whole: u64,
    pub(super) last_order: u64,
    pub(super) report: ApplyReport,
    name_checksum: i64,
}

impl InStream {
    fn checksum(&self) -> i64 {
        checksum::of(&(self.name_checksum, self.stored, self.whole, self.last_order))
    }
}

pub(super) fn find(sql: &Connection, name: &StreamName) -> SqlResult<Option<InStream>> {
    let query = "SELECT id, identity, stored_run, stored, whole, last_order, report, checksum FROM streams
                 WHERE origin = ? AND policy = ?";
    one(sql, query, [&name.origin, &name.policy], |row| {
        let stream = InStream {
            id: row.get(0)?,
            stored: position(row, 1)?,
            whole: number(row, 4)?,
            last_order: number(row, 5)?,
            report: record(row, 6)?,
            name_checksum: checksum::of(name),
        };
        checksum::verify(row, stream.checksum(), "a stream's position").map(|()| stream)
    })
}

pub(super) fn find_or_create(sql: &Connection, name: &StreamName) -> SqlResult<InStream> {
    if let Some(stream) = find(sql, name)? {
        return Ok(stream);
    }
    let stream = InStream { name_checksum: checksum::of(name), ..InStream::default() };
    let values = params![name.origin, name.policy, frame::encode_record(&stream.report), stream.checksum()];
    run(sql, "INSERT INTO streams (origin, policy, report, checksum) VALUES (?, ?, ?, ?)", values)?;
    Ok(InStream { id: sql.last_insert_rowid(), ..stream })
}

/// Moves `stored` over the batches that now follow it, and saves the stream.
pub(super) fn advance(sql: &Connection, stream: &mut InStream) -> SqlResult<()> {
    while let Some(Place { after, end, whole }) =
        batches::first_reaching(sql, stream.id, stream.stored.entry.saturating_add(1))?
    {
        let at = stream.stored;
        if after.entry > at.entry {
            break;
        }
        let in_batch = if after.entry == at.entry { after } else { StreamPosition { entry: at.entry, ..end } };
        if at.entry > 0 && at != in_batch {
            // The batch belongs to another history. The origin will see our position in the receipt, and report the fork.
            run(sql, "DELETE FROM batches WHERE stream = ? AND last = ?", params![stream.id, end.entry as i64])?;
            continue;
        }
        stream.stored = end;
        stream.whole = stream.whole.max(whole.unwrap_or(0));
    }
    partial::drop_within(sql, stream.id, 0, stream.stored.entry)?;
    progress::note(sql, stream.id, "", stream.stored.entry, stream.report.applied.entry)?;
    let InStream { id, stored, whole, last_order, report, .. } = &*stream;
    let [identity, stored_run, stored, whole, last_order] =
        [stored.identity, stored.run, stored.entry, *whole, *last_order].map(u64::cast_signed);
    let update = "UPDATE streams SET identity = ?, stored_run = ?, stored = ?, whole = ?, last_order = ?, report = ?,
                  checksum = ? WHERE id = ?";
    let report = frame::encode_record(report);
    let values = params![identity, stored_run, stored, whole, last_order, report, stream.checksum(), id];
    run(sql, update, values).map(drop)
}

pub(super) fn take_report(sql: &Connection, stream: &mut InStream, report: &ApplyReport) -> SqlResult<()> {
    let (applied, before) = (report.applied, stream.report.applied);
    let is_continuation = applied == before
        || (before.entry..=stream.stored.entry).contains(&applied.entry)
            && batches::position_at(sql, stream.id, applied.entry)? == Some(applied);
    if !is_continuation {
        (stream.stored, stream.whole) = (applied, applied.entry);
    }
    let progress = ApplyReport { applied, applied_through: report.applied_through, ..stream.report.clone() };
    if !is_continuation || report.applied_through < stream.report.applied_through || *report != progress {
        revise(sql, stream.id)?;
    }
    stream.report = report.clone();
    progress::note(sql, stream.id, "", stream.stored.entry, applied.entry)?;
    let delete = "DELETE FROM batches WHERE stream = ? AND last <= ?";
    scrub::bulk_delete(sql, || run(sql, delete, params![stream.id, applied.entry as i64]).map(drop))?;
    advance(sql, stream)
}

pub(super) fn orders(sql: &Connection, name: &StreamName) -> SqlResult<Vec<(i64, Order)>> {
    let query = "SELECT orders.id, content, stream, orders.checksum AS checksum
                 FROM orders JOIN streams ON streams.id = stream WHERE origin = ? AND policy = ? ORDER BY orders.id";
    all(sql, query, [&name.origin, &name.policy], |row| {
        checksum::verify(row, checksum::of(&row.get::<_, i64>(2)?), "an order's address")?;
        Ok((row.get(0)?, record(row, 1)?))
    })
}

/// Raises the receipt's revision, after a change that is more than progress.
pub(super) fn revise(sql: &Connection, stream: i64) -> SqlResult<()> {
    run(sql, "UPDATE streams SET revision = revision + 1 WHERE id = ?", [stream]).map(drop)
}

pub(super) fn insert_order(sql: &Connection, stream: i64, order: &Order) -> SqlResult<()> {
    let values = params![stream, checksum::of(&stream), frame::encode_record(order)];
    run(sql, "INSERT INTO orders (stream, checksum, content) VALUES (?, ?, ?)", values).map(drop)
}

pub(super) fn store(sql: &Connection, stream: &mut InStream, batch: &Batch, limit_bytes: u64) -> SqlResult<Arrival> {
    let (stored, after, last) = (stream.stored, batch.after.entry, batch.end().entry);
    let touches_stored = (after..=last).contains(&stored.entry);
    if stored.entry > 0 && batch.after.identity != stored.identity || touches_stored && !batch.follows(stored) {
        return Ok(Arrival::Fork);
    }
    let is_within = |other: Place| other.after.entry <= after;
    if last <= stored.entry || batches::first_reaching(sql, stream.id, last)?.is_some_and(is_within) {
        return Ok(Arrival::Duplicate);
    }
    // The partial copy is dropped first, so that the batch does not count twice against the limit.
    partial::drop_within(sql, stream.id, after, last)?;
    let apply_waits_for_it = touches_stored && stream.whole <= stream.report.applied.entry;
    if !apply_waits_for_it && used_bytes(sql)? + batch.payload().len() as u64 > limit_bytes {
        return Ok(Arrival::NoRoom);
    }
    let span = [stream.id, last as i64, after as i64];
    run(sql, "DELETE FROM batches WHERE stream = ?1 AND last <= ?2 AND last > ?3 AND after >= ?3", span)?;
    batches::insert(sql, stream.id, batch)?;
    if !touches_stored {
        revise(sql, stream.id)?;
    }
    advance(sql, stream)?;
    Ok(Arrival::Stored)
}

pub(super) fn receipt(sql: &Connection, name: &StreamName) -> SqlResult<Receipt> {
    let inbox = sql.query_one("SELECT identity FROM own", [], |row| number(row, 0))?;
    let Some(InStream { id, stored, last_order, report, .. }) = find(sql, name)? else {
        return Ok(Receipt { inbox, ..Receipt::default() });
    };
    // A lane's receipts speak for this inbox and the next hop's, so their identity changes when either does.
    let inbox = inbox ^ scalar(sql, "SELECT inbox FROM onward WHERE stream = ?", [id])? as u64;
    let revision = sql.query_one("SELECT revision FROM streams WHERE id = ?", [id], |row| number(row, 0))?;
    let mut stored_beyond: Vec<(u64, u64)> = Vec::new();
    for place in batches::all_reaching(sql, id, stored.entry.saturating_add(1))? {
        let (first, last) = (place.after.entry + 1, place.end.entry);
        match stored_beyond.last_mut() {
            Some(span) if first <= span.1 + 1 => span.1 = last,
            _ => stored_beyond.push((first, last)),
        }
    }
    stored_beyond.truncate(Receipt::SPANS_BEYOND_MAX);
    Ok(Receipt { stored, stored_beyond, last_order, report, inbox, revision })
}
