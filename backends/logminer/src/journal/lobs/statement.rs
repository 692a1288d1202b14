//! The statement that further LOB rows may belong to.

use redoferry_common::{Cell, TableId};
use serde::{Deserialize, Serialize};

use super::Context;
use crate::journal::Action;
use crate::row::RowId;
use crate::sql::RowOp;

/// LogMiner cuts one write into pieces of about 1,000 characters or bytes. A shorter piece ends its call.
const FULL_PIECE_LENGTH_MIN: u64 = 500;

/// The newest statement, while it may get further rows.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Statement {
    pub table: TableId,
    pub scn: u64,
    pub op: RowOp,
    pub rowid: Option<RowId>,
    /// The row's comparable values, both before and after the statement.
    pub values: Vec<Cell>,
    /// The LOBs that it may still fill.
    pub unfilled: Vec<u16>,
    /// Those of them that its first row has announced: an update by emptying them, and an insert by being one.
    pub announced: Vec<u16>,
    /// It is a DBMS_LOB call, not an insert or update.
    pub is_call: bool,
    pub has_document: bool,
    /// The LOB being filled.
    pub current: Option<u16>,
    /// How far that is written without a gap from its start, and the number of this run.
    pub run: Option<(u64, u32)>,
    /// The end and the length of the last write to it.
    pub last_write: Option<(u64, u64)>,
}

impl Statement {
    pub(super) fn new(row: Context, op: RowOp, before: &[Cell], set: &[Cell]) -> Self {
        // An update leaves out the LOBs that it writes out of line, and an insert its XML.
        let is_unfilled =
            |id: &u16| Cell::find(set, *id).is_none_or(|value| value.content().is_none_or(<[u8]>::is_empty));
        let unfilled: Vec<_> = row.decoder.large_columns().map(|column| column.id).filter(is_unfilled).collect();
        let values =
            before.iter().chain(set).filter(|cell| row.decoder.compared.contains(&cell.column)).cloned().collect();
        let Context { table, scn, rowid, .. } = row;
        let announced = unfilled.iter().copied().filter(|id| op == RowOp::Insert || Cell::find(set, *id).is_some());
        let (announced, (is_call, has_document, current, run, last_write)) = (announced.collect(), Default::default());
        Self { table, scn, op, rowid, values, unfilled, announced, is_call, has_document, current, run, last_write }
    }

    /// Whether this goes on with the LOB being filled. The trim that ends an update may have a locator of its own.
    pub(super) fn is_continued_by(&self, action: &Action, has_new_locator: bool) -> bool {
        match *action {
            Action::Write { offset, .. } if self.is_call => {
                !has_new_locator
                    && self.last_write.is_some_and(|(end, length)| end == offset && length >= FULL_PIECE_LENGTH_MIN)
            }
            Action::Trim { .. } | Action::Erase { .. } if self.is_call => false,
            Action::Trim { length } if has_new_locator => self.run.is_some_and(|(written, _)| written == length),
            _ => !has_new_locator,
        }
    }

    /// Whether an update with a real ROWID is its last row, which gives the LOBs that are stored inline.
    pub(super) fn is_closed_by(&self, row: Context, before: &[Cell], columns: &[u16]) -> bool {
        let names_row = before.len() >= row.decoder.compared.len();
        let is_awaited = |id: &u16| self.unfilled.contains(id) && (names_row || self.announced.contains(id));
        self.rowid.is_none() && row.rowid.is_some() && columns.iter().all(is_awaited) && self.is_on(row.table, before)
    }

    pub(super) fn is_on(&self, table: TableId, before: &[Cell]) -> bool {
        let agrees =
            |cell: &Cell| self.values.contains(cell) || self.values.iter().all(|own| own.column != cell.column);
        self.table == table && before.iter().all(agrees)
    }
}
