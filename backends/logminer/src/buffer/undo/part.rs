//! Summarizes one part of a statement, for matching against an undo row.

use redoferry_common::Cell;

use crate::buffer::record::{Action, Record};

/// One part of a statement: its first row, its calls on one LOB, or its closing update.
pub(super) struct StatementPart {
    pub records: usize,
    pub is_calls: bool,
    pub before: Vec<Cell>,
    pub columns: Vec<u16>,
    pub emptied: Vec<u16>,
    /// The part has a trim, which only follows the overwriting of an existing LOB.
    pub has_trim: bool,
    pub has_rowid: bool,
    pub is_ended: bool,
}

impl StatementPart {
    pub(super) fn of(records: &[Record]) -> Self {
        let first = &records[0];
        let is_emptied = |cell: &&Cell| cell.value.content().is_some_and(<[u8]>::is_empty) && !first.is_lob_call();
        let cells = || records.iter().flat_map(|record| &record.set);
        let mut columns: Vec<_> = cells().map(|cell| cell.column).collect();
        columns.dedup();
        Self {
            records: records.len(),
            is_calls: first.is_lob_call(),
            before: first.before.clone(),
            columns,
            emptied: cells().filter(is_emptied).map(|cell| cell.column).collect(),
            has_trim: records.iter().any(|record| matches!(record.source_action(), Action::Trim { .. })),
            has_rowid: first.rowid.is_some(),
            is_ended: records.iter().any(|record| record.action == Action::End),
        }
    }
}
