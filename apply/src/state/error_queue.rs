//! Transactions that are parked until they can be applied, or skipped for good. The target keeps both kinds whole.

use std::collections::BTreeMap;

use foldhash::HashMap;
use redoferry_common::{
    Cell, Change, Entry, Error, Failure, Op, Result, RowHasher, TableId, Value, codec, unix_seconds,
};
use serde::{Deserialize, Serialize};

use super::records::{self, RecordMap};
use super::tables::Tables;
use crate::apply_error::{ApplyError, ApplyResult};
use crate::target::{RecordKind, Table, Target};

const PARKED_MAX: usize = 10_000;
const PARKED_ROWS_MAX: usize = 1_000_000;

/// Turns the next step for a held transaction into the next step for a parked one.
pub(crate) fn parked_fix(fix: &str) -> String {
    let fix = fix.trim_end_matches("; the stream goes on by itself");
    format!("{fix}; then run `redoferry errors retry`, or give it up with `redoferry errors skip`")
}

/// Who skipped a transaction, and when.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skip {
    pub by: String,
    pub at_unix_seconds: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ParkedTransaction {
    pub failure: Failure,
    pub(crate) last_entry: u64,
    /// `None` while it is parked.
    pub skip: Option<Skip>,
    /// The rows that it changes, and their tables. A skipped transaction lists no rows.
    row_hashes: Vec<u64>,
    pub(crate) tables: Vec<TableId>,
}

impl ParkedTransaction {
    pub(crate) fn new(failure: Failure) -> Self {
        Self { last_entry: failure.entry, failure, skip: None, row_hashes: Vec::new(), tables: Vec::new() }
    }

    pub(crate) fn skipped(self, by: &str) -> Self {
        let skip = Some(Skip { by: by.to_owned(), at_unix_seconds: unix_seconds() });
        Self { skip, row_hashes: Vec::new(), tables: Vec::new(), ..self }
    }

    pub(crate) fn add_part(
        &mut self,
        target: &mut dyn Target,
        tables: &mut Tables,
        number: u64,
        part: &Entry,
    ) -> Result<()> {
        for change in part.changes() {
            if self.skip.is_some() {
                if !self.tables.contains(&change.table) {
                    self.tables.push(change.table);
                    tables.note_skipped(change.table, self.failure.entry);
                }
                continue;
            }
            self.row_hashes.extend(row_hashes(&*tables.get(change.table)?, change));
            if !self.tables.contains(&change.table) {
                self.tables.push(change.table);
            }
        }
        if self.row_hashes.len() > PARKED_ROWS_MAX {
            return Err(self.too_large_to_park());
        }
        self.last_entry = number;
        target.save_record(RecordKind::Entry, number, Some(&codec::encode(std::slice::from_ref(part))?))
    }

    pub(crate) fn read_part(target: &mut dyn Target, number: u64) -> Result<Entry> {
        let payload = target.records(RecordKind::Entry, Some(number))?.pop();
        payload.map(|(_, payload)| codec::decode(&payload)).transpose()?.and_then(|mut it| it.pop()).ok_or_else(|| {
            Error::failed(format!("REDOFERRY_RECORDS has lost entry {number}")).fix("restore that table from a backup")
        })
    }

    fn too_large_to_park(&self) -> Error {
        let limit = format!("{PARKED_MAX} transactions or {PARKED_ROWS_MAX} rows");
        Error::needs_resync(format!("{}; it can't be parked, as that is limited to {limit}", self.failure.message))
            .fix("remove the cause and run `redoferry errors retry`")
    }
}

/// Hashes the row's identity before the change, and after the change if that differs.
fn row_hashes(table: &Table, change: &Change) -> Vec<u64> {
    let Some(change) = table.without_excluded(change) else { return Vec::new() };
    let (id, after) = (Value::integer(table.id.0.into()), table.identity_after(&change));
    let mut identities = vec![&after];
    identities.extend(Some(&change.key).filter(|before| change.op != Op::Insert && **before != after));
    let hash = |cells: &Vec<Cell>| RowHasher::of([&id].into_iter().chain(cells.iter().map(|it| &it.value)));
    identities.into_iter().map(hash).collect()
}

pub(crate) struct ErrorQueue {
    pub(super) parked: RecordMap<u64, ParkedTransaction>,
    /// For each row's hash, the first entries of the parked transactions that change the row, in rising order.
    by_row: HashMap<u64, Vec<u64>>,
    row_count: usize,
}

impl ErrorQueue {
    pub(super) fn load(target: &mut dyn Target) -> Result<Self> {
        let parked = RecordMap::load(target, RecordKind::Parked)?;
        let mut queue = Self { parked: RecordMap::empty(RecordKind::Parked), by_row: HashMap::default(), row_count: 0 };
        parked.all().values().for_each(|parked| queue.index(parked));
        Ok(Self { parked, ..queue })
    }

    fn index(&mut self, parked: &ParkedTransaction) {
        self.row_count += parked.row_hashes.len();
        parked.row_hashes.iter().for_each(|row| self.by_row.entry(*row).or_default().push(parked.failure.entry));
    }

    /// By first entry.
    pub(crate) fn all(&self) -> &BTreeMap<u64, ParkedTransaction> {
        self.parked.all()
    }

    pub(crate) fn touches(&self, table: TableId) -> bool {
        self.all().values().any(|parked| parked.tables.contains(&table))
    }

    /// Fails if these changes of a transaction must wait behind an earlier one that is parked.
    pub(crate) fn check_not_blocked(&self, tables: &mut Tables, entry: u64, changes: &[Change]) -> ApplyResult {
        for change in changes.iter().take_while(|_| !self.all().is_empty()) {
            let table = tables.get(change.table)?;
            let firsts = row_hashes(&table, change).into_iter().filter_map(|row| self.by_row.get(&row)?.first());
            if let Some(first) = firsts.min().filter(|first| **first < entry) {
                let error = Error::failed(format!("entry {first}, which is parked, changes this row first"));
                let mut error = ApplyError::in_row(&table, change, error.fix("deal with that entry first").into());
                error.is_data_error = true;
                return Err(error);
            }
        }
        Ok(())
    }

    pub(crate) fn add(&mut self, target: &mut dyn Target, mut parked: ParkedTransaction) -> Result<()> {
        if parked.skip.is_some() {
            return records::save(target, RecordKind::Skipped, parked.failure.entry, Some(&parked));
        }
        parked.row_hashes.sort_unstable();
        parked.row_hashes.dedup();
        if self.all().len() >= PARKED_MAX || self.row_count + parked.row_hashes.len() > PARKED_ROWS_MAX {
            return Err(parked.too_large_to_park());
        }
        self.index(&parked);
        self.parked.insert(parked.failure.entry, parked);
        Ok(())
    }

    pub(crate) fn update_failure(&mut self, failure: Failure) {
        if let Some(parked) = self.parked.remove(failure.entry) {
            self.parked.insert(failure.entry, ParkedTransaction { failure, ..parked });
        }
    }

    /// Removes a parked transaction. The records of its entries stay in the target.
    pub(crate) fn take(&mut self, entry: u64) -> Option<ParkedTransaction> {
        let parked = self.parked.remove(entry)?;
        self.row_count -= parked.row_hashes.len();
        for row in &parked.row_hashes {
            if self.by_row.entry(*row).and_modify(|firsts| firsts.retain(|it| *it != entry)).or_default().is_empty() {
                self.by_row.remove(row);
            }
        }
        Some(parked)
    }
}
