//! The captured tables: what each looks like now and looked like before its last DDL, and how its redo is decoded.

mod charset;
mod decode;
mod former_names;
mod history;
mod layout;
mod stored;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use redoferry_capture::source::{SourceTable, Store, rules_for};
use redoferry_common::config::Config;
use redoferry_common::{LogPosition, Result, TableId, TableName};
use serde::{Deserialize, Serialize};

pub use charset::{CharacterSet, Encodings};
pub use decode::{Decoded, Decoder, bytes_of};
pub(crate) use history::{DdlRow, Effect};
pub use layout::Layout;

use crate::row::RedoRow;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    /// As of the last redo row read.
    pub layout: Layout,
    /// The layout below this SCN. On RAC, another thread's older rows are read after the DDL.
    earlier: Option<(u64, Layout)>,
    /// The layout was read from the catalog at this SCN, so it already shows any DDL up to there.
    pub known_from_scn: u64,
    /// Capture starts below `known_from_scn`, where a row's stored columns may not be the layout's.
    pub is_backdated: bool,
    /// The table's own `DATA_OBJ#` first. Retired ones are kept, since old redo still bears them.
    pub object_ids: Vec<u64>,
    /// DDL was seen, and the catalog has yet to confirm what we made of it.
    pub needs_check: bool,
    /// At the source, or from every policy.
    pub is_dropped: bool,
}

impl Table {
    pub(crate) fn new(layout: Layout, object_ids: Vec<u64>, known_from_scn: u64) -> Self {
        let (earlier, is_backdated, needs_check, is_dropped) = (None, false, false, false);
        Self { id: TableId(0), layout, earlier, known_from_scn, is_backdated, object_ids, needs_check, is_dropped }
    }

    pub(crate) fn described(&self) -> SourceTable {
        SourceTable { id: self.id, schema: self.layout.schema(), known_from: LogPosition(self.known_from_scn) }
    }
}

pub(crate) struct Tables {
    config: Arc<Config>,
    encodings: Encodings,
    all: BTreeMap<TableId, Table>,
    /// Only the tables that some policy captures now.
    by_object: HashMap<u64, TableId>,
    by_name: HashMap<String, HashMap<String, TableId>>,
    decoders: HashMap<(TableId, bool), Arc<Decoder>>,
    changed: HashSet<TableId>,
    /// By table, and then by column id.
    former_names: BTreeMap<TableId, Vec<(u16, String)>>,
    has_new_former_names: bool,
}

const STATE_PREFIX: &str = "table/";

impl Tables {
    pub(crate) fn new(config: Arc<Config>, encodings: Encodings) -> Self {
        let (all, by_object, by_name, decoders, changed, former_names, has_new_former_names) = Default::default();
        Self { config, encodings, all, by_object, by_name, decoders, changed, former_names, has_new_former_names }
    }

    pub(crate) fn load(&mut self, store: &Store) -> Result<()> {
        self.all = store.states::<Table>(STATE_PREFIX)?.into_iter().map(|table| (table.id, table)).collect();
        self.former_names = store.state(former_names::STATE)?.unwrap_or_default();
        Vec::from_iter(self.all.keys().copied()).into_iter().for_each(|id| self.index(id));
        Ok(())
    }

    pub(crate) fn save(&mut self, store: &mut Store) {
        if std::mem::take(&mut self.has_new_former_names) {
            store.save(former_names::STATE, &self.former_names);
        }
        for id in self.changed.drain() {
            store.save(&format!("{STATE_PREFIX}{id}"), &self.all[&id]);
        }
    }

    fn index(&mut self, id: TableId) {
        let table = &self.all[&id];
        if !table.is_dropped && rules_for(&self.config, &table.layout.name).next().is_some() {
            let TableName { owner, name } = table.layout.name.clone();
            self.by_name.entry(owner).or_default().insert(name, id);
            self.by_object.extend(table.object_ids.iter().map(|object| (*object, id)));
        }
    }

