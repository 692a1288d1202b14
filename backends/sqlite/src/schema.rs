//! Creating SQLite's tables, and making them follow the source's DDL.
//!
//! Columns are declared without a type: any affinity would turn '007' or '0.5' into a number, or a number into text.

use redoferry_apply::target::{PreviousTable, Table};
use redoferry_common::{Column, ColumnType, DataType, Error, Result, TableName, TableSchema, quoted};
use rusqlite::{Connection, OptionalExtension, Params, Row};

use crate::errors::to_error;
use crate::number::{self, REAL_DIGITS_MAX};

/// This can't be a replicated table's, since it has no dot.
const TEMPORARY_NAME: &str = "REDOFERRY_ASIDE";
/// Enough to find a keyless row quickly, without storing a wide table twice.
const KEYLESS_INDEX_COLUMNS_MAX: usize = 8;

pub(crate) struct ExistingColumn {
    pub(crate) name: String,
    declared: String,
    is_in_primary_key: bool,
}

/// What SQLite turns a value into, where it can, when it stores it in a column.
#[derive(PartialEq, Eq)]
enum Affinity {
    Integer,
    Text,
    None,
    Real,
    Numeric,
}

impl ExistingColumn {
    /// Follows SQLite's rules, in their order.
    fn affinity(&self) -> Affinity {
        let has = |words: &[&str]| words.iter().any(|word| self.declared.contains(word));
        if has(&["INT"]) {
            Affinity::Integer
        } else if has(&["CHAR", "CLOB", "TEXT"]) {
            Affinity::Text
        } else if self.declared.is_empty() || has(&["BLOB"]) {
            Affinity::None
        } else if has(&["REAL", "FLOA", "DOUB"]) {
            Affinity::Real
        } else {
            Affinity::Numeric
        }
    }

    pub(crate) fn keeps_any_value(&self) -> bool {
        self.affinity() == Affinity::None
    }

    /// Whether every value of this type reads back as it was.
    fn keeps_values(&self, ColumnType { kind, size, scale, .. }: ColumnType) -> bool {
        let is_float = matches!(kind, DataType::BinaryFloat | DataType::BinaryDouble);
        let has_digits_up_to = |most| kind == DataType::Number && size.is_some_and(|digits| digits <= most);
        let fits_integer = has_digits_up_to(18) && scale == Some(0);
        let fits_real = has_digits_up_to(REAL_DIGITS_MAX) && scale >= Some(0);
        kind.is_binary()
            || match self.affinity() {
                Affinity::Integer => fits_integer,
                Affinity::Text => !is_float && !number::is_decimal(kind),
                Affinity::None => true,
                Affinity::Real => is_float || fits_real,
                Affinity::Numeric => fits_integer || fits_real,
            }
    }
}

pub(crate) fn sql_name(table: &TableName) -> String {
    quoted(&table.to_string())
}

fn index_name(table: &TableName) -> String {
    quoted(&format!("REDOFERRY_KEY {table}"))
}

fn run(sql: &Connection, statement: &str) -> Result<()> {
    sql.execute(statement, []).map(drop).map_err(to_error)
}

pub(crate) fn all<T>(
    sql: &Connection,
    query: &str,
    values: impl Params,
    read: fn(&Row) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    sql.prepare_cached(query).and_then(|mut query| query.query_map(values, read)?.collect()).map_err(to_error)
}

pub(crate) fn columns(sql: &Connection, table: &TableName) -> Result<Vec<ExistingColumn>> {
    all(sql, "SELECT name, upper(type), pk > 0 FROM pragma_table_info(?)", [table.to_string()], |row| {
        Ok(ExistingColumn { name: row.get(0)?, declared: row.get(1)?, is_in_primary_key: row.get(2)? })
    })
}

/// The name of the table that SQLite would take this one for, as it ignores letter case.
fn stored_name(sql: &Connection, table: &TableName) -> Result<Option<String>> {
    let query = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name = ? COLLATE NOCASE";
    sql.query_row(query, [table.to_string()], |row| row.get(0)).optional().map_err(to_error)
}

