//! `REDOFERRY_RECORDS`: what a stream must remember beside its checkpoint, kept in the same commits.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::codec::frame;
use redoferry_common::{Result, TableId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::migration;
use crate::target::{RecordKind, Target};

/// Decodes a record. One of version 1 is upgraded in memory, because commands read a target without migrating it.
pub(crate) fn decode<T: DeserializeOwned>(kind: RecordKind, id: u64, record: &[u8]) -> Result<T> {
    let upgraded = migration::is_version_1(record).then(|| migration::upgrade_record(kind, id, record)).transpose()?;
    frame::decode_tagged(upgraded.as_deref().unwrap_or(record)).map_err(|error| kind.unreadable(id, error))
}

/// The records of one kind, in rising order of id.
pub(crate) fn load<T: DeserializeOwned>(target: &mut dyn Target, kind: RecordKind) -> Result<Vec<(u64, T)>> {
    target.records(kind, None)?.into_iter().map(|(id, record)| Ok((id, decode(kind, id, &record)?))).collect()
}

/// `None` deletes the record.
pub(crate) fn save<T: Serialize>(target: &mut dyn Target, kind: RecordKind, id: u64, record: Option<&T>) -> Result<()> {
    target.save_record(kind, id, record.map(frame::encode_tagged).as_deref())
}

pub(crate) fn remove_all(target: &mut dyn Target, kind: RecordKind) -> Result<()> {
    target.records(kind, None)?.into_iter().try_for_each(|(id, _)| target.save_record(kind, id, None))
}

/// The records of one kind that go by table, in memory until the next commit saves those that were edited.
pub(crate) struct TableRecords<T> {
    kind: RecordKind,
    all: BTreeMap<TableId, T>,
    edited: BTreeSet<TableId>,
}

impl<T: Default + Serialize + DeserializeOwned> TableRecords<T> {
    pub(crate) fn load(kind: RecordKind, target: &mut dyn Target) -> Result<Self> {
        let all = load(target, kind)?.into_iter().map(|(id, record)| (TableId(id as u32), record)).collect();
        Ok(Self { kind, all, edited: BTreeSet::new() })
    }

    pub(crate) fn save(&self, target: &mut dyn Target) -> Result<()> {
        self.edited.iter().try_for_each(|id| save(target, self.kind, id.0.into(), self.all.get(id)))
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
