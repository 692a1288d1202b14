//! What a transaction's rows have shown of how Oracle wrote it.

use redoferry_common::TableId;
use serde::{Deserialize, Serialize};

use super::intake::unreadable;
use super::{Intake, Serial};
use crate::row::{RedoRow, code, operation};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Marks {
    /// An INTERNAL row has ended a statement on LOBs, so the source gives such rows. An export may leave them out.
    pub shows_statement_ends: bool,
    has_direct_savepoint: bool,
    /// The tables that it may have inserted into by direct path.
    direct_tables: Vec<TableId>,
}

impl Marks {
    pub(super) fn note_insert(&mut self, row: &RedoRow, table: TableId) {
        let may_be_direct = self.has_direct_savepoint || row.operation == operation::DIRECT_INSERT;
        if may_be_direct && !self.direct_tables.contains(&table) {
            self.direct_tables.push(table);
        }
    }
}

impl Intake<'_> {
    pub(super) fn note_direct_savepoint(&mut self, serial: Serial) {
        self.journal.edit(serial).marks.has_direct_savepoint = true;
    }

    /// A direct-path insert is rolled back with no undo rows, so nothing says which of its rows are gone.
    pub(super) fn doubt_direct_inserts(&mut self, row: &RedoRow, serial: Serial) {
        let transaction = self.journal.edit(serial);
        for table in std::mem::take(&mut transaction.marks.direct_tables) {
            let cause = "a direct-path insert was rolled back to a savepoint, and redo doesn't say how far";
            transaction.lobs.end_statement();
            transaction.push(unreadable(table, row.scn, None, None, cause.to_owned()));
        }
    }

    /// A row of an unknown kind that names no table may undo any change of its transaction.
    pub(super) fn doubt_changes(&mut self, row: &RedoRow, serial: Serial) {
        if !row.table.is_empty() || row.object_id != 0 || code::KNOWN.contains(&row.code) {
            return;
        }
        let changed = &self.journal.transactions[&serial].tables;
        let tables: Vec<_> = self.tables.captured().map(|table| table.id).filter(|id| changed.contains(id)).collect();
        let transaction = self.journal.edit(serial);
        for table in tables {
            let cause = format!("its transaction has a row with the unknown operation code {}", row.code);
            transaction.lobs.end_statement();
            transaction.push(unreadable(table, row.scn, None, None, cause));
        }
    }
}
