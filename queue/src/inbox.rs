//! The inbox: batches that have arrived and wait for apply, with the orders and the receipt of each stream.
//!
//! It is only a buffer. The target's checkpoint is the truth, and a lost inbox is refilled from there.

use std::ops::Deref;
use std::path::Path;

use redoferry_common::codec::frame;
use redoferry_common::{ApplyReport, Batch, Order, Receipt, Result, StreamName, StreamPosition};
use rusqlite::{Connection, Row, params};

use crate::batches::Place;
use crate::file::{Opener, Outcome, all, number, one, record, run, used_bytes};
use crate::{QueueFile, batches, checksum, erase, pace, partial, relay};

/// `stored` ends the unbroken run of entries from the checkpoint on, and `whole` the last transaction complete in it.
const SCHEMA: &str = "
    CREATE TABLE streams (
        id INTEGER PRIMARY KEY, origin TEXT NOT NULL, policy TEXT NOT NULL,
        identity INTEGER NOT NULL DEFAULT 0, stored_run INTEGER NOT NULL DEFAULT 0, stored INTEGER NOT NULL DEFAULT 0,
        whole INTEGER NOT NULL DEFAULT 0, last_order INTEGER NOT NULL DEFAULT 0, report BLOB NOT NULL,
        revision INTEGER NOT NULL DEFAULT 0, checksum INTEGER NOT NULL, UNIQUE (origin, policy));
    CREATE TABLE own (identity INTEGER NOT NULL);
    INSERT INTO own VALUES (random());
    CREATE TABLE orders (
        id INTEGER PRIMARY KEY, stream INTEGER NOT NULL, checksum INTEGER NOT NULL, content BLOB NOT NULL);";

pub struct Inbox(QueueFile);

impl Deref for Inbox {
    type Target = QueueFile;

    fn deref(&self) -> &QueueFile {
        &self.0
    }
}

/// What became of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    Stored,
    /// Every entry of it was already here, or applied.
    Duplicate,
    /// The inbox is at its limit. Offer the batch again once apply has made room.
    NoRoom,
    /// It belongs to another history than the entries before it: the origin's outbox was rebuilt or restored.
    Fork,
}

#[derive(Default)]
pub(crate) struct InStream {
    pub(crate) id: i64,
    pub(crate) stored: StreamPosition,
    whole: u64,
    pub(crate) last_order: u64,
    pub(crate) report: ApplyReport,
    name_checksum: i64,
}

impl InStream {
    fn checksum(&self) -> i64 {
        checksum::of(&(self.name_checksum, self.stored, self.whole, self.last_order))
    }
}

pub(crate) fn find(sql: &Connection, name: &StreamName) -> Outcome<Option<InStream>> {
    let query = "SELECT id, identity, stored_run, stored, whole, last_order, report, checksum FROM streams
                 WHERE origin = ? AND policy = ?";
    one(sql, query, [&name.origin, &name.policy], |row| {
        let stored = StreamPosition { identity: number(row, 1)?, run: number(row, 2)?, entry: number(row, 3)? };
        let stream = InStream {
            id: row.get(0)?,
            stored,
            whole: number(row, 4)?,
            last_order: number(row, 5)?,
            report: record(row, 6)?,
            name_checksum: checksum::of(name),
        };
        checksum::verify(row, stream.checksum(), "a stream's position").map(|()| stream)
    })
}

pub(crate) fn find_or_create(sql: &Connection, name: &StreamName) -> Outcome<InStream> {
    if let Some(stream) = find(sql, name)? {
        return Ok(stream);
    }
    let stream = InStream { name_checksum: checksum::of(name), ..InStream::default() };
    let values = params![name.origin, name.policy, frame::encode_record(&stream.report), stream.checksum()];
    run(sql, "INSERT INTO streams (origin, policy, report, checksum) VALUES (?, ?, ?, ?)", values)?;
    Ok(InStream { id: sql.last_insert_rowid(), ..stream })
}