    /// Changes a table, and keeps the lookups true.
    pub(crate) fn edit<T>(&mut self, id: TableId, edit: impl FnOnce(&mut Table) -> T) -> T {
        let table = self.all.get_mut(&id).expect("tables are never removed");
        if let Some(names) =
            self.by_name.get_mut(&table.layout.name.owner).filter(|it| it.get(&table.layout.name.name) == Some(&id))
        {
            names.remove(&table.layout.name.name);
        }
        let before = table.layout.clone();
        let result = edit(table);
        self.note_renames(id, &before);
        // A dropped table's ids stay: on RAC, rows from before the drop may still come.
        for is_earlier in [false, true] {
            self.decoders.remove(&(id, is_earlier));
        }
        self.changed.insert(id);
        self.index(id);
        result
    }

    /// Takes in a table. One that had this name before hands on its id, and its columns' ids.
    pub(crate) fn register(&mut self, mut table: Table) -> TableId {
        let namesake = self.all.values().rev().find(|known| known.layout.name == table.layout.name);
        table.id = namesake.map_or(TableId(self.all.len() as u32), |known| known.id);
        if let Some(known) = namesake {
            table.layout.take_ids_from(&known.layout);
            self.by_object.retain(|_, id| *id != table.id);
        }
        let (id, is_from_catalog) = (table.id, table.known_from_scn > 0);
        if let Some(before) = self.all.insert(id, table).filter(|_| is_from_catalog) {
            self.note_unseen_renames(id, &before.layout);
        }
        self.edit(id, |_| id)
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn has_inbound_routes(&self) -> bool {
        self.config.routes_in().next().is_some()
    }

    pub(crate) fn get(&self, id: TableId) -> &Table {
        &self.all[&id]
    }

    /// The tables that some policy captures now.
    pub(crate) fn captured(&self) -> impl Iterator<Item = &Table> {
        self.all
            .values()
            .filter(|table| self.named(&table.layout.name.owner, &table.layout.name.name) == Some(table.id))
    }

    /// A table that no policy captures misses its DDL, so it must be read from the catalog again if it comes back.
    pub(crate) fn retire_uncaptured(&mut self) {
        let is_uncaptured =
            |table: &&Table| !table.is_dropped && rules_for(&self.config, &table.layout.name).next().is_none();
        for id in self.all.values().filter(is_uncaptured).map(|table| table.id).collect::<Vec<_>>() {
            self.edit(id, |table| table.is_dropped = true);
        }
    }

    /// Passes over a table's redo from here on, whatever its name.
    pub(crate) fn retire(&mut self, id: TableId) {
        self.edit(id, |table| table.is_dropped = true);
        self.by_object.retain(|_, table| *table != id);
    }

    pub(crate) fn named(&self, owner: &str, name: &str) -> Option<TableId> {
        self.by_name.get(owner)?.get(name).copied()
    }

    /// Whether some policy names a table of this name.
    pub(crate) fn is_wanted(&self, name: &TableName) -> bool {
        rules_for(&self.config, name).next().is_some()
    }

    /// Whether a table of this name is or was captured.
    pub(crate) fn has_had(&self, name: &TableName) -> bool {
        self.all.values().any(|table| table.layout.name == *name)
    }

    pub(crate) fn with_object_id(&self, object_id: u64) -> Option<TableId> {
        self.by_object.get(&object_id).copied()
    }

    /// The captured table that is the same object as one just read from the catalog, whatever its name.
    pub(crate) fn with_same_object(&self, table: &Table) -> Option<TableId> {
        self.with_object_id(*table.object_ids.first()?)
    }

    /// By object id where there is one: the online catalog shows old redo under today's names.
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
        let rules = Vec::from_iter(rules_for(&self.config, &layout.name).map(|rule| self.rule_as_of(id, layout, rule)));
        let trusted_from_scn = if table.is_backdated { table.known_from_scn } else { 0 };
        let decoder = Arc::new(Decoder::new(layout, rules.iter(), self.encodings.clone(), trusted_from_scn));
        self.decoders.entry(place).or_insert(decoder).clone()
    }
}
