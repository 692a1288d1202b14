//! The open statement on a table with LOBs, to which further redo rows may belong.

use redoferry_common::{Cell, TableId};
use serde::{Deserialize, Serialize};

use crate::buffer::context::RowContext;
use crate::buffer::record::Action;
use crate::row::RowId;
use crate::sql::RowOp;

/// LogMiner cuts one write into pieces of about 1,000 characters or bytes. A piece below this length ends its call.
const FULL_PIECE_LENGTH_MIN: u64 = 500;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LobStatement {
    pub table: TableId,
    pub scn: u64,
    pub op: RowOp,
    pub rowid: Option<RowId>,
    /// The values of the compared columns, both before and after the statement.
    pub values: Vec<Cell>,
    /// The LOB columns that the statement may still fill.
    pub unfilled: Vec<u16>,
    /// The unfilled columns that the first row announced: all for an insert, and the emptied ones for an update.
    pub announced: Vec<u16>,
    /// The statement is a DBMS_LOB call, not an insert or update.
    pub is_call: bool,
    pub has_document: bool,
    /// The LOB column that is being filled.
    pub current: Option<u16>,
    /// The length written to that column from offset 0 without a gap, and the number of this run of writes.
    pub run: Option<(u64, u32)>,
    /// The end offset and the length of the last write to that column.
    pub last_write: Option<(u64, u64)>,
}

impl LobStatement {
    pub(crate) fn new(row: RowContext, op: RowOp, before: &[Cell], set: &[Cell]) -> Self {
        // An update omits the LOBs that it writes out of line, and an insert omits its XML columns.
        let is_unfilled =
            |id: &u16| Cell::find(set, *id).is_none_or(|value| value.content().is_none_or(<[u8]>::is_empty));
        let unfilled: Vec<_> = row.decoder.large_columns().map(|column| column.id).filter(is_unfilled).collect();
        let values =
            before.iter().chain(set).filter(|cell| row.decoder.compared.contains(&cell.column)).cloned().collect();
        let RowContext { table, scn, rowid, .. } = row;
        let announced = unfilled.iter().copied().filter(|id| op == RowOp::Insert || Cell::find(set, *id).is_some());
        let (announced, (is_call, has_document, current, run, last_write)) = (announced.collect(), Default::default());
        Self { table, scn, op, rowid, values, unfilled, announced, is_call, has_document, current, run, last_write }
    }

    /// Whether an action continues the LOB that is being filled. The trim that ends an update may have its own locator.
    pub(crate) fn is_continued_by(&self, action: &Action, has_new_locator: bool) -> bool {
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

    /// Whether an update is the statement's last row, which has the real ROWID and the values of the inline LOBs.
    pub(crate) fn is_closed_by(&self, row: RowContext, before: &[Cell], columns: &[u16]) -> bool {
        let names_row = before.len() >= row.decoder.compared.len();
        let is_awaited = |id: &u16| self.unfilled.contains(id) && (names_row || self.announced.contains(id));
        self.rowid.is_none() && row.rowid.is_some() && columns.iter().all(is_awaited) && self.is_on(row.table, before)
    }

    pub(crate) fn is_on(&self, table: TableId, before: &[Cell]) -> bool {
        let agrees =
            |cell: &Cell| self.values.contains(cell) || self.values.iter().all(|own| own.column != cell.column);
        self.table == table && before.iter().all(agrees)
    }
}
