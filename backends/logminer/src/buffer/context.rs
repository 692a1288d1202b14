//! The facts about one redo row from which its records are made.

use redoferry_common::{Cell, TableId, Value};

use super::record::{Action, Linkage, Record};
use crate::row::RowId;
use crate::sql::RowOp;
use crate::tables::Decoder;

/// What is known about a redo row of a captured table, with the decoder for that table.
#[derive(Clone, Copy)]
pub(crate) struct RowContext<'a> {
    pub table: TableId,
    pub scn: u64,
    pub rowid: Option<RowId>,
    pub decoder: &'a Decoder,
}

impl RowContext<'_> {
    pub(super) fn record(&self, op: RowOp, link: Linkage, action: Action, before: Vec<Cell>, set: Vec<Cell>) -> Record {
        let Self { table, scn, rowid, .. } = *self;
        Record { table, scn, rowid, statement_op: Some(op), link, action, before, set }
    }

    /// The record of a LOB call. The data is dropped if no stream publishes the column.
    pub(super) fn call_record(
        &self,
        op: RowOp,
        link: Linkage,
        action: Action,
        before: Vec<Cell>,
        cell: Cell,
    ) -> Record {
        let (action, cell) = match self.decoder.publishes(cell.column) {
            true => (action, cell),
            false => (Action::Unpublished(action.into()), Cell::new(cell.column, Value::Null)),
        };
        self.record(op, link, action, before, vec![cell])
    }
}
