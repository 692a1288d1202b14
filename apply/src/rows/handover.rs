//! A row that its owner gives to another node, by changing a column of the `rows` filter.

use std::rc::Rc;

use redoferry_common::{Change, Error, admits};

use super::RowWriter;
use crate::fault::Fault;
use crate::target::Table;

impl RowWriter<'_> {
    /// The row stays if this node is its new owner, or gets the new owner's rows. Anywhere else it goes.
    pub(super) fn hand_over(&mut self, table: &Rc<Table>, update: &Change) -> Result<(), Fault> {
        let stays = table.owners.iter().any(|owner| admits(owner, &update.set));
        let is_covered = self.covers(table, update, &table.key_before(update))?;
        // It may be the only copy, so it is taken even where the target has never had the row.
        let is_lacking =
            is_covered && stays && table.whole_row(update).is_some() && !self.has_row(table, update.key.clone())?;
        match (is_covered && !is_lacking, stays) {
            (true, true) => self.put(table, update),
            (true, false) => self.put(table, &table.deletion(update.key.clone())),
            // A load was to bring the row, and won't now that it has left the filter.
            (false, true) => {
                let fault = |refusal| Fault::in_row(table, update, refusal);
                let lacking = Error::failed("this row changes its owner, and its LOBs have not reached the target")
                    .fix("copy the row from the origin, then pass this over with `redoferry errors skip`");
                let insert = table.whole_row(update).ok_or_else(|| fault(lacking.into()))?;
                self.target.apply(table, &insert).map_err(fault)
            }
            (false, false) => Ok(()),
        }
    }
}
