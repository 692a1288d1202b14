//! Taking a DDL row into the journal: which tables its statement is about.

use redoferry_common::TableName;

use super::{Intake, Serial};
use crate::row::RedoRow;
use crate::sql::ddl::{self, Ddl, Scope};
use crate::tables::{DdlRow, Table, Tables};

/// How the names in the recycle bin begin.
const BIN_PREFIX: &str = "BIN$";

impl Intake<'_> {
    pub(super) fn note_ddl(&mut self, row: &RedoRow, known: Option<Serial>) {
        if row.is_undo {
            return;
        }
        let text = self.text_encoding.decode(&row.sql).unwrap_or_else(|| String::from_utf8_lossy(&row.sql));
        let changes = changes(self.tables, row, &text);
        if !changes.is_empty() {
            let serial = self.serial_for(row, known);
            let rows = changes.into_iter().map(|(table, ddl)| DdlRow { table, object_id: row.object_id, ddl });
            self.journal.edit(serial).ddl.extend(rows);
        }
    }
}

fn changes(tables: &Tables, row: &RedoRow, text: &str) -> Vec<(TableName, Ddl)> {
    let own = tables.of_row(row).map(|id| tables.get(id)).filter(|table| !table.is_dropped);
    let own_name = own.map(|table| table.layout.name.clone());
    if text.trim().is_empty() && !row.table.is_empty() {
        return Vec::from_iter(own_name.map(|table| (table, Ddl::doubt("its DDL has no text"))));
    }
    let is_recursive = row.info.starts_with("INTERNAL DDL");
    let mut changes = Vec::new();
    for (scope, ddl) in ddl::parse(text, row.owner) {
        match if is_recursive { of_recursive(scope, ddl, own_name.as_ref()) } else { Some((scope, ddl)) } {
            Some((_, Ddl::Rename { to })) if to.starts_with(BIN_PREFIX) => {}
            Some((scope, ddl)) => changes.extend(resolve(tables, row, scope, ddl)),
            None => {}
        }
    }
    // A table that the statement names is known to be emptied.
    if let [(named, Ddl::Truncate { .. }), ..] = &changes[..] {
        let named = named.clone();
        changes.retain(|(table, ddl)| *table != named || !matches!(ddl, Ddl::MayEmpty { .. }));
    }
    // The object id is better evidence than the text, if that seems to change another table.
    let is_misread = |table: &&Table| {
        let changes_table = |ddl: &Ddl| matches!(ddl, Ddl::Alter(_) | Ddl::Truncate { .. } | Ddl::Opaque { .. });
        table.object_ids.contains(&row.object_id)
            && row.scn > table.known_from_scn
            && changes.iter().all(|(name, _)| *name != table.layout.name)
            && changes.iter().any(|(name, ddl)| changes_table(ddl) && !name.name.starts_with(BIN_PREFIX))
    };
    if let Some(table) = own.filter(is_misread) {
        changes.push((table.layout.name.clone(), Ddl::doubt("DDL on it bears another table's name")));
    }
    changes
}

/// Oracle's recursive statements restate the user's, which is judged by itself, or make tables of Oracle's own. Only
/// those count that take rows away or bring them back, as for a dropped user or a refreshed materialized view.
fn of_recursive(scope: Scope, ddl: Ddl, own: Option<&TableName>) -> Option<(Scope, Ddl)> {
    let is_from_bin = matches!(&scope, Scope::Table(table) if table.name.starts_with(BIN_PREFIX));
    match (scope, ddl) {
        (scope, ddl @ (Ddl::Drop | Ddl::Truncate { .. } | Ddl::MayEmpty { .. })) => Some((scope, ddl)),
        (scope, ddl @ Ddl::Rename { .. }) if is_from_bin => Some((scope, ddl)),
        (scope @ Scope::Table(_), Ddl::Opaque { what }) => Some((scope, Ddl::Doubt { what })),
        (_, ddl @ Ddl::Doubt { .. }) => Some((Scope::Table(own?.clone()), ddl)),
        _ => None,
    }
}

fn resolve(tables: &Tables, row: &RedoRow, scope: Scope, ddl: Ddl) -> Vec<(TableName, Ddl)> {
    match scope {
        Scope::AbsentTable(table) if tables.named(&table.owner, &table.name).is_some() => Vec::new(),
        Scope::Table(mut table) | Scope::AbsentTable(mut table) if !table.owner.is_empty() => {
            // The row has the name as Oracle folded it.
            if ddl::are_alike(&table.name, row.table) {
                row.table.clone_into(&mut table.name);
            }
            // The names in an unknown statement may be anything, even a password.
            let is_needless = matches!(ddl, Ddl::Doubt { .. }) && tables.named(&table.owner, &table.name).is_none();
            if is_needless { Vec::new() } else { vec![(table, ddl)] }
        }
        _ => {
            // An export may have no object ids to tell by.
            let is_partitioned = |table: &Table| table.object_ids.len() != 1;
            let is_covered = |table: &&Table| {
                scope.may_cover(&table.layout.name) && (scope != Scope::Partitioned || is_partitioned(table))
            };
            let names: Vec<_> = tables.captured().filter(is_covered).map(|table| &table.layout.name).collect();
            let is_ambiguous = matches!(scope, Scope::Table(_) | Scope::AbsentTable(_)) && names.len() > 1;
            let ddl = if is_ambiguous { Ddl::doubt("DDL under its name has no owner") } else { ddl };
            names.into_iter().map(|name| (name.clone(), ddl.clone())).collect()
        }
    }
}
