//! Key ranges of a table: loading them, repairing them, and comparing their digests.

use std::rc::Rc;

use foldhash::HashSet;
use redoferry_common::{
    Change, Chunk, ChunkPurpose, Class, DigestResult, DigestRun, Digests, Error, KeyRange, LogPosition, Op, Result,
    RowsDigest, TableId, TableSchema, route_command,
};

use crate::coverage::Coverage;
use crate::drift::Cause;
use crate::fault::Fault;
use crate::rows::RowWriter;
use crate::tables::Tables;
use crate::target::LogLine;
use crate::target::{RowSet, ScanMode};
use crate::target::{Table, malformed};

fn in_table(table: &Table) -> impl Fn(Error) -> Fault {
    |error| Fault::in_table(Some(&table.schema.name), error)
}

/// Prepares the target's tables for a load or a mend.
fn reach_schemas(rows: &mut RowWriter, schemas: &[(TableId, TableSchema)]) -> Result<(), Fault> {
    for (table, schema) in schemas {
        let in_table = |error| Fault::in_table(Some(&schema.name), error);
        rows.tables.take_over_namesake(rows.target, *table, schema, schemas).map_err(in_table)?;
        rows.tables.reshape(rows.target, *table, schema, true).map_err(in_table)?;
    }
    Ok(())
}

pub(crate) fn begin_load(rows: &mut RowWriter, id: u64, schemas: &[(TableId, TableSchema)]) -> Result<(), Fault> {
    reach_schemas(rows, schemas)?;
    if rows.tables.mend.end_by_load_at(rows.time.entry) {
        forget_departed(rows.tables, schemas);
    }
    // Children first, for their foreign keys.
    for (table, _) in schemas.iter().rev() {
        let table = rows.table(*table)?;
        if table.rule.operations.delete {
            rows.tables.clear(rows.target, &table).map_err(in_table(&table))?;
        }
        rows.tables.start_afresh(rows.target, &table).map_err(in_table(&table))?;
        rows.tables.edit_coverage(table.id).begin_load(id, rows.time.entry);
        rows.tables.drifts.remove(table.id);
    }
    Ok(())
}

/// What follows a reset lists all of the stream's tables, but for those that can't be loaded. Others have left it.
fn forget_departed(tables: &mut Tables, listed: &[(TableId, TableSchema)]) {
    let listed: HashSet<_> = listed.iter().map(|(id, _)| *id).collect();
    for id in tables.ids().into_iter().filter(|id| !listed.contains(id)) {
        forget_drift(tables, id);
    }
}

/// The table has left the origin's policy, so nothing can load or repair it any more.
pub(crate) fn note_departure(tables: &mut Tables, id: TableId) {
    tables.edit_coverage(id).end_load();
    forget_drift(tables, id);
}

/// A table that comes back to its stream is loaded again. One that can't be loaded keeps its drift.
fn forget_drift(tables: &mut Tables, id: TableId) {
    if !tables.get(id).is_ok_and(|table| table.schema.key.is_empty() && !table.rule.operations.delete) {
        tables.drifts.remove(id);
    }
}

/// An empty table waits for its first load. One with rows is left alone, and waits to be compared.
pub(crate) fn probe(rows: &mut RowWriter, table: TableId) -> Result<(), Fault> {
    let table = rows.table(table)?;
    if rows.tables.coverage(table.id).is_some_and(Coverage::is_loading) {
        return Ok(());
    }
    if !rows.target.has_rows(&table, RowSet::owned(&table)).map_err(in_table(&table))? {
        rows.tables.edit_coverage(table.id).begin_load(ChunkPurpose::FIRST_LOAD, rows.time.entry);
        rows.tables.drifts.remove(table.id);
    } else if table.rule.operations.mirrors() && rows.tables.drifts.get(table.id).is_none() {
        rows.tables.drifts.suspect(table.id, Cause::Uncompared);
    }
    Ok(())
}

