//! Looking for, and deleting, the rows of a [`RowSet`] in SQLite.

use redoferry_common::{Result, RowFilter, quoted};
use rusqlite::{Connection, Statement};

use super::file::explain;
use super::schema::{self, sql_name};
use super::statements::bind;
use crate::table::Table;
use crate::target::RowSet;

pub(super) fn any(sql: &Connection, table: &Table, rows: RowSet) -> Result<bool> {
    Ok(prepare(sql, "SELECT 1", table, rows)?.raw_query().next().map_err(explain)?.is_some())
}

pub(super) fn delete(sql: &Connection, table: &Table, rows: RowSet) -> Result<()> {
    prepare(sql, "DELETE", table, rows)?.raw_execute().map(drop).map_err(explain)
}

fn prepare<'a>(sql: &'a Connection, verb: &str, table: &Table, rows: RowSet) -> Result<Statement<'a>> {
    schema::check(sql, table)?;
    let condition = |filter: &RowFilter| -> Result<String> {
        let mut terms = vec!["1".to_owned()];
        for (column, values) in filter {
            terms.push(format!("{} IN ({})", quoted(&table.column(*column)?.name), vec!["?"; values.len()].join(", ")));
        }
        Ok(terms.join(" AND "))
    };
    // CASE, since NOT would leave out a row with a NULL, and a chain of ANDs may be only 1,000 long.
    let mut text =
        format!("{verb} FROM {} WHERE {} AND CASE WHEN 0 THEN 0", sql_name(&table.target), condition(rows.within)?);
    for filter in rows.except {
        text += &format!(" WHEN {} THEN 0", condition(filter)?);
    }
    let mut statement = sql.prepare(&(text + " ELSE 1 END")).map_err(explain)?;
    let values = [rows.within].into_iter().chain(rows.except).flatten().flat_map(|(_, values)| values);
    for (place, value) in values.enumerate() {
        bind(&mut statement, place, value, &mut String::new())?;
    }
    Ok(statement)
}
