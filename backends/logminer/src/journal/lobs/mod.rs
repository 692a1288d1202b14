//! Grouping the many redo rows of one statement on LOBs, XML or 32K strings.
//!
//! A statement runs to its first UPDATE or INTERNAL row with a real ROWID.

mod calls;
mod document;
mod early;
mod statement;

use redoferry_common::{Cell, TableId, Value};
use serde::{Deserialize, Serialize};

use super::{Action, Link, OpenTransaction, Record};
use crate::row::{RowId, code};
use crate::sql::lob::{self, Locator};
use crate::sql::{Parsed, RowOp};
use crate::tables::{Decoded, Decoder};
use early::Early;
use statement::Statement;

/// An XML document, or a LOB whose writes come before its row, is held whole. A larger one is re-selected.
const HELD_BYTES_MAX: usize = 32 << 20;

/// A row of a captured table, with what it takes to read it.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub table: TableId,
    pub scn: u64,
    pub rowid: Option<RowId>,
    pub decoder: &'a Decoder,
}

/// The column and row that LOB data goes to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Target {
    table: TableId,
    /// `None` for a column that is not the user's.
    column: Option<u16>,
    /// It names a column of Oracle's own, in which an XMLTYPE is stored.
    is_hidden: bool,
    before: Vec<Cell>,
}

/// A locator that no call has followed yet.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct NewLocator {
    rowid: Option<RowId>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct LobState {
    statement: Option<Statement>,
    target: Option<Target>,
    /// A locator row came since the last data row, with this ROWID.
    new_locator: Option<NewLocator>,
    early: Option<Early>,
    runs: u32,
    /// How many further undo rows the last cancelled statement could account for.
    pub spare_undos: usize,
}

impl LobState {
    pub(super) fn statement_scn(&self) -> Option<u64> {
        self.statement.as_ref().map(|statement| statement.scn)
    }

    /// Returns the spare undos, which last only until the next row.
    pub(super) fn end_statement(&mut self) -> usize {
        (self.statement, self.target, self.new_locator) = (None, None, None);
        std::mem::take(&mut self.spare_undos)
    }

    pub(super) fn take_early_table(&mut self) -> Option<TableId> {
        self.early.take().map(|early| early.table)
    }
}

impl Context<'_> {
    pub(super) fn record(&self, op: RowOp, link: Link, action: Action, before: Vec<Cell>, set: Vec<Cell>) -> Record {
        Record {
            table: self.table,
            scn: self.scn,
            rowid: self.rowid,
            statement_op: Some(op),
            link,
            action,
            before,
            set,
        }
    }

    /// A call's record. Its data is dropped if no stream carries the column.
    fn call_record(&self, op: RowOp, link: Link, action: Action, before: Vec<Cell>, cell: Cell) -> Record {
        match self.decoder.carries(cell.column) {
            true => self.record(op, link, action, before, vec![cell]),
            false => self.record(
                op,
                link,
                Action::Uncarried(action.into()),
                before,
                vec![Cell::new(cell.column, Value::Null)],
            ),
        }
    }

    fn target(&self, locator: Locator) -> Parsed<Target> {
        let found = self.decoder.column(&locator.column, self.scn)?.map(|(column, _)| column);
        Ok(Target {
            table: self.table,
            column: found.filter(|column| column.is_users).map(|column| column.id),
            is_hidden: locator.column.starts_with("SYS_NC") && locator.column.ends_with('$'),
            before: self.decoder.old_values(locator.conditions, self.scn)?,
        })
    }
}

