//! Opens and closes LOB statements, on the rows that carry no LOB data.

use redoferry_common::Cell;

use crate::buffer::context::RowContext;
use crate::buffer::lob_state::{LobStatement, LobTarget, NewLocator, attach_early_writes};
use crate::buffer::record::{Action, Linkage};
use crate::buffer::transaction::OpenTransaction;
use crate::row::code;
use crate::sql::{Parsed, RowOp, lob};
use crate::tables::Decoded;

/// Adds an insert, update or delete. An update may close the open LOB statement.
pub(crate) fn add_row(
    transaction: &mut OpenTransaction,
    row: RowContext,
    op: RowOp,
    before: Vec<Cell>,
    mut new: Decoded,
) {
    let columns = || {
        let cells = new.cells.iter().chain(&new.unpublished).map(|cell| cell.column);
        cells.chain(new.missing.iter().copied()).collect::<Vec<_>>()
    };
    let open = transaction.lobs.statement.as_ref().filter(|_| op == RowOp::Update);
    let closes = open.filter(|open| open.is_closed_by(row, &before, &columns()));
    let (statement_op, link) = closes.map_or((op, Linkage::StartsStatement), |open| (open.op, Linkage::StartsPart));
    if link == Linkage::StartsPart {
        // An insert's LOB that is still empty may be written after the closing update.
        let filled = columns();
        let is_lob = |id| row.decoder.type_of(id).is_some_and(|column_type| column_type.kind.is_lob());
        try_close_statement(transaction, row, |id| is_lob(id) && !filled.contains(&id));
    } else {
        transaction.lobs.end_statement();
        if op != RowOp::Delete && row.decoder.has_large_columns {
            attach_early_writes(&mut transaction.lobs.early_writes, row, &mut new);
            let mut statement = LobStatement::new(row, op, &before, &new.cells);
            statement.announced.extend(new.unpublished.iter().map(|cell| cell.column));
            transaction.lobs.statement = Some(statement);
        }
    }
    transaction.push(row.record(statement_op, link, Action::Row(op), before, new.cells));
    if op == RowOp::Update && !new.unpublished.is_empty() {
        let action = Action::Unpublished(Action::Row(op).into());
        transaction.push(row.record(statement_op, Linkage::Continues, action, Vec::new(), new.unpublished));
    }
    for (columns, is_required) in [(new.missing, true), (new.doubtful, false)] {
        if !columns.is_empty() {
            let action = Action::Reselect { columns, is_required };
            transaction.push(row.record(statement_op, Linkage::Continues, action, Vec::new(), Vec::new()));
        }
    }
}

/// Gives the open statement's records the ROWID of `row`, if the statement lacks a ROWID and `row` has a real one.
fn try_close_statement(
    transaction: &mut OpenTransaction,
    row: RowContext,
    may_still_be_filled: impl Fn(u16) -> bool,
) -> bool {
    let is_open = |open: &&mut LobStatement| open.table == row.table && open.rowid.is_none() && row.rowid.is_some();
    let Some(open) = transaction.lobs.statement.as_mut().filter(is_open) else { return false };
    open.rowid = row.rowid;
    open.unfilled.retain(|id| may_still_be_filled(*id));
    for record in transaction.top.iter_mut().rev() {
        record.rowid = row.rowid;
        if record.link == Linkage::StartsStatement {
            break;
        }
    }
    true
}

/// Handles an INTERNAL row, or the update without text that may follow an XML document.
pub(crate) fn close_without_values(transaction: &mut OpenTransaction, row: RowContext, operation: u16) {
    if !try_close_statement(transaction, row, |_| false) {
        return;
    }
    transaction.observations.has_internal_rows |= operation == code::INTERNAL;
    if let Some(op) = transaction.top.last().filter(|last| last.is_lob_call()).and_then(|last| last.statement_op) {
        transaction.push(row.record(op, Linkage::Continues, Action::End, Vec::new(), Vec::new()));
    }
}

/// Handles a locator row, or the start of a document. The new target applies from the next data row.
pub(crate) fn locate(
    transaction: &mut OpenTransaction,
    row: RowContext,
    operation: u16,
    text: &str,
    may_be_repeated: bool,
) -> Parsed<()> {
    let block = if operation == code::XML_BEGIN { lob::Block::default() } else { lob::parse_block(text)? };
    let locator = match (operation, &block.statement) {
        (code::LOB_LOCATOR, _) => block.locator,
        (_, statement) => Some(lob::parse_document_start(statement.as_deref().unwrap_or(text))?),
    };
    let target = locator.map(|locator| LobTarget::of(row, locator)).transpose()?;
    if !may_be_repeated {
        transaction.lobs.new_locator = Some(NewLocator { rowid: row.rowid });
    }
    transaction.lobs.target = target;
    Ok(())
}
