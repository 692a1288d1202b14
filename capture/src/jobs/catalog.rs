//! What jobs ask of the catalog: which tables depend on which, and how large they are.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::{Class, KeyRange, LogPosition, Result, TableId, TableName, TableSchema};
use redoferry_oracle::scan::Scan;
use redoferry_oracle::values::Sql;
use redoferry_oracle::{Session, catalog};

use super::{Snapshot, Views};
use crate::release::View;

/// Each of some tables, with its parents by foreign key among them.
pub(crate) struct Relations(BTreeMap<TableId, Vec<TableId>>);

impl Relations {
    pub(crate) fn read(session: &mut dyn Session, tables: &[(TableId, TableName)]) -> Result<Self> {
        let ids: BTreeMap<_, _> = tables.iter().map(|(id, name)| (name, *id)).collect();
        let mut parents = BTreeMap::new();
        for (id, name) in tables {
            let found = catalog::parents(session, name)?;
            parents.insert(*id, found.iter().filter_map(|parent| ids.get(parent).copied()).collect());
        }
        Ok(Self(parents))
    }

    /// The schemas of those of the tables that are live, parents first.
    pub(crate) fn schemas_in_order(
        session: &mut dyn Session,
        views: &Views,
        tables: &BTreeSet<TableId>,
    ) -> Result<Vec<(TableId, TableSchema)>> {
        let names = Vec::from_iter(tables.iter().filter_map(|id| Some((*id, views.get(id)?.schema.name.clone()))));
        let ordered = Self::read(session, &names)?.parents_first(tables);
        Ok(ordered.into_iter().filter_map(|id| Some((id, views.get(&id)?.schema.clone()))).collect())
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

/// A table that can't be read as of that SCN may have rows.
pub(super) fn is_known_empty(view: &View, scn: LogPosition, session: &mut dyn Session) -> Result<bool> {
    let (schema, range) = (&view.schema, &KeyRange::default());
    let mut sql = Sql::new(format!("SELECT 1 FROM {} AS OF SCN ", schema.name.quoted()));
    let scan = Scan {
        table: &schema.name,
        schema,
        character_set: "",
        as_of_scn: None,
        range,
        filter: &view.filter,
        rows_max: None,
    };
    scan.push_condition(sql.bind(scn).push(" WHERE ROWNUM = 1 AND "));
    match session.rows(&sql.text, &sql.binds) {
        Err(error) if error.class() == Class::Transient => Err(error),
        found => Ok(found.is_ok_and(|rows| rows.is_empty())),
    }
}

impl Snapshot<'_> {
    /// Key order doesn't put such a table's parents first, so its rows must arrive in one transaction.
    pub(super) fn references_itself(&mut self, view: &View) -> Result<bool> {
        Ok(catalog::parents(self.session, &view.schema.name)?.contains(&view.schema.name))
    }

    pub(super) fn estimate_rows(&mut self, view: &View) -> Result<u64> {
        let name = &view.schema.name;
        if view.filter.is_empty() {
            let query = "SELECT NUM_ROWS FROM ALL_TABLES WHERE OWNER = :1 AND TABLE_NAME = :2";
            let found = self.session.rows(query, &[name.owner.as_str().into(), name.name.as_str().into()])?;
            if let Some(rows) = found.first().and_then(|row| row.optional(0)).filter(|rows| *rows > 0) {
                return Ok(rows);
            }
        }
        let mut sql = Sql::new(format!("SELECT COUNT(*) FROM {} WHERE ", name.quoted()));
        self.scan(view, &KeyRange::default(), None).push_condition(&mut sql);
        let count = self.session.one_row(&sql.text, &sql.binds).and_then(|row| row.number(0));
        count.map_err(|error| error.within(format!("cannot count the rows of {name}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parents_come_first_and_a_circle_is_no_trap() {
        let parents = [(0, vec![2]), (1, vec![1]), (2, vec![1, 3]), (3, vec![2]), (4, vec![])];
        let (relations, mut tables) = (
            Relations(parents.map(|(id, of)| (TableId(id), of.into_iter().map(TableId).collect())).into()),
            BTreeSet::from([TableId(1)]),
        );
        relations.add_descendants(&mut tables);
        let ordered = relations.parents_first(&tables);
        let place = |id| ordered.iter().position(|it| *it == id).unwrap();
        assert!(
            ordered.len() == 4
                && place(TableId(1)) < place(TableId(2))
                && place(TableId(2)).max(place(TableId(3))) < place(TableId(0)),
            "{ordered:?}"
        );
    }
}
