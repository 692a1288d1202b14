//! Comparing an Oracle table with the schema that the source has, and saying which DDL would make them match.

use redoferry_apply::target::{PreviousTable, Table};
use redoferry_common::config::DdlMode;
use redoferry_common::{Column, ColumnType, DataType, Error, Result, TableName, TableSchema, quoted};

use super::constraints::Constraints;
use crate::Session;
use crate::catalog::{self, CatalogColumn};

/// The stream's columns as the target declares them.
pub(super) struct Layout {
    /// The source's ids and names, with the target's types.
    pub schema: TableSchema,
    /// The columns that can be written: no virtual ones, and large ones last, as ORA-24816 demands.
    pub written: Vec<Column>,
    /// The columns that the target lacks, under `ddl = "ignore"`.
    pub absent: Vec<u16>,
    /// The CHAR columns that the target pads to another length than the source.
    pub repadded: Vec<u16>,
    pub constraints: Constraints,
}

/// How the target differs, and the DDL that would end that.
pub(super) struct Mismatch {
    pub error: Error,
    /// Empty unless the policy lets apply run it.
    pub allowed_ddl: Vec<String>,
}

impl Mismatch {
    fn new(cause: String, statements: Vec<String>, otherwise: &str, is_allowed: bool) -> Self {
        let remedy: Vec<_> = statements.iter().map(String::as_str).chain([otherwise]).collect();
        let fix = format!("the stream goes on by itself after this at the target: {}", remedy.join("; "));
        let allowed_ddl = if is_allowed { statements } else { Vec::new() };
        Self { error: Error::failed(cause).fix(fix.trim_end()), allowed_ddl }
    }

    pub(super) fn not_dropped(table: &Table) -> Self {
        let others = if table.rule.rows.is_empty() { "" } else { " or delete this stream's rows from it" };
        let cause = format!("{} was dropped at the source", table.schema.name);
        let drop = format!("DROP TABLE {}", table.target.quoted());
        Self::new(cause, vec![drop], &format!("or rename it to keep it{others}"), table.ddl == DdlMode::Apply)
    }
}

impl From<Error> for Mismatch {
    fn from(error: Error) -> Self {
        Self { error, allowed_ddl: Vec::new() }
    }
}

pub(super) fn exists(session: &mut dyn Session, table: &TableName) -> Result<bool> {
    Ok(catalog::table(session, table)?.is_some())
}

pub(super) fn layout(
    session: &mut dyn Session,
    previous: Option<&PreviousTable>,
    table: &Table,
) -> Result<Layout, Mismatch> {
    let (target, name, may_alter) = (&table.target, table.target.quoted(), table.ddl == DdlMode::Apply);
    let found = catalog::table(session, target)?;
    if let Some(old) = previous.and_then(|previous| previous.renamed_from.as_ref())
        && exists(session, old)?
    {
        let cause = format!("{old} was renamed to {target} at the source");
        if found.is_some() {
            let cause = cause + ", and the target has both";
            return Err(Mismatch::new(cause, Vec::new(), "drop or rename one of the two", false));
        }
        let rename = format!("ALTER TABLE {} RENAME TO {}", old.quoted(), quoted(&target.name));
        return Err(Mismatch::new(cause, vec![rename], "", may_alter));
    }
    let Some(mut found) = found else {
        let cause = format!("the target has no table {target}, or this user can't see it");
        let otherwise = "or GRANT SELECT, INSERT, UPDATE, DELETE on it to this user";
        // The rows of a table that has vanished don't come again.
        let missing =
            Mismatch::new(cause, vec![definition(table)], otherwise, table.may_be_created && previous.is_none());
        return Err(Mismatch { error: missing.error.with_ora(942), ..missing });
    };
    found.columns.retain(|column| !column.is_system);
    let differences = differences(previous.map(|previous| &previous.schema), table, &found.columns);
    if !differences.is_empty() {
        let (causes, changes): (Vec<_>, Vec<_>) = differences.into_iter().unzip();
        let statements = changes.iter().map(|change| format!("ALTER TABLE {name} {change}")).collect();
        let cause = format!("{target} doesn't match the source: {}", causes.join("; "));
        return Err(Mismatch::new(cause, statements, "", may_alter));
    }
    let (constraints, (written, absent, repadded)) = (Constraints::read(session, table)?, Default::default());
    let mut layout = Layout { schema: table.schema.clone(), written, absent, repadded, constraints };
    for column in &mut layout.schema.columns {
        let Some(at_target) = find(&found.columns, &column.name) else {
            layout.absent.push(column.id);
            continue;
        };
        if matches!(at_target.column_type.kind, DataType::Char | DataType::NChar)
            && at_target.column_type != column.column_type
        {
            layout.repadded.push(column.id);
        }
        (column.column_type, column.nullable) = (at_target.column_type, at_target.nullable);
        layout.written.extend(at_target.stored_at.map(|_| column.clone()));
    }
    layout.written.sort_by_key(|column| {
        (!column.column_type.is_comparable(), matches!(column.column_type.kind, DataType::Long | DataType::LongRaw))
    });
    Ok(layout)
}

