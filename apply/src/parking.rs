//! Transactions that are set aside: parked until they can be applied, or skipped for good. Both are kept whole.

use std::collections::BTreeMap;

use foldhash::HashMap;
use redoferry_common::{Change, Entry, Error, Failure, Op, Result, RowHasher, TableId, Value, codec, unix_seconds};
use serde::{Deserialize, Serialize};

use crate::drift::Cause;
use crate::fault::Fault;
use crate::records;
use crate::tables::Tables;
use crate::target::RecordKind;
use crate::target::Table;
use crate::target::Target;

const PARKED_MAX: usize = 10_000;
const PARKED_ROWS_MAX: usize = 1_000_000;

pub(crate) const PARKED_FIX: &str = "then run `redoferry errors retry`, or give it up with `redoferry errors skip`";

/// Who gave a transaction up, and when.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skip {
    pub by: String,
    pub at_unix_seconds: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ParkedTransaction {
    pub failure: Failure,
    pub last_entry: u64,
    pub skip: Option<Skip>,
    /// Hashes of the rows that a parked one changes, and their tables.
    row_hashes: Vec<u64>,
    pub tables: Vec<TableId>,
}

impl ParkedTransaction {
    pub(crate) fn parked(failure: Failure) -> Self {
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
                tables.note_passed_over(change.table, Cause::Skipped { entry: self.failure.entry });
                continue;
            }
            self.row_hashes.extend(row_hashes(&*tables.get(change.table)?, change));
            if !self.tables.contains(&change.table) {
                self.tables.push(change.table);
            }
        }
        if self.row_hashes.len() > PARKED_ROWS_MAX {
            return Err(self.no_room());
        }
        self.last_entry = number;
        target.save_record(RecordKind::Entry, number, Some(&codec::encode(std::slice::from_ref(part))?))
    }

    pub(crate) fn part(target: &mut dyn Target, number: u64) -> Result<Entry> {
        let payload = target.records(RecordKind::Entry, Some(number))?.pop();
        payload.map(|(_, payload)| codec::decode(&payload)).transpose()?.and_then(|mut it| it.pop()).ok_or_else(|| {
            Error::failed(format!("REDOFERRY_RECORDS has lost entry {number}"))
                .fix("`redoferry errors skip` it, then run `redoferry verify --repair` at the origin")
        })
    }

    fn no_room(&self) -> Error {
        let limit = format!("{PARKED_MAX} transactions or {PARKED_ROWS_MAX} rows");
        Error::failed(format!("{}; it can't be parked, as that is limited to {limit}", self.failure.message))
            .fix("remove the cause and run `redoferry errors retry`, or run `redoferry reload` at the origin")
    }
}

/// The row before the change, and after it if that has another identity.
fn row_hashes(table: &Table, change: &Change) -> Vec<u64> {
    let Some(change) = table.without_excluded(change) else { return Vec::new() };
    let (id, after) = (Value::integer(table.id.0.into()), table.identity_after(&change));
    let mut identities = vec![&after];
    identities.extend(Some(&change.key).filter(|before| change.op != Op::Insert && **before != after));
    let hash =
        |cells: &Vec<redoferry_common::Cell>| RowHasher::of([&id].into_iter().chain(cells.iter().map(|it| &it.value)));
    identities.into_iter().map(hash).collect()
}

#[derive(Default)]
pub(crate) struct Parking {
    parked: BTreeMap<u64, ParkedTransaction>,
    /// For each row, the first entries of the parked transactions that change it, rising.
    by_row: HashMap<u64, Vec<u64>>,
    row_count: usize,
    pub has_changed: bool,
}

impl Parking {
    pub(crate) fn load(target: &mut dyn Target) -> Result<Self> {
        let mut parking = Self::default();
        records::load(target, RecordKind::Parked)?.into_iter().for_each(|(_, aside)| parking.index(aside));
        Ok(parking)
    }

    fn index(&mut self, aside: ParkedTransaction) {
        self.row_count += aside.row_hashes.len();
        aside.row_hashes.iter().for_each(|row| self.by_row.entry(*row).or_default().push(aside.failure.entry));
        self.parked.insert(aside.failure.entry, aside);
    }

    /// By first entry.
    pub(crate) fn all(&self) -> &BTreeMap<u64, ParkedTransaction> {
        &self.parked
    }

    pub(crate) fn touches(&self, table: TableId) -> bool {
        self.parked.values().any(|aside| aside.tables.contains(&table))
    }

    /// Why changes of entry `entry` must wait behind an earlier transaction, if they must.
    pub(crate) fn hindrance(&self, tables: &mut Tables, entry: u64, changes: &[Change]) -> Result<Option<Fault>> {
        for change in changes.iter().take_while(|_| !self.parked.is_empty()) {
            let table = tables.get(change.table)?;
            let firsts = row_hashes(&table, change).into_iter().filter_map(|row| self.by_row.get(&row)?.first());
            if let Some(first) = firsts.min().filter(|first| **first < entry) {
                let error = Error::failed(format!("entry {first}, which is parked, changes this row first"));
                let mut fault = Fault::in_row(&table, change, error.fix("deal with that one").into());
                fault.is_of_data = true;
                return Ok(Some(fault));
            }
        }
        Ok(None)
    }

    pub(crate) fn keep(&mut self, target: &mut dyn Target, mut aside: ParkedTransaction) -> Result<()> {
        if aside.skip.is_some() {
            return records::save(target, RecordKind::Skipped, aside.failure.entry, Some(&aside));
        }
        aside.row_hashes.sort_unstable();
        aside.row_hashes.dedup();
        if self.parked.len() >= PARKED_MAX || self.row_count + aside.row_hashes.len() > PARKED_ROWS_MAX {
            return Err(aside.no_room());
        }
        records::save(target, RecordKind::Parked, aside.failure.entry, Some(&aside))?;
        self.has_changed = true;
        self.index(aside);
        Ok(())
    }

    pub(crate) fn restate(&mut self, target: &mut dyn Target, failure: Failure) -> Result<()> {
        let Some(aside) = self.parked.get_mut(&failure.entry) else { return Ok(()) };
        (aside.failure, self.has_changed) = (failure, true);
        records::save(target, RecordKind::Parked, aside.failure.entry, Some(aside))
    }

    /// Leaves its entries in the target.
    pub(crate) fn take(&mut self, target: &mut dyn Target, entry: u64) -> Result<Option<ParkedTransaction>> {
        let Some(aside) = self.parked.remove(&entry) else { return Ok(None) };
        (self.has_changed, self.row_count) = (true, self.row_count - aside.row_hashes.len());
        for row in &aside.row_hashes {
            if self.by_row.entry(*row).and_modify(|firsts| firsts.retain(|it| *it != entry)).or_default().is_empty() {
                self.by_row.remove(row);
            }
        }
        target.save_record(RecordKind::Parked, entry, None).map(|()| Some(aside))
    }
}
