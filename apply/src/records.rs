//! `REDOFERRY_RECORDS`: what a stream must remember beside its checkpoint, kept in the same commits.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::codec::frame;
use redoferry_common::{Result, TableId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecordKind {
    /// These four by table id.
    Table,
    Coverage,
    Drift,
    History,
    /// One of each for the stream. The last two exist only while that state lasts.
    Findings,
    Mend,
    Detached,
    /// These two by the transaction's first entry.
    Parked,
    Skipped,
    /// One part of a parked or skipped transaction, as a batch's payload, by entry number.
    Entry,
}

impl RecordKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Table => "TABLE",
            Self::Coverage => "COVERAGE",
            Self::Drift => "DRIFT",
            Self::History => "HISTORY",
            Self::Findings => "FINDINGS",
            Self::Mend => "MEND",
            Self::Detached => "DETACHED",
            Self::Parked => "PARKED",
            Self::Skipped => "SKIPPED",
            Self::Entry => "ENTRY",
        }
    }

    /// In rising order of id.
    pub(crate) fn load<T: DeserializeOwned>(self, target: &mut dyn Target) -> Result<Vec<(u64, T)>> {
        let open = |(id, sealed): (u64, Vec<u8>)| {
            let record = frame::decode_record(&sealed).map_err(|error| {
                error.within(format!("REDOFERRY_RECORDS, {} {id}", self.name())).fix("restore the target from a backup")
            });
            Ok((id, record?))
        };
        target.records(self, None)?.into_iter().map(open).collect()
    }

    pub(crate) fn save<T: Serialize>(self, target: &mut dyn Target, id: u64, record: &T) -> Result<()> {
        target.save_record(self, id, Some(&frame::encode_record(record)))
    }

    pub(crate) fn remove(self, target: &mut dyn Target, id: u64) -> Result<()> {
        target.save_record(self, id, None)
    }

    pub(crate) fn remove_all(self, target: &mut dyn Target) -> Result<()> {
        target.records(self, None)?.into_iter().try_for_each(|(id, _)| self.remove(target, id))
    }
}

/// The records of one kind that go by table, in memory until the next commit saves those that were edited.
pub(crate) struct TableRecords<T> {
    kind: RecordKind,
    all: BTreeMap<TableId, T>,
    edited: BTreeSet<TableId>,
}

impl<T: Default + Serialize + DeserializeOwned> TableRecords<T> {
    pub(crate) fn load(kind: RecordKind, target: &mut dyn Target) -> Result<Self> {
        let all = kind.load(target)?.into_iter().map(|(id, record)| (TableId(id as u32), record)).collect();
        Ok(Self { kind, all, edited: BTreeSet::new() })
    }

    pub(crate) fn save(&self, target: &mut dyn Target) -> Result<()> {
        self.edited.iter().try_for_each(|id| match self.all.get(id) {
            Some(record) => self.kind.save(target, id.0.into(), record),
            None => self.kind.remove(target, id.0.into()),
        })
    }

    pub(crate) fn has_changed(&self) -> bool {
        !self.edited.is_empty()
    }

    pub(crate) fn committed(&mut self) {
        self.edited.clear();
    }

    pub(crate) fn all(&self) -> &BTreeMap<TableId, T> {
        &self.all
    }

    pub(crate) fn get(&self, id: TableId) -> Option<&T> {
        self.all.get(&id)
    }

    pub(crate) fn edit(&mut self, id: TableId) -> &mut T {
        self.edited.insert(id);
        self.all.entry(id).or_default()
    }

    pub(crate) fn remove(&mut self, id: TableId) {
        self.edited.extend(self.all.remove(&id).map(|_| id));
    }
}
