//! Sending key ranges of a snapshot: as chunks of rows, or as digests.

use std::collections::BTreeSet;

use redoferry_common::{
    Cell, Change, Chunk, ChunkPurpose, DigestRun, Entry, Error, ErrorKind, Key, KeyRange, LogPosition, Op, Result,
    RowsDigest, TableId, TableName, TableSchema,
};

use super::Subscribers;
use super::foreign_keys::ForeignKeys;
use crate::source::{Finished, Wanted};
use crate::source::{Flow, RangeScan, SnapshotReader, Store, TableView, Views, send_row};
use crate::weight::{PART_WEIGHT, check_weight};
use crate::writer::StreamWriter;

/// A reading ends only between two keys, so it must be able to go this far past its budget.
const ROWS_PER_KEY_MAX: u64 = 1000;

/// Each takes a query of its own.
const SINGLE_ROWS_MAX: u64 = 64;

/// Reads a snapshot of the source into one stream.
pub(crate) struct SnapshotSender<'a> {
    pub reader: Box<dyn SnapshotReader + 'a>,
    /// The stream holds every commit up to here, and none later.
    pub published: LogPosition,
    pub views: &'a Views,
    pub writer: &'a mut StreamWriter,
    pub store: &'a mut Store,
    pub has_sent_rows: bool,
    /// The table that [`Self::prepare`] has read whole, for the next chunk or digest.
    pub reading: Option<Finished>,
}

/// What a chunk took of the range that was asked for.
pub(super) struct Sent {
    pub rows: u64,
    pub weight: usize,
    pub rest: Option<KeyRange>,
}

/// Follows a scan's keys, and checks that they come as ranges need them.
struct Cursor<'a> {
    view: &'a TableView,
    range: &'a KeyRange,
    is_ranged: bool,
    rows: u64,
    rows_max: Option<u64>,
    last_key: Option<Key>,
    is_stopped: bool,
}

impl<'a> Cursor<'a> {
    fn new(view: &'a TableView, range: &'a KeyRange, rows_wanted: Option<u64>) -> Self {
        let is_ranged = view.schema.is_ranged();
        let rows_max = rows_wanted.filter(|_| is_ranged).map(|rows| rows + ROWS_PER_KEY_MAX);
        Self { view, range, is_ranged, rows: 0, rows_max, last_key: None, is_stopped: false }
    }

    /// Whether a range may end in front of the row with this key.
    fn may_cut_before(&self, key: &Key) -> Result<bool> {
        if !self.is_ranged {
            return Ok(false);
        }
        if !self.range.contains(key) || self.last_key.as_ref().is_some_and(|last| key < last) {
            let row = KeyRange::only(key.clone()).describe(&self.view.schema);
            return Err(Error::failed(format!("the database gives the row {row} out of binary key order"))
                .fix("name another `key` for this table in the policy, or `key = []`"));
        }
        Ok(self.last_key.as_ref().is_some_and(|last| key != last))
    }

    fn take(&mut self, key: Key) -> Flow {
        (self.rows, self.last_key) = (self.rows + 1, Some(key));
        Flow::Continue
    }

    fn stop(&mut self) -> Flow {
        self.is_stopped = true;
        Flow::Stop
    }

    /// The end of what was read, and the range that remains.
    fn finish(self) -> Result<(Option<Key>, Option<KeyRange>)> {
        if self.is_stopped {
            return Ok((self.last_key.clone(), Some(KeyRange::new(self.last_key, self.range.through.clone()))));
        }
        if self.rows_max.is_some_and(|most| self.rows >= most) {
            return Err(Error::failed(format!("{ROWS_PER_KEY_MAX} rows or more have the same key"))
                .fix("name a unique `key` for this table in the policy, or `key = []`"));
        }
        Ok((self.range.through.clone(), None))
    }
}

/// The part of a chunk that is being filled.
struct ChunkPart {
    chunk: Chunk,
    weight: usize,
    is_ranged: bool,
}

impl ChunkPart {
    /// Returns the change's weight.
    fn push(&mut self, change: Change) -> Result<usize> {
        let weight = check_weight(&change)?;
        self.weight += weight;
        self.chunk.changes.push(change);
        Ok(weight)
    }

