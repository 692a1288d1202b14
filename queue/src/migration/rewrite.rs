//! The ways in which the migration replaces stored blobs.

use redoferry_common::Result;
use rusqlite::{Connection, Row, params};

use crate::checksum;
use crate::sql::{SqlResult, all, run};

/// Replaces the blob in `column` of every row. `convert` is also given the row, for its other columns.
///
/// Only one row is in memory at a time, since the journal may be larger than memory.
pub(crate) fn column(
    sql: &Connection,
    table: &str,
    column: &str,
    convert: impl Fn(&Row, &[u8]) -> SqlResult<Vec<u8>>,
) -> SqlResult<()> {
    for id in all(sql, &format!("SELECT rowid FROM {table}"), [], |row| Ok(row.get::<_, i64>(0)?))? {
        let query = format!("SELECT * FROM {table} WHERE rowid = ?");
        let new = sql.query_row_and_then(&query, [id], |row| convert(row, &row.get::<_, Vec<u8>>(column)?))?;
        run(sql, &format!("UPDATE {table} SET {column} = ? WHERE rowid = ?"), params![new, id])?;
    }
    Ok(())
}

/// The rows of the `state` table: each name with its framed content.
pub(crate) type StateRows = Vec<(String, Vec<u8>)>;

/// Replaces all of capture's saved state. `convert` may rename, join, split and drop rows.
///
/// The tally is adjusted by the difference, and not computed anew, so a row that was lost before is still noticed.
pub(crate) fn state(sql: &Connection, convert: impl FnOnce(StateRows) -> Result<StateRows>) -> SqlResult<()> {
    let sum = |rows: &StateRows| rows.iter().fold(0, |sum, (name, content)| sum ^ checksum::of_state(name, content));
    let old = all(sql, "SELECT name, content FROM state ORDER BY name", [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let tally_of_the_rest = checksum::read_tally(sql)?.1 ^ sum(&old);
    let new = convert(old)?;
    run(sql, "DELETE FROM state", [])?;
    for (name, content) in &new {
        run(sql, "INSERT INTO state VALUES (?, ?)", params![name, content])?;
    }
    run(sql, "UPDATE journal_head SET tally = ?", [tally_of_the_rest ^ sum(&new)]).map(drop)
}
