//! Changes that a constraint refused during a load or a resync, and that may succeed once other rows have come.
//!
//! Keeping them spares the link. Nothing depends on it: their rows stay suspect until digests prove them equal.

use std::collections::BTreeMap;

use redoferry_common::codec::frame;
use redoferry_common::{Cell, Change, Key, KeyRange, Op, TableId};
use serde::{Deserialize, Serialize};

use super::records::RecordMap;
use crate::target::Table;

/// The limit for one table, which is about 50,000 references. The resync sends further rows again.
const WEIGHT_MAX: usize = 8 << 20;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct DeferredChanges {
    #[serde(with = "frame::as_wire_bytes")]
    by_key: BTreeMap<Key, Change>,
    weight: usize,
}

pub(crate) struct Deferred {
    pub(super) by_table: RecordMap<TableId, DeferredChanges>,
    /// Whether rows have come since the changes were last tried.
    pub is_worth_trying: bool,
}

impl Deferred {
    pub(crate) fn add(&mut self, table: &Table, change: Change) {
        let weight = self.by_table.get(table.id).map_or(0, |it| it.weight) + change.weight();
        if table.schema.is_ranged() && weight <= WEIGHT_MAX && !change.moves_row(&table.schema) {
            let changes = self.by_table.edit(table.id);
            changes.weight = weight;
            changes.by_key.insert(table.key_before(&change), change);
        }
    }

    /// Drops what a newer change to the same row makes stale.
    pub(crate) fn follow(&mut self, table: &Table, newer: &Change) {
        let Some(changes) = self.by_table.get(table.id) else { return };
        let leaves_alone = |older: &Change| {
            let sets_others = newer.set.iter().all(|cell| Cell::find(&older.set, cell.column).is_none());
            older.op == Op::Update && newer.op != Op::Insert && !table.leaves_its_key(newer) && sets_others
        };
        let keys = [table.key_before(newer), table.key_after(newer)];
        let stale = keys.iter().filter(|key| changes.by_key.get(key).is_some_and(|older| !leaves_alone(older)));
        for key in Vec::from_iter(stale) {
            self.by_table.edit(table.id).by_key.remove(key);
        }
    }

    /// For keys that a chunk replaces, or that are proved equal.
    pub(crate) fn forget(&mut self, table: TableId, range: &KeyRange) {
        if self.by_table.get(table).is_some_and(|it| it.by_key.keys().any(|key| range.contains(key))) {
            let changes = &mut self.by_table.edit(table).by_key;
            changes.retain(|key, _| !range.contains(key));
            if changes.is_empty() {
                self.by_table.remove(table);
            }
        }
    }

    pub(crate) fn take_all(&mut self) -> Vec<Change> {
        let tables = Vec::from_iter(self.by_table.all().keys().copied());
        tables.into_iter().filter_map(|id| self.by_table.remove(id)).flat_map(|it| it.by_key.into_values()).collect()
    }
}