    /// Returns the part as an entry, and begins the next.
    fn end(&mut self, through: Option<Key>, continues: bool) -> Entry {
        let changes = std::mem::take(&mut self.chunk.changes);
        let mut full = Chunk { continues, changes, ..self.chunk.clone() };
        if self.is_ranged {
            if !full.range.is_single {
                full.range.through = through;
            }
            self.chunk.range = KeyRange::new(full.range.through.clone(), None);
        }
        self.weight = 0;
        Entry::Chunk(Box::new(full))
    }
}

fn unreadable(error: Error, view: &TableView) -> Error {
    error.within(format!("cannot read {}", view.schema.name))
}

impl<'a> SnapshotSender<'a> {
    pub(crate) fn write(&mut self, entry: impl Into<Entry>) -> Result<()> {
        self.writer.add(entry, self.store)
    }

    /// The names of those of the tables that are live.
    pub(super) fn names_of(&self, tables: &BTreeSet<TableId>) -> Vec<(TableId, TableName)> {
        tables.iter().filter_map(|id| Some((*id, self.views.get(id)?.schema.name.clone()))).collect()
    }

    /// The schemas of those of the tables that are live, parents first.
    pub(crate) fn parents_first(&mut self, tables: &BTreeSet<TableId>) -> Result<Vec<(TableId, TableSchema)>> {
        let names = self.names_of(tables);
        let ordered = ForeignKeys::read(&mut *self.reader, &names)?.parents_first(tables);
        Ok(ordered.into_iter().filter_map(|id| Some((id, self.views.get(&id)?.schema.clone()))).collect())
    }

    /// Key order doesn't put such a table's parent rows first, so release 0.1.0 needs all its rows in one transaction.
    pub(super) fn references_itself(&mut self, view: &TableView) -> Result<bool> {
        Ok(self.reader.parents(&view.schema.name)?.iter().any(|parent| parent.table == view.schema.name))
    }

    /// Returns whether the table can be sent or digested now. Otherwise it is being read whole, beside capture.
    pub(super) fn prepare(&mut self, view: &TableView, wanted: Wanted, subscribers: &Subscribers) -> Result<bool> {
        let (stream, folder) = (self.writer.stream, &subscribers.routing.spool_folder);
        let tables = &mut self.store.whole_tables;
        if !tables.prepare(stream, view, wanted, &mut *self.reader, folder).map_err(|it| unreadable(it, view))? {
            return Ok(false);
        }
        self.reading = tables.take(stream, view.table, wanted).map_err(|error| unreadable(error, view))?;
        Ok(true)
    }

    /// Writes one chunk from the start of `range`. It ends at the first new key past `weight_max`, if that is given.
    pub(super) fn send_chunk(
        &mut self,
        view: &TableView,
        range: &KeyRange,
        purpose: ChunkPurpose,
        audience: Option<&str>,
        weight_max: Option<usize>,
    ) -> Result<Sent> {
        self.has_sent_rows = true;
        let row_weight_min = size_of::<Change>() + view.schema.columns.len() * size_of::<Cell>();
        let mut cursor = Cursor::new(view, range, weight_max.map(|weight| weight.div_ceil(row_weight_min) as u64));
        let reading = self.reading.take();
        let as_of = reading.as_ref().map_or(self.reader.position(), |reading| reading.as_of);
        let (table, audience) = (view.table, audience.map(str::to_owned));
        let chunk =
            Chunk { table, purpose, as_of, range: range.clone(), audience, continues: false, changes: Vec::new() };
        let (mut part, mut weight) = (ChunkPart { chunk, weight: 0, is_ranged: cursor.is_ranged }, 0);
        let scanned = match reading {
            Some(reading) => reading.rows(&mut |change| {
                cursor.rows += u64::from(change.op == Op::Insert);
                if part.weight >= PART_WEIGHT {
                    self.writer.add(part.end(None, true), self.store)?;
                }
                part.push(change).map(|added| weight += added)
            }),
            None => self.reader.scan(&RangeScan { view, range, rows_max: cursor.rows_max }, &mut |row| {
                let key = Key::of(&view.schema.key, &row.cells);
                let may_cut = cursor.may_cut_before(&key)?;
                if may_cut && weight_max.is_some_and(|most| weight >= most) {
                    return Ok(cursor.stop());
                }
                send_row(view, row, None, &mut |change| {
                    let is_insert = change.op == Op::Insert;
                    if part.weight >= PART_WEIGHT && (may_cut || !is_insert || !part.is_ranged) {
                        let through = if is_insert { cursor.last_key.clone() } else { Some(key.clone()) };
                        self.writer.add(part.end(through, true), self.store)?;
                    }
                    part.push(change).map(|added| weight += added)
                })?;
                Ok(cursor.take(key))
            }),
        };
        let rows = cursor.rows;
        let (through, rest) = scanned.and_then(|()| cursor.finish()).map_err(|error| unreadable(error, view))?;
        self.write(part.end(through, false))?;
        Ok(Sent { rows, weight, rest })
    }

