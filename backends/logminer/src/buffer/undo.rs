//! Cancels the records that an undo row takes back. Undo rows come from a savepoint rollback or a failed statement, in
//! a transaction that may still commit.

use redoferry_capture::source::Store;
use redoferry_common::Result;

use super::{Action, EarlierUpdate, Linkage, OpenTransaction, Record, StatementPart, UndoPlan, UndoRow};
use crate::sql::RowOp;

/// How far back the record for an undo row is searched. Undo rows come newest first, except within one array operation
/// of up to 255 rows.
const SEARCH_BYTES_MAX: usize = 16 << 20;

pub(crate) fn apply(transaction: &mut OpenTransaction, undo: &UndoRow, store: &mut Store) -> Result<()> {
    // Spare undo rows count only for the row whose cancelled statement left the re-select on top.
    let is_same_row = transaction.top.last().is_some_and(|last| undo.left_reselect(last));
    let spare_undos = transaction.lobs.end_statement() * usize::from(is_same_row);
    if transaction.unmatched_tables.contains(&undo.table) {
        return Ok(());
    }
    let found = find_undone(transaction, undo, store)?;
    // An undo row without text belongs to an XML document, so it must not cancel a plain update.
    let is_spare = |last: &usize| {
        let is_plain = transaction.top[*last].link == Linkage::StartsStatement
            && matches!(transaction.top[*last].action, Action::Row(_));
        spare_undos > 0 && undo.cancels == RowOp::Update && undo.restored.is_empty() && is_plain
    };
    match found.filter(|last| !is_spare(last)) {
        Some(last) => cancel(transaction, last, undo, store)?,
        // The cancelled statement on several LOBs was really several statements, which are all cancelled already.
        None if spare_undos > 0 && undo.cancels == RowOp::Update => {
            transaction.lobs.spare_undos = spare_undos - 1;
            take_reselects(transaction, 0, undo);
            if spare_undos > 1 {
                // This re-select reads no column. It only keeps the row on top for the next spare undo row.
                transaction.push(undo.marker(Action::Reselect { columns: Vec::new(), is_required: false }, Vec::new()));
            }
        }
        None => {
            transaction.unmatched_tables.push(undo.table);
            let cause = if transaction.top_bytes < SEARCH_BYTES_MAX {
                "an undo row matches no change that was read, so redo was missed".to_owned()
            } else {
                format!("an undo row matches no change in the last {} MiB", SEARCH_BYTES_MAX >> 20)
            };
            transaction.push(undo.marker(Action::Unreadable { cause }, Vec::new()));
        }
    }
    Ok(())
}

/// Finds the newest statement that the undo row matches, and returns the index of its last record.
fn find_undone(transaction: &mut OpenTransaction, undo: &UndoRow, store: &mut Store) -> Result<Option<usize>> {
    let (mut index, mut is_last, mut is_top) = (transaction.top.len(), true, true);
    loop {
        if index == 0 {
            index = if transaction.top_bytes < SEARCH_BYTES_MAX { transaction.unspill(store)? } else { 0 };
        }
        let Some(previous) = index.checked_sub(1) else { return Ok(None) };
        index = previous;
        let record = &transaction.top[index];
        if record.statement_op.is_none() {
            continue;
        }
        if is_last && undo.matches(record, is_top) {
            return Ok(Some(index));
        }
        // An insert's follow-up update is cancelled with the insert. Undo rows of other tables may not have been
        // fetched. So neither kind of record hides the statement below it.
        is_top &=
            record.table != undo.table || undo.cancels == RowOp::Insert && record.statement_op == Some(RowOp::Update);
        is_last = record.link == Linkage::StartsStatement;
    }
}

