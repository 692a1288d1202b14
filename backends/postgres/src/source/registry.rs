//! The captured tables as the stream has them. The log has no DDL, so they follow the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::HashMap;
use redoferry_capture::source::{Doubt, Event, SchemaChange, SourceTable, Store};
use redoferry_common::{Cell, LogPosition, Result, TableId, TableName};
use serde::{Deserialize, Serialize};

use super::decoder::{Decoder, fits};
use super::pgoutput::Relation;
use super::table::Table;
use crate::names::swap_case;

const STATE_PREFIX: &str = "postgres table/";

#[derive(Serialize, Deserialize)]
pub(super) struct Known {
    pub id: TableId,
    pub table: Table,
    pub known_from: LogPosition,
    pub former_names: Vec<(u16, String)>,
    /// False once it is dropped, or out of every policy. It keeps its id in case it comes back.
    pub is_captured: bool,
}

impl Known {
    pub(super) fn to_source_table(&self) -> SourceTable {
        SourceTable { id: self.id, schema: self.table.to_schema(), known_from: self.known_from }
    }
}

/// What becomes of the changes of one relation.
#[derive(Clone)]
pub(super) enum Treatment {
    Decode(Rc<Decoder>),
    /// They are from between two DDL statements, so it isn't sure which column is which.
    Doubt(TableId),
    Ignore,
}

#[derive(Default)]
pub(super) struct Registry {
    pub known: BTreeMap<TableId, Known>,
    unsaved: BTreeSet<TableId>,
    treatments: HashMap<u32, (Rc<Relation>, Treatment)>,
}

pub(super) fn doubt(table: TableId, cause: &str) -> Event {
    Event::Doubt(Doubt { names: BTreeSet::new(), ids: [table].into(), cause: cause.to_owned() })
}

impl Registry {
    pub(super) fn load(store: &Store) -> Result<Self> {
        let known = store.states::<Known>(STATE_PREFIX)?.into_iter().map(|it| (it.id, it)).collect();
        Ok(Self { known, ..Self::default() })
    }

    pub(super) fn save(&mut self, store: &mut Store) {
        std::mem::take(&mut self.unsaved)
            .into_iter()
            .for_each(|id| store.save(&format!("{STATE_PREFIX}{id}"), &self.known[&id]));
    }

    pub(super) fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    pub(super) fn captured(&self) -> impl Iterator<Item = &Known> {
        self.known.values().filter(|known| known.is_captured)
    }

    pub(super) fn with_part(&self, part: u32) -> Option<&Known> {
        self.captured().find(|known| known.table.role.parts.iter().any(|it| it.id == part))
    }

    pub(super) fn edit(&mut self, id: TableId, edit: impl FnOnce(&mut Known)) {
        self.treatments.clear();
        self.unsaved.insert(id);
        self.known.entry(id).and_modify(edit);
    }

