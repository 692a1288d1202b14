//! Loads, repairs and mends: the events that begin them, and the chunks that replace a table's key ranges.

use std::rc::Rc;

use foldhash::HashSet;
use redoferry_common::config::OnDoubt;
use redoferry_common::{Change, Chunk, ChunkPurpose, Error, KeyRange, LogPosition, Op, TableId, TableSchema};

use crate::apply_error::{ApplyError, ApplyResult};
use crate::recourse::Recourse;
use crate::rows::{RowApplier, RowWriter};
use crate::state::{DoubtedBy, DriftCause, LoadInto, SchemaReason, SnapshotWatermarks, Tables};
use crate::target::{LogLine, RowSet, ScanMode, Table, malformed};

type Schemas = [(TableId, TableSchema)];

fn in_table(table: &Table) -> impl Fn(Error) -> ApplyError {
    |error| ApplyError::in_table(Some(&table.schema.name), error)
}

/// Prepares the target's tables for a load or a mend.
fn ensure_tables(applier: &mut RowApplier, schemas: &Schemas) -> ApplyResult {
    for (table, schema) in schemas {
        let in_table = |error| ApplyError::in_table(Some(&schema.name), error);
        applier.tables.take_over_same_name(applier.target, *table, schema, schemas).map_err(in_table)?;
        applier.tables.set_schema(applier.target, *table, schema, SchemaReason::Reload).map_err(in_table)?;
    }
    Ok(())
}

pub(crate) fn begin_load(applier: &mut RowApplier, id: u64, schemas: &Schemas) -> ApplyResult {
    ensure_tables(applier, schemas)?;
    // The load that a reset jumped to replaces every row, so no mend is needed.
    if applier.tables.mend.doubted_entry() == Some(applier.time.entry) {
        applier.tables.mend.end();
        forget_departed(applier.tables, schemas);
    }
    // Child tables come first, because the rows that have left `rows` are deleted here.
    for (table, _) in schemas.iter().rev() {
        let table = applier.table(*table)?;
        applier.tables.histories.reset_for_load(applier.target, &table).map_err(in_table(&table))?;
        let has_rows = applier.target.has_rows(&table, RowSet::owned(&table)).map_err(in_table(&table))?;
        let into = if has_rows { LoadInto::OldRows } else { LoadInto::Empty };
        applier.tables.watermarks.edit(table.id).begin_load(id, applier.time.entry, into);
        applier.tables.forget_differences(table.id);
    }
    Ok(())
}

/// Forgets the drift of tables that have left the stream.
///
/// The event after a reset lists all of the stream's tables, except those that can't be loaded.
fn forget_departed(tables: &mut Tables, listed: &Schemas) {
    let listed: HashSet<_> = listed.iter().map(|(id, _)| *id).collect();
    for id in tables.ids().into_iter().filter(|id| !listed.contains(id)) {
        forget_drift(tables, id);
    }
}

/// The table has left the origin's policy, so nothing can load or repair it any more.
pub(crate) fn note_departure(tables: &mut Tables, id: TableId) {
    tables.watermarks.edit(id).end_load();
    forget_drift(tables, id);
}

/// A table that comes back to its stream is resynced. One that can't be loaded keeps its drift.
fn forget_drift(tables: &mut Tables, id: TableId) {
    if !tables.get(id).is_ok_and(|table| !table.can_be_loaded()) {
        tables.forget_differences(id);
    }
}

/// An empty table waits for its first load. One with rows is left alone, and waits to be compared.
pub(crate) fn probe(applier: &mut RowApplier, table: TableId) -> ApplyResult {
    let table = applier.table(table)?;
    if applier.tables.is_loading(table.id) {
        return Ok(());
    }
    if !applier.target.has_rows(&table, RowSet::owned(&table)).map_err(in_table(&table))? {
        applier.tables.watermarks.edit(table.id).begin_load(
            ChunkPurpose::FIRST_LOAD,
            applier.time.entry,
            LoadInto::Empty,
        );
        applier.tables.forget_differences(table.id);
    } else if table.rule.operations.mirrors() && applier.tables.drifts.cause(table.id).is_none() {
        applier.tables.drifts.suspect(table.id, DriftCause::Uncompared);
    }
    Ok(())
}