pub(crate) fn exists(sql: &Connection, table: &TableName) -> Result<bool> {
    match stored_name(sql, table)? {
        Some(other) if other != table.to_string() => {
            Err(Error::failed(format!("SQLite can't tell {table} from its table {other}: they differ only in case"))
                .fix("give this table another `target` in this node's policy"))
        }
        found => Ok(found.is_some()),
    }
}

/// Makes the table fit its schema. With no previous table, this only ever adds.
pub(crate) fn ensure(sql: &Connection, previous: Option<&PreviousTable>, table: &Table) -> Result<()> {
    check_names_differ(&table.schema)?;
    match previous {
        Some(previous) => follow_ddl(sql, previous, table)?,
        None if exists(sql, &table.target)? => {}
        None => run(sql, &definition(table))?,
    }
    add_missing(sql, table, table.schema.columns.iter())?;
    enforce_key(sql, table)?;
    check(sql, table)
}

/// Rows that a stream has already put in a table don't come again, so one that vanished is not made anew unasked.
pub(crate) fn check(sql: &Connection, table: &Table) -> Result<()> {
    check_names_differ(&table.schema)?;
    check_exists(sql, table)?;
    let existing = columns(sql, &table.target)?;
    for column in &table.schema.columns {
        let (name, target) = (&column.name, &table.target);
        let found @ ExistingColumn { declared, .. } =
            find(&existing, column)?.ok_or_else(|| lost_column(table, column))?;
        if !found.keeps_values(column.column_type) {
            return Err(Error::failed(format!("{target} declares {name} as {declared}, which would alter its values"))
                .fix("make the table anew with no type on that column, or drop it if it is empty and new"));
        }
    }
    Ok(())
}

fn check_exists(sql: &Connection, table: &Table) -> Result<()> {
    if exists(sql, &table.target)? {
        return Ok(());
    }
    Err(Error::failed(format!("the target has lost its table {}", table.target)).fix(format!(
        "if it was renamed here ahead of the source, give the new name as its `target`; otherwise put it back, or \
             to go on without its rows: {};",
        definition(table)
    )))
}

fn check_names_differ(schema: &TableSchema) -> Result<()> {
    let mut names: Vec<_> = schema.columns.iter().map(|column| (column.name.to_ascii_uppercase(), column)).collect();
    names.sort_by(|left, right| left.0.cmp(&right.0));
    match names.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(same_but_for_case(&pair[0].1.name, &pair[1].1.name)
            .fix("add one of them to `exclude_columns` in this node's policy")),
        None => Ok(()),
    }
}

fn same_but_for_case(one: &str, other: &str) -> Error {
    Error::failed(format!("SQLite can't tell the columns {one} and {other} apart: they differ only in case"))
}

fn find<'a>(existing: &'a [ExistingColumn], column: &Column) -> Result<Option<&'a ExistingColumn>> {
    match existing.iter().find(|it| it.name.eq_ignore_ascii_case(&column.name)) {
        Some(other) if other.name != column.name => {
            Err(same_but_for_case(&other.name, &column.name).fix("rename the column at the target"))
        }
        found => Ok(found),
    }
}

fn column_list(schema: &TableSchema, ids: &[u16]) -> String {
    ids.iter().filter_map(|id| schema.column(*id)).map(|column| quoted(&column.name)).collect::<Vec<_>>().join(", ")
}

fn has_not_null_key(schema: &TableSchema) -> bool {
    !schema.key.is_empty() && schema.key.iter().filter_map(|id| schema.column(*id)).all(|column| !column.nullable)
}

