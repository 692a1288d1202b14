//! The rows that have changed their key in the transaction being released.

use foldhash::HashMap;
use redoferry_common::{Cell, Change, Op, Result, RowHasher, TableId};

use super::fold::overlaid;
use super::view::View;
use crate::row::RowId;

/// About 600 MB.
const ROWS_MAX: usize = if cfg!(test) { 1000 } else { 10_000_000 };

/// The last row to have moved onto each key, by the key's hash.
#[derive(Default)]
pub(super) struct Moves(HashMap<(TableId, u64), RowId>);

impl Moves {
    /// Follows an update or delete, and gives the touch that must go before it, if any. See [`Change::set`].
    pub(super) fn follow(&mut self, view: &View, rowid: Option<RowId>, change: &Change) -> Result<Option<Change>> {
        let moves = change.moves_row(&view.schema);
        let Some(rowid) = rowid.filter(|_| moves || change.op == Op::Delete && !self.0.is_empty()) else {
            return Ok(None);
        };
        let place = |key: &[Cell]| (view.table, RowHasher::of(key.iter().map(|cell| &cell.value)));
        let left = place(&change.key);
        let was_last_there = self.0.get(&left) == Some(&rowid);
        if was_last_there {
            self.0.remove(&left);
        }
        if moves {
            self.0.insert(place(&view.key_of(&overlaid(&change.key, &change.set))), rowid);
        }
        if self.0.len() > ROWS_MAX {
            return Err(crate::doubt(&view.schema.name, format!("it changes the keys of more than {ROWS_MAX} rows")));
        }
        Ok(was_last_there.then(|| Change {
            table: view.table,
            op: Op::Update,
            key: change.key.clone(),
            set: Vec::new(),
        }))
    }
}
