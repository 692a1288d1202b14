//! Rows as transactions change them: in place, and under row locks.

use std::collections::BTreeMap;

use redoferry_common::Xid;

use super::change::{Change, Place};

#[derive(Default)]
pub struct Transaction<V> {
    pub xid: Xid,
    pub start_scn: u64,
    /// The changes that no rollback has cancelled.
    pub changes: Vec<Change<V>>,
    /// A rollback to a savepoint releases none of these.
    pub locks: Vec<Place>,
}

#[derive(Default)]
pub struct Rows<V> {
    /// Each row's ROWID and values, with uncommitted changes.
    pub current: BTreeMap<Place, (u64, V)>,
    /// Each lock's holder, and the row as it was last committed.
    locks: BTreeMap<Place, (Xid, Option<V>)>,
}

impl<V: Clone> Rows<V> {
    /// Makes the change and returns it, or returns `None` if another transaction has locked the row.
    pub fn change(&mut self, transaction: &mut Transaction<V>, change: Change<V>) -> Option<Change<V>> {
        if change.places().any(|place| self.locks.get(&place).is_some_and(|(holder, _)| *holder != transaction.xid)) {
            return None;
        }
        for place in change.places() {
            self.locks
                .entry(place)
                .or_insert_with(|| (transaction.xid, self.current.get(&place).map(|it| it.1.clone())));
            transaction.locks.push(place);
        }
        self.apply(&change);
        transaction.changes.push(change.clone());
        Some(change)
    }

    /// Changes a row outside any transaction.
    pub fn apply(&mut self, Change { table, before, after, rowid }: &Change<V>) {
        before.iter().for_each(|(id, _)| drop(self.current.remove(&(*table, *id))));
        self.current.extend(after.clone().map(|(id, values)| ((*table, id), (*rowid, values))));
    }

    /// Cancels all but the first `kept` changes. Returns the undo for each, newest first, as Oracle logs them.
    pub fn roll_back(&mut self, transaction: &mut Transaction<V>, kept: usize) -> Vec<Change<V>> {
        let cancelled = transaction.changes.drain(kept..).rev();
        cancelled.map(|it| Change { before: it.after, after: it.before, ..it }).inspect(|it| self.apply(it)).collect()
    }

    /// Releases the transaction's locks, and returns the changes that stay.
    pub fn end(&mut self, transaction: Transaction<V>) -> Vec<Change<V>> {
        transaction.locks.iter().for_each(|place| drop(self.locks.remove(place)));
        transaction.changes
    }

    /// The table as a new query would see it, by id.
    pub fn committed(&self, table: usize) -> BTreeMap<u64, &V> {
        let range = (table, 0)..(table + 1, 0);
        let unlocked = self.current.range(range.clone()).filter(|(place, _)| !self.locks.contains_key(place));
        let locked = self.locks.range(range).filter_map(|((_, id), (_, values))| Some((*id, values.as_ref()?)));
        unlocked.map(|((_, id), (_, values))| (*id, values)).chain(locked).collect()
    }
}
