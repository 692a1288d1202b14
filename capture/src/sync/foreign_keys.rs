//! Which tables depend on which, so that parents are loaded and repaired before their children.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::{Result, TableId, TableName};

use crate::source::{Parent, SnapshotReader};

type Parents = BTreeMap<TableId, Vec<TableId>>;

/// Each of some tables, with its parents by foreign key among them.
#[derive(Default)]
pub(crate) struct ForeignKeys {
    all: Parents,
    /// The parents without which a row can't be written at all.
    required: Parents,
}

impl ForeignKeys {
    pub(crate) fn read(reader: &mut dyn SnapshotReader, tables: &[(TableId, TableName)]) -> Result<Self> {
        let ids: BTreeMap<_, _> = tables.iter().map(|(id, name)| (name, *id)).collect();
        let mut keys = Self::default();
        for (id, name) in tables {
            for Parent { table, is_optional } in reader.parents(name)? {
                keys.all.entry(*id).or_default().extend(ids.get(&table));
                keys.required.entry(*id).or_default().extend(ids.get(&table).filter(|_| !is_optional));
            }
        }
        Ok(keys)
    }

    fn children_of<'a>(&'a self, tables: &'a BTreeSet<TableId>) -> impl Iterator<Item = TableId> {
        self.all.iter().filter(|(_, parents)| parents.iter().any(|parent| tables.contains(parent))).map(|(id, _)| *id)
    }

    /// The other tables that are a parent or a child of one of these.
    pub(super) fn neighbours(&self, tables: &BTreeSet<TableId>) -> BTreeSet<TableId> {
        let parents = tables.iter().filter_map(|table| self.all.get(table)).flatten().copied();
        parents.chain(self.children_of(tables)).filter(|table| !tables.contains(table)).collect()
    }

    pub(crate) fn add_descendants(&self, tables: &mut BTreeSet<TableId>) {
        loop {
            let new = Vec::from_iter(self.children_of(tables).filter(|id| !tables.contains(id)));
            if new.is_empty() {
                return;
            }
            tables.extend(new);
        }
    }

    /// A ring of tables is opened at a foreign key that may be NULL, and comes before the tables that depend on it.
    pub(crate) fn parents_first(&self, tables: &BTreeSet<TableId>) -> Vec<TableId> {
        let mut ordered =
            after_their_parents(after_their_parents(tables.iter().copied().collect(), &self.all), &self.required);
        ordered.retain(|table| tables.contains(table));
        ordered
    }
}

/// Moves each table's ancestors in front of it, and otherwise keeps the order.
fn after_their_parents(tables: Vec<TableId>, parents: &Parents) -> Vec<TableId> {
    let (mut ordered, mut seen) = (Vec::new(), BTreeSet::new());
    let mut stack: Vec<_> = tables.into_iter().rev().map(|id| (id, false)).collect();
    while let Some((id, has_parents_placed)) = stack.pop() {
        if has_parents_placed {
            ordered.push(id);
        } else if seen.insert(id) {
            stack.push((id, true));
            stack.extend(parents.get(&id).into_iter().flatten().map(|parent| (*parent, false)));
        }
    }
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parents_come_first_and_a_ring_opens_at_its_optional_key() {
        let parents = |list: &[(u32, &[u32])]| {
            list.iter().map(|(id, of)| (TableId(*id), of.iter().copied().map(TableId).collect())).collect()
        };
        for (required, expected) in [((2, &[3][..]), [1, 3, 2, 0]), ((3, &[2]), [1, 2, 3, 0])] {
            let all = parents(&[(0, &[2, 3]), (1, &[1]), (2, &[3, 1]), (3, &[2]), (4, &[])]);
            let keys = ForeignKeys { all, required: parents(&[required, (0, &[2])]) };
            let mut tables = BTreeSet::from([TableId(1)]);
            assert_eq!(keys.neighbours(&tables), [TableId(2)].into());
            keys.add_descendants(&mut tables);
            assert_eq!(keys.parents_first(&tables), expected.map(TableId));
        }
    }
}
