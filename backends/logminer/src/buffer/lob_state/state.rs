//! A transaction's open LOB statement, and the LOB that its next data rows are written to.

use redoferry_common::{Cell, TableId};
use serde::{Deserialize, Serialize};

use super::early_writes::EarlyWrites;
use super::statement::LobStatement;
use crate::buffer::context::RowContext;
use crate::buffer::record::{Action, Linkage};
use crate::row::RowId;
use crate::sql::lob::{Call, Locator};
use crate::sql::{Parsed, RowOp};

/// The column and the row that LOB data is written to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LobTarget {
    pub table: TableId,
    /// `None` for one of Oracle's own columns.
    pub column: Option<u16>,
    /// The locator names the hidden column that stores an XMLTYPE.
    pub is_hidden: bool,
    pub before: Vec<Cell>,
}

impl LobTarget {
    pub(crate) fn of(row: RowContext, locator: Locator) -> Parsed<Self> {
        let found = row.decoder.column(&locator.column, row.scn)?.map(|(column, _)| column);
        Ok(Self {
            table: row.table,
            column: found.filter(|column| column.is_user_column).map(|column| column.id),
            is_hidden: locator.column.starts_with("SYS_NC") && locator.column.ends_with('$'),
            before: row.decoder.old_values(locator.conditions, row.scn)?,
        })
    }
}

/// A locator that no call has followed yet.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct NewLocator {
    pub rowid: Option<RowId>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct LobState {
    pub statement: Option<LobStatement>,
    pub target: Option<LobTarget>,
    /// Set if a locator row came after the last data row.
    pub new_locator: Option<NewLocator>,
    pub early_writes: Option<EarlyWrites>,
    pub runs: u32,
    /// How many more undo rows the last cancelled statement may have, in case it was really several statements.
    pub spare_undos: usize,
}

impl LobState {
    pub(crate) fn statement_scn(&self) -> Option<u64> {
        self.statement.as_ref().map(|statement| statement.scn)
    }

    /// Forgets the open statement. Returns the count of spare undo rows, which is valid only until the next row.
    pub(crate) fn end_statement(&mut self) -> usize {
        (self.statement, self.target, self.new_locator) = (None, None, None);
        std::mem::take(&mut self.spare_undos)
    }

    pub(crate) fn take_early_table(&mut self) -> Option<TableId> {
        self.early_writes.take().map(|early| early.table)
    }

    pub(crate) fn is_in_statement_on(&self, table: TableId) -> bool {
        self.statement.as_ref().is_some_and(|open| open.table == table)
    }

    /// Whether an update without text would close an open XML document.
    pub(crate) fn awaits_empty_update(&self, row: RowContext) -> bool {
        self.statement.as_ref().is_some_and(|open| {
            open.table == row.table && open.has_document && open.rowid.is_none_or(|own| Some(own) == row.rowid)
        })
    }

    /// Whether a call starts the value of a later row. A statement writes a LOB from offset 1 only once, so a second
    /// such write without a locator is not part of the open statement.
    pub(crate) fn begins_another_value(&self, call: &Call) -> bool {
        let column = self.target.as_ref().and_then(|target| target.column);
        let statement = self.statement.as_ref();
        let has_written =
            statement.is_some_and(|open| !open.is_call && open.current == column && open.last_write.is_some());
        has_written && self.new_locator.is_none() && matches!(call, Call::Write { offset: 1, .. })
    }

    /// Finds the statement of a LOB call. A call that does not continue the open statement opens a new statement.
    pub(crate) fn link_call(
        &mut self,
        row: RowContext,
        before: &[Cell],
        column: u16,
        action: &Action,
    ) -> (&mut LobStatement, Linkage) {
        let new_locator = self.new_locator.take();
        self.spare_undos = 0;
        // A locator with a real ROWID is a DBMS_LOB call, which is a statement of its own.
        let open = self
            .statement
            .take()
            .filter(|open| open.is_on(row.table, before) && new_locator.and_then(|it| it.rowid).is_none());
        let mut call_rowid =
            open.as_ref().filter(|open| open.is_call && new_locator.is_none()).and_then(|open| open.rowid);
        let link = match &open {
            Some(open) if open.current == Some(column) && open.is_continued_by(action, new_locator.is_some()) => {
                Linkage::Continues
            }
            Some(open) if open.unfilled.contains(&column) && (open.rowid.is_none() || open.op == RowOp::Insert) => {
                Linkage::StartsPart
            }
            _ => Linkage::StartsStatement,
        };
        let mut begin = || {
            let rowid = new_locator.and_then(|it| it.rowid).or(row.rowid).or(call_rowid.take());
            LobStatement {
                is_call: rowid.is_some(),
                ..LobStatement::new(RowContext { rowid, ..row }, RowOp::Update, before, &[])
            }
        };
        let statement =
            self.statement.insert(open.filter(|_| link != Linkage::StartsStatement).unwrap_or_else(&mut begin));
        if link != Linkage::Continues {
            statement.unfilled.retain(|unfilled| *unfilled != column);
            (statement.current, statement.run, statement.last_write) = (Some(column), None, None);
        }
        (statement, link)
    }
}
