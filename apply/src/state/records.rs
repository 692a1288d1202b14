//! Encodes records, and keeps them in memory between commits.
//!
//! A record is CBOR with named fields, so renaming a field of a stored type changes the format.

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

pub(crate) fn remove_all(target: &mut dyn Target, kinds: &[RecordKind]) -> Result<()> {
    for &kind in kinds {
        target.records(kind, None)?.into_iter().try_for_each(|(id, _)| target.save_record(kind, id, None))?;
    }
    Ok(())
}

/// What the column `ID` holds.
pub(crate) trait RecordId: Copy + Ord {
    fn from_stored(id: u64) -> Self;
    fn stored(self) -> u64;
}

impl RecordId for TableId {
    fn from_stored(id: u64) -> Self {
        Self(id as u32)
    }

    fn stored(self) -> u64 {
        self.0.into()
    }
}

impl RecordId for u64 {
    fn from_stored(id: u64) -> Self {
        id
    }

    fn stored(self) -> u64 {
        self
    }
}

/// The id of a record of which a stream has only one.
pub(crate) const ONLY: u64 = 0;

/// The records of one kind. Edits stay in memory until the next commit saves them.
pub(crate) struct RecordMap<Id, T> {
    kind: RecordKind,
    all: BTreeMap<Id, T>,
    edited: BTreeSet<Id>,
}

impl<Id: RecordId, T: DeserializeOwned> RecordMap<Id, T> {
    pub(crate) fn empty(kind: RecordKind) -> Self {
        Self { kind, all: BTreeMap::new(), edited: BTreeSet::new() }
    }

    pub(crate) fn load(target: &mut dyn Target, kind: RecordKind) -> Result<Self> {
        let all = load(target, kind)?.into_iter().map(|(id, record)| (Id::from_stored(id), record)).collect();
        Ok(Self { all, ..Self::empty(kind) })
    }

    pub(crate) fn all(&self) -> &BTreeMap<Id, T> {
        &self.all
    }

    pub(crate) fn get(&self, id: Id) -> Option<&T> {
        self.all.get(&id)
    }

    pub(crate) fn edit(&mut self, id: Id) -> &mut T
    where
        T: Default,
    {
        self.edited.insert(id);
        self.all.entry(id).or_default()
    }

    pub(crate) fn insert(&mut self, id: Id, record: T) {
        self.edited.insert(id);
        self.all.insert(id, record);
    }

    pub(crate) fn remove(&mut self, id: Id) -> Option<T> {
        self.all.remove(&id).inspect(|_| self.edited.extend([id]))
    }
}

/// A [`RecordMap`] of any type, as a commit sees it.
pub(crate) trait Edits {
    fn has_edits(&self) -> bool;
    fn save_edits(&self, target: &mut dyn Target) -> Result<()>;
    fn mark_committed(&mut self);
}

impl<Id: RecordId, T: Serialize> Edits for RecordMap<Id, T> {
    fn has_edits(&self) -> bool {
        !self.edited.is_empty()
    }

    fn save_edits(&self, target: &mut dyn Target) -> Result<()> {
        self.edited.iter().try_for_each(|id| save(target, self.kind, id.stored(), self.all.get(id)))
    }

    fn mark_committed(&mut self) {
        self.edited.clear();
    }
}
