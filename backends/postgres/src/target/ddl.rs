//! Makes a target's table follow the source's, as far as the policy's `ddl` allows.

use redoferry_apply::target::{PreviousTable, Table};
use redoferry_common::config::DdlMode;
use redoferry_common::{Error, Result, TableSchema};

use super::alterations;
use super::layout::{self, Layout};
use super::steps::Step;
use crate::names::{check_length, sql_name, sql_table};
use crate::session::{Session, literal};
use crate::types::{Form, declared};

pub(super) fn dropping(table: &Table) -> Step {
    let cause = format!("{} was dropped at the source", table.schema.name);
    Step {
        cause,
        statement: format!("DROP TABLE {}", sql_table(&table.target)),
        is_allowed: table.ddl == DdlMode::Apply,
    }
}

pub(super) fn renaming(session: &mut Session, previous: &PreviousTable, table: &Table) -> Result<Vec<Step>> {
    let Some(old) = &previous.renamed_from else { return Ok(Vec::new()) };
    if layout::find(session, old)?.is_none() {
        return Ok(Vec::new());
    }
    let (new, cause) = (&table.target, format!("{old} was renamed to {} at the source", table.target));
    if layout::find(session, new)?.is_some() {
        return Err(Error::failed(cause + ", and the target has both").fix("drop or rename one of the two"));
    }
    let (mut statements, mut name) = (Vec::new(), old.clone());
    if old.name != new.name {
        statements.push(format!("ALTER TABLE {} RENAME TO {}", sql_table(&name), sql_name(&new.name)));
        name.name.clone_from(&new.name);
    }
    if old.owner != new.owner {
        statements.push(format!("ALTER TABLE {} SET SCHEMA {}", sql_table(&name), sql_name(&new.owner)));
    }
    Ok(vec![Step { cause, statement: statements.join("; "), is_allowed: table.ddl == DdlMode::Apply }])
}

/// `before` is the schema that the stream's rows so far have, if there are any.
pub(super) fn fitting(session: &mut Session, before: Option<&TableSchema>, table: &Table) -> Result<Vec<Step>> {
    let names =
        [&table.target.owner, &table.target.name].into_iter().chain(table.schema.columns.iter().map(|it| &it.name));
    names.into_iter().try_for_each(|name| check_length(name))?;
    let Some(found) = layout::find(session, &table.target)? else {
        let cause = format!("the target has no table {}", sql_table(&table.target));
        // The rows of a table that has vanished don't come again.
        let is_allowed = table.may_be_created && before.is_none();
        return Ok(vec![Step { cause, statement: definition(session, table)?, is_allowed }]);
    };
    alterations::between(session, before, table, &found)
}

fn definition(session: &mut Session, table: &Table) -> Result<String> {
    let (schema, owner, mut parts) = (&table.schema, sql_name(&table.target.owner), Vec::new());
    for column in &schema.columns {
        let constraint = if column.nullable { "" } else { " NOT NULL" };
        parts.push(format!("{} {}{constraint}", sql_name(&column.name), declared(session, column.column_type)?));
    }
    let key = Vec::from_iter(schema.key.iter().filter_map(|id| schema.column(*id)));
    if !key.is_empty() {
        let constraint = if key.iter().any(|column| column.nullable) { "UNIQUE" } else { "PRIMARY KEY" };
        parts.push(format!("{constraint} ({})", Vec::from_iter(key.iter().map(|it| sql_name(&it.name))).join(", ")));
    }
    let lacks_schema = session.is_true(&format!("SELECT to_regnamespace({}) IS NULL", literal(&owner)))?;
    let first = if lacks_schema { format!("CREATE SCHEMA {owner}; ") } else { String::new() };
    Ok(format!("{first}CREATE TABLE {} ({})", sql_table(&table.target), parts.join(", ")))
}

/// Repeats what the source's DDL did to the stream's rows without logging it.
pub(super) fn follow_unlogged(session: &mut Session, before: &TableSchema, layout: &Layout) -> Result<()> {
    let newest = before.columns.last().map(|column| column.id);
    for column in layout.stored() {
        let (name, new) = (&column.name, column.stream_type);
        let size = new.size.unwrap_or(0).min(2000);
        let (value, condition) = match before.column(column.id).map(|old| old.column_type) {
            // A target that had a new column first may have filled it. The source's values follow in the stream.
            None if Some(column.id) > newest && !column.at_server.is_required => {
                ("NULL".to_owned(), format!("num_nulls({name}) = 0"))
            }
            // A `char(n)` pads its values itself.
            Some(old) if new.is_padded() && old != new && !matches!(column.form, Form::Padded { length: Some(_) }) => {
                let length = match old.size {
                    Some(old_size) if (old.kind, old.in_characters) == (new.kind, new.in_characters) => {
                        old_size.to_string()
                    }
                    _ if new.in_characters => format!("length(concat({name}))"),
                    _ => format!("octet_length({name})"),
                };
                (format!("concat({name}, repeat(' ', {size} - {length}))"), format!("{name} IS NOT NULL"))
            }
            _ => continue,
        };
        let (table, is_owned) = (layout.found.own_rows(), &layout.is_owned);
        session.run(&format!("UPDATE {table} SET {name} = {value} WHERE {condition} AND {is_owned}"))?;
    }
    Ok(())
}