fn cancel(transaction: &mut OpenTransaction, last: usize, undo: &UndoRow, store: &mut Store) -> Result<()> {
    let is_in_insert = undo.cancels_part_of(&transaction.top[last]);
    let (mut parts, mut index) = parts_through(transaction, last, store)?;
    let mut plan = match undo.cancels {
        RowOp::Update => undo.plan(&parts, is_in_insert),
        _ => UndoPlan::default(),
    };
    let mut cancelled = parts.split_off(plan.kept_parts);
    index += parts.iter().map(|part| part.records).sum::<usize>();
    remove_records(transaction, index, &cancelled);
    if undo.cancels == RowOp::Update && parts.is_empty() {
        index += if index == 0 { transaction.unspill(store)? } else { 0 };
        let is_same_row = |it: &Record| it.statement_op == Some(RowOp::Update) && undo.may_be_about(it);
        if transaction.top[..index].last().is_some_and(is_same_row) && undo.decoder.has_large_columns {
            let count = transaction.top.len();
            let (earlier, start) = parts_through(transaction, index - 1, store)?;
            index += transaction.top.len() - count;
            match undo.earlier_update(&cancelled, &earlier) {
                EarlierUpdate::Cancelled => {
                    remove_records(transaction, start, &earlier);
                    index = start;
                    cancelled.splice(..0, earlier);
                }
                EarlierUpdate::Unknown => plan.is_doubtful = true,
                EarlierUpdate::Kept => parts = earlier,
            }
        }
    }
    // If an earlier undo row left the end of a statement uncertain, the reach of this undo row is uncertain too.
    let is_required = |it: &Record| matches!(it.action, Action::Reselect { is_required: true, .. });
    plan.is_doubtful |= transaction.top[index..].iter().any(|it| undo.left_reselect(it) && is_required(it));
    let had_reselect = take_reselects(transaction, index, undo);
    if undo.cancels == RowOp::Insert {
        // The later updates of the row are cancelled with its insert.
        remove_where(transaction, index, |it| it.statement_op == Some(RowOp::Update) && undo.may_be_about(it));
    }
    // The LOBs are re-selected, because redo shows neither where a DBMS_LOB call ends nor which LOBs an undo restores.
    let has_calls = cancelled.iter().any(|part| part.is_calls) || parts.last().is_some_and(|part| part.is_calls);
    if undo.cancels == RowOp::Update && (had_reselect || has_calls || plan.is_doubtful) {
        transaction.lobs.spare_undos = plan.spare_undos;
        let columns = undo.decoder.published().map(|column| column.id).filter(|id| undo.is_large(*id)).collect();
        let before = cancelled.into_iter().next().map(|part| part.before).unwrap_or_default();
        transaction.push(undo.marker(Action::Reselect { columns, is_required: plan.is_doubtful }, before));
    }
    Ok(())
}

/// The parts of the statement that ends at `last`, and the index of its first record.
fn parts_through(
    transaction: &mut OpenTransaction,
    last: usize,
    store: &mut Store,
) -> Result<(Vec<StatementPart>, usize)> {
    let (mut first, mut count) = (last, 1);
    while transaction.top[first].link != Linkage::StartsStatement {
        first += if first == 0 { transaction.unspill(store)? } else { 0 };
        let Some(previous) = first.checked_sub(1) else { break };
        (first, count) = (previous, count + 1);
    }
    let records = &transaction.top[first..first + count];
    Ok((records.chunk_by(|_, next| next.link == Linkage::Continues).map(StatementPart::of).collect(), first))
}

fn remove_records(transaction: &mut OpenTransaction, from: usize, parts: &[StatementPart]) {
    let count: usize = parts.iter().map(|part| part.records).sum();
    let removed: usize = transaction.top.drain(from..from + count).map(|record| record.weight()).sum();
    transaction.top_bytes = transaction.top_bytes.saturating_sub(removed);
}

/// Removes the re-selects that earlier undo rows left for this row, because their key may be out of date.
fn take_reselects(transaction: &mut OpenTransaction, from: usize, undo: &UndoRow) -> bool {
    remove_where(transaction, from, |it| undo.left_reselect(it))
}

fn remove_where(transaction: &mut OpenTransaction, from: usize, is_removed: impl Fn(&Record) -> bool) -> bool {
    let removed: usize = transaction.top.extract_if(from.., |it| is_removed(it)).map(|it| it.weight()).sum();
    transaction.top_bytes = transaction.top_bytes.saturating_sub(removed);
    removed > 0
}
