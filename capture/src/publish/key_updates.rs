//! The rows that have changed their key in the transaction being published.

use foldhash::HashMap;
use redoferry_common::{Cell, Change, Error, Op, Result, RowHasher, TableId};

use crate::source::{RowId, TableView, overlaid};

/// This many take about 600 MB.
const ROWS_MAX: usize = if cfg!(test) { 1000 } else { 10_000_000 };

/// The last row to have moved onto each key, by the key's hash.
#[derive(Default)]
pub(super) struct KeyUpdates(HashMap<(TableId, u64), RowId>);

impl KeyUpdates {
    /// Follows an update or delete, and gives the touch that must go before it, if any. See [`Change::set`].
    pub(super) fn follow(&mut self, view: &TableView, row: Option<RowId>, change: &Change) -> Result<Option<Change>> {
        let moves = change.moves_row(&view.schema);
        let Some(row_id) = row.filter(|_| moves || change.op == Op::Delete && !self.0.is_empty()) else {
            return Ok(None);
        };
        let place = |key: &[Cell]| (view.table, RowHasher::of(key.iter().map(|cell| &cell.value)));
        let left = place(&change.key);
        let was_last_there = self.0.get(&left) == Some(&row_id);
        if was_last_there {
            self.0.remove(&left);
        }
        if moves && self.0.len() >= ROWS_MAX {
            return Err(Error::needs_resync(format!("one transaction changes the keys of more than {ROWS_MAX} rows")));
        }
        if moves {
            self.0.insert(place(&view.key_of(&overlaid(&change.key, &change.set))), row_id);
        }
        let touch = || Change { table: view.table, op: Op::Update, key: change.key.clone(), set: Vec::new() };
        Ok(was_last_there.then(touch))
    }
}