/// WITHOUT ROWID spares a second tree, but takes no NULL in its key and is slow with large rows.
fn definition(table: &Table) -> String {
    let schema = &table.schema;
    let columns: Vec<_> = schema.columns.iter().map(|column| quoted(&column.name)).collect();
    let start = format!("CREATE TABLE {} ({}", sql_name(&table.target), columns.join(", "));
    if schema.key.is_empty() {
        return format!("{start})");
    }
    let is_clustered =
        has_not_null_key(schema) && schema.columns.iter().all(|column| column.column_type.is_comparable());
    let storage = if is_clustered { " WITHOUT ROWID" } else { "" };
    format!("{start}, PRIMARY KEY ({})){storage}", column_list(schema, &schema.key))
}

fn lost_column(table: &Table, column: &Column) -> Error {
    Error::failed(format!("{} has lost its column {} at the target", table.target, column.name)).fix(format!(
        "if the source will drop it too, list it in `exclude_columns` on this node; otherwise put it back, or to \
             go on without its values: {};",
        addition(table, column)
    ))
}

fn add_missing<'a>(sql: &Connection, table: &Table, wanted: impl Iterator<Item = &'a Column>) -> Result<()> {
    let existing = columns(sql, &table.target)?;
    for column in wanted {
        if find(&existing, column)?.is_none() {
            run(sql, &addition(table, column))?;
        }
    }
    Ok(())
}

fn addition(table: &Table, column: &Column) -> String {
    format!("ALTER TABLE {} ADD COLUMN {}", sql_name(&table.target), quoted(&column.name))
}

fn enforce_key(sql: &Connection, table: &Table) -> Result<()> {
    let (schema, existing) = (&table.schema, columns(sql, &table.target)?);
    let primary: Vec<_> = existing.iter().filter(|column| column.is_in_primary_key).collect();
    let is_in_key = |name| schema.column_named(name).is_some_and(|column| schema.key.contains(&column.id));
    if schema.key.is_empty() || primary.len() == schema.key.len() && primary.iter().all(|it| is_in_key(&it.name)) {
        return Ok(());
    }
    let (index, name, key) = (index_name(&table.target), sql_name(&table.target), column_list(schema, &schema.key));
    run(sql, &format!("CREATE UNIQUE INDEX IF NOT EXISTS {index} ON {name} ({key})"))
        .map_err(|error| error.within(format!("cannot make ({key}) the key")))
}

/// Made at the first update or delete, so that a table which only grows doesn't pay for it.
pub(crate) fn index_keyless(sql: &Connection, table: &Table) -> Result<()> {
    let mut ids = table.schema.identifying_columns();
    ids.truncate(KEYLESS_INDEX_COLUMNS_MAX);
    if ids.is_empty() {
        return Ok(());
    }
    let (index, name) = (keyless_index_name(&table.target), sql_name(&table.target));
    run(sql, &format!("CREATE INDEX IF NOT EXISTS {index} ON {name} ({})", column_list(&table.schema, &ids)))
}

fn keyless_index_name(table: &TableName) -> String {
    quoted(&format!("REDOFERRY_ROWS {table}"))
}

pub(crate) fn drop_if_empty(sql: &Connection, table: &TableName) -> Result<()> {
    let name = sql_name(table);
    let has_rows = sql.prepare(&format!("SELECT 1 FROM {name}")).and_then(|mut query| query.exists([]));
    if has_rows.map_err(to_error)? { Ok(()) } else { run(sql, &format!("DROP TABLE {name}")) }
}