/// Ends the loads that the origin has given up, if this destination still waits for them.
pub(crate) fn abort_load(applier: &mut RowApplier, newest_id: u64, tables: &[TableId]) -> ApplyResult {
    let is_awaited =
        |id: &TableId| applier.tables.watermarks.get(*id).is_some_and(|it| it.awaits_load_up_to(newest_id));
    let awaited = Vec::from_iter(tables.iter().copied().filter(is_awaited));
    if awaited.is_empty() {
        return Ok(());
    }
    resync_or_hold(applier, awaited.clone(), "the rest of its load was given up while this destination had no route")?;
    awaited.into_iter().for_each(|id| applier.tables.watermarks.edit(id).end_load());
    Ok(())
}

/// Doubts tables that lack entries for good. The stream is held instead where no resync would follow.
pub(crate) fn resync_or_hold(applier: &mut RowApplier, tables: Vec<TableId>, cause: &str) -> ApplyResult {
    if applier.tables.recourse != Recourse::TwoWay || applier.tables.policy.on_doubt == OnDoubt::Stop {
        let only = tables.first().filter(|_| tables.len() == 1).and_then(|id| applier.tables.name_of(*id));
        return Err(ApplyError::in_table(only, Error::needs_resync(cause)));
    }
    tables.into_iter().for_each(|id| applier.doubt(id, cause, DoubtedBy::Destination));
    Ok(())
}

/// The stream has brought every commit up to `position`.
pub(crate) fn mark_consistent(tables: &mut Tables, position: LogPosition) {
    let reached = tables.watermarks.all().iter().filter(|(_, watermarks)| watermarks.is_consistent_at(position));
    for table in Vec::from_iter(reached.map(|(table, _)| *table)) {
        tables.watermarks.edit(table).mark_consistent();
    }
}

/// Deletes no row. The comparison that follows takes the place of unfinished loads, wanted rows and parked changes.
pub(crate) fn begin_mend(applier: &mut RowApplier, schemas: &Schemas) -> ApplyResult {
    ensure_tables(applier, schemas)?;
    for (table, _) in schemas {
        let watermarks = applier.tables.watermarks.edit(*table);
        *watermarks = SnapshotWatermarks::default();
        watermarks.note_emptied(applier.time.entry);
        applier.tables.forget_differences(*table);
        applier.tables.drifts.suspect(*table, DriftCause::Gap);
    }
    forget_departed(applier.tables, schemas);
    applier.tables.mend.begin(applier.time.entry);
    Ok(())
}

