//! Loads that no destination with a route needs any more.
//!
//! A destination whose route comes later may still read the beginning of such a load, and must not wait for the rest in
//! silence. So an entry says that the load was aborted.

use std::collections::BTreeMap;

use redoferry_common::{ControlEvent, Entry, Result, TableId};
use serde::{Deserialize, Serialize};

use super::load::Load;
use crate::source::Store;
use crate::writer::StreamWriter;

/// The newest entry of some kind, for all destinations and for single ones.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct NewestEntries(pub BTreeMap<Option<String>, u64>);

impl NewestEntries {
    pub(super) fn set(&mut self, audience: Option<&str>, entry: u64) {
        self.0.insert(audience.map(str::to_owned), entry);
    }

    /// The newest entry that is meant for this destination, or 0.
    pub(super) fn of(&self, destination: &str) -> u64 {
        *self.0.get(&None).max(self.0.get(&Some(destination.to_owned()))).unwrap_or(&0)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct AbortedLoads {
    pub(super) newest_entries: NewestEntries,
    #[serde(skip)]
    unwritten: Vec<Entry>,
}

impl AbortedLoads {
    pub(super) fn add(&mut self, load: &Load, is_meant: impl Fn(TableId) -> bool) {
        let tables: Vec<_> = load.tables().filter(|table| is_meant(*table)).collect();
        if !tables.is_empty() {
            let event = ControlEvent::LoadAborted { newest_id: load.id, tables, audience: load.audience.clone() };
            self.unwritten.push(event.into());
        }
    }

    /// These entries come last in a pass, after whatever takes the place of the loads.
    pub(crate) fn write(&mut self, writer: &mut StreamWriter, store: &mut Store) -> Result<()> {
        for entry in std::mem::take(&mut self.unwritten) {
            self.newest_entries.set(entry.audience(), writer.next_entry());
            writer.add(entry, store)?;
        }
        Ok(())
    }
}
