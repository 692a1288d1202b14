//! Records the writes, trims and erases of a LOB.

use redoferry_capture::source::Store;
use redoferry_common::{Cell, DataType, LOB_PIECE_BYTES, Result, Value};

use super::document::add_to_document;
use crate::buffer::context::RowContext;
use crate::buffer::lob_state::{LobTarget, add_early_write};
use crate::buffer::record::{Action, Linkage};
use crate::buffer::transaction::OpenTransaction;
use crate::sql::lob::{self, Call};
use crate::sql::{Literal, Parsed};
use crate::tables::bytes_of;

/// Adds the calls of a LOB_WRITE, LOB_TRIM or LOB_ERASE row.
pub(crate) fn add_lob_calls(
    transaction: &mut OpenTransaction,
    row: RowContext,
    text: &str,
    store: &mut Store,
) -> Result<Parsed<()>> {
    let block = match lob::parse_block(text) {
        Ok(block) if !block.calls.is_empty() => block,
        other => return Ok(other.and(Err("a LOB row has no DBMS_LOB call".to_owned()))),
    };
    if block.locator.is_none() && transaction.lobs.begins_another_value(&block.calls[0]) {
        transaction.lobs.end_statement();
    }
    match block.locator.map(|locator| LobTarget::of(row, locator)).transpose() {
        Ok(target) => transaction.lobs.target = target.or(transaction.lobs.target.take()),
        Err(cause) => return Ok(Err(cause)),
    }
    for call in block.calls {
        let Some(target) = transaction.lobs.target.clone().filter(|target| target.table == row.table) else {
            add_early_write(&mut transaction.lobs.early_writes, row, call);
            continue;
        };
        let Some((column, column_type)) = target.column.and_then(|id| Some((id, row.decoder.type_of(id)?))) else {
            if target.is_hidden {
                reselect_xml(transaction, row, target.before);
            }
            continue;
        };
        let (action, value) = match call {
            Call::Write { amount, offset: offset @ 1.., .. } if !row.decoder.publishes(column) => {
                (Action::Write { offset: offset - 1, length: amount, run: 0 }, Value::Null)
            }
            Call::Write { amount, offset: offset @ 1.., data } => {
                match row.decoder.lob_data(column_type.kind, data, amount) {
                    Some(value) if !column_type.kind.is_lob() => {
                        add_to_document(transaction, row, target, value.content().map(<[u8]>::to_vec), store)?;
                        continue;
                    }
                    Some(value) => (Action::Write { offset: offset - 1, length: value.lob_length(), run: 0 }, value),
                    None => (Action::Reselect { columns: vec![column], is_required: true }, Value::Null),
                }
            }
            Call::Trim { length } if column_type.kind.is_lob() => (Action::Trim { length }, Value::Null),
            Call::Erase { amount, offset: offset @ 1.. } if column_type.kind.is_lob() => {
                (Action::Erase { offset: offset - 1, length: amount }, Value::Null)
            }
            _ => return Ok(Err("a LOB call has an offset of 0, or is on a column that is not a LOB".to_owned())),
        };
        add_call(transaction, row, target.before, Cell::new(column, value), action);
    }
    Ok(Ok(()))
}

fn reselect_xml(transaction: &mut OpenTransaction, row: RowContext, before: Vec<Cell>) {
    let xml = row.decoder.large_columns().filter(|column| column.column_type.kind == DataType::Xml);
    let mut columns: Vec<_> = xml.map(|column| column.id).collect();
    columns.sort_by_key(|id| !row.decoder.publishes(*id));
    if let Some(&first) = columns.first() {
        let action = Action::Reselect { columns, is_required: true };
        add_call(transaction, row, before, Cell::new(first, Value::Null), action);
    }
}

fn add_call(transaction: &mut OpenTransaction, row: RowContext, before: Vec<Cell>, cell: Cell, mut action: Action) {
    let next_run = transaction.lobs.runs.wrapping_add(1);
    let (statement, link) = transaction.lobs.link_call(row, &before, cell.column, &action);
    if let Action::Write { offset, length, .. } = action {
        statement.last_write = Some((offset + length, length));
    }
    let (op, rowid, run) = (statement.op, statement.rowid, statement.run.take());
    match (&mut action, run) {
        (Action::Write { offset: 0, length, run }, _) if link != Linkage::Continues => {
            (*run, statement.run) = (next_run, Some((*length, next_run)));
            transaction.lobs.runs = next_run;
        }
        (Action::Write { offset, length, .. }, Some((written, run))) if *offset == written => {
            statement.run = Some((written + *length, run));
        }
        (Action::Trim { length }, Some((written, run))) if *length == written => transaction.whole_runs.push(run),
        _ => {}
    }
    // LogMiner cuts a LOB into writes of about 1 KB. Adjacent writes are joined into one record.
    if let (Linkage::Continues, Action::Write { offset, length, .. }, Some(last)) =
        (link, &action, transaction.top.last_mut())
        && let (Action::Write { offset: begun, length: so_far, .. }, [held]) = (&mut last.action, &mut last.set[..])
        && *begun + *so_far == *offset
        && held.value.heap_bytes() < LOB_PIECE_BYTES
        && held.value.append(&cell.value)
    {
        *so_far += length;
        transaction.top_bytes += cell.value.heap_bytes();
        return;
    }
    if link == Linkage::Continues && matches!(action, Action::Write { .. }) && !row.decoder.publishes(cell.column) {
        return;
    }
    transaction.needs_rowids |= before.len() < row.decoder.compared.len();
    transaction.push(RowContext { rowid, ..row }.call_record(op, link, action, before, cell));
}

pub(crate) fn add_string_piece(
    transaction: &mut OpenTransaction,
    row: RowContext,
    text: &str,
    store: &mut Store,
) -> Result<Parsed<()>> {
    let Some(piece) = lob::parse_string_piece(text) else { return add_lob_calls(transaction, row, text, store) };
    let Some(target) = transaction.lobs.target.clone().filter(|target| target.table == row.table) else {
        return Ok(Err("a piece of a 32K string came without its statement".to_owned()));
    };
    let is_binary = target.column.and_then(|id| row.decoder.type_of(id)).is_some_and(|it| it.kind.is_binary());
    let bytes = match piece {
        Literal::Text(text) if !is_binary => Some(text.as_bytes().to_vec()),
        Literal::Hex(text) if is_binary => bytes_of(&text),
        _ => None,
    };
    add_to_document(transaction, row, target, bytes, store).map(Ok)
}