    /// Repairs the first rows of `range` with a chunk each, which deletes nothing. A table without ranges gets none.
    pub(super) fn send_single_rows(
        &mut self,
        view: &TableView,
        range: &KeyRange,
        audience: Option<&str>,
    ) -> Result<Sent> {
        let mut keys = Vec::new();
        if self.reading.take().is_none() && view.schema.is_ranged() {
            let scan = RangeScan { view, range, rows_max: Some(SINGLE_ROWS_MAX) };
            self.reader.hash_rows(&scan, &mut |key, _| {
                keys.push(key);
                Ok(Flow::Continue)
            })?;
        }
        let (rows, mut weight) = (keys.len() as u64, 0);
        let rest = (rows >= SINGLE_ROWS_MAX).then(|| KeyRange::new(keys.last().cloned(), range.through.clone()));
        for key in keys {
            weight += self.send_chunk(view, &KeyRange::only(key), ChunkPurpose::Repair, audience, None)?.weight;
        }
        Ok(Sent { rows, weight, rest })
    }

    /// Lets the destination delete the rows that these digests show to be surplus. They must be the next entry.
    pub(super) fn allow_pruning(&mut self, view: &TableView, runs: &[DigestRun], audience: &str) -> Result<()> {
        let Some(key) = runs.iter().flat_map(|run| &run.splits).next() else { return Ok(()) };
        self.has_sent_rows = true;
        self.write(Entry::Chunk(Box::new(Chunk {
            table: view.table,
            purpose: ChunkPurpose::Repair,
            as_of: self.reader.position(),
            range: KeyRange::new(Some(key.clone()), Some(key.clone())),
            audience: Some(audience.to_owned()),
            continues: true,
            changes: Vec::new(),
        })))
    }

    /// Digests the start of `range` in up to `parts_max` parts, and gives the range that remains.
    ///
    /// With no `rows_per_part`, all of the range is one part.
    pub(super) fn digest(
        &mut self,
        view: &TableView,
        range: &KeyRange,
        rows_per_part: Option<u64>,
        parts_max: usize,
    ) -> Result<(DigestRun, Option<KeyRange>)> {
        // A destination compares when it reaches the digest, so a digest of a later state would always differ.
        if self.reader.position() != self.published {
            return Err(
                Error::new(ErrorKind::Busy, "the snapshot is ahead of the stream").fix("it is tried again by itself")
            );
        }
        if let Some(reading) = self.reading.take() {
            let parts = vec![reading.digest()];
            return Ok((DigestRun { range: range.clone(), splits: Vec::new(), parts }, None));
        }
        let mut cursor = Cursor::new(view, range, rows_per_part.map(|rows| rows * parts_max as u64));
        let rows_wanted = cursor.rows_max.map(|rows| rows - ROWS_PER_KEY_MAX);
        let (mut splits, mut parts, mut part) = (Vec::new(), Vec::new(), RowsDigest::default());
        let scanned = self.reader.hash_rows(&RangeScan { view, range, rows_max: cursor.rows_max }, &mut |key, hash| {
            if cursor.may_cut_before(&key)? {
                if rows_wanted.is_some_and(|rows| cursor.rows >= rows) {
                    return Ok(cursor.stop());
                }
                if rows_per_part.is_some_and(|rows| part.count >= rows) {
                    splits.extend(cursor.last_key.clone());
                    parts.push(std::mem::take(&mut part));
                }
            }
            part.add_row(hash);
            Ok(cursor.take(key))
        });
        let (through, rest) = scanned.and_then(|()| cursor.finish()).map_err(|error| unreadable(error, view))?;
        parts.push(part);
        Ok((DigestRun { range: KeyRange::new(range.after.clone(), through), splits, parts }, rest))
    }
}