pub(crate) fn refuse_endless_load(
    rows: &RowWriter,
    newest_id: u64,
    tables: &[TableId],
    node: &str,
) -> Result<(), Fault> {
    let is_awaited = |table: &&TableId| rows.tables.coverage(**table).is_some_and(|it| it.awaits_load_up_to(newest_id));
    let Some(table) = tables.iter().find(is_awaited) else { return Ok(()) };
    let [reload, mend] = ["reload", "mend"].map(|action| route_command(action, &rows.tables.policy().name, node));
    let error = Error::failed("the rest of its load was given up while this destination had no route")
        .fix(format!("run `{mend}` at the origin, or `{reload}` to send every row"));
    Err(Fault::in_table(rows.tables.name_of(*table), error))
}

/// The stream has brought every commit up to `scn`.
pub(crate) fn settle(rows: &mut RowWriter, scn: LogPosition) {
    let settled = rows.tables.coverages().iter().filter(|(_, coverage)| coverage.is_settled_by(scn));
    for table in Vec::from_iter(settled.map(|(table, _)| *table)) {
        rows.tables.edit_coverage(table).settle();
    }
}

/// Clears nothing. What was known of loads, wanted rows and parked changes gives way to the comparison that follows.
pub(crate) fn begin_mend(rows: &mut RowWriter, schemas: &[(TableId, TableSchema)]) -> Result<(), Fault> {
    reach_schemas(rows, schemas)?;
    for (table, _) in schemas {
        let coverage = rows.tables.edit_coverage(*table);
        *coverage = Coverage::default();
        coverage.emptied(rows.time.entry);
        rows.tables.drifts.suspect(*table, Cause::Gap);
    }
    forget_departed(rows.tables, schemas);
    rows.tables.mend.begin(rows.time.entry);
    Ok(())
}

pub(crate) fn apply(rows: &mut RowWriter, chunk: &Chunk, is_first_part: bool) -> Result<(), Fault> {
    let coverage = rows.tables.coverage(chunk.table);
    let is_due = match chunk.purpose {
        ChunkPurpose::Load { id } => coverage.is_some_and(|coverage| coverage.awaits_load(id)),
        ChunkPurpose::Repair => coverage.is_none_or(|coverage| !coverage.will_load(&chunk.range)),
        ChunkPurpose::Truncate => true,
    };
    if !is_due {
        return Ok(());
    }
    let table = rows.table(chunk.table)?;
    let is_its_own = |change: &Change| change.table == table.id && matches!(change.op, Op::Insert | Op::LobAppend);
    if !chunk.changes.iter().all(is_its_own) {
        return Err(in_table(&table)(malformed("a chunk holds more than rows of its table")));
    }
    let name = &table.schema.name;
    match chunk.purpose {
        ChunkPurpose::Truncate if chunk.changes.is_empty() && chunk.range == KeyRange::default() => {
            rows.tables.edit_coverage(table.id).emptied(rows.time.entry);
            rows.tables.drifts.remove(table.id);
            return rows.tables.clear(rows.target, &table).map_err(in_table(&table));
        }
        ChunkPurpose::Truncate => return Err(in_table(&table)(malformed("a TRUNCATE comes with rows or a range"))),
        ChunkPurpose::Load { .. } => {
            insert_rows(rows, &table, chunk)?;
            if !chunk.continues {
                rows.tables.edit_coverage(table.id).load_through(chunk);
                let is_whole = chunk.range.through.is_none();
                rows.tally.lines.extend(is_whole.then(|| LogLine::about_table("LOADED", rows.time, name, None)));
            }
        }
        ChunkPurpose::Repair => {
            repair(rows, &table, chunk, is_first_part)?;
            rows.tables.edit_coverage(table.id).note_repair(chunk.as_of);
            let range = chunk.range.describe(&table.schema);
            rows.tally.lines.push(LogLine::about_table("REPAIRED", rows.time, name, Some(range)));
        }
    }
    rows.tables.edit_coverage(table.id).add_image(chunk);
    Ok(())
}

fn insert_rows(rows: &mut RowWriter, table: &Rc<Table>, chunk: &Chunk) -> Result<(), Fault> {
    let mut changes = chunk.changes.iter().filter_map(|change| table.without_excluded(change));
    changes.try_for_each(|change| rows.put(table, &change))
}

