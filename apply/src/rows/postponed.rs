//! Changes that fail only because they come one at a time.
//!
//! Oracle checks constraints at the end of a statement, so `set id = id + 1` or a child before its parent is sound at
//! the source. Such a change waits here until the rest of its statement has made room, and no later change to its row
//! overtakes it.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use redoferry_common::{Change, Class, ErrorKind, Key, Op, TableId};

use super::RowWriter;
use crate::fault::Fault;
use crate::target::LogLine;
use crate::target::RowError;
use crate::target::Table;

/// About a million key updates.
const WEIGHT_MAX: usize = 256 << 20;
/// Keeps a hopeless transaction from costing the square of its size.
const ROUNDS_MAX: usize = 64;
/// The most rows that can trade unique values in one statement.
const TOGETHER_MAX: usize = 500;

type RowName = (TableId, Key);

struct Waiting {
    table: Rc<Table>,
    change: Change,
    refusal: RowError,
}

impl Waiting {
    /// Whether it may be trading a unique value with other rows.
    fn is_tied(&self) -> bool {
        self.change.op == Op::Update && self.refusal.kind() == ErrorKind::DuplicateKey
    }
}

#[derive(Default)]
pub(super) struct Postponed {
    /// In order of arrival.
    waiting: BTreeMap<usize, Waiting>,
    arrivals: usize,
    weight: usize,
    by_row: HashMap<RowName, usize>,
    /// The waiting updates that give a row another key, by that key.
    by_new_key: HashMap<RowName, usize>,
}

impl Postponed {
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    fn insert(&mut self, number: usize, waiting: Waiting) {
        let Waiting { table, change, .. } = &waiting;
        self.weight += change.weight();
        self.by_row.insert((table.id, table.key_before(change)), number);
        if change.moves_row(&table.schema) {
            self.by_new_key.insert((table.id, table.key_after(change)), number);
        }
        self.waiting.insert(number, waiting);
    }

    fn remove(&mut self, number: usize) -> Option<Waiting> {
        let waiting = self.waiting.remove(&number)?;
        let Waiting { table, change, .. } = &waiting;
        self.weight -= change.weight();
        self.by_row.remove(&(table.id, table.key_before(change)));
        if change.moves_row(&table.schema) {
            self.by_new_key.remove(&(table.id, table.key_after(change)));
        }
        Some(waiting)
    }

    /// Whether something that waits is of an earlier statement than `change`, and on its row or key. While a row waits
    /// for a key, a change that takes a row away from that key is to the one in the way.
    fn must_precede(&self, table: &Table, change: &Change) -> bool {
        let row = (table.id, table.key_before(change));
        self.by_row.contains_key(&row)
            || self.by_new_key.contains_key(&row) && !leaves_its_key(table, change)
            || change.moves_row(&table.schema) && self.by_new_key.contains_key(&(table.id, table.key_after(change)))
    }

    /// The waiting change whose row has the key that this one's is to get.
    fn in_the_way_of(&self, number: usize) -> Option<usize> {
        let Waiting { table, change, .. } = self.waiting.get(&number)?;
        self.by_row.get(&(table.id, table.key_after(change))).copied().filter(|other| *other != number)
    }

    /// Updates that only one statement can make: a ring of keys, or else all that are left in their table.
    fn knot_at(&self, first: usize) -> Vec<usize> {
        let others = std::iter::successors(self.in_the_way_of(first), |number| self.in_the_way_of(*number));
        let mut ring: Vec<_> = others.take(TOGETHER_MAX).collect();
        if let Some(end) = ring.iter().position(|number| *number == first) {
            ring.truncate(end + 1);
            return ring;
        }
        let table = self.waiting[&first].table.id;
        let updates = self.waiting.iter().filter(|(_, it)| it.table.id == table && it.change.op == Op::Update);
        updates.map(|(number, _)| *number).take(TOGETHER_MAX + 1).collect()
    }
}

fn leaves_its_key(table: &Table, change: &Change) -> bool {
    change.op == Op::Delete || change.moves_row(&table.schema)
}

