//! Applies patches to a row's LOB. The LOB stays in memory while patches to it keep coming, so that it is written once.

use std::rc::Rc;

use redoferry_common::{Cell, Change, Op};

use super::lob::Lob;
use crate::apply_error::ApplyError;
use crate::target::{RowError, Support, Table, Target, malformed};

struct OpenLob {
    table: Rc<Table>,
    key: Vec<Cell>,
    column: u16,
    lob: Lob,
}

#[derive(Default)]
pub(super) struct LobPatcher {
    open: Option<OpenLob>,
}

impl LobPatcher {
    pub(super) fn is_continued_by(&self, change: &Change) -> bool {
        self.open.as_ref().is_some_and(|open| {
            let column = change.set.first().filter(|_| change.op.is_lob_patch()).map(|cell| cell.column);
            (open.table.id, Some(open.column), &open.key) == (change.table, column, &change.key)
        })
    }

    pub(super) fn patch(
        &mut self,
        target: &mut dyn Target,
        table: &Rc<Table>,
        change: &Change,
    ) -> Result<(), RowError> {
        let [piece] = &change.set[..] else { return Err(malformed("a LOB patch doesn't name one column").into()) };
        let open = match &mut self.open {
            Some(open) => open,
            None if change.op == Op::LobAppend && target.append_lob(table, &change.key, piece)? == Support::Taken => {
                return Ok(());
            }
            None => {
                let lob = Lob::new(target.read_lob(table, &change.key, piece.column)?)?;
                self.open.insert(OpenLob { table: table.clone(), key: change.key.clone(), column: piece.column, lob })
            }
        };
        Ok(open.lob.patch(change.op, &piece.value)?)
    }

    pub(super) fn flush(&mut self, target: &mut dyn Target) -> Result<(), ApplyError> {
        let Some(OpenLob { table, key, column, lob }) = self.open.take() else { return Ok(()) };
        let update = Change { table: table.id, op: Op::Update, key, set: vec![Cell::new(column, lob.into_value()?)] };
        target.apply(&table, &update).map_err(|error| ApplyError::in_row(&table, &update, error))
    }
}
