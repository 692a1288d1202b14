//! Repeats what the source's DDL did to existing rows, for which the stream has no changes.
//!
//! Only the stream's own rows are touched. Another stream's rows follow that stream's DDL.

use redoferry_apply::target::Table;
use redoferry_common::{Column, ColumnType, DataType, Result, TableSchema, Value, quoted};
use rusqlite::Connection;

use crate::errors::to_error;
use crate::schema::{all, sql_name};
use crate::statements::{bind_all, owned_values};

/// `before` is the stream's schema until now.
pub(crate) fn follow(sql: &Connection, before: &TableSchema, table: &Table) -> Result<()> {
    let newest = before.columns.last().map(|column| column.id);
    for column in &table.schema.columns {
        match before.column(column.id) {
            None if Some(column.id) > newest && column.nullable => clear(sql, table, column)?,
            Some(old) if column.column_type.is_padded() && old.column_type != column.column_type => {
                pad(sql, table, old.column_type, column)?
            }
            _ => {}
        }
    }
    Ok(())
}

/// A target that had a new column first may have filled it. The source's values follow in the stream.
fn clear(sql: &Connection, table: &Table, column: &Column) -> Result<()> {
    let query = "SELECT \"notnull\" FROM pragma_table_info(?) WHERE name = ?";
    let is_required = all(sql, query, [&table.target.to_string(), &column.name], |row| row.get::<_, bool>(0))?;
    let name = quoted(&column.name);
    if is_required == [false] {
        update(sql, table, &format!("{name} = NULL"), &format!("{name} NOT NULL"))
    } else {
        Ok(())
    }
}

/// Oracle pads the values of a CHAR that grows, or that was a VARCHAR2.
fn pad(sql: &Connection, table: &Table, old: ColumnType, column: &Column) -> Result<()> {
    let (name, new) = (quoted(&column.name), column.column_type);
    let size = |it: ColumnType| it.size.unwrap_or(1).min(2000);
    let length = match new.kind {
        // Each value filled the old column, however many bytes the source's character set gives it.
        _ if (ColumnType { size: new.size, ..old }) == new => size(old).to_string(),
        DataType::Char if !new.in_characters => format!("octet_length({name})"),
        _ => format!("length({name})"),
    };
    let assignment = format!("{name} = {name} || printf('%*s', {} - {length}, '')", size(new));
    // A value that has as many characters as the column was padded by hand.
    let is_short = format!("typeof({name}) = 'text' AND max({length}, length({name})) < {}", size(new));
    update(sql, table, &assignment, &is_short)
}

fn update(sql: &Connection, table: &Table, assignment: &str, condition: &str) -> Result<()> {
    // The filter's values already have the new padding, and the rows may not.
    let term = |(id, values): &(u16, Vec<Value>)| {
        let column = table.column(*id)?;
        let collation = if column.column_type.is_padded() { " COLLATE RTRIM" } else { "" };
        Ok(format!(" AND {}{collation} IN ({})", quoted(&column.name), vec!["?"; values.len()].join(", ")))
    };
    let is_owned = table.owned_rows.iter().map(term).collect::<Result<String>>()?;
    let text = format!("UPDATE OR ABORT {} SET {assignment} WHERE {condition}{is_owned}", sql_name(&table.target));
    let mut statement = sql.prepare(&text).map_err(to_error)?;
    bind_all(&mut statement, owned_values(table))?;
    statement.raw_execute().map(drop).map_err(to_error)
}
