//! The keys of the rows that the transaction being published has inserted.
//!
//! Under a deferred key, an older row may still have such a key. Only its address tells a change to it apart.

use std::hash::BuildHasher;

use foldhash::HashMap;
use redoferry_common::{Cell, Change, Op, TableId};

use crate::source::{RowId, TableView};

/// This many take about 8 MB. A duplicate among a transaction's later inserts holds the stream.
const ROWS_MAX: usize = 200_000;
/// A larger map is dropped after its transaction, since clearing it takes as long as it is large.
const KEPT_CAPACITY_MAX: usize = 256;

/// Each row's address, by the hash of its key.
#[derive(Default)]
pub(super) struct InsertedKeys(HashMap<u64, RowId>);

impl InsertedKeys {
    /// Follows a change, and marks it if it is to an older row with the key of an inserted one. See [`Change::key`].
    pub(super) fn follow(&mut self, view: &TableView, row: Option<RowId>, change: &mut Change) {
        let (key, is_insert) = (&view.schema.key, change.op == Op::Insert);
        let Some(row_id) = row.filter(|_| !key.is_empty() && (is_insert || !self.0.is_empty())) else { return };
        let place = self.place(view.table, key, if is_insert { &change.set } else { &change.key });
        if is_insert {
            self.0.extend((self.0.len() < ROWS_MAX).then_some((place, row_id)));
            return;
        }
        let Some(is_older) = self.0.get(&place).map(|inserted| *inserted != row_id) else { return };
        if change.op == Op::Delete || change.moves_row(&view.schema) {
            self.0.remove(&place);
        }
        if is_older && !change.op.is_lob_patch() {
            change.key.extend_from_within(..);
        }
    }

    fn place(&self, table: TableId, key: &[u16], cells: &[Cell]) -> u64 {
        let hasher = self.0.hasher();
        key.iter().fold(table.0.into(), |sum: u64, column| hasher.hash_one((sum, Cell::find(cells, *column))))
    }

    pub(super) fn end_transaction(&mut self) {
        self.0.clear();
        self.0.shrink_to(KEPT_CAPACITY_MAX);
    }
}
