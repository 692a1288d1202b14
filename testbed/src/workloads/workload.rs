//! Writes a workload as two exports: `load` inserts the rows that exist beforehand, and `run` has the transactions.

use std::ops::RangeInclusive;
use std::path::Path;

use fastrand::Rng;
use redoferry_sim::{Change, Export, Place, Source, TextRow, Transaction, date_text, text_row};

const ROWS_PER_LOAD_TRANSACTION: usize = 1000;

pub(super) enum Edit {
    Add(f64),
    Set(String),
}

pub struct Workload {
    /// Knows the rows that both exports leave.
    pub source: Source,
    /// For each transaction of `load`, and each that commits in `run`: the table and the SQL_REDO of its changes.
    pub loaded: Vec<Vec<(usize, String)>>,
    pub committed: Vec<Vec<(usize, String)>>,
    pub(super) rng: Rng,
    transaction: Transaction<TextRow>,
    existing: Vec<(Place, TextRow)>,
}

impl Workload {
    /// Runs `work` in `count` transactions, `gap_millis` apart on average. One in a hundred rolls back.
    pub(super) fn write(folder: &Path, tables: &[String], count: usize, gap_millis: f64, work: fn(&mut Self)) -> Self {
        let (source, (loaded, committed, open, existing)) = (Source::new(tables), Default::default());
        let mut this = Self { source, loaded, committed, rng: Rng::with_seed(1), transaction: open, existing };
        let run = Export::create(&folder.join("run"), &this.source).unwrap();
        for _ in 0..count {
            // Arrivals are random, and work on other tables uses up SCNs.
            this.source.unix_millis += 1 - (gap_millis * (1.0 - this.rng.f64()).ln()) as i64;
            this.source.scn += this.rng.u64(..10);
            this.transaction = this.source.begin();
            work(&mut this);
            if this.rng.u8(..100) == 0 {
                this.source.roll_back(std::mem::take(&mut this.transaction));
            } else {
                this.committed.push(statements(&this.source));
                this.source.commit(std::mem::take(&mut this.transaction));
            }
            run.append(&mut this.source).unwrap();
        }
        let mut earlier = Source::new(tables);
        earlier.scn /= 3;
        let load = Export::create(&folder.join("load"), &earlier).unwrap();
        for rows in this.existing.chunks(ROWS_PER_LOAD_TRANSACTION) {
            let mut transaction = earlier.begin();
            rows.iter().for_each(|(place, row)| earlier.put(&mut transaction, *place, Some(row.clone())));
            this.loaded.push(statements(&earlier));
            earlier.commit(transaction);
            load.append(&mut earlier).unwrap();
        }
        this
    }

    /// Makes up a row that existed beforehand, unless the row is known. Rows that nothing touches are never made.
    pub(super) fn assume(&mut self, table: &str, key: &[u64], values: impl FnOnce(&mut Self) -> TextRow) {
        let (place @ (table, id), rowid) = (self.place(table, key), self.existing.len() as u64);
        if self.source.row(place).is_none() {
            let row = with_key(key, values(self));
            self.source.rows.apply(&Change { table, before: None, after: Some((id, row.clone())), rowid });
            self.existing.push((place, row));
        }
    }

    pub(super) fn insert(&mut self, table: &str, key: &[u64], values: &[&dyn ToString]) {
        self.put(table, key, Some(with_key(key, text_row(values))));
    }

    pub(super) fn update(&mut self, table: &str, key: &[u64], edits: &[(&str, Edit)]) {
        let mut row = self.source.row(self.place(table, key)).unwrap().clone();
        for (column, edit) in edits {
            row[self.index_of(table, column)] = Some(match edit {
                // No column has more than six decimals. Adding zero takes the sign off a negative zero.
                Edit::Add(more) => (((self.number(table, key, column) + more) * 1e6).round() / 1e6 + 0.0).to_string(),
                Edit::Set(text) => text.clone(),
            });
        }
        self.put(table, key, Some(row));
    }

    pub(super) fn put(&mut self, table: &str, key: &[u64], row: Option<TextRow>) {
        let place = self.place(table, key);
        self.source.put(&mut self.transaction, place, row);
    }

    pub(super) fn text(&self, table: &str, key: &[u64], column: &str) -> String {
        self.source.row(self.place(table, key)).unwrap()[self.index_of(table, column)].clone().unwrap()
    }

    pub(super) fn number(&self, table: &str, key: &[u64], column: &str) -> f64 {
        self.text(table, key, column).parse().unwrap()
    }

    /// The lowest third part among the keys that begin with these two parts.
    pub(super) fn first_under(&self, table: &str, [first, second]: [u64; 2]) -> Option<u64> {
        let [from, to] = [second, second + 1].map(|second| self.place(table, &[first, second, 0]));
        self.source.rows.current.range(from..to).next().map(|((_, id), _)| id - from.1)
    }

    /// The time as a DATE.
    pub(super) fn now(&self) -> String {
        date_text(self.source.unix_millis / 1000 * 1000)
    }

    pub(super) fn random_text(&mut self, length: RangeInclusive<usize>) -> String {
        (0..self.rng.usize(length)).map(|_| self.rng.alphanumeric()).collect()
    }

    /// A row without a key is given the SCN as its id.
    fn place(&self, table: &str, key: &[u64]) -> Place {
        let index = self.source.tables.iter().position(|it| it.name == table).unwrap();
        (index, key.iter().copied().reduce(|id, part| id * 1_000_000 + part).unwrap_or(self.source.scn))
    }

    fn index_of(&self, table: &str, column: &str) -> usize {
        self.source.tables[self.place(table, &[]).0].columns.iter().position(|[name, _]| name == column).unwrap()
    }
}

/// The changes of the open transaction, whose records follow its START.
fn statements(source: &Source) -> Vec<(usize, String)> {
    source.redo[1..].iter().map(|record| (record.object_id as usize - 1, record.sql.clone())).collect()
}

fn with_key(key: &[u64], values: TextRow) -> TextRow {
    key.iter().map(|part| Some(part.to_string())).chain(values).collect()
}
