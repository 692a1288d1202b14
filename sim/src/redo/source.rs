//! A source database that logs what its caller does, and knows what it committed.

use std::collections::VecDeque;

use redoferry_common::Xid;

use super::answer::CommittedTable;
use super::change::{Change, Place};
use super::record::{Record, code};
use super::rows::{Rows, Transaction};
use super::table::{OWNER, Purpose, Table, TextRow};

const UNDO_SEGMENTS: usize = 10;
/// Transactions take the undo slots in turn. More slots are added only when all of these are in use.
const UNDO_SLOTS: usize = 340;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub commits: u64,
    pub rollbacks: u64,
    /// Committed inserts, updates and deletes.
    pub changes: u64,
    /// The length of the committed SQL_REDO.
    pub sql_bytes: u64,
    pub last_commit_scn: u64,
}

#[derive(Default)]
pub struct Source {
    pub tables: Vec<Table>,
    pub rows: Rows<TextRow>,
    /// The records that the caller has yet to take.
    pub redo: Vec<Record>,
    /// Each record takes the next SCN, but only the caller moves the clock.
    pub scn: u64,
    pub unix_millis: i64,
    pub totals: Totals,
    undo_slots: usize,
    /// The next XID of each free undo slot.
    free_xids: VecDeque<Xid>,
}

impl Source {
    /// Starts with empty tables, each defined as in `STOCK (ID NUMBER(10) KEY, PRICE NUMBER(10,2))`.
    pub fn new(definitions: &[impl AsRef<str>]) -> Self {
        let tables = definitions.iter().map(|definition| Table::parse(definition.as_ref())).collect();
        Self { tables, scn: 3_000_000, unix_millis: 1_772_323_200_000, ..Self::default() }
    }

    pub fn begin(&mut self) -> Transaction<TextRow> {
        let xid = self.free_xids.pop_front_if(|_| self.undo_slots >= UNDO_SLOTS).unwrap_or_else(|| {
            self.undo_slots += 1;
            let (segment, slot) = (1 + self.undo_slots % UNDO_SEGMENTS, self.undo_slots / UNDO_SEGMENTS);
            Xid { segment: segment as u16, slot: slot as u16, sequence: 1 }
        });
        self.log(xid, Record::new(code::START, 0, "set transaction read write"));
        Transaction { xid, start_scn: self.scn, ..Transaction::default() }
    }

    /// The row with any uncommitted change.
    pub fn row(&self, place: Place) -> Option<&TextRow> {
        self.rows.current.get(&place).map(|(_, row)| row)
    }

    /// Inserts or updates the row, or deletes it for `None`. Does nothing if the row is locked or would not change.
    pub fn put(&mut self, transaction: &mut Transaction<TextRow>, (table, id): Place, row: Option<TextRow>) {
        let (rowid, old) = self.rows.current.get(&(table, id)).cloned().unzip();
        let [before, after] = [old, row].map(|row| row.map(|row| (id, row)));
        let change = (before != after).then(|| Change { table, before, after, rowid: rowid.unwrap_or(self.scn) });
        if let Some(change) = change.and_then(|change| self.rows.change(transaction, change)) {
            self.log(transaction.xid, self.tables[table].record(&change, Purpose::Change));
        }
    }

    pub fn commit(&mut self, transaction: Transaction<TextRow>) {
        for change in self.end(transaction, Record::new(code::COMMIT, 0, "commit")) {
            self.totals.changes += 1;
            self.totals.sql_bytes += self.tables[change.table].record(&change, Purpose::Change).sql.len() as u64;
        }
        (self.totals.commits, self.totals.last_commit_scn) = (self.totals.commits + 1, self.scn);
    }

    /// Inserts or updates one row in a transaction of its own.
    pub fn commit_row(&mut self, place: Place, row: TextRow) {
        let mut transaction = self.begin();
        self.put(&mut transaction, place, Some(row));
        self.commit(transaction);
    }

    pub fn roll_back(&mut self, mut transaction: Transaction<TextRow>) {
        for undo in self.rows.roll_back(&mut transaction, 0) {
            self.log(transaction.xid, self.tables[undo.table].record(&undo, Purpose::Undo));
        }
        self.end(transaction, Record::new(code::ROLLBACK, 0, "rollback"));
        self.totals.rollbacks += 1;
    }

    /// What a faithful target holds once it has applied all the redo so far.
    pub fn committed_tables(&self) -> Vec<CommittedTable> {
        let committed = |(index, table): (usize, &Table)| CommittedTable {
            name: format!("{OWNER}.{}", table.name),
            columns: table.columns.iter().map(|[name, _]| name.clone()).collect(),
            rows: self.rows.committed(index).into_values().cloned().collect(),
        };
        self.tables.iter().enumerate().map(committed).collect()
    }

    fn end(&mut self, transaction: Transaction<TextRow>, record: Record) -> Vec<Change<TextRow>> {
        self.log(transaction.xid, record);
        self.free_xids.push_back(Xid { sequence: transaction.xid.sequence + 1, ..transaction.xid });
        self.rows.end(transaction)
    }

    fn log(&mut self, xid: Xid, record: Record) {
        self.scn += 1;
        self.redo.push(Record { scn: self.scn, unix_millis: self.unix_millis, xid, ..record });
    }
}
