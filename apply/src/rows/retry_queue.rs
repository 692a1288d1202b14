//! Changes that fail only because they come one at a time.
//!
//! The source checks constraints at the end of a statement, so `set id = id + 1` or a child before its parent is sound
//! there. Such a change waits here until the rest of its statement has made room, and no later change to its row
//! overtakes it.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use redoferry_common::{Cell, Change, Class, ErrorKind, Key, Op, TableId};

use super::applier::RowApplier;
use super::tolerance::tolerate;
use crate::apply_error::{ApplyError, ApplyResult};
use crate::target::{RowError, Table};

/// About a million key updates.
const WEIGHT_MAX: usize = 256 << 20;
/// Keeps a transaction that can't succeed from taking quadratic time.
const ROUNDS_MAX: usize = 64;
/// The most rows that can swap unique values in one statement.
const CYCLE_ROWS_MAX: usize = 500;

type RowName = (TableId, Key);

struct Retry {
    table: Rc<Table>,
    change: Change,
    row_error: RowError,
}

impl Retry {
    /// Whether it may be swapping a unique value with other rows.
    fn may_be_in_cycle(&self) -> bool {
        self.change.op == Op::Update && self.row_error.kind() == ErrorKind::DuplicateKey
    }
}

#[derive(Default)]
pub(super) struct RetryQueue {
    /// In order of arrival.
    waiting: BTreeMap<usize, Retry>,
    arrivals: usize,
    weight: usize,
    by_row: HashMap<RowName, usize>,
    /// The waiting updates that give a row another key, by that key.
    by_new_key: HashMap<RowName, usize>,
}

