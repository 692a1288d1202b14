//! Changes that the target refuses while a load, a resync or a mend is putting its rows right.
//!
//! Such a change does not hold the stream. Its table is doubted, so that digests must prove it equal afterwards. A row
//! whose parent has yet to come is written without that reference, which gets a load through a ring of foreign keys.

use std::rc::Rc;

use redoferry_common::config::OnError;
use redoferry_common::{Cell, Change, ChunkPurpose, ErrorKind, Op, Result, TableId, TableName, Value};

use super::applier::{CONFLICT_LINES_MAX, RowApplier};
use crate::apply_error::{ApplyError, ApplyResult};
use crate::recourse::Recourse;
use crate::state::{DoubtedBy, Tables};
use crate::target::{LogLine, RowError, Table};

/// The resync sends again what is still refused after this many rounds.
const RETRY_ROUNDS_MAX: usize = 16;

/// Goes on without a change that has failed for good, or else returns its error.
pub(super) fn tolerate(applier: &mut RowApplier, table: &Rc<Table>, change: &Change, refusal: RowError) -> ApplyResult {
    let (kind, error) = (refusal.kind(), ApplyError::in_row(table, change, refusal));
    if !error.is_data_error || !table.can_be_loaded() || !doubt_if_excused(applier, table, kind)? {
        return Err(error);
    }
    let (tables, failure) = (&mut *applier.tables, error.failure(applier.time.entry, None));
    tables.mend.note_tolerated(applier.time.entry);
    [table.key_before(change), table.key_after(change)].iter().for_each(|key| tables.drifts.suspect_row(table.id, key));
    let row = failure.key.as_deref().unwrap_or_default();
    tables.drifts.note_refusal(table.id, format!("the row ({row}): {}", failure.message));
    if table.is_handover(change) {
        tables.histories.note_removal(table);
    }
    applier.stats.tolerated += 1;
    if applier.stats.tolerated <= CONFLICT_LINES_MAX {
        applier.stats.lines.push(LogLine::about_failure("FAILED", &failure));
    }
    if matches!(kind, ErrorKind::MissingParent | ErrorKind::HasChildren | ErrorKind::DuplicateKey) {
        let rest = apply_without_references(applier, table, change, kind)?;
        applier.tables.deferred.add(table, rest);
    }
    Ok(())
}

/// Returns whether the failure is to be tolerated. If so, the table is in doubt or being mended afterwards.
fn doubt_if_excused(applier: &mut RowApplier, table: &Table, kind: ErrorKind) -> Result<bool> {
    let (tables, id) = (&*applier.tables, table.id);
    if applier.is_being_mended(table) || tables.drifts.is_doubted(id) {
        return Ok(true);
    }
    if applier.purpose == Some(ChunkPurpose::Repair) && table.rule.operations.mirrors() {
        match applier.is_single_row {
            true => applier.doubt(id, "a row that was sent again did not fit", DoubtedBy::Destination),
            false => applier.tables.drifts.doubt_in_repair(id, "its repair is not complete"),
        }
        return Ok(true);
    }
    let is_replacing = tables.watermarks.get(id).is_some_and(|watermarks| watermarks.is_replacing());
    let repairs_drift = tables.repairs_drift(id)
        && (tables.policy.on_error, tables.recourse) == (OnError::Hold, Recourse::TwoWay)
        && table.rule.operations.mirrors();
    let cause = match kind {
        ErrorKind::DuplicateKey | ErrorKind::HasChildren if is_replacing => "its older rows were in the way of a load",
        ErrorKind::MissingParent | ErrorKind::HasChildren if is_tied(applier, table)? => {
            "a foreign key ties it to rows that were not loaded or resynced yet"
        }
        _ if repairs_drift && kind != ErrorKind::BadValue => "a change did not fit its rows",
        _ => return Ok(false),
    };
    applier.doubt(id, cause, DoubtedBy::Destination);
    Ok(true)
}

