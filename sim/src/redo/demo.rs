//! The demo's workload: four sessions that change three tables at random, and sometimes roll back.

use std::path::Path;

use fastrand::Rng;
use redoferry_common::Result;

use super::answer::CommittedTable;
use super::export::Export;
use super::rows::Transaction;
use super::source::{Source, Totals};
use super::table::{TextRow, date_text, text_row};

const SESSIONS: usize = 4;
const TABLES: [&str; 3] = [
    "STOCK (ID NUMBER(10) KEY, ITEM VARCHAR2(20), QUANTITY NUMBER(10), PRICE NUMBER(10,2))",
    "SHIPMENT (ID NUMBER(10) KEY, PORT VARCHAR2(20), STATE VARCHAR2(20), CRATES NUMBER(10), DUE DATE)",
    "MESSAGE (ID NUMBER(10) KEY, SENT DATE, BODY VARCHAR2(200))",
];
const ITEMS: &[&str] = &["diesel", "rations", "water", "filter", "battery", "rope", "bandage", "paint"];
const PORTS: &[&str] = &["Bergen", "Tromsø", "Reykjavík", "St John's", "青岛", "Nuuk"];
const STATES: &[&str] = &["ordered", "packed", "at sea", "landed"];
const WORDS: &[&str] = &["arrived", "request", "fuel", "north", "delay", "all", "clear", "o'clock", "补给", "hold"];

pub struct SimulatedSource {
    rng: Rng,
    source: Source,
    export: Export,
    last_ids: [u64; TABLES.len()],
    sessions: [Option<Transaction<TextRow>>; SESSIONS],
}

impl SimulatedSource {
    /// Starts an export of empty tables in `folder`. The seed alone decides the redo.
    pub fn create(folder: &Path, seed: u64) -> Result<Self> {
        let (source, (last_ids, sessions)) = (Source::new(&TABLES), Default::default());
        Ok(Self { rng: Rng::with_seed(seed), export: Export::create(folder, &source)?, source, last_ids, sessions })
    }

    /// Lets the sessions take `steps` turns at random, and appends their redo. Some transactions are left open.
    pub fn advance(&mut self, steps: u32) -> Result<()> {
        for _ in 0..steps {
            self.source.unix_millis += 10;
            let session = self.rng.usize(..SESSIONS);
            let mut transaction = self.sessions[session].take().unwrap_or_else(|| self.source.begin());
            if transaction.changes.len() < self.rng.usize(1..=12) {
                self.change_a_row(&mut transaction);
                self.sessions[session] = Some(transaction);
            } else if self.rng.u8(..10) == 0 {
                self.source.roll_back(transaction);
            } else {
                self.source.commit(transaction);
            }
        }
        self.export.append(&mut self.source)
    }

    /// Commits whatever is open.
    pub fn end_open_transactions(&mut self) -> Result<()> {
        self.sessions.iter_mut().filter_map(Option::take).for_each(|transaction| self.source.commit(transaction));
        self.export.append(&mut self.source)
    }

    pub fn totals(&self) -> Totals {
        self.source.totals
    }

    pub fn committed_tables(&self) -> Vec<CommittedTable> {
        self.source.committed_tables()
    }

    fn change_a_row(&mut self, transaction: &mut Transaction<TextRow>) {
        let table = self.rng.usize(..TABLES.len());
        let (id, new_id) = (self.rng.u64(..=self.last_ids[table]), self.last_ids[table] + 1);
        let mut drawn = self.random_row(table, new_id);
        let (id, row) = match (self.source.row((table, id)).cloned(), self.rng.u8(..10)) {
            (Some(_), 0) => (id, None),
            (Some(mut row), 1..=7) => {
                let column = self.rng.usize(1..row.len());
                row[column] = drawn[column].take();
                (id, Some(row))
            }
            _ => (new_id, Some(drawn)),
        };
        self.last_ids[table] = self.last_ids[table].max(id);
        self.source.put(transaction, (table, id), row);
    }

    fn random_row(&mut self, table: usize, id: u64) -> TextRow {
        let (quantity, whole_price, length) = (self.rng.u32(..500), self.rng.u32(..200), self.rng.usize(..8));
        let mut pick = |words: &[&'static str]| words[self.rng.usize(..words.len())];
        let now = date_text(self.source.unix_millis / 1000 * 1000);
        match table {
            0 => {
                text_row(&[&id, &pick(ITEMS), &quantity, &format!("{whole_price}{}", pick(&["", ".25", ".5", ".99"]))])
            }
            1 => text_row(&[&id, &pick(PORTS), &pick(STATES), &quantity, &now]),
            _ => text_row(&[&id, &now, &Vec::from_iter((0..length).map(|_| pick(WORDS))).join(" ")]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redo(seed: u64) -> (String, Totals) {
        let folder = tempfile::tempdir().unwrap();
        let mut source = SimulatedSource::create(folder.path(), seed).unwrap();
        source.advance(1000).unwrap();
        source.end_open_transactions().unwrap();
        (std::fs::read_to_string(folder.path().join("0001.jsonl")).unwrap(), source.totals())
    }

    #[test]
    fn the_seed_alone_decides_the_redo() {
        assert!(redo(1) == redo(1) && redo(1) != redo(2));
    }

    #[test]
    fn transactions_interleave_and_all_end() {
        let (text, totals) = redo(1);
        let (mut open, mut most_open) = (std::collections::HashSet::new(), 0);
        for line in text.lines() {
            let row: serde_json::Value = serde_json::from_str(line).unwrap();
            let xid = row["XID"].to_string();
            match row["OPERATION"].as_str().unwrap() {
                "START" => assert!(open.insert(xid)),
                "COMMIT" | "ROLLBACK" => assert!(open.remove(&xid)),
                _ => assert!(open.contains(&xid)),
            }
            most_open = most_open.max(open.len());
        }
        assert_eq!((open.len(), most_open), (0, SESSIONS));
        assert!(totals.commits > totals.rollbacks && totals.rollbacks > 0);
    }
}
