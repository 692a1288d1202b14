//! Compares what the simulated source committed with what the SQLite target holds.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::path::Path;

use redoferry_common::{Context, Result, quoted};
use redoferry_sim::{CommittedTable, TextRow};
use rusqlite::Connection;
use rusqlite::types::ValueRef;

use crate::wording::grouped;

pub(super) struct Comparison {
    table: String,
    source_rows: u64,
    target_rows: u64,
    /// Rows that only one side has. An altered row counts once for each side.
    pub(super) differing: u64,
}

impl Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [source, target, differing] = [self.source_rows, self.target_rows, self.differing].map(grouped);
        write!(out, "{:14} {source:>6} rows at hq, {target:>6} at ship, {differing} differ", self.table)
    }
}

pub(super) fn with_target(tables: &[CommittedTable], target: &Path) -> Result<Vec<Comparison>> {
    let connection = Connection::open(target).context(|| format!("cannot open {}", target.display()))?;
    let compare = |table| compare(&connection, table).context(|| format!("cannot read {} at ship", table.name));
    tables.iter().map(compare).collect()
}

fn compare(connection: &Connection, table: &CommittedTable) -> rusqlite::Result<Comparison> {
    let columns: Vec<_> = table.columns.iter().map(|name| format!("t.{}", quoted(name))).collect();
    let mut query = connection.prepare(&format!("SELECT {} FROM {} t", columns.join(", "), quoted(&table.name)))?;
    let target =
        query.query_map([], |row| (0..columns.len()).map(|index| row.get_ref(index).map(text_of)).collect())?;
    let target: Vec<TextRow> = target.collect::<Result<_, _>>()?;

    let mut surplus: HashMap<&TextRow, i64> = HashMap::new();
    for (rows, sign) in [(&table.rows, 1), (&target, -1)] {
        rows.iter().for_each(|row| *surplus.entry(row).or_default() += sign);
    }
    Ok(Comparison {
        table: table.name.clone(),
        source_rows: table.rows.len() as u64,
        target_rows: target.len() as u64,
        differing: surplus.values().map(|count| count.unsigned_abs()).sum(),
    })
}

/// A REAL stands for its shortest form, which SQLite's own cast to text doesn't always give.
fn text_of(value: ValueRef) -> Option<String> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => Some(number.to_string()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_extra_and_altered_rows_are_all_found() {
        let row = |id: &str, note: Option<&str>| vec![Some(id.to_owned()), note.map(str::to_owned)];
        let table = CommittedTable {
            name: "APP.T".to_owned(),
            columns: vec!["ID", "NOTE"],
            rows: vec![row("1", Some("0.00001")), row("2", None)],
        };
        for (held, differing) in [
            ("(2, NULL), (1, 1e-5)", 0),
            ("(1, 1e-5)", 1),
            ("(2, NULL), (1, 1.0000000000000002e-5)", 2),
            ("(1, 1e-5), (1, 1e-5), (2, NULL)", 1),
            ("(1, 1e-5), (2, '')", 2),
        ] {
            let target = Connection::open_in_memory().unwrap();
            let fill = format!("CREATE TABLE \"APP.T\" (ID, NOTE); INSERT INTO \"APP.T\" VALUES {held}");
            target.execute_batch(&fill).unwrap();
            assert_eq!(compare(&target, &table).unwrap().differing, differing, "{held}");
        }
    }
}