/// Whether the table may lack rows, or have too many.
fn is_unsettled(tables: &Tables, id: TableId) -> bool {
    tables.is_loading(id) || tables.drifts.is_doubted(id) || tables.mend.is_under_way()
}

/// Whether a foreign key at the target joins the table to one that is unsettled, in either direction.
fn is_tied(applier: &mut RowApplier, table: &Table) -> Result<bool> {
    let is_unsettled_parent =
        |tables: &Tables, parent: &TableName| tables.with_target(parent).is_some_and(|id| is_unsettled(tables, id));
    if applier.target.references(table)?.iter().any(|it| is_unsettled_parent(applier.tables, &it.parent)) {
        return Ok(true);
    }
    for id in applier.tables.ids() {
        if id != table.id
            && is_unsettled(applier.tables, id)
            && let Ok(child) = applier.tables.get(id)
            && applier.target.references(&child)?.iter().any(|reference| reference.parent == table.target)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Does as much of a change as needs no other row, and returns what remains to be done.
///
/// A row that is to be deleted gives up its references, so that rows which refer to each other can go.
fn apply_without_references(
    applier: &mut RowApplier,
    table: &Table,
    change: &Change,
    kind: ErrorKind,
) -> ApplyResult<Change> {
    let mut references = applier.target.references(table)?;
    references.retain(|reference| applier.tables.with_target(&reference.parent).is_some());
    let mut columns = Vec::from_iter(references.into_iter().flat_map(|reference| reference.nullable_columns));
    // The columns of `rows` say whose row it is.
    columns.retain(|id| table.owned_rows.iter().all(|(owned, _)| owned != id));
    columns.sort_unstable();
    columns.dedup();
    let nulls = Vec::from_iter(columns.iter().map(|id| Cell::new(*id, Value::Null)));
    let (now, later) = match (kind, change.op) {
        (ErrorKind::HasChildren, Op::Delete) => {
            (Change { op: Op::Update, set: nulls, ..change.clone() }, change.clone())
        }
        (ErrorKind::MissingParent, Op::Insert | Op::Update) => {
            let (set, others): (Vec<_>, Vec<_>) =
                change.set.iter().cloned().partition(|it| columns.contains(&it.column));
            let nulls = nulls.into_iter().filter(|cell| Cell::find(&set, cell.column).is_some());
            let now = Change { set: others.into_iter().chain(nulls).collect(), ..change.clone() };
            (now, Change { table: table.id, op: Op::Update, key: table.identity_after(change), set })
        }
        _ => return Ok(change.clone()),
    };
    Ok(if !columns.is_empty() && try_change(applier, table, &now)? { later } else { change.clone() })
}

/// Returns whether the target took the change.
fn try_change(applier: &mut RowApplier, table: &Table, change: &Change) -> ApplyResult<bool> {
    match applier.target.apply(table, change).map_err(|error| ApplyError::in_row(table, change, error)) {
        Err(error) if !error.is_data_error => Err(error),
        outcome => Ok(outcome.is_ok()),
    }
}

/// Tries the deferred changes again, for as long as any of them goes through.
pub(crate) fn retry_deferred(applier: &mut RowApplier) -> ApplyResult {
    if !std::mem::take(&mut applier.tables.deferred.is_worth_trying) {
        return Ok(());
    }
    let mut waiting = applier.tables.deferred.take_all();
    for _ in 0..RETRY_ROUNDS_MAX {
        let count = waiting.len();
        // A change is usually blocked by a later one, so each round goes the other way.
        for change in std::mem::take(&mut waiting).into_iter().rev() {
            let Ok(table) = applier.tables.get(change.table) else { continue };
            let fits = change.set.iter().all(|cell| table.schema.column(cell.column).is_some());
            if fits && !try_change(applier, &table, &change)? {
                waiting.push(change);
            }
        }
        if waiting.len() == count {
            break;
        }
    }
    for change in waiting {
        let table = applier.tables.get(change.table)?;
        applier.tables.deferred.add(&table, change);
    }
    Ok(())
}