/// Moves `stored` over the batches that now follow it, and saves the stream.
fn advance(sql: &Connection, stream: &mut InStream) -> Outcome<()> {
    while let Some(Place { after, end, whole }) =
        batches::first_reaching(sql, stream.id, stream.stored.entry.saturating_add(1))?
    {
        let at = stream.stored;
        if after.entry > at.entry {
            break;
        }
        if at.entry > 0 && at != if after.entry == at.entry { after } else { StreamPosition { entry: at.entry, ..end } }
        {
            // Another history's batch. The receipt shows the origin where we stand, and the origin reports the fork.
            run(sql, "DELETE FROM batches WHERE stream = ? AND last = ?", params![stream.id, end.entry as i64])?;
            continue;
        }
        stream.stored = end;
        stream.whole = stream.whole.max(whole.unwrap_or(0));
    }
    partial::drop_within(sql, stream.id, 0, stream.stored.entry)?;
    pace::note(sql, stream.id, "", stream.stored.entry, stream.report.applied.entry)?;
    let InStream { id, stored, whole, last_order, report, .. } = &*stream;
    let [identity, stored_run, stored, whole, last_order] =
        [stored.identity, stored.run, stored.entry, *whole, *last_order].map(u64::cast_signed);
    let update = "UPDATE streams SET identity = ?, stored_run = ?, stored = ?, whole = ?, last_order = ?, report = ?,
                  checksum = ? WHERE id = ?";
    let report = frame::encode_record(report);
    let values = params![identity, stored_run, stored, whole, last_order, report, stream.checksum(), id];
    run(sql, update, values).map(drop)
}

impl Inbox {
    /// For a role. A file of an older version is converted.
    pub fn open(state_folder: &Path) -> Result<Self> {
        Self::open_by(Opener::Role, state_folder)
    }

    /// For a command, beside which an older role may still be running.
    pub fn open_unconverted(state_folder: &Path) -> Result<Self> {
        Self::open_by(Opener::Command, state_folder)
    }

    fn open_by(opener: Opener, state_folder: &Path) -> Result<Self> {
        let schema = [SCHEMA, batches::SCHEMA, partial::SCHEMA, relay::SCHEMA].concat();
        QueueFile::open(state_folder, "inbox.db", &schema, opener).map(Self)
    }

    /// Stores batches in one synced write. They may come in any order, and overlap what is here.
    ///
    /// Past `limit_bytes` only what completes the head transaction is admitted, so that apply can always make room.
    pub fn store(&self, name: &StreamName, arrived: &[Batch], limit_bytes: u64) -> Result<Vec<Arrival>> {
        self.write(|sql| {
            let mut stream = find_or_create(sql, name)?;
            arrived.iter().map(|batch| store_one(sql, &mut stream, batch, limit_bytes)).collect()
        })
    }

    /// Every stream and lane, with the id that stands for it in this file.
    pub fn streams(&self) -> Result<Vec<(i64, StreamName)>> {
        let read = |row: &Row| Ok((row.get(0)?, StreamName { origin: row.get(1)?, policy: row.get(2)? }));
        self.read(|sql| all(sql, "SELECT id, origin, policy FROM streams ORDER BY 2, 3", [], read))
    }

    pub fn receipt(&self, name: &StreamName) -> Result<Receipt> {
        self.read(|sql| {
            let inbox = sql.query_one("SELECT identity FROM own", [], |row| number(row, 0))?;
            let Some(InStream { id, stored, last_order, report, .. }) = find(sql, name)? else {
                return Ok(Receipt { inbox, ..Receipt::default() });
            };
            // A lane's receipts speak for two inboxes, and start anew when either does.
            let onward = one(sql, "SELECT inbox FROM onward WHERE stream = ?", [id], |row| Ok(number(row, 0)?))?;
            let inbox = inbox ^ onward.unwrap_or(0);
            let revision = sql.query_one("SELECT revision FROM streams WHERE id = ?", [id], |row| number(row, 0))?;
            let mut stored_beyond: Vec<(u64, u64)> = Vec::new();
            for place in batches::all_reaching(sql, id, stored.entry.saturating_add(1))? {
                let (first, last) = (place.after.entry + 1, place.end.entry);
                match stored_beyond.last_mut() {
                    Some(island) if first <= island.1 + 1 => island.1 = last,
                    _ => stored_beyond.push((first, last)),
                }
            }
            stored_beyond.truncate(Receipt::ISLANDS_MAX);
            Ok(Receipt { stored, stored_beyond, last_order, report, inbox, revision })
        })
    }

    /// For an inbox that turns out to be restored: its receipts must not be ranked among those of its former life.
    pub fn renew_identity(&self) -> Result<()> {
        self.write(|sql| run(sql, "UPDATE own SET identity = random()", []).map(drop))
    }

