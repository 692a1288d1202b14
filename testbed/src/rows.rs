//! The tables, which are `(ID, V)` unless DDL made them, as applications change them: in place, under row locks.

use std::collections::BTreeMap;

use fastrand::Rng;
use redoferry_common::Xid;

use crate::redo::code;

/// `T` has this object id, and the other fixed tables those after it.
pub const OBJECT_ID: u64 = 500;
/// No policy names `OTHER`.
pub const TABLES: [&str; 8] = ["T", "OTHER", "U", "W", KEYLESS, "DA", "DB", "DC"];
/// The later names are for tables that DDL makes.
pub const FIXED_TABLES: usize = 5;
pub(crate) const KEYLESS: &str = "L";
const IDS: u64 = 120;
/// Half of all changes go to these, so that transactions depend on each other.
const HOT_IDS: u64 = 8;

/// A table's place in [`TABLES`], and an id.
pub(crate) type Place = (usize, u64);

#[derive(Clone)]
pub struct RowChange {
    pub table: usize,
    pub before: Option<(u64, String)>,
    pub after: Option<(u64, String)>,
    pub(crate) rowid: u32,
}

impl RowChange {
    pub(crate) fn places(&self) -> impl Iterator<Item = Place> {
        self.before.iter().chain(&self.after).map(|(id, _)| (self.table, *id))
    }

    pub(crate) fn reversed(self) -> Self {
        Self { before: self.after, after: self.before, ..self }
    }

    pub(crate) fn rowid_text(&self) -> String {
        format!("AAASnc{:012}", self.rowid)
    }

    /// The operation's code, and its SQL_REDO.
    pub(crate) fn redo(&self) -> (u16, String) {
        let name = TABLES[self.table];
        let finding = |(id, text): &(u64, String)| match name {
            KEYLESS => format!("where ID = '{id}' and V = '{text}'"),
            _ => format!("where ID = '{id}'"),
        };
        match (&self.before, &self.after) {
            (Some(old), None) => (code::DELETE, format!("delete from {name} {}", finding(old))),
            (Some(old), Some((id, _))) if old.0 != *id => {
                (code::UPDATE, format!("update {name} set ID = '{id}' {}", finding(old)))
            }
            (Some(old), Some((_, text))) => (code::UPDATE, format!("update {name} set V = '{text}' {}", finding(old))),
            (None, Some((id, text))) => (code::INSERT, format!("insert into {name}(ID,V) values ('{id}','{text}')")),
            (None, None) => unreachable!("a change has a row"),
        }
    }
}

#[derive(Default)]
pub(crate) struct Rows {
    /// Each row's ROWID and text, with uncommitted changes.
    current: BTreeMap<Place, (u32, String)>,
    locks: BTreeMap<Place, Xid>,
    counter: u32,
}

impl Rows {
    /// Changes a row of this table, unless the one that it picks is locked. Every text is new.
    ///
    /// In a table that DDL made, the text is for one of its `columns`. Keys stay there, since a row that moves during a
    /// load is read as of its commit, which later DDL forbids.
    pub(crate) fn change(
        &mut self,
        table: usize,
        columns: Option<usize>,
        xid: Xid,
        rng: &mut Rng,
    ) -> Option<RowChange> {
        self.counter += 1;
        let [id, other_id] =
            [(); 2].map(|()| if rng.bool() { rng.u64(..HOT_IDS) * IDS / HOT_IDS } else { rng.u64(..IDS) });
        let column = columns.map(|count| rng.usize(1..=count).to_string()).unwrap_or_default();
        let text = format!("{column}v{}{}", self.counter, "补给".repeat(if rng.u8(..4) == 0 { 600 } else { 0 }));
        let (rowid, before) = match self.current.get(&(table, id)) {
            Some((rowid, old)) => (*rowid, Some((id, old.clone()))),
            None => (self.counter, None),
        };
        let after = match (&before, rng.u8(..6)) {
            (Some(_), 0) => None,
            (Some((_, old)), 1) if columns.is_none() && !self.current.contains_key(&(table, other_id)) => {
                Some((other_id, old.clone()))
            }
            _ => Some((id, text)),
        };
        let change = RowChange { table, before, after, rowid };
        if change.places().any(|place| self.locks.get(&place).is_some_and(|holder| *holder != xid)) {
            return None;
        }
        self.locks.extend(change.places().map(|place| (place, xid)));
        self.apply(&change);
        Some(change)
    }

    pub(crate) fn apply(&mut self, RowChange { table, before, after, rowid }: &RowChange) {
        before.iter().for_each(|(id, _)| drop(self.current.remove(&(*table, *id))));
        self.current.extend(after.clone().map(|(id, text)| ((*table, id), (*rowid, text))));
    }

    /// Takes every row out of a table, into another or into none.
    pub(crate) fn move_all(&mut self, table: usize, to: Option<usize>) -> Vec<RowChange> {
        let mut changes = Vec::new();
        for ((_, id), (rowid, text)) in self.current.range((table, 0)..(table + 1, 0)) {
            let (row, rowid) = (Some((*id, text.clone())), *rowid);
            changes.push(RowChange { table, before: row.clone(), after: None, rowid });
            changes.extend(to.map(|table| RowChange { table, before: None, after: row, rowid }));
        }
        changes.iter().for_each(|change| self.apply(change));
        changes
    }

    pub(crate) fn is_locked_by(&self, table: usize, xid: Xid) -> bool {
        self.locks.range((table, 0)..(table + 1, 0)).any(|(_, holder)| *holder == xid)
    }

    pub(crate) fn unlock(&mut self, xid: Xid) {
        self.locks.retain(|_, holder| *holder != xid);
    }
}
