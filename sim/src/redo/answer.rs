//! The known answer: the rows that a source committed, and their comparison with a SQLite target.

use std::collections::HashMap;

use redoferry_common::quoted;
use rusqlite::Connection;
use rusqlite::types::ValueRef;

use super::table::TextRow;

pub struct CommittedTable {
    /// `OWNER.TABLE`.
    pub name: String,
    pub columns: Vec<String>,
    pub rows: Vec<TextRow>,
}

pub struct Comparison {
    pub target_rows: u64,
    /// Rows that only one side has. An altered row counts once for each side.
    pub differing: u64,
}

impl CommittedTable {
    pub fn compare(&self, target: &Connection) -> rusqlite::Result<Comparison> {
        let columns = Vec::from_iter(self.columns.iter().map(|name| format!("t.{}", quoted(name))));
        let mut query = target.prepare(&format!("SELECT {} FROM {} t", columns.join(", "), quoted(&self.name)))?;
        let found = query.query_map([], |row| (0..columns.len()).map(|at| row.get_ref(at).map(text_of)).collect())?;
        let found: Vec<TextRow> = found.collect::<Result<_, _>>()?;
        let mut surplus: HashMap<&TextRow, i64> = HashMap::new();
        for (rows, sign) in [(&self.rows, 1), (&found, -1)] {
            rows.iter().for_each(|row| *surplus.entry(row).or_default() += sign);
        }
        Ok(Comparison { target_rows: found.len() as u64, differing: surplus.values().map(|n| n.unsigned_abs()).sum() })
    }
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
    use crate::text_row;

    #[test]
    fn missing_extra_and_altered_rows_are_all_found() {
        let rows = vec![text_row(&[&1, &"0.00001"]), text_row(&[&2, &""])];
        let table = CommittedTable { name: "APP.T".into(), columns: vec!["ID".into(), "NOTE".into()], rows };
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
            assert_eq!(table.compare(&target).unwrap().differing, differing, "{held}");
        }
    }
}