/// Rows that are to stay are updated where they lie, since they may have children.
fn repair(rows: &mut RowWriter, table: &Rc<Table>, chunk: &Chunk, is_first_part: bool) -> Result<(), Fault> {
    if !table.schema.is_ranged() {
        if is_first_part {
            rows.tables.clear(rows.target, table).map_err(in_table(table))?;
        }
        return insert_rows(rows, table, chunk);
    }
    let inserts = chunk.changes.iter().filter(|change| change.op == Op::Insert);
    let due: HashSet<_> = inserts.map(|insert| table.key_before(insert)).collect();
    let mut found = Vec::new();
    rows.target.scan(table, &chunk.range, ScanMode::Keys, &mut |key, _| found.push(key)).map_err(in_table(table))?;
    let (kept, surplus): (Vec<_>, Vec<_>) = found.into_iter().partition(|key| due.contains(key));
    let kept = HashSet::from_iter(kept);
    for key in surplus {
        rows.tables.note_removal(table);
        rows.put(table, &table.deletion(table.key_cells(&key)))?;
    }
    for change in chunk.changes.iter().filter_map(|change| table.without_excluded(change)) {
        match change.op == Op::Insert && kept.contains(&table.key_before(&change)) {
            true => rows.put(table, &table.replacement(&change))?,
            false => rows.put(table, &change)?,
        }
    }
    Ok(())
}

/// `None` if everything matches. What can't be compared is a finding too, and never holds the stream.
pub(crate) fn compare(rows: &mut RowWriter, digests: &Digests) -> Result<Option<DigestResult>> {
    let entry = rows.time.entry;
    match differing_parts(rows, digests) {
        Ok(differing) => Ok((!differing.is_empty()).then_some(DigestResult { entry, differing, obstacle: None })),
        Err(error) if error.class() == Class::Failed && !rows.tally.has_gathered => {
            if rows.tables.drifts.get(digests.table).is_some_and(|drift| drift.cause == Cause::Uncompared) {
                rows.tables.drifts.edit(digests.table).cause = Cause::Incomparable;
            }
            let obstacle = [error.message()].into_iter().chain(error.next_step()).collect::<Vec<_>>().join("; ");
            Ok(Some(DigestResult { entry, differing: Vec::new(), obstacle: Some(obstacle) }))
        }
        Err(error) => Err(error),
    }
}

fn differing_parts(rows: &mut RowWriter, Digests { table, runs, .. }: &Digests) -> Result<Vec<u16>> {
    let table = rows.tables.get(*table)?;
    let is_valid = |run: &DigestRun| run.parts.len() == run.splits.len() + 1;
    if !runs.iter().all(is_valid) || runs.iter().map(|run| run.parts.len()).sum::<usize>() > Digests::PARTS_MAX {
        return Err(malformed("the digests don't match their ranges, or are too many"));
    }
    if !table.excluded.is_empty() {
        return Err(Error::failed("the destination's policy excludes columns that the origin's doesn't")
            .fix("give both the same `exclude_columns`"));
    }
    if rows.tables.coverage(table.id).is_some_and(|coverage| coverage.is_loading()) {
        return Err(Error::failed("it is being loaded").fix("verify it when that is done"));
    }
    let (mut differing, mut number) = (Vec::new(), 0);
    for run in runs {
        let mut found = vec![RowsDigest::default(); run.parts.len()];
        let mut add = |key, hash| found[run.part_holding(&key)].add_row(hash);
        rows.target.scan(&table, &run.range, ScanMode::Hashes, &mut add)?;
        for (part, (ours, theirs)) in found.iter().zip(&run.parts).enumerate() {
            if ours == theirs {
                rows.tables.drifts.note_equal(table.id, &run.range_of(part));
            } else {
                rows.tables.drifts.note_differing(table.id, run.range_of(part));
                differing.push(number);
                let range = run.range_of(part).describe(&table.schema);
                let mut line = LogLine::about_table("DIFFERS", rows.time, &table.schema.name, Some(range));
                line.message = Some(format!("rows at the source: {}; rows here: {}", theirs.count, ours.count));
                rows.tally.lines.push(line);
            }
            number += 1;
        }
    }
    Ok(differing)
}
