//! Which tables depend on which, so that parents are loaded and repaired before their children.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::{Result, TableId, TableName};

use crate::source::SnapshotReader;

/// Each of some tables, with its parents by foreign key among them.
pub(crate) struct ForeignKeys(BTreeMap<TableId, Vec<TableId>>);

impl ForeignKeys {
    pub(crate) fn read(reader: &mut dyn SnapshotReader, tables: &[(TableId, TableName)]) -> Result<Self> {
        let ids: BTreeMap<_, _> = tables.iter().map(|(id, name)| (name, *id)).collect();
        let mut parents = BTreeMap::new();
        for (id, name) in tables {
            let found = reader.parents(name)?;
            parents.insert(*id, found.iter().filter_map(|parent| ids.get(parent).copied()).collect());
        }
        Ok(Self(parents))
    }

    pub(crate) fn add_descendants(&self, tables: &mut BTreeSet<TableId>) {
        loop {
            let children = self.0.iter().filter(|(_, parents)| parents.iter().any(|parent| tables.contains(parent)));
            let new: Vec<_> = children.map(|(id, _)| *id).filter(|id| !tables.contains(id)).collect();
            if new.is_empty() {
                return;
            }
            tables.extend(new);
        }
    }

    /// Tables that depend on each other in a circle come in any order, and before those that depend on them.
    pub(crate) fn parents_first(&self, tables: &BTreeSet<TableId>) -> Vec<TableId> {
        let (mut ordered, mut seen) = (Vec::new(), BTreeSet::new());
        let mut stack: Vec<_> = tables.iter().rev().map(|id| (*id, false)).collect();
        while let Some((id, has_parents_placed)) = stack.pop() {
            if has_parents_placed {
                ordered.extend(tables.contains(&id).then_some(id));
            } else if seen.insert(id) {
                stack.push((id, true));
                stack.extend(self.0.get(&id).into_iter().flatten().map(|parent| (*parent, false)));
            }
        }
        ordered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parents_come_first_and_a_circle_is_no_trap() {
        let parents = [(0, vec![2]), (1, vec![1]), (2, vec![1, 3]), (3, vec![2]), (4, vec![])];
        let foreign_keys =
            ForeignKeys(parents.map(|(id, of)| (TableId(id), of.into_iter().map(TableId).collect())).into());
        let mut tables = BTreeSet::from([TableId(1)]);
        foreign_keys.add_descendants(&mut tables);
        let ordered = foreign_keys.parents_first(&tables);
        let place = |id| ordered.iter().position(|it| *it == TableId(id)).unwrap();
        assert!(ordered.len() == 4 && place(1) < place(2) && place(2).max(place(3)) < place(0), "{ordered:?}");
    }
}
