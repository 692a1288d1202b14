//! Collects the pieces of an XML document or a 32K string into one record.

use redoferry_capture::source::Store;
use redoferry_common::{Cell, Result, Value};

use crate::buffer::context::RowContext;
use crate::buffer::lob_state::{LobTarget, VALUE_BYTES_MAX};
use crate::buffer::record::{Action, Linkage};
use crate::buffer::transaction::OpenTransaction;
use crate::sql::{Literal, Parsed, lob};
use crate::tables::bytes_of;

pub(crate) fn add_xml_piece(
    transaction: &mut OpenTransaction,
    row: RowContext,
    text: &str,
    store: &mut Store,
) -> Result<Parsed<()>> {
    let Some(target) = transaction.lobs.target.clone().filter(|target| target.table == row.table) else {
        return Ok(Err("a piece of XML came without the start of its document".to_owned()));
    };
    match lob::parse_xml_piece(text) {
        Ok(Literal::Null) => add_to_document(transaction, row, target, Some(Vec::new()), store)?,
        Ok(Literal::Text(text)) => add_to_document(transaction, row, target, Some(text.as_bytes().to_vec()), store)?,
        Ok(Literal::Hex(text)) => add_to_document(transaction, row, target, bytes_of(&text), store)?,
        Ok(_) => add_to_document(transaction, row, target, None, store)?,
        Err(cause) => return Ok(Err(cause)),
    }
    Ok(Ok(()))
}

/// Appends a piece to the document. `None` stands for an unreadable piece, which makes capture read the table.
pub(super) fn add_to_document(
    transaction: &mut OpenTransaction,
    row: RowContext,
    target: LobTarget,
    piece: Option<Vec<u8>>,
    store: &mut Store,
) -> Result<()> {
    let Some((column, kind)) = target.column.and_then(|id| Some((id, row.decoder.type_of(id)?.kind))) else {
        return Ok(());
    };
    let (statement, link) = transaction.lobs.link_call(row, &target.before, column, &Action::Document { kind });
    statement.has_document = true;
    let (op, rowid) = (statement.op, statement.rowid);
    let value = piece.map_or(Value::Null, |bytes| Value::Bytes(bytes.into()));
    if link != Linkage::Continues {
        let (action, cell) = (Action::Document { kind }, Cell::new(column, value));
        transaction.needs_rowids |= target.before.len() < row.decoder.compared.len();
        transaction.push(RowContext { rowid, ..row }.call_record(op, link, action, target.before, cell));
        return Ok(());
    }
    if !row.decoder.publishes(column) {
        return Ok(());
    }
    if transaction.top.is_empty() {
        transaction.unspill(store)?;
    }
    let document = transaction.top.iter_mut().rev().find(|record| record.action == Action::Document { kind });
    if let Some(held) = document.and_then(|record| record.set.first_mut()) {
        if held.value.heap_bytes() > VALUE_BYTES_MAX || !held.value.append(&value) {
            held.value = Value::Null;
        }
        transaction.top_bytes += value.heap_bytes();
    }
    Ok(())
}