impl OpenTransaction {
    /// An insert, update or delete.
    pub(super) fn add_row(&mut self, row: Context, op: RowOp, before: Vec<Cell>, mut new: Decoded) {
        let columns = || {
            let cells = new.cells.iter().chain(&new.uncarried).map(|cell| cell.column);
            cells.chain(new.missing.iter().copied()).collect::<Vec<_>>()
        };
        let open = self.lobs.statement.as_ref().filter(|_| op == RowOp::Update);
        let closes = open.filter(|open| open.is_closed_by(row, &before, &columns()));
        let (statement_op, link) = closes.map_or((op, Link::StartsStatement), |open| (open.op, Link::StartsPart));
        if link == Link::StartsPart {
            // An insert's LOB that is still empty may be written behind the closing update.
            let filled = columns();
            let is_lob = |id| row.decoder.kind_of(id).is_some_and(|column_type| column_type.kind.is_lob());
            self.close_statement(row, |id| is_lob(id) && !filled.contains(&id));
        } else {
            self.lobs.end_statement();
            if op != RowOp::Delete && row.decoder.has_large_columns {
                self.attach_early_writes(row, &mut new);
                let mut statement = Statement::new(row, op, &before, &new.cells);
                statement.announced.extend(new.uncarried.iter().map(|cell| cell.column));
                self.lobs.statement = Some(statement);
            }
        }
        self.push(row.record(statement_op, link, Action::Row(op), before, new.cells));
        if op == RowOp::Update && !new.uncarried.is_empty() {
            let action = Action::Uncarried(Action::Row(op).into());
            self.push(row.record(statement_op, Link::Continues, action, Vec::new(), new.uncarried));
        }
        for (columns, is_required) in [(new.missing, true), (new.doubtful, false)] {
            if !columns.is_empty() {
                self.push(row.record(
                    statement_op,
                    Link::Continues,
                    Action::Reselect { columns, is_required },
                    vec![],
                    vec![],
                ));
            }
        }
    }

    /// A row with a real ROWID tells the statement's records which row they are about. Returns whether it did so.
    fn close_statement(&mut self, row: Context, may_still_be_filled: impl Fn(u16) -> bool) -> bool {
        let is_open = |open: &&mut Statement| open.table == row.table && open.rowid.is_none() && row.rowid.is_some();
        let Some(open) = self.lobs.statement.as_mut().filter(is_open) else { return false };
        open.rowid = row.rowid;
        open.unfilled.retain(|id| may_still_be_filled(*id));
        for record in self.top.iter_mut().rev() {
            record.rowid = row.rowid;
            if record.link == Link::StartsStatement {
                break;
            }
        }
        true
    }

    /// An INTERNAL row, or the update with no text that may follow an XML document.
    pub(super) fn close_without_values(&mut self, row: Context, is_internal: bool) {
        if !self.close_statement(row, |_| false) {
            return;
        }
        self.marks.shows_statement_ends |= is_internal;
        if let Some(op) = self.top.last().filter(|last| last.is_lob_call()).and_then(|last| last.statement_op) {
            self.push(row.record(op, Link::Continues, Action::End, Vec::new(), Vec::new()));
        }
    }

    pub(super) fn is_in_statement_on(&self, table: TableId) -> bool {
        self.lobs.statement.as_ref().is_some_and(|open| open.table == table)
    }

    /// An XML document may be closed by an update that has no text.
    pub(super) fn awaits_bare_closing(&self, row: Context) -> bool {
        self.lobs.statement.as_ref().is_some_and(|open| {
            open.table == row.table && open.has_document && open.rowid.is_none_or(|own| Some(own) == row.rowid)
        })
    }

    /// A locator, or the start of a document. It takes effect with the next data row.
    pub(super) fn locate(&mut self, row: Context, operation: u16, text: &str, may_be_repeated: bool) -> Parsed<()> {
        let block = if operation == code::XML_BEGIN { lob::Block::default() } else { lob::parse_block(text)? };
        let locator = match (operation, &block.statement) {
            (code::LOB_LOCATOR, _) => block.locator,
            (_, statement) => Some(lob::parse_document_start(statement.as_deref().unwrap_or(text))?),
        };
        let target = locator.map(|locator| row.target(locator)).transpose()?;
        if !may_be_repeated {
            self.lobs.new_locator = Some(NewLocator { rowid: row.rowid });
        }
        self.lobs.target = target;
        Ok(())
    }
}