pub(crate) fn apply_chunk(writer: &mut RowWriter, chunk: &Chunk, is_first_part: bool) -> ApplyResult {
    let tables = &writer.applier.tables;
    let watermarks = tables.watermarks.get(chunk.table);
    // Where receipts come late or never, the origin replaces a table in doubt without knowing what must be kept.
    let is_unasked =
        tables.recourse == Recourse::OneWay || !chunk.range.is_single && tables.drifts.awaits_digests(chunk.table);
    let is_due = match chunk.purpose {
        ChunkPurpose::Load { id } => watermarks.is_some_and(|watermarks| watermarks.awaits_load(id)),
        ChunkPurpose::Repair if is_unasked && tables.keeps_rows(chunk.table) => false,
        ChunkPurpose::Repair => watermarks.is_none_or(|watermarks| !watermarks.will_load(&chunk.range)),
        ChunkPurpose::Truncate => true,
    };
    if !is_due || chunk.purpose == ChunkPurpose::Repair && chunk.range.is_empty() {
        return Ok(());
    }
    let is_replacing = watermarks.is_some_and(SnapshotWatermarks::is_replacing);
    let table = writer.applier.table(chunk.table)?;
    writer.applier.tables.deferred.forget(table.id, &chunk.range);
    writer.applier.tables.deferred.is_worth_trying = true;
    let is_its_own = |change: &Change| change.table == table.id && matches!(change.op, Op::Insert | Op::LobAppend);
    if !chunk.changes.iter().all(is_its_own) {
        return Err(in_table(&table)(malformed("a chunk holds more than rows of its table")));
    }
    let (name, time) = (&table.schema.name, writer.applier.time);
    match chunk.purpose {
        ChunkPurpose::Truncate if chunk.changes.is_empty() && chunk.range == KeyRange::default() => {
            return truncate(&mut writer.applier, table.id, time.entry);
        }
        ChunkPurpose::Truncate => return Err(in_table(&table)(malformed("a TRUNCATE comes with rows or a range"))),
        ChunkPurpose::Load { .. } => {
            match is_replacing && table.rule.operations.delete {
                true => replace_range(writer, &table, chunk, is_first_part)?,
                false => insert_rows(writer, &table, chunk)?,
            }
            if !chunk.continues {
                // The rows that a constraint has refused are tolerated only while the table counts as loading.
                writer.finish_transaction()?;
                writer.applier.tables.watermarks.edit(table.id).load_through(chunk);
                let loaded = chunk.range.through.is_none().then(|| LogLine::about_table("LOADED", time, name, None));
                writer.applier.stats.lines.extend(loaded);
            }
        }
        ChunkPurpose::Repair => {
            replace_range(writer, &table, chunk, is_first_part)?;
            writer.applier.tables.watermarks.edit(table.id).note_repair(chunk.as_of);
            let range = chunk.range.describe(&table.schema);
            writer.applier.stats.lines.push(LogLine::about_table("REPAIRED", time, name, Some(range)));
        }
    }
    writer.applier.tables.watermarks.edit(table.id).add_chunk(chunk);
    Ok(())
}

/// Deletes the stream's rows. Changes that were parked up to `entry` no longer apply.
pub(crate) fn truncate(applier: &mut RowApplier, table: TableId, entry: u64) -> ApplyResult {
    let table = applier.table(table)?;
    let RowApplier { tables, target, .. } = applier;
    tables.deferred.forget(table.id, &KeyRange::default());
    tables.watermarks.edit(table.id).note_emptied(entry);
    tables.forget_differences(table.id);
    tables.histories.delete_owned_rows(*target, &table).map_err(in_table(&table))
}

fn insert_rows(writer: &mut RowWriter, table: &Rc<Table>, chunk: &Chunk) -> ApplyResult {
    let mut changes = chunk.changes.iter().filter_map(|change| table.without_excluded(change));
    changes.try_for_each(|change| writer.put(table, &change))
}

/// Rows that are to stay are updated where they lie, since they may have children.
fn replace_range(writer: &mut RowWriter, table: &Rc<Table>, chunk: &Chunk, is_first_part: bool) -> ApplyResult {
    if !table.schema.is_ranged() {
        if is_first_part {
            writer.applier.tables.histories.delete_owned_rows(writer.applier.target, table).map_err(in_table(table))?;
        }
        return insert_rows(writer, table, chunk);
    }
    let inserts = chunk.changes.iter().filter(|change| change.op == Op::Insert);
    let due: HashSet<_> = inserts.map(|insert| table.key_before(insert)).collect();
    let mut found = Vec::new();
    let scanned = writer.applier.target.scan(table, &chunk.range, ScanMode::Keys, &mut |key, _| found.push(key));
    scanned.map_err(in_table(table))?;
    let (kept, surplus): (Vec<_>, Vec<_>) = found.into_iter().partition(|key| due.contains(key));
    let kept = HashSet::from_iter(kept);
    for key in surplus {
        writer.applier.tables.histories.note_removal(table);
        writer.put(table, &table.deletion(table.key_cells(&key)))?;
    }
    for change in chunk.changes.iter().filter_map(|change| table.without_excluded(change)) {
        match change.op == Op::Insert && kept.contains(&table.key_before(&change)) {
            true => writer.put(table, &table.replacement(&change))?,
            false => writer.put(table, &change)?,
        }
    }
    Ok(())
}
