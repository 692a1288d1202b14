//! Patches to a row's LOB.

use std::rc::Rc;

use redoferry_common::{Cell, Change, LOB_PIECE_BYTES, Op};

use super::RowWriter;
use crate::fault::Fault;
use crate::lob::Lob;
use crate::target::{RowError, Support};
use crate::target::{Table, malformed};

/// A LOB that stays in memory while patches to it keep coming, so that it is written once.
pub(super) struct OpenLob {
    table: Rc<Table>,
    key: Vec<Cell>,
    column: u16,
    lob: Lob,
}

impl RowWriter<'_> {
    /// No append could tell a keyless row from its twin, so such a row is completed before it is inserted.
    /// Says whether the change is taken care of.
    pub(super) fn hold_back_twin(&mut self, table: &Rc<Table>, change: &Change) -> Result<bool, Fault> {
        if let (Some((_, row)), Op::LobAppend, [piece]) = (&mut self.twin, change.op, &change.set[..])
            && (row.table, &table.identity_after(row)) == (table.id, &change.key)
            && row.set.iter_mut().any(|cell| cell.column == piece.column && cell.value.append(&piece.value))
        {
            return Ok(true);
        }
        self.insert_twin()?;
        let may_go_on = change.op == Op::Insert && table.schema.key.is_empty() && change.weight() >= LOB_PIECE_BYTES;
        if may_go_on && self.has_row(table, table.identity_after(change))? {
            self.close_lob()?;
            self.twin = Some((table.clone(), change.clone()));
        }
        Ok(self.twin.is_some())
    }

    pub(super) fn insert_twin(&mut self) -> Result<(), Fault> {
        let Some((table, row)) = self.twin.take() else { return Ok(()) };
        self.target.apply(&table, &row).map_err(|why| Fault::in_row(&table, &row, why))
    }

    pub(super) fn continues_open_lob(&self, change: &Change) -> bool {
        self.open.as_ref().is_some_and(|open| {
            let column = change.set.first().filter(|_| change.op.is_lob_patch()).map(|cell| cell.column);
            (open.table.id, Some(open.column), &open.key) == (change.table, column, &change.key)
        })
    }

    pub(super) fn patch(&mut self, table: &Rc<Table>, change: &Change) -> Result<(), RowError> {
        let [piece] = &change.set[..] else { return Err(malformed("a LOB patch doesn't name one column").into()) };
        let open = match &mut self.open {
            Some(open) => open,
            None if change.op == Op::LobAppend
                && self.target.append_lob(table, &change.key, piece)? == Support::Taken =>
            {
                return Ok(());
            }
            None => {
                let lob = Lob::new(self.target.read_lob(table, &change.key, piece.column)?)?;
                self.open.insert(OpenLob { table: table.clone(), key: change.key.clone(), column: piece.column, lob })
            }
        };
        Ok(open.lob.patch(change.op, &piece.value)?)
    }

    pub(super) fn close_lob(&mut self) -> Result<(), Fault> {
        let Some(OpenLob { table, key, column, lob }) = self.open.take() else { return Ok(()) };
        let update = Change { table: table.id, op: Op::Update, key, set: vec![Cell::new(column, lob.into_value()?)] };
        self.target.apply(&table, &update).map_err(|why| Fault::in_row(&table, &update, why))
    }
}