fn find<'a>(columns: &'a [CatalogColumn], name: &str) -> Option<&'a CatalogColumn> {
    columns.iter().find(|column| column.name == name)
}

/// Each difference in words, with the clause of ALTER TABLE that removes it.
fn differences(before: Option<&TableSchema>, table: &Table, found: &[CatalogColumn]) -> Vec<(String, String)> {
    let (after, ignores) = (&table.schema, table.ddl == DdlMode::Ignore);
    let before = before.filter(|_| !ignores);
    let (mut differences, mut renamed) = (Vec::new(), Vec::new());
    for old in before.iter().flat_map(|before| &before.columns) {
        if after.column_named(&old.name).is_some() || find(found, &old.name).is_none() {
            continue;
        }
        differences.push(match after.column(old.id) {
            Some(new) => {
                renamed.push(new.id);
                let clause = format!("RENAME COLUMN {} TO {}", quoted(&old.name), quoted(&new.name));
                (format!("{} was renamed to {}", old.name, new.name), clause)
            }
            None => (format!("{} was dropped", old.name), format!("DROP COLUMN {}", quoted(&old.name))),
        });
    }
    for column in after.columns.iter().filter(|column| !renamed.contains(&column.id)) {
        let Column { name, column_type, .. } = column;
        let declared = declared(*column_type);
        let modify = |how: &str| format!("MODIFY ({} {how})", quoted(name));
        let Some(at_target) = find(found, name) else {
            if !ignores || after.key.contains(&column.id) {
                differences.push((format!("it lacks {name}"), format!("ADD ({} {declared})", quoted(name))));
            }
            continue;
        };
        let old = before.and_then(|before| before.column(column.id));
        if family(at_target.column_type) != family(*column_type) {
            differences.push((format!("{name} is a {}, not a {column_type}", at_target.type_name), modify(&declared)));
        } else if old.is_some_and(|old| old.column_type != *column_type)
            && is_narrower(at_target.column_type, *column_type)
        {
            differences.push((format!("{name} was widened to {column_type}"), modify(&declared)));
        }
        if column.nullable && !at_target.nullable && old.is_some_and(|old| !old.nullable) {
            differences.push((format!("{name} may now be NULL"), modify("NULL")));
        }
    }
    differences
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
fn family(column_type: ColumnType) -> DataType {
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

fn definition(table: &Table) -> String {
    let schema = &table.schema;
    let declare = |column: &Column| {
        let constraint = if column.nullable { "" } else { " NOT NULL" };
        format!("{} {}{constraint}", quoted(&column.name), declared(column.column_type))
    };
    let mut parts: Vec<_> = schema.columns.iter().map(declare).collect();
    let key: Vec<_> = schema.key.iter().filter_map(|id| schema.column(*id)).collect();
    // No key constraint may hold a zoned time: ORA-02329.
    if !key.is_empty() && key.iter().all(|column| column.column_type.kind != DataType::TimestampZoned) {
        let constraint = if key.iter().any(|column| column.nullable) { "UNIQUE" } else { "PRIMARY KEY" };
        let names: Vec<_> = key.iter().map(|column| quoted(&column.name)).collect();
        parts.push(format!("{constraint} ({})", names.join(", ")));
    }
    format!("CREATE TABLE {} ({})", table.target.quoted(), parts.join(", "))
}