/// Each step is passed over if it is already done, as it is when two streams feed one table.
fn follow_ddl(sql: &Connection, previous: &PreviousTable, table: &Table) -> Result<()> {
    let (before, after) = (&previous.schema, &table.schema);
    let old_name = previous.renamed_from.as_ref().unwrap_or(&table.target);
    let key_changes = before.key != after.key || has_not_null_key(before) && !has_not_null_key(after);
    if before != after {
        run(sql, &format!("DROP INDEX IF EXISTS {}", keyless_index_name(old_name)))?;
    }
    if key_changes || previous.renamed_from.is_some() {
        run(sql, &format!("DROP INDEX IF EXISTS {}", index_name(old_name)))?;
    }
    if previous.renamed_from.is_some() && stored_name(sql, old_name)? == Some(old_name.to_string()) {
        // In two steps, or SQLite would refuse a change of case alone.
        run(sql, &format!("ALTER TABLE {} RENAME TO {TEMPORARY_NAME}", sql_name(old_name)))?;
        if exists(sql, &table.target)? {
            return Err(Error::needs_resync(format!(
                "{old_name} was renamed to {}, which the target has too",
                table.target
            ))
            .fix("drop or rename whichever of the two is not wanted at the target"));
        }
        run(sql, &format!("ALTER TABLE {TEMPORARY_NAME} RENAME TO {}", sql_name(&table.target)))?;
    }
    check_exists(sql, table)?;
    if key_changes {
        remove_primary_key(sql, &table.target)?;
    }
    follow_columns(sql, before, table)
}

/// SQLite can't alter a primary key, so the rows move to a table without one. A unique index takes its place.
fn remove_primary_key(sql: &Connection, table: &TableName) -> Result<()> {
    let existing = columns(sql, table)?;
    if !existing.iter().any(|column| column.is_in_primary_key) {
        return Ok(());
    }
    let query = "SELECT sql FROM sqlite_schema WHERE tbl_name = ? AND type IN ('index', 'trigger') AND sql NOT NULL";
    let dependents: Vec<String> = all(sql, query, [table.to_string()], |row| row.get(0))?;
    let name = sql_name(table);
    let columns: Vec<_> = existing.iter().map(|column| quoted(&column.name)).collect();
    let columns = columns.join(", ");
    run(sql, &format!("CREATE TABLE {TEMPORARY_NAME} ({columns})"))?;
    run(sql, &format!("INSERT INTO {TEMPORARY_NAME} SELECT {columns} FROM {name}"))?;
    run(sql, &format!("DROP TABLE {name}"))?;
    // The modern rename would trip over views on the table that is missing for the moment.
    run(sql, "PRAGMA legacy_alter_table = ON")?;
    let renamed = run(sql, &format!("ALTER TABLE {TEMPORARY_NAME} RENAME TO {name}"));
    run(sql, "PRAGMA legacy_alter_table = OFF").and(renamed)?;
    dependents.iter().try_for_each(|statement| run(sql, statement))
}

/// Columns that go or change their name get a temporary name first, since another may be about to take that name.
fn follow_columns(sql: &Connection, before: &TableSchema, table: &Table) -> Result<()> {
    let alter = |what: String| run(sql, &format!("ALTER TABLE {} {what}", sql_name(&table.target)));
    let existing = columns(sql, &table.target)?;
    let is_there = |name: &str| existing.iter().any(|column| column.name == name);
    let mut renamed = Vec::new();
    for old in &before.columns {
        let new = table.schema.column(old.id);
        match new {
            Some(new) if !is_there(&old.name) && !is_there(&new.name) => return Err(lost_column(table, old)),
            _ if !is_there(&old.name) || new.is_some_and(|new| new.name == old.name) => {}
            _ => {
                alter(format!("RENAME COLUMN {} TO {TEMPORARY_NAME}_{}", quoted(&old.name), old.id))?;
                renamed.push((old, new));
            }
        }
    }
    for (old, new) in renamed.iter().filter_map(|(old, new)| Some((old, (*new)?))) {
        alter(format!("RENAME COLUMN {TEMPORARY_NAME}_{} TO {}", old.id, quoted(&new.name)))?;
    }
    // Additions come before drops, because a table can't be left without a column.
    add_missing(sql, table, table.schema.columns.iter().filter(|column| before.column(column.id).is_none()))?;
    renamed.iter().filter(|(_, new)| new.is_none()).try_for_each(|(old, _)| {
        alter(format!("DROP COLUMN {TEMPORARY_NAME}_{}", old.id)).map_err(|error| {
            error.within(format!("cannot drop {}", old.name)).fix("drop the index, view or trigger that uses it")
        })
    })
}