impl RetryQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    fn insert(&mut self, number: usize, waiting: Retry) {
        let Retry { table, change, .. } = &waiting;
        self.weight += change.weight();
        self.by_row.insert((table.id, table.key_before(change)), number);
        if change.moves_row(&table.schema) {
            self.by_new_key.insert((table.id, table.key_after(change)), number);
        }
        self.waiting.insert(number, waiting);
    }

    fn remove(&mut self, number: usize) -> Option<Retry> {
        let waiting = self.waiting.remove(&number)?;
        let Retry { table, change, .. } = &waiting;
        self.weight -= change.weight();
        self.by_row.remove(&(table.id, table.key_before(change)));
        if change.moves_row(&table.schema) {
            self.by_new_key.remove(&(table.id, table.key_after(change)));
        }
        Some(waiting)
    }

    /// Whether a waiting change belongs to an earlier statement than `change`, and has the same row or key.
    ///
    /// While a row waits for a key, a change that takes a row away from that key is to the row in the way.
    fn blocks(&self, table: &Table, change: &Change) -> bool {
        let row = (table.id, table.key_before(change));
        self.by_row.contains_key(&row)
            || self.by_new_key.contains_key(&row) && !table.leaves_its_key(change)
            || change.moves_row(&table.schema) && self.by_new_key.contains_key(&(table.id, table.key_after(change)))
    }

    /// The waiting change whose row still has the key that this change's row is to get.
    fn blocker_of(&self, number: usize) -> Option<usize> {
        let Retry { table, change, .. } = self.waiting.get(&number)?;
        self.by_row.get(&(table.id, table.key_after(change))).copied().filter(|other| *other != number)
    }

    /// Updates that only one statement can make: a cycle of keys, or else all that are left in their table.
    fn cycle_at(&self, first: usize) -> Vec<usize> {
        let others = std::iter::successors(self.blocker_of(first), |number| self.blocker_of(*number));
        let mut chain: Vec<_> = others.take(CYCLE_ROWS_MAX).collect();
        if let Some(end) = chain.iter().position(|number| *number == first) {
            chain.truncate(end + 1);
            return chain;
        }
        let table = self.waiting[&first].table.id;
        let updates = self.waiting.iter().filter(|(_, it)| it.table.id == table && it.change.op == Op::Update);
        updates.map(|(number, _)| *number).take(CYCLE_ROWS_MAX + 1).collect()
    }

    pub(super) fn add(
        &mut self,
        applier: &mut RowApplier,
        table: &Rc<Table>,
        change: &Change,
        row_error: RowError,
    ) -> ApplyResult {
        // Under a deferred key a transaction may insert a row and then remove the one in its way. A chunk never does.
        let can_never_succeed = change.op == Op::Insert
            && row_error.kind() == ErrorKind::DuplicateKey
            && (self.is_empty() && applier.purpose.is_some() || self.has_insert_for(table, change));
        if !may_succeed_later(&row_error) || can_never_succeed {
            return tolerate(applier, table, change, row_error);
        }
        if self.weight > WEIGHT_MAX {
            let limit = format!("no more than {} MiB can wait for the rest of their transaction", WEIGHT_MAX >> 20);
            return tolerate(applier, table, change, past_limit(row_error, &limit));
        }
        self.arrivals += 1;
        self.insert(self.arrivals, Retry { table: table.clone(), change: change.clone(), row_error });
        Ok(())
    }

    fn waiting_insert(&self, table: &Table, change: &Change) -> Option<usize> {
        let number = *self.by_row.get(&(table.id, table.key_before(change)))?;
        let Retry { change, row_error, .. } = &self.waiting[&number];
        let is_duplicate = change.op == Op::Insert && row_error.kind() == ErrorKind::DuplicateKey;
        (is_duplicate && !table.schema.key.is_empty()).then_some(number)
    }

    /// Whether an insert waits because another row has the key that this change names.
    pub(super) fn has_insert_for(&self, table: &Table, change: &Change) -> bool {
        !self.is_empty() && self.waiting_insert(table, change).is_some()
    }

    /// Gives the waiting insert the values of an update that keeps its key. Returns whether the change was one.
    pub(super) fn amend_insert(&mut self, table: &Table, change: &Change) -> bool {
        let is_plain = change.op == Op::Update && !change.set.is_empty() && !change.moves_row(&table.schema);
        let Some(number) = self.waiting_insert(table, change).filter(|_| is_plain) else { return false };
        let Some(mut waiting) = self.remove(number) else { return false };
        waiting.change.set.retain(|cell| Cell::find(&change.set, cell.column).is_none());
        waiting.change.set.extend(change.set.iter().cloned());
        self.insert(number, waiting);
        true
    }

    /// Applies a change to the row that is in the way of a waiting insert.
    pub(super) fn apply_to_older_row(
        &mut self,
        applier: &mut RowApplier,
        table: &Rc<Table>,
        change: &Change,
    ) -> ApplyResult {
        let Some(number) = self.waiting_insert(table, change) else { return Ok(()) };
        // The new row takes the old one's place in one step, since child rows may refer to the key.
        let replaced = (change.op == Op::Delete).then(|| self.remove(number)).flatten();
        let change = replaced.map_or(change.clone(), |insert| table.replacement(&insert.change));
        applier.apply(table, &change).or_else(|error| tolerate(applier, table, &change, error))?;
        if change.moves_row(&table.schema) { self.try_again(applier, number).map(drop) } else { Ok(()) }
    }

    /// Applies the waiting changes that must come before this one. The others go on waiting for their statement's end.
    pub(super) fn apply_blockers(&mut self, applier: &mut RowApplier, table: &Table, change: &Change) -> ApplyResult {
        if self.blocks(table, change) {
            self.retry_all(applier)?;
        }
        if self.blocks(table, change) { self.drain(applier) } else { Ok(()) }
    }

    /// Lets through the chain of updates that waited for the key which `change` has freed.
    pub(super) fn retry_unblocked(&mut self, applier: &mut RowApplier, table: &Table, change: &Change) -> ApplyResult {
        if self.is_empty() || !table.leaves_its_key(change) {
            return Ok(());
        }
        let mut freed = Some((table.id, table.key_before(change)));
        while let Some(number) = freed.and_then(|key| self.by_new_key.get(&key).copied()) {
            freed = self.try_again(applier, number)?.map(|done| (table.id, table.key_before(&done.change)));
        }
        Ok(())
    }

    /// Returns the change if it has gone through.
    fn try_again(&mut self, applier: &mut RowApplier, number: usize) -> ApplyResult<Option<Retry>> {
        if self.blocker_of(number).is_some() {
            return Ok(None);
        }
        let Some(waiting) = self.remove(number) else { return Ok(None) };
        match applier.apply(&waiting.table, &waiting.change) {
            Ok(()) => return Ok(Some(waiting)),
            Err(row_error) if may_succeed_later(&row_error) => self.insert(number, Retry { row_error, ..waiting }),
            Err(row_error) => tolerate(applier, &waiting.table, &waiting.change, row_error)?,
        }
        Ok(None)
    }

    /// Applies everything that waits. The first change that can be neither applied nor tolerated is the error.
    pub(super) fn drain(&mut self, applier: &mut RowApplier) -> ApplyResult {
        self.retry_all(applier)?;
        if self.evict_for_moves(applier)? > 0 {
            self.retry_all(applier)?;
        }
        let Some((number, first)) = self.waiting.first_key_value() else { return Ok(()) };
        let is_past_limit = first.may_be_in_cycle() && self.cycle_at(*number).len() > CYCLE_ROWS_MAX;
        for Retry { table, change, mut row_error } in std::mem::take(self).waiting.into_values() {
            if is_past_limit {
                let limit = format!("over {CYCLE_ROWS_MAX} updates wait, which is more than can swap unique values");
                row_error = past_limit(row_error, &limit);
            }
            tolerate(applier, &table, &change, row_error)?;
        }
        Ok(())
    }

    fn retry_all(&mut self, applier: &mut RowApplier) -> ApplyResult {
        for round in 0..ROUNDS_MAX {
            if self.is_empty() {
                break;
            }
            let mut numbers: Vec<_> = self.waiting.keys().copied().collect();
            // A change is usually blocked by a later one, so every other round goes backwards.
            if round % 2 == 0 {
                numbers.reverse();
            }
            for number in &numbers {
                if let Some(done) = self.try_again(applier, *number)? {
                    self.retry_unblocked(applier, &done.table, &done.change)?;
                }
            }
            let is_stuck = self.waiting.len() == numbers.len() || round + 2 == ROUNDS_MAX;
            if is_stuck && self.break_update_cycles(applier)? == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Applies each cycle of updates as one statement, and returns the number of updates applied.
    fn break_update_cycles(&mut self, applier: &mut RowApplier) -> ApplyResult<usize> {
        let (count, mut from) = (self.waiting.len(), 0);
        while let Some((&first, waiting)) = self.waiting.range(from..).find(|(_, it)| it.may_be_in_cycle()) {
            from = first + 1;
            let (table, cycle) = (waiting.table.clone(), self.cycle_at(first));
            let updates: Vec<_> = cycle.iter().map(|number| &self.waiting[number].change).collect();
            // The target may have no constraint to refuse a key that a row outside the cycle keeps.
            let is_closed = |(number, update): (&usize, &&Change)| {
                !update.moves_row(&table.schema) || self.blocker_of(*number).is_some_and(|it| cycle.contains(&it))
            };
            if !(2..=CYCLE_ROWS_MAX).contains(&cycle.len()) || !cycle.iter().zip(&updates).all(is_closed) {
                continue;
            }
            match applier.target.update_at_once(&table, &updates) {
                Ok(()) => cycle.into_iter().for_each(|number| drop(self.remove(number))),
                Err(RowError::Error(error)) if error.class() != Class::Failed => return Err(error.into()),
                Err(RowError::Error(error)) if error.kind() != ErrorKind::DuplicateKey => {
                    return Err(ApplyError::in_row(&table, &waiting.change, error.into()));
                }
                // The statement may have moved some rows, so apply goes on only where digests will judge the outcome.
                Err(_) => {
                    for Retry { table, change, row_error } in cycle.into_iter().filter_map(|number| self.remove(number))
                    {
                        tolerate(applier, &table, &change, row_error)?;
                    }
                }
            }
        }
        Ok(count - self.waiting.len())
    }

    /// Under `overwrite`, removes the rows that only the target has where others are to go. Returns their number.
    fn evict_for_moves(&self, applier: &mut RowApplier) -> ApplyResult<usize> {
        let mut evicted = 0;
        for number in self.by_new_key.values().copied().filter(|it| self.blocker_of(*it).is_none()) {
            let Retry { table, change, row_error } = &self.waiting[&number];
            if !applier.overwrites(table) {
                continue;
            }
            let key = table.key_after(change);
            let was_wanted = applier.tables.is_wanted(table.id, &key);
            applier.tables.watermarks.edit(table.id).stop_wanting(&key);
            let delete = table.deletion(table.key_cells(&key));
            match applier.target.apply(table, &delete) {
                Err(RowError::NoRow) if !was_wanted => continue,
                Ok(()) | Err(RowError::NoRow) => applier.note_overwritten(table, change, row_error.clone()),
                Err(row_error) if may_succeed_later(&row_error) => continue,
                Err(row_error) => return Err(ApplyError::in_row(table, &delete, row_error)),
            }
            evicted += 1;
        }
        Ok(evicted)
    }
}

fn may_succeed_later(row_error: &RowError) -> bool {
    matches!(row_error.kind(), ErrorKind::DuplicateKey | ErrorKind::MissingParent | ErrorKind::HasChildren)
}

/// Adds to a constraint's error that the change might have succeeded but for a limit.
fn past_limit(row_error: RowError, limit: &str) -> RowError {
    let RowError::Error(error) = row_error else { return row_error };
    error.within(limit).replace_fix("if the target's rows differ from the source's, correct them").into()
}
