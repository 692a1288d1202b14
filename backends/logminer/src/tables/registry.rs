//! Registers the captured tables, finds a row's table, and caches each table's decoder.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use redoferry_capture::source::{Store, rules_for};
use redoferry_common::config::Config;
use redoferry_common::{Result, TableId, TableName};

use super::former_names::FormerNames;
use super::{Decoder, Encodings, Table};
use crate::row::RedoRow;

pub(crate) struct TableRegistry {
    config: Arc<Config>,
    encodings: Encodings,
    all: BTreeMap<TableId, Table>,
    /// These two indexes list the tables that some policy captures.
    by_object: HashMap<u64, TableId>,
    by_name: HashMap<String, HashMap<String, TableId>>,
    decoders: HashMap<(TableId, bool), Arc<Decoder>>,
    changed: HashSet<TableId>,
    pub former_names: FormerNames,
}

const STATE_PREFIX: &str = "table/";

impl TableRegistry {
    pub(crate) fn new(config: Arc<Config>, encodings: Encodings) -> Self {
        let (all, by_object, by_name, decoders, changed, former_names) = Default::default();
        Self { config, encodings, all, by_object, by_name, decoders, changed, former_names }
    }

    pub(crate) fn load(&mut self, store: &Store) -> Result<()> {
        self.all = store.states::<Table>(STATE_PREFIX)?.into_iter().map(|table| (table.id, table)).collect();
        self.former_names = FormerNames::load(store)?;
        Vec::from_iter(self.all.keys().copied()).into_iter().for_each(|id| self.index(id));
        Ok(())
    }

    pub(crate) fn save(&mut self, store: &mut Store) {
        self.former_names.save(store);
        for id in self.changed.drain() {
            store.save(&format!("{STATE_PREFIX}{id}"), &self.all[&id]);
        }
    }

    fn index(&mut self, id: TableId) {
        let table = &self.all[&id];
        if !table.is_dropped && self.is_wanted(&table.layout.name) {
            let TableName { owner, name } = table.layout.name.clone();
            self.by_name.entry(owner).or_default().insert(name, id);
            self.by_object.extend(table.object_ids.iter().map(|object| (*object, id)));
        }
    }

    /// Changes a table, and updates the indexes.
    pub(crate) fn edit<T>(&mut self, id: TableId, edit: impl FnOnce(&mut Table) -> T) -> T {
        let table = self.all.get_mut(&id).expect("tables are never removed");
        let TableName { owner, name } = &table.layout.name;
        if let Some(names) = self.by_name.get_mut(owner).filter(|names| names.get(name) == Some(&id)) {
            names.remove(name);
        }
        let before = table.layout.clone();
        let result = edit(table);
        self.former_names.note_renames(id, &before, &table.layout);
        // A dropped table stays in `by_object`, because on RAC its older rows may still arrive.
        for is_earlier in [false, true] {
            self.decoders.remove(&(id, is_earlier));
        }
        self.changed.insert(id);
        self.index(id);
        result
    }

    /// Adds a table. It inherits the table id and column ids of an earlier table of the same name.
    pub(crate) fn register(&mut self, mut table: Table) -> TableId {
        let namesake = self.all.values().rev().find(|known| known.layout.name == table.layout.name);
        table.id = namesake.map_or(TableId(self.all.len() as u32), |known| known.id);
        if let Some(known) = namesake {
            table.layout.take_ids_from(&known.layout);
            self.by_object.retain(|_, id| *id != table.id);
        }
        let (id, is_from_catalog) = (table.id, table.known_from_scn > 0);
        if let Some(before) = self.all.insert(id, table).filter(|_| is_from_catalog) {
            self.former_names.note_unseen_renames(id, &before.layout, &self.all[&id].layout, &self.config);
        }
        self.edit(id, |_| id)
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    pub(super) fn encodings(&self) -> &Encodings {
        &self.encodings
    }

    pub(crate) fn get(&self, id: TableId) -> &Table {
        &self.all[&id]
    }

    /// Also the dropped tables, whose last changes may not be published yet.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Table> {
        self.all.values()
    }

    /// The tables that some policy captures now.
    pub(crate) fn captured(&self) -> impl Iterator<Item = &Table> {
        self.all.values().filter(|table| self.find(&table.layout.name).is_some_and(|found| found.id == table.id))
    }

    /// Drops the tables that no policy captures. They miss their DDL, so the catalog is read again if they return.
    pub(crate) fn retire_uncaptured(&mut self) {
        let is_uncaptured = |table: &&Table| !table.is_dropped && !self.is_wanted(&table.layout.name);
        for id in self.all.values().filter(is_uncaptured).map(|table| table.id).collect::<Vec<_>>() {
            self.edit(id, |table| table.is_dropped = true);
        }
    }

    /// Skips a table's redo from now on, under any name.
    pub(crate) fn retire(&mut self, id: TableId) {
        self.edit(id, |table| table.is_dropped = true);
        self.by_object.retain(|_, table| *table != id);
    }

    pub(crate) fn named(&self, owner: &str, name: &str) -> Option<TableId> {
        self.by_name.get(owner)?.get(name).copied()
    }

    /// The captured table of this name.
    pub(crate) fn find(&self, name: &TableName) -> Option<&Table> {
        self.named(&name.owner, &name.name).map(|id| self.get(id))
    }

    /// Whether some policy names a table of this name.
    pub(crate) fn is_wanted(&self, name: &TableName) -> bool {
        rules_for(&self.config, name).next().is_some()
    }

    /// Whether a table of this name is or was captured.
    pub(crate) fn was_ever_captured(&self, name: &TableName) -> bool {
        self.all.values().any(|table| table.layout.name == *name)
    }

    /// Stops trusting the table's layout until the catalog has confirmed it.
    pub(crate) fn question_layout(&mut self, id: TableId) {
        self.edit(id, |table| (table.needs_check, table.layout.uncertain_from_place) = (true, Some(1)));
    }

    pub(crate) fn with_object_id(&self, object_id: u64) -> Option<TableId> {
        self.by_object.get(&object_id).copied()
    }

    /// The captured table that is the same object as one just read from the catalog, whatever its name.
    pub(crate) fn with_same_object(&self, table: &Table) -> Option<TableId> {
        self.with_object_id(*table.object_ids.first()?)
    }

    /// Finds a row's table. The object id is preferred, because the online catalog shows old redo under today's names.
    pub(crate) fn of_row(&self, row: &RedoRow) -> Option<TableId> {
        self.with_object_id(row.object_id).or_else(|| {
            self.named(row.owner, row.table).filter(|id| row.object_id == 0 || self.all[id].object_ids.is_empty())
        })
    }

    pub(crate) fn decoder(&mut self, id: TableId, scn: u64) -> Arc<Decoder> {
        let table = &self.all[&id];
        let earlier = table.earlier.as_ref().filter(|(until_scn, _)| scn < *until_scn).map(|(_, layout)| layout);
        let place = (id, earlier.is_some());
        if let Some(decoder) = self.decoders.get(&place) {
            return decoder.clone();
        }
        let layout = earlier.unwrap_or(&table.layout);
        let rule_as_of = |rule| self.former_names.rule_as_of(id, layout, rule);
        let rules = Vec::from_iter(rules_for(&self.config, &layout.name).map(rule_as_of));
        let trusted_from_scn = if table.is_backdated { table.known_from_scn } else { 0 };
        let decoder = Arc::new(Decoder::new(layout, rules.iter(), self.encodings.clone(), trusted_from_scn));
        self.decoders.entry(place).or_insert(decoder).clone()
    }
}
