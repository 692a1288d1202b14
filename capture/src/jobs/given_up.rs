//! Loads that no destination with a route needs any more.
//!
//! One whose route comes later may still read their beginning, and must not wait for the rest in silence.

use std::collections::BTreeMap;

use redoferry_common::{Entry, Note, Result, TableId};
use serde::{Deserialize, Serialize};

use super::Jobs;
use super::load::Load;
use crate::release::Writer;
use crate::store::Store;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct GivenUp {
    /// By audience, the newest entry that says so.
    newest_entries: BTreeMap<Option<String>, u64>,
    #[serde(skip)]
    unwritten: Vec<Entry>,
}

impl GivenUp {
    pub(super) fn add(&mut self, load: &Load, is_meant: impl Fn(&TableId) -> bool) {
        let tables: Vec<_> = load.tables().filter(is_meant).collect();
        if !tables.is_empty() {
            let note = Note::LoadGivenUp { newest_id: load.id, tables, audience: load.audience.clone() };
            self.unwritten.push(note.into());
        }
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

    pub(crate) fn has_given_up_load_since(&self, entry: u64, destination: &str) -> bool {
        let newest = |audience| self.given_up.newest_entries.get(&audience);
        newest(None).max(newest(Some(destination.to_owned()))).is_some_and(|newest| *newest > entry)
    }
}