    /// Keeps an order from the origin for apply, unless it has arrived before.
    pub fn store_order(&self, name: &StreamName, order: &Order) -> Result<()> {
        self.write(|sql| {
            let mut stream = find_or_create(sql, name)?;
            if order.id <= stream.last_order {
                return Ok(());
            }
            stream.last_order = order.id;
            revise(sql, stream.id)?;
            insert_order(sql, stream.id, order)?;
            advance(sql, &mut stream)
        })
    }

    /// Keeps an order that was given at this node.
    pub fn add_local_order(&self, name: &StreamName, order: &Order) -> Result<()> {
        self.write(|sql| insert_order(sql, find_or_create(sql, name)?.id, order))
    }

    /// The orders that apply has yet to carry out, each with the number to give to [`Self::finish_order`].
    pub fn orders(&self, name: &StreamName) -> Result<Vec<(i64, Order)>> {
        self.read(|sql| orders(sql, name))
    }

    pub fn finish_order(&self, number: i64) -> Result<()> {
        self.write(|sql| run(sql, "DELETE FROM orders WHERE id = ?", [number]).map(drop))
    }

    /// The last entry that apply may reach: nothing before it is missing, and no transaction is cut by it.
    pub fn ready_through(&self, name: &StreamName) -> Result<u64> {
        self.read(|sql| Ok(find(sql, name)?.map_or(0, |stream| stream.whole)))
    }

    pub fn batch_holding(&self, name: &StreamName, entry: u64) -> Result<Option<Batch>> {
        self.read(|sql| find(sql, name)?.map_or(Ok(None), |stream| batches::holding(sql, stream.id, entry)))
    }

    /// Takes apply's word on the target, and removes what is applied.
    ///
    /// A checkpoint that went back, after a restore, takes `stored` back with it, and so asks for a refill.
    pub fn report(&self, name: &StreamName, report: &ApplyReport) -> Result<()> {
        self.write(|sql| take_report(sql, &mut find_or_create(sql, name)?, report))
    }
}

pub(crate) fn take_report(sql: &Connection, stream: &mut InStream, report: &ApplyReport) -> Outcome<()> {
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
    pace::note(sql, stream.id, "", stream.stored.entry, applied.entry)?;
    let delete = "DELETE FROM batches WHERE stream = ? AND last <= ?";
    erase::in_bulk(sql, || run(sql, delete, params![stream.id, applied.entry as i64]).map(drop))?;
    advance(sql, stream)
}

pub(crate) fn orders(sql: &Connection, name: &StreamName) -> Outcome<Vec<(i64, Order)>> {
    let query = "SELECT orders.id, content, stream, orders.checksum AS checksum
                 FROM orders JOIN streams ON streams.id = stream WHERE origin = ? AND policy = ? ORDER BY orders.id";
    all(sql, query, [&name.origin, &name.policy], |row| {
        checksum::verify(row, checksum::of(&row.get::<_, i64>(2)?), "an order's address")?;
        Ok((row.get(0)?, record(row, 1)?))
    })
}

/// Notes a change of the receipt that is not mere progress.
pub(crate) fn revise(sql: &Connection, stream: i64) -> Outcome<()> {
    run(sql, "UPDATE streams SET revision = revision + 1 WHERE id = ?", [stream]).map(drop)
}

pub(crate) fn insert_order(sql: &Connection, stream: i64, order: &Order) -> Outcome<()> {
    let values = params![stream, checksum::of(&stream), frame::encode_record(order)];
    run(sql, "INSERT INTO orders (stream, checksum, content) VALUES (?, ?, ?)", values).map(drop)
}

fn store_one(sql: &Connection, stream: &mut InStream, batch: &Batch, limit_bytes: u64) -> Outcome<Arrival> {
    let (stored, after, last) = (stream.stored, batch.after.entry, batch.end().entry);
    let touches_stored = (after..=last).contains(&stored.entry);
    if stored.entry > 0 && batch.after.identity != stored.identity || touches_stored && !batch.follows(stored) {
        return Ok(Arrival::Fork);
    }
    let is_within = |other: Place| other.after.entry <= after;
    if last <= stored.entry || batches::first_reaching(sql, stream.id, last)?.is_some_and(is_within) {
        return Ok(Arrival::Duplicate);
    }
    // Or else the batch would count twice against the limit.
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
