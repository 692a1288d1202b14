//! Comparing an Oracle table with the schema that the source has, and saying which DDL would make them match.

use std::borrow::Cow;

use foldhash::HashMap;
use redoferry_apply::target::{PreviousTable, Table};
use redoferry_common::config::DdlMode;
use redoferry_common::{Column, DataType, Error, Result, TableName, TableSchema, Value, quoted};

use super::constraints::Constraints;
use super::differences::{self, Effect, declared, family, find};
use super::padding::Padding;
use crate::Session;
use crate::catalog::{self, CatalogTable};

/// The stream's columns as the target declares them.
pub(super) struct Layout {
    /// The source's ids and names, with the target's types.
    pub schema: TableSchema,
    /// The columns that can be written: no virtual ones, and large ones last, as ORA-24816 demands.
    pub written: Vec<Column>,
    /// The columns that the target lacks. Unless `ddl = "ignore"`, a change that needs one of them is refused.
    pub absent: Vec<u16>,
    /// The absent columns that the target may have under another name, where an insert would give them a default.
    pub maybe_renamed: Vec<u16>,
    /// The CHAR columns that the target pads to another length than the source.
    pub repadded: HashMap<u16, Padding>,
    pub constraints: Constraints,
}

/// How the target differs, and the DDL that would end that.
pub(super) struct Mismatch {
    pub error: Error,
    /// Empty unless the policy lets apply run it.
    pub allowed_ddl: Vec<String>,
}

impl Layout {
    /// A value of the source, as it is written to the target's column.
    pub(super) fn stored<'a>(&self, column: u16, value: &'a Value) -> Cow<'a, Value> {
        self.repadded.get(&column).map_or(Cow::Borrowed(value), |padding| Cow::Owned(padding.trimmed(value)))
    }
}

impl Mismatch {
    fn new(cause: String, statements: Vec<String>, otherwise: &str, is_allowed: bool) -> Self {
        let remedy: Vec<_> = statements.iter().map(String::as_str).chain([otherwise]).collect();
        let fix = format!("the stream goes on by itself after this at the target: {}", remedy.join("; "));
        let allowed_ddl = if is_allowed { statements } else { Vec::new() };
        Self { error: Error::failed(cause).fix(fix.trim_end()), allowed_ddl }
    }

    /// For a column that earlier changes of the stream had, and that the target no longer has.
    pub(super) fn lost_column(table: &Table, column: &Column) -> Self {
        let difference = differences::lacking(column);
        let cause = format!("{} doesn't match the source: {}", table.target, difference.cause);
        let add = format!("ALTER TABLE {} {}", table.target.quoted(), difference.clause);
        let otherwise = "then run `redoferry verify --repair` at the origin. But if the column was renamed here ahead \
                         of the source, rename it back instead. If the source will drop it too, it is enough to \
                         list it in `exclude_columns` on this node";
        Self::new(cause, vec![add], otherwise, false)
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

/// The layout of a table whose schema the stream has brought before.
pub(super) fn known_layout(session: &mut dyn Session, table: &Table) -> Result<Layout> {
    let unchanged = PreviousTable { schema: table.schema.clone(), renamed_from: None };
    layout(session, Some(&unchanged), table).map_err(|mismatch| mismatch.error)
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
    let Some(found) = found else {
        let cause = format!("the target has no table {target}, or this user can't see it");
        let mut otherwise = "or GRANT SELECT, INSERT, UPDATE, DELETE on it to this user".to_owned();
        if previous.is_some() {
            otherwise += "; or, if it was renamed here ahead of the source, give the new name as its `target`";
        }
        // The rows of a table that has vanished don't come again.
        let missing =
            Mismatch::new(cause, vec![definition(table)], &otherwise, table.may_be_created && previous.is_none());
        return Err(Mismatch { error: missing.error.with_ora(942), ..missing });
    };
    let differences = differences::between(previous.map(|previous| &previous.schema), table, &found);
    if !differences.is_empty() {
        let only_extends = differences.iter().all(|difference| difference.effect == Effect::Extends);
        let statements = differences.iter().map(|it| format!("ALTER TABLE {name} {}", it.clause)).collect();
        let causes = Vec::from_iter(differences.iter().map(|difference| difference.cause.as_str()));
        let cause = format!("{target} doesn't match the source: {}", causes.join("; "));
        return Err(Mismatch::new(cause, statements, "", may_alter || only_extends && table.ddl == DdlMode::Add));
    }
    Ok(matching_layout(table, &found, Constraints::read(session, table)?))
}

fn matching_layout(table: &Table, found: &CatalogTable, constraints: Constraints) -> Layout {
    let (written, absent, maybe_renamed, repadded) = Default::default();
    let mut layout = Layout { schema: table.schema.clone(), written, absent, maybe_renamed, repadded, constraints };
    let own_columns = found.columns.iter().filter(|it| !it.is_system && table.schema.column_named(&it.name).is_none());
    for column in &mut layout.schema.columns {
        let Some(at_target) = find(found, &column.name) else {
            let has_look_alike = own_columns.clone().any(|own| family(own.column_type) == family(column.column_type));
            layout.maybe_renamed.extend(has_look_alike.then_some(column.id));
            layout.absent.push(column.id);
            continue;
        };
        if at_target.column_type.is_padded() && at_target.column_type != column.column_type {
            layout
                .repadded
                .insert(column.id, Padding { at_source: column.column_type, at_target: at_target.column_type });
        }
        (column.column_type, column.nullable) = (at_target.column_type, at_target.nullable);
        layout.written.extend(at_target.stored_at.map(|_| column.clone()));
    }
    layout.written.sort_by_key(|column| {
        let kind = column.column_type.kind;
        (!column.column_type.is_comparable(), kind != DataType::Xml, matches!(kind, DataType::Long | DataType::LongRaw))
    });
    layout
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
