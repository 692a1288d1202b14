//! Parses one change or undo row of a captured table, and adds the result to its transaction.

use redoferry_capture::source::Store;
use redoferry_common::Result;

use super::context::RowContext;
use super::lob_rows;
use super::record::Record;
use super::transaction::OpenTransaction;
use super::undo::{self, UndoRow};
use crate::row::{RedoRow, code, real_rowid};
use crate::sql::{self, Parsed, RowOp, Statement};
use crate::tables::Decoder;

/// Adds a change to its transaction. The outer error is the outbox's, and the inner one says why the row is unreadable.
pub(super) fn add_change(
    transaction: &mut OpenTransaction,
    context: RowContext,
    row: &RedoRow,
    op: Option<RowOp>,
    text: &str,
    store: &mut Store,
) -> Result<Parsed<()>> {
    let closes_document = op == Some(RowOp::Update) && text.is_empty() && transaction.lobs.awaits_empty_update(context);
    Ok(match (row.code, op) {
        _ if row.code == code::INTERNAL || closes_document => {
            if transaction.top.is_empty() && transaction.lobs.is_in_statement_on(context.table) {
                transaction.unspill(store)?;
            }
            lob_rows::close_without_values(transaction, context, row.code);
            Ok(())
        }
        (_, Some(op)) => read_row(transaction, context, op, text),
        (code::LOB_LOCATOR | code::XML_BEGIN | code::STRING_BEGIN, _) => {
            let is_stale =
                row.may_be_repeated && transaction.unfinished_statement_scn().is_none_or(|scn| row.scn < scn);
            if is_stale { Ok(()) } else { lob_rows::locate(transaction, context, row.code, text, row.may_be_repeated) }
        }
        (code::LOB_WRITE | code::LOB_TRIM | code::LOB_ERASE | code::LOB_ERASE_DOCUMENTED, _) => {
            lob_rows::add_lob_calls(transaction, context, text, store)?
        }
        (code::STRING_WRITE, _) => lob_rows::add_string_piece(transaction, context, text, store)?,
        (code::XML_WRITE, _) => lob_rows::add_xml_piece(transaction, context, text, store)?,
        (code::XML_END | code::STRING_END, _) => Ok(()),
        (code::UNSUPPORTED, _) => Err(format!(
            "LogMiner marks a change UNSUPPORTED ({}), as it does for BOOLEAN, JSON, VECTOR, BFILE and some identity \
             columns, and for names over 30 bytes",
            if row.info.is_empty() { "no reason given" } else { row.info }
        )),
        (other, _) => Err(format!("its redo has the unknown operation code {other}")),
    })
}

fn parse_row<'a>(text: &'a str, decoder: &Decoder) -> Parsed<Statement<'a>> {
    sql::parse(text)
        .or_else(|cause| sql::parse_with_bare_quotes(text, &|name| decoder.is_extended_text(name)).or(Err(cause)))
}

fn read_row(transaction: &mut OpenTransaction, mut context: RowContext, op: RowOp, text: &str) -> Parsed<()> {
    let decoder = context.decoder;
    let statement = parse_row(text, decoder)?;
    if statement.op != op {
        return Err(format!("its operation code says {op:?}, but its SQL_REDO is another statement"));
    }
    context.rowid =
        context.rowid.or(statement.rowid.and_then(|rowid| real_rowid(&rowid)).filter(|_| decoder.has_rowids));
    let before = decoder.old_values(statement.conditions, context.scn)?;
    transaction.needs_rowids |= op != RowOp::Insert && before.len() < decoder.compared.len();
    lob_rows::add_row(transaction, context, op, before, decoder.new_values(statement.set, context.scn)?);
    Ok(())
}

pub(super) fn add_undo(
    transaction: &mut OpenTransaction,
    context: RowContext,
    operation: u16,
    op: Option<RowOp>,
    text: &str,
    store: &mut Store,
) -> Result<()> {
    let RowContext { table, scn, rowid, decoder } = context;
    let cancels = match op {
        Some(RowOp::Insert) => RowOp::Delete,
        Some(RowOp::Delete) => RowOp::Insert,
        Some(RowOp::Update) => RowOp::Update,
        None if operation == code::INTERNAL => return Ok(()),
        None => {
            let cause = format!("an undo row has the operation code {operation}");
            transaction.push(Record { rowid, ..Record::unreadable(table, scn, cause) });
            return Ok(());
        }
    };
    let statement = parse_row(text, decoder).ok();
    let in_text = statement.as_ref().and_then(|it| real_rowid(it.rowid.as_deref()?)).filter(|_| decoder.has_rowids);
    let names = statement.iter().flat_map(|statement| &statement.set).filter(|_| cancels == RowOp::Update);
    let restored = names.filter_map(|(name, _)| Some(decoder.column(name, scn).ok()??.0.id)).collect();
    let (rowid, has_internal_rows) = (rowid.or(in_text), transaction.observations.has_internal_rows);
    undo::apply(transaction, &UndoRow { table, scn, rowid, cancels, restored, has_internal_rows, decoder }, store)
}
