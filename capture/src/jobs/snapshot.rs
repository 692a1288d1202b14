//! Reading key ranges as of the SCN that a stream has reached: as chunks of rows, or as digests.

use redoferry_common::{
    Cell, Change, Chunk, ChunkPurpose, DigestRun, Entry, Error, Key, KeyRange, LogPosition, Op, Result, RowsDigest,
};
use redoferry_oracle::scan::Scan;
use redoferry_oracle::{Field, Flow, Row, Session, values};

use super::Views;
use crate::release::{PART_WEIGHT, View, Writer, check_weight, send_row};
use crate::store::Store;

/// A reading ends only between two keys, so it must be able to go this far past its budget.
const ROWS_PER_KEY_MAX: u64 = 1000;

pub(crate) struct Snapshot<'a> {
    pub session: &'a mut dyn Session,
    pub character_set: &'a str,
    pub scn: LogPosition,
    pub views: &'a Views,
    pub writer: &'a mut Writer,
    pub store: &'a mut Store,
    pub has_sent_rows: bool,
}

/// What a chunk took of the range that was asked for.
pub(super) struct Sent {
    pub rows: u64,
    pub weight: usize,
    pub rest: Option<KeyRange>,
}

/// Follows a scan's keys, and checks that they come as ranges need them.
struct Cursor<'a> {
    view: &'a View,
    range: &'a KeyRange,
    is_ranged: bool,
    rows: u64,
    rows_max: Option<u64>,
    last_key: Option<Key>,
    is_stopped: bool,
}

impl<'a> Cursor<'a> {
    fn new(view: &'a View, range: &'a KeyRange, rows_wanted: Option<u64>) -> Self {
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
struct Part {
    chunk: Chunk,
    weight: usize,
    is_ranged: bool,
}

impl Part {
    fn end(&mut self, through: Option<Key>, continues: bool, writer: &mut Writer, store: &mut Store) -> Result<()> {
        let changes = std::mem::take(&mut self.chunk.changes);
        let mut full = Chunk { continues, changes, ..self.chunk.clone() };
        if self.is_ranged {
            if !full.range.is_single {
                full.range.through = through;
            }
            self.chunk.range = KeyRange::new(full.range.through.clone(), None);
        }
        self.weight = 0;
        writer.add(Entry::Chunk(Box::new(full)), store)
    }
}

fn key_of(view: &View, row: &Row) -> Result<Key> {
    let mut cells = Vec::new();
    for (column, field) in view.schema.columns.iter().zip(&row.0).filter(|(it, _)| view.schema.key.contains(&it.id)) {
        let copy = match field {
            Field::Text(text) => Field::Text(text.clone()),
            Field::Bytes(bytes) => Field::Bytes(bytes.clone()),
            Field::Null | Field::Lob(_) => Field::Null,
        };
        cells.push(Cell::new(column.id, values::read(column, copy)?));
    }
    Ok(Key::of(&view.schema.key, &cells))
}

fn explain(error: Error, view: &View) -> Error {
    let error = error.within(format!("cannot read {}", view.schema.name));
    match error.ora() {
        Some(1466) => error.fix("it was created or altered a moment ago; it is tried again by itself"),
        Some(1555 | 8181) => error.fix("it is tried again by itself; if that fails too, raise UNDO_RETENTION"),
        _ => error.fix("it is tried again by itself; check that this user has SELECT and FLASHBACK on the table"),
    }
}

impl<'a> Snapshot<'a> {
    pub(super) fn scan<'s>(&self, view: &'s View, range: &'s KeyRange, rows_max: Option<u64>) -> Scan<'s>
    where
        'a: 's,
    {
        let (schema, character_set) = (&view.schema, self.character_set);
        Scan {
            table: &schema.name,
            schema,
            character_set,
            as_of_scn: Some(self.scn.0),
            range,
            filter: &view.filter,
            rows_max,
        }
    }

    /// Writes one chunk from the start of `range`. It ends at the first new key past `weight_max`, if that is given.
    pub(super) fn send_chunk(
        &mut self,
        view: &View,
        range: &KeyRange,
        purpose: ChunkPurpose,
        audience: Option<&str>,
        weight_max: Option<usize>,
    ) -> Result<Sent> {
        self.has_sent_rows = true;
        let columns: Vec<_> = view.schema.columns.iter().collect();
        let row_weight_min = size_of::<Change>() + columns.len() * size_of::<Cell>();
        let mut cursor = Cursor::new(view, range, weight_max.map(|weight| weight.div_ceil(row_weight_min) as u64));
        let (table, scn, audience) = (view.table, self.scn, audience.map(str::to_owned));
        let chunk =
            Chunk { table, purpose, as_of: scn, range: range.clone(), audience, continues: false, changes: Vec::new() };
        let (mut part, mut weight) = (Part { chunk, weight: 0, is_ranged: cursor.is_ranged }, 0);
        let scanned = self.scan(view, range, cursor.rows_max).run(self.session, &mut |row| {
            let key = key_of(view, &row)?;
            let may_cut = cursor.may_cut_before(&key)?;
            if may_cut && weight_max.is_some_and(|most| weight >= most) {
                return Ok(cursor.stop());
            }
            send_row(view, &columns, row, None, &mut |change| {
                let is_insert = change.op == Op::Insert;
                if part.weight >= PART_WEIGHT && (may_cut || !is_insert || !part.is_ranged) {
                    let through = if is_insert { cursor.last_key.clone() } else { Some(key.clone()) };
                    part.end(through, true, self.writer, self.store)?;
                }
                let added = check_weight(&change)?;
                (part.weight, weight) = (part.weight + added, weight + added);
                part.chunk.changes.push(change);
                Ok(())
            })?;
            Ok(cursor.take(key))
        });
        let rows = cursor.rows;
        let (through, rest) = scanned.and_then(|()| cursor.finish()).map_err(|error| explain(error, view))?;
        part.end(through, false, self.writer, self.store)?;
        Ok(Sent { rows, weight, rest })
    }

    /// Digests the start of `range` in up to `parts_max` parts, and gives the range that remains.
    ///
    /// With no `rows_per_part`, all of the range is one part.
    pub(super) fn digest(
        &mut self,
        view: &View,
        range: &KeyRange,
        rows_per_part: Option<u64>,
        parts_max: usize,
    ) -> Result<(DigestRun, Option<KeyRange>)> {
        let mut cursor = Cursor::new(view, range, rows_per_part.map(|rows| rows * parts_max as u64));
        let rows_wanted = cursor.rows_max.map(|rows| rows - ROWS_PER_KEY_MAX);
        let (mut splits, mut parts, mut part) = (Vec::new(), Vec::new(), RowsDigest::default());
        let scanned = self.scan(view, range, cursor.rows_max).hash_rows(self.session, &mut |key, hash| {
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
        let (through, rest) = scanned.and_then(|()| cursor.finish()).map_err(|error| explain(error, view))?;
        parts.push(part);
        Ok((DigestRun { range: KeyRange::new(range.after.clone(), through), splits, parts }, rest))
    }
}
