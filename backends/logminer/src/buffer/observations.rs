//! Tracks what a transaction's rows reveal about how Oracle logged the transaction.

use redoferry_common::TableId;
use serde::{Deserialize, Serialize};

use crate::row::{RedoRow, operation};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Observations {
    /// An INTERNAL row has ended a LOB statement, so the reader delivers such rows. An export may omit them.
    pub has_internal_rows: bool,
    pub has_direct_savepoint: bool,
    /// The tables that the transaction may have inserted into by direct path.
    pub direct_tables: Vec<TableId>,
}

impl Observations {
    pub(super) fn note_insert(&mut self, row: &RedoRow, table: TableId) {
        let may_be_direct = self.has_direct_savepoint || row.operation == operation::DIRECT_INSERT;
        if may_be_direct && !self.direct_tables.contains(&table) {
            self.direct_tables.push(table);
        }
    }
}
