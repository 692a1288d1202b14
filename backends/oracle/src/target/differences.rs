//! Finds how an Oracle table's columns differ from the source's, and the ALTER TABLE clause that ends each difference.

use redoferry_apply::target::Table;
use redoferry_common::config::DdlMode;
use redoferry_common::{Column, ColumnType, DataType, TableSchema, quoted};

use crate::catalog::{CatalogColumn, CatalogTable};

pub(super) struct Difference {
    pub cause: String,
    pub clause: String,
    pub effect: Effect,
}

/// What a clause does to the target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    /// It only makes room: for a new column, a longer value or a NULL.
    Extends,
    /// It drops, renames or converts something, or makes a column that lacks the values of earlier rows.
    Alters,
}

pub(super) fn find<'a>(table: &'a CatalogTable, name: &str) -> Option<&'a CatalogColumn> {
    table.columns.iter().find(|column| column.name == name && !column.is_system)
}

/// `before` is the schema that the stream's rows so far have, if there are any.
pub(super) fn between(before: Option<&TableSchema>, table: &Table, found: &CatalogTable) -> Vec<Difference> {
    let (after, ignores) = (&table.schema, table.ddl == DdlMode::Ignore);
    let before = before.filter(|_| !ignores);
    let (mut differences, mut renamed) = (Vec::new(), Vec::new());
    for old in before.iter().flat_map(|before| &before.columns) {
        if after.column_named(&old.name).is_some() || find(found, &old.name).is_none() {
            continue;
        }
        let (cause, clause) = match after.column(old.id) {
            Some(new) => {
                renamed.push(new.id);
                let clause = format!("RENAME COLUMN {} TO {}", quoted(&old.name), quoted(&new.name));
                let both = if find(found, &new.name).is_some() { ", and the target has both" } else { "" };
                (format!("{} was renamed to {}{both}", old.name, new.name), clause)
            }
            None => (format!("{} was dropped", old.name), format!("DROP COLUMN {}", quoted(&old.name))),
        };
        differences.push(Difference { cause, clause, effect: Effect::Alters });
    }
    for column in after.columns.iter().filter(|column| !renamed.contains(&column.id)) {
        let old = before.and_then(|before| before.column(column.id));
        let Some(at_target) = find(found, &column.name) else {
            // The target may have dropped or renamed it ahead of the stream. Only a change that needs it is held.
            let may_lack = ignores || old.is_some() && !after.key.is_empty();
            let finds_rows =
                after.key.contains(&column.id) || !ignores && table.owned_rows.iter().any(|(id, _)| *id == column.id);
            if !may_lack || finds_rows {
                let effect = if before.is_some() && old.is_none() { Effect::Extends } else { Effect::Alters };
                differences.push(Difference { effect, ..lacking(column) });
            }
            continue;
        };
        differences.extend(of_type(old.map(|old| old.column_type), column, at_target));
        // Oracle refuses MODIFY NULL in a primary key. The key is named if it ever refuses a row.
        let is_in_primary_key = found.key_names.index.is_none() && found.key.contains(&column.name);
        if column.nullable && !at_target.nullable && old.is_some_and(|old| !old.nullable) && !is_in_primary_key {
            let (cause, clause) = (format!("{} may now be NULL", column.name), modify(column, "NULL"));
            differences.push(Difference { cause, clause, effect: Effect::Extends });
        }
    }
    differences
}

pub(super) fn lacking(Column { name, column_type, .. }: &Column) -> Difference {
    let clause = format!("ADD ({} {})", quoted(name), declared(*column_type));
    Difference { cause: format!("it lacks {name}"), clause, effect: Effect::Alters }
}

fn of_type(old: Option<ColumnType>, column: &Column, at_target: &CatalogColumn) -> Option<Difference> {
    let (name, new, here) = (&column.name, column.column_type, at_target.column_type);
    let old = old.filter(|old| *old != new);
    let (cause, effect) = if family(here) != family(new) {
        (format!("{name} is a {}, not a {new}", at_target.type_name), Effect::Alters)
    } else if old?.kind == here.kind && here.is_padded() != new.is_padded() {
        (format!("{name} was changed to {new}"), Effect::Alters)
    } else if !is_narrower(here, new) {
        return None;
    } else if is_narrower(new, here) {
        (format!("{name} was changed to {new}"), Effect::Alters)
    } else {
        (format!("{name} was widened to {new}"), Effect::Extends)
    };
    Some(Difference { cause, clause: modify(column, &declared(new)), effect })
}

fn modify(column: &Column, how: &str) -> String {
    format!("MODIFY ({} {how})", quoted(&column.name))
}

/// A size or scale that isn't given is the largest.
pub(super) fn is_narrower(at_target: ColumnType, at_source: ColumnType) -> bool {
    let scale = |it: ColumnType| it.scale.map_or(i64::MAX, i64::from);
    let whole = |it: ColumnType| it.size.map_or(i64::MAX, |size| i64::from(size) - i64::from(it.scale.unwrap_or(0)));
    at_target.kind == at_source.kind
        && (whole(at_target) < whole(at_source)
            || scale(at_target) < scale(at_source)
            || at_target.size == at_source.size && at_source.in_characters && !at_target.in_characters)
}

/// Within a family, a value arrives as it is or is refused. Across families Oracle would convert it.
pub(super) fn family(column_type: ColumnType) -> DataType {
    match column_type.kind {
        DataType::DecimalFloat => DataType::Number,
        DataType::BinaryFloat => DataType::BinaryDouble,
        DataType::Date | DataType::TimestampLocal => DataType::Timestamp,
        kind if kind.is_text() => DataType::Varchar,
        kind if kind.is_binary() => DataType::Raw,
        kind => kind,
    }
}

/// Left to the session's NLS_LENGTH_SEMANTICS, a CHAR might be padded to another length than at the source.
pub(super) fn declared(column_type: ColumnType) -> String {
    match (column_type.kind, column_type.size) {
        (DataType::Char, Some(size)) if !column_type.in_characters => format!("CHAR({size} BYTE)"),
        _ => column_type.to_string(),
    }
}
