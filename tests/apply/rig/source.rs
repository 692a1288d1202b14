//! A model of a source table with random changes.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use redoferry_common::{Cell, Change, ChunkPurpose, Entry, Op};

use super::entries::*;

/// A table `ID, NAME, BORN` that is written while it is loaded, and the stream that capture makes of that.
pub(crate) struct Source {
    pub rows: BTreeMap<i64, (String, i64)>,
    random: Rng,
    pub scn: u64,
}

impl Source {
    pub(crate) const COLUMNS: [&str; 3] = ["ID NUMBER(9)", "NAME VARCHAR2(20)", "BORN NUMBER(9)"];

    pub(crate) fn new(seed: u64) -> Self {
        Self { rows: BTreeMap::new(), random: Rng::with_seed(seed), scn: 1 }
    }

    fn whole(&self, id: i64) -> Vec<Cell> {
        vec![number(0, id), text(1, &self.rows[&id].0), number(2, self.rows[&id].1)]
    }

    pub(crate) fn image(&self, purpose: ChunkPurpose, (after, through): (Option<i64>, Option<i64>)) -> Entry {
        let ids = self.rows.keys().filter(|id| Some(**id) > after && through.is_none_or(|last| **id <= last));
        rows_of(purpose, self.scn, (after, through), ids.map(|id| change(Op::Insert, &[], &self.whole(*id))))
    }

    /// A few statements. While a table is partly loaded, each row that moved follows whole.
    pub(crate) fn commit(&mut self, is_loading: bool) -> Entry {
        let (mut changes, mut have_moved) = (Vec::new(), BTreeSet::new());
        self.scn += 1;
        for _ in 0..self.random.u8(1..5) {
            let (id, name) = (self.random.i64(0..40), format!("n{}", self.random.u16(..)));
            match (self.random.u8(..5), self.rows.contains_key(&id)) {
                (0, _) => self.move_rows(id, &mut changes, &mut have_moved),
                (_, false) => {
                    self.rows.insert(id, (name, self.scn as i64));
                    changes.push(change(Op::Insert, &[], &self.whole(id)));
                }
                (1, true) => {
                    self.rows.remove(&id);
                    changes.extend(have_moved.remove(&id).then(|| touch(id)).into_iter().chain([delete(id)]));
                }
                (_, true) => {
                    changes.push(update(id, &name));
                    self.rows.entry(id).and_modify(|row| row.0 = name);
                }
            }
        }
        let resent = have_moved.iter().filter(|_| is_loading);
        changes.extend(resent.map(|id| change(Op::Update, &[number(0, *id)], &self.whole(*id))));
        transaction(self.scn, changes)
    }

    /// `set id = id + n` or `set id = n - id` over some rows, in any order, if the keys end up unique.
    fn move_rows(&mut self, first: i64, changes: &mut Vec<Change>, have_moved: &mut BTreeSet<i64>) {
        let (last, step, mirrors) = (first + self.random.i64(0..12), self.random.i64(-3..4), self.random.bool());
        let ids = self.rows.range(first..=last).map(|(id, _)| *id);
        let mut moves: Vec<_> = ids.map(|id| (id, if mirrors { first + last - id } else { id + step })).collect();
        moves.retain(|(id, to)| id != to);
        if moves.iter().any(|(_, to)| self.rows.contains_key(to) && moves.iter().all(|(id, _)| id != to)) {
            return;
        }
        self.random.shuffle(&mut moves);
        for (place, (id, to)) in moves.iter().enumerate() {
            let is_newest_there = have_moved.remove(id) && moves[..place].iter().all(|(_, earlier)| earlier != id);
            changes.extend(is_newest_there.then(|| touch(*id)).into_iter().chain([moved(*id, *to)]));
        }
        let arrivals: Vec<_> = moves.iter().map(|(id, to)| (*to, self.rows.remove(id).unwrap())).collect();
        have_moved.extend(arrivals.iter().map(|(to, _)| *to));
        self.rows.extend(arrivals);
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.rows.iter().map(|(id, (name, born))| format!("{id} {name} {born}")).collect()
    }
}