    /// Begins to capture the tables, as far as they aren't captured yet. Returns whether there was any.
    pub(super) fn register<'a>(&mut self, tables: impl Iterator<Item = &'a Table>, known_from: LogPosition) -> bool {
        let ids = HashMap::from_iter(self.known.values().map(|known| (known.table.id, known.id)));
        let new =
            Vec::from_iter(tables.filter(|table| ids.get(&table.id).is_none_or(|id| !self.known[id].is_captured)));
        for table in &new {
            let id = ids.get(&table.id).copied().unwrap_or(TableId(self.known.len() as u32));
            let first =
                || Known { id, table: Table::clone(table), known_from, former_names: Vec::new(), is_captured: true };
            self.known.entry(id).or_insert_with(first);
            self.replace(id, table);
            self.edit(id, |known| (known.is_captured, known.known_from) = (true, known_from));
        }
        !new.is_empty()
    }

    /// Takes the catalog's word for a table, and returns what it was.
    pub(super) fn replace(&mut self, id: TableId, table: &Table) -> Table {
        let old = self.known[&id].table.clone();
        let is_renamed = |old: &&crate::catalog::CatalogColumn| {
            table.columns.iter().any(|it| it.number == old.number && it.name != old.name)
        };
        let former = old.columns.iter().filter(is_renamed).map(|column| (column.number - 1, swap_case(&column.name)));
        self.edit(id, |known| {
            known.former_names.extend(former);
            known.table = table.clone();
        });
        old
    }

    /// The same, with the events that tell the streams.
    fn adopt(&mut self, id: TableId, table: &Table) -> Vec<Event> {
        if self.known[&id].table == *table {
            return Vec::new();
        }
        let old = self.replace(id, table);
        let (schema, mut changes) = (table.to_schema(), Vec::new());
        let is_new = |number| old.columns.iter().all(|old| old.number != number);
        let filled = table.joined_columns().0.into_iter().filter(|it| is_new(it.at_server.number));
        let filled = Vec::from_iter(
            filled.filter_map(|it| Some(Cell::new(it.id, it.read(Some(it.at_server.filled_with.as_ref()?))))),
        );
        changes.extend((schema != old.to_schema()).then_some(SchemaChange::Altered(id, schema)));
        changes.extend((!filled.is_empty()).then_some(SchemaChange::DefaultFilled(id, filled)));
        // A target goes by names, so it can't tell whether it has followed such a change.
        let is_replaced = table
            .logged_columns()
            .any(|new| old.columns.iter().any(|it| it.name == new.name && it.number != new.number));
        let cause = table.doubt_since(&old).or(is_replaced.then_some("a column has taken the name of another"));
        cause
            .map(|cause| doubt(id, cause))
            .into_iter()
            .chain((!changes.is_empty()).then_some(Event::SchemaChanges(changes)))
            .collect()
    }

    pub(super) fn cached_treatment(&self, relation: &Rc<Relation>) -> Option<&Treatment> {
        self.treatments
            .get(&relation.id)
            .filter(|(known, _)| Rc::ptr_eq(known, relation))
            .map(|(_, treatment)| treatment)
    }

    /// `catalog` is from after the change. The events, if any, must come before the change's transaction.
    ///
    /// A table can't take its new columns if `is_begun`, which says that the transaction has changes in the old ones.
    pub(super) fn treat(
        &mut self,
        relation: &Rc<Relation>,
        catalog: &[Table],
        is_begun: impl Fn(TableId) -> bool,
    ) -> (Treatment, Vec<Event>) {
        let has_part = |table: &&Table| table.role.parts.iter().any(|part| part.id == relation.id);
        let by_catalog =
            || catalog.iter().find(has_part).and_then(|it| self.captured().find(|known| known.table.id == it.id));
        let Some(known) = self.with_part(relation.id).or_else(by_catalog) else {
            self.treatments.insert(relation.id, (relation.clone(), Treatment::Ignore));
            return (Treatment::Ignore, Vec::new());
        };
        let (id, newest) = (known.id, catalog.iter().find(|table| table.id == known.table.id));
        let numbers = |table: &Table| Vec::from_iter(table.logged_columns().map(|it| (it.number, it.name.clone())));
        // The log doesn't say which columns may be null, and targets must hear of one before its first null.
        let is_loosened = newest.is_some_and(|newest| {
            let was_required = |number| known.table.columns.iter().any(|it| it.number == number && it.is_required);
            fits(relation, newest)
                && numbers(newest) == numbers(&known.table)
                && newest.columns.iter().any(|it| !it.is_required && was_required(it.number))
        });
        let is_current = fits(relation, &known.table) && !is_loosened;
        let (treatment, events) = match (is_current, newest.filter(|table| fits(relation, table))) {
            (true, Some(newest)) if numbers(newest) != numbers(&known.table) => (Treatment::Doubt(id), Vec::new()),
            (true, _) => {
                let lost_key = newest
                    .is_some_and(|newest| newest.key().0 != known.table.key().0 && !known.table.key().0.is_empty());
                let events =
                    Vec::from_iter(lost_key.then(|| doubt(id, "its key was changed, and the log doesn't say when")));
                (Treatment::Decode(Decoder::new(id, &known.table, relation).into()), events)
            }
            // This is not kept, so that the next transaction takes the new columns.
            (false, Some(_)) if is_begun(id) => return (Treatment::Doubt(id), Vec::new()),
            (false, Some(newest)) => {
                // Its name changes only once capture has caught up, since another table may have that name until then.
                let newest =
                    Table { schema: known.table.schema.clone(), name: known.table.name.clone(), ..newest.clone() };
                (Treatment::Decode(Decoder::new(id, &newest, relation).into()), self.adopt(id, &newest))
            }
            (false, None) => (Treatment::Doubt(id), Vec::new()),
        };
        self.treatments.insert(relation.id, (relation.clone(), treatment.clone()));
        (treatment, events)
    }

    /// Takes in the catalog as it is at the head of the stream. `new` are the tables that may be captured from now on.
    pub(super) fn follow<'a>(
        &mut self,
        catalog: &[Table],
        new: impl Iterator<Item = &'a Table>,
        is_wanted: impl Fn(&TableName) -> bool,
        head: LogPosition,
    ) -> Vec<Event> {
        let by_id = HashMap::from_iter(catalog.iter().map(|table| (table.id, table)));
        let (mut waiting, mut events) =
            (Vec::from_iter(self.captured().map(|it| (it.id, by_id.get(&it.table.id)))), Vec::new());
        let dropped = Vec::from_iter(waiting.extract_if(.., |(_, table)| table.is_none()).map(|(id, _)| id));
        dropped.iter().for_each(|id| self.edit(*id, |known| known.is_captured = false));
        // Children go first, for a target that has the foreign keys.
        let drops = Vec::from_iter(self.children_first(dropped).into_iter().map(SchemaChange::Dropped));
        events.extend((!drops.is_empty()).then_some(Event::SchemaChanges(drops)));
        // A table is renamed only once its new name is free.
        while let Some(place) =
            waiting.iter().position(|(id, table)| table.is_some_and(|table| self.is_name_free(*id, table)))
        {
            let (id, Some(table)) = waiting.swap_remove(place) else { break };
            events.extend(self.adopt(id, table));
            if !is_wanted(&table.stream_name()) {
                self.edit(id, |known| known.is_captured = false);
            }
        }
        // Tables that have traded names leave the stream, and come back under their new ones.
        let traded = Vec::from_iter(waiting.into_iter().map(|(id, _)| id));
        traded.iter().for_each(|id| self.edit(*id, |known| known.is_captured = false));
        events.extend((!traded.is_empty()).then_some(Event::TablesVanished(traded)));
        events.extend(self.register(new, head).then_some(Event::TablesAppeared));
        events
    }

    fn is_name_free(&self, id: TableId, table: &Table) -> bool {
        let has_name = |known: &Known| (&known.table.schema, &known.table.name) == (&table.schema, &table.name);
        has_name(&self.known[&id]) || !self.captured().any(has_name)
    }

    /// Puts each table before those that its foreign keys refer to, as far as they form no ring.
    pub(super) fn children_first(&self, mut tables: Vec<TableId>) -> Vec<TableId> {
        let refers = |child: &TableId, parent: &TableId| {
            child != parent && self.known[child].table.role.parents.contains(&self.known[parent].table.id)
        };
        let mut ordered = Vec::new();
        while !tables.is_empty() {
            let place = tables.iter().position(|parent| !tables.iter().any(|child| refers(child, parent)));
            // A ring is closed by a later ALTER of its oldest table, so the youngest is the likeliest child.
            let youngest = || (0..tables.len()).max_by_key(|place| self.known[&tables[*place]].table.id);
            ordered.push(tables.remove(place.or_else(youngest).unwrap_or(0)));
        }
        ordered
    }
}