fn may_pass(refusal: &RowError) -> bool {
    matches!(refusal.kind(), ErrorKind::DuplicateKey | ErrorKind::MissingParent | ErrorKind::HasChildren)
}

/// Adds to a constraint's refusal that it might have passed but for a limit.
fn past_limit(refusal: RowError, limit: &str) -> RowError {
    let RowError::Error(error) = refusal else { return refusal };
    let fix = "if the target's rows differ from the source's, correct them; else run `redoferry reload --to` this node at the origin";
    error.within(limit).replace_fix(fix).into()
}

impl RowWriter<'_> {
    pub(super) fn postpone(&mut self, table: &Rc<Table>, change: &Change, refusal: RowError) -> Result<(), Fault> {
        // No statement inserts a row and then removes the one in its way, unless it moves others too.
        let is_hopeless =
            change.op == Op::Insert && refusal.kind() == ErrorKind::DuplicateKey && self.postponed.is_empty();
        if !may_pass(&refusal) || is_hopeless {
            return Err(Fault::in_row(table, change, refusal));
        }
        if self.postponed.weight > WEIGHT_MAX {
            let limit = format!("no more than {} MiB can wait for the rest of their transaction", WEIGHT_MAX >> 20);
            return Err(Fault::in_row(table, change, past_limit(refusal, &limit)));
        }
        self.postponed.arrivals += 1;
        self.postponed
            .insert(self.postponed.arrivals, Waiting { table: table.clone(), change: change.clone(), refusal });
        Ok(())
    }

    /// Settles what this change depends on. Whatever waits for the rest of its own statement stays.
    pub(super) fn make_way_for(&mut self, table: &Table, change: &Change) -> Result<(), Fault> {
        if self.postponed.must_precede(table, change) {
            self.apply_what_can_be()?;
        }
        if self.postponed.must_precede(table, change) { self.settle() } else { Ok(()) }
    }

    /// Lets through the chain of updates that waited for the key which `change` has freed.
    pub(super) fn wake_behind(&mut self, table: &Table, change: &Change) -> Result<(), Fault> {
        if self.postponed.is_empty() || !leaves_its_key(table, change) {
            return Ok(());
        }
        let mut freed = Some((table.id, table.key_before(change)));
        while let Some(number) = freed.and_then(|key| self.postponed.by_new_key.get(&key).copied()) {
            freed = self.try_again(number)?.map(|done| (table.id, table.key_before(&done.change)));
        }
        Ok(())
    }

    /// Returns the change if it has gone through.
    fn try_again(&mut self, number: usize) -> Result<Option<Waiting>, Fault> {
        if self.postponed.in_the_way_of(number).is_some() {
            return Ok(None);
        }
        let Some(waiting) = self.postponed.remove(number) else { return Ok(None) };
        match self.attempt(&waiting.table, &waiting.change) {
            Ok(()) => return Ok(Some(waiting)),
            Err(refusal) if may_pass(&refusal) => self.postponed.insert(number, Waiting { refusal, ..waiting }),
            Err(refusal) => return Err(Fault::in_row(&waiting.table, &waiting.change, refusal)),
        }
        Ok(None)
    }

    /// Applies everything that waits, or fails with the first that can't be.
    pub(super) fn settle(&mut self) -> Result<(), Fault> {
        self.apply_what_can_be()?;
        if !self.postponed.is_empty() && self.evict_for_moves()? {
            self.apply_what_can_be()?;
        }
        let Some((number, first)) = self.postponed.waiting.first_key_value() else { return Ok(()) };
        let mut refusal = first.refusal.clone();
        if first.is_tied() && self.postponed.knot_at(*number).len() > TOGETHER_MAX {
            refusal = past_limit(
                refusal,
                &format!("over {TOGETHER_MAX} updates wait, which is more than can trade unique values"),
            );
        }
        Err(Fault::in_row(&first.table, &first.change, refusal))
    }

    /// Ends a repair during a mend. Two tables' repairs may each need a part of the other, so the rows that a
    /// constraint still refuses are left for a later one, and the rest stand.
    pub(crate) fn leave_refused_to_mend(&mut self) -> Result<(), Fault> {
        self.apply_what_can_be()?;
        let Some((_, first)) = self.postponed.waiting.first_key_value() else { return Ok(()) };
        let (table, fault) = (first.table.clone(), Fault::in_row(&first.table, &first.change, first.refusal.clone()));
        if self.leave_to_mend(&table) {
            self.tally.lines.push(LogLine::about_failure("FAILED", &fault.failure(self.time.entry, None)));
            self.postponed = Postponed::default();
        }
        Ok(())
    }

    fn apply_what_can_be(&mut self) -> Result<(), Fault> {
        for round in 0..ROUNDS_MAX {
            if self.postponed.is_empty() {
                break;
            }
            let mut numbers: Vec<_> = self.postponed.waiting.keys().copied().collect();
            // What stands in a change's way came after it, unless it came in no order at all.
            if round % 2 == 0 {
                numbers.reverse();
            }
            for number in &numbers {
                if let Some(done) = self.try_again(*number)? {
                    self.wake_behind(&done.table, &done.change)?;
                }
            }
            let is_stuck = self.postponed.waiting.len() == numbers.len() || round + 2 == ROUNDS_MAX;
            if is_stuck && !self.untie_knots()? {
                break;
            }
        }
        Ok(())
    }

    /// Says whether that applied anything.
    fn untie_knots(&mut self) -> Result<bool, Fault> {
        let (count, mut from) = (self.postponed.waiting.len(), 0);
        while let Some((&first, waiting)) = self.postponed.waiting.range(from..).find(|(_, it)| it.is_tied()) {
            from = first + 1;
            let (table, knot) = (waiting.table.clone(), self.postponed.knot_at(first));
            let updates: Vec<_> = knot.iter().map(|number| &self.postponed.waiting[number].change).collect();
            // The target may have no constraint to refuse a key that a row outside the knot keeps.
            let is_closed = |(number, update): (&usize, &&Change)| {
                !update.moves_row(&table.schema)
                    || self.postponed.in_the_way_of(*number).is_some_and(|it| knot.contains(&it))
            };
            if !(2..=TOGETHER_MAX).contains(&knot.len()) || !knot.iter().zip(&updates).all(is_closed) {
                continue;
            }
            match self.target.update_at_once(&table, &updates) {
                Ok(()) => knot.into_iter().for_each(|number| drop(self.postponed.remove(number))),
                Err(RowError::Error(error)) if error.class() != Class::Failed => return Err(error.into()),
                Err(RowError::Error(error)) if error.kind() != ErrorKind::DuplicateKey => {
                    return Err(Fault::in_row(&table, &waiting.change, error.into()));
                }
                Err(_) => return Err(Fault::in_row(&table, &waiting.change, waiting.refusal.clone())),
            }
        }
        Ok(self.postponed.waiting.len() < count)
    }

    /// Under `overwrite`, removes the rows that only the target has where others are to go. Says whether it did.
    fn evict_for_moves(&mut self) -> Result<bool, Fault> {
        let mut has_evicted = false;
        let moves = self.postponed.by_new_key.values().copied().filter(|_| self.overwrites());
        for number in moves.filter(|it| self.postponed.in_the_way_of(*it).is_none()).collect::<Vec<_>>() {
            let Waiting { table, change, refusal } = &self.postponed.waiting[&number];
            let (table, change, refusal) = (table.clone(), change.clone(), refusal.clone());
            let key = table.key_after(&change);
            let was_wanted = self.tables.coverage(table.id).is_some_and(|coverage| coverage.is_wanted(&key));
            self.tables.edit_coverage(table.id).stop_wanting(&key);
            let delete = table.deletion(table.key_cells(&key));
            match self.target.apply(&table, &delete) {
                Err(RowError::NoRow) if !was_wanted => continue,
                Ok(()) | Err(RowError::NoRow) => self.note_overwritten(&table, &change, refusal),
                Err(refusal) => return Err(Fault::in_row(&table, &delete, refusal)),
            }
            has_evicted = true;
        }
        Ok(has_evicted)
    }
}
