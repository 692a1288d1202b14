//! Loads that no destination with a route needs any more.
//!
//! One whose route comes later may still read their beginning, and must not wait for the rest in silence.

use std::collections::BTreeMap;

use redoferry_common::{ControlEvent, Entry, Result, TableId};
use redoferry_queue::Delivery;
use serde::{Deserialize, Serialize};

use super::Jobs;
use super::load::Load;
use crate::release::Writer;
use crate::store::Store;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct GivenUp {
    /// By audience, the newest entry that says so.
    newest_entries: BTreeMap<Option<String>, u64>,
    /// The newest such entry for each destination, as of when its route came.
    pub(super) missed_entries: BTreeMap<String, u64>,
    #[serde(skip)]
    unwritten: Vec<Entry>,
}

impl GivenUp {
    pub(super) fn add(&mut self, load: &Load, is_meant: impl Fn(&TableId) -> bool) {
        let tables: Vec<_> = load.tables().filter(is_meant).collect();
        if !tables.is_empty() {
            let note = ControlEvent::LoadAborted { newest_id: load.id, tables, audience: load.audience.clone() };
            self.unwritten.push(note.into());
        }
    }

    pub(super) fn note_newcomer(&mut self, name: &str) {
        let newest = self.newest_entries.get(&None).max(self.newest_entries.get(&Some(name.to_owned())));
        self.missed_entries.extend(newest.map(|entry| (name.to_owned(), *entry)));
    }

    /// For where a load's one destination, if it has only one, gets something else in its place.
    pub(super) fn add_if_shared(&mut self, load: &Load, is_meant: impl Fn(&TableId) -> bool) {
        if load.audience.is_none() {
            self.add(load, is_meant);
        }
    }
}

impl Jobs {
    /// These notes come last in a pass, behind whatever takes the place of those loads.
    pub(crate) fn write_given_up(&mut self, writer: &mut Writer, store: &mut Store) -> Result<()> {
        for note in std::mem::take(&mut self.given_up.unwritten) {
            self.given_up.newest_entries.insert(note.audience().map(str::to_owned), writer.newest_entry() + 1);
            writer.add(note, store)?;
        }
        Ok(())
    }

    /// Whether a load that may hold this destination lies ahead of it.
    pub(crate) fn has_given_up_load_for(&self, delivery: &Delivery) -> bool {
        self.given_up.missed_entries.get(&delivery.destination).is_some_and(|entry| *entry > delivery.applied())
    }
}
