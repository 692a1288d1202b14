//! Looking for, and deleting, the rows of a [`RowSet`] in SQLite.

use redoferry_apply::target::{RowSet, Table};
use redoferry_common::Result;
use rusqlite::{Connection, Statement};

use crate::errors::to_error;
use crate::schema::{self, sql_name};
use crate::statements::{bind_all, filter_condition};

pub(crate) fn any(sql: &Connection, table: &Table, rows: RowSet) -> Result<bool> {
    Ok(prepare(sql, "SELECT 1", table, rows)?.raw_query().next().map_err(to_error)?.is_some())
}

pub(crate) fn delete(sql: &Connection, table: &Table, rows: RowSet) -> Result<()> {
    prepare(sql, "DELETE", table, rows)?.raw_execute().map(drop).map_err(to_error)
}

fn prepare<'a>(sql: &'a Connection, verb: &str, table: &Table, rows: RowSet) -> Result<Statement<'a>> {
    schema::check(sql, table)?;
    // CASE, since NOT would leave out a row with a NULL, and a chain of ANDs may be only 1,000 long.
    let mut text = format!(
        "{verb} FROM {} WHERE {} AND CASE WHEN 0 THEN 0",
        sql_name(&table.target),
        filter_condition(table, rows.within)?
    );
    for filter in rows.except {
        text += &format!(" WHEN {} THEN 0", filter_condition(table, filter)?);
    }
    let mut statement = sql.prepare(&(text + " ELSE 1 END")).map_err(to_error)?;
    let values = [rows.within].into_iter().chain(rows.except).flatten().flat_map(|(_, values)| values);
    bind_all(&mut statement, values)?;
    Ok(statement)
}
