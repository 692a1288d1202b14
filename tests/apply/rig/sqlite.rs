//! A SQLite target in the node's folder.

use std::path::{Path, PathBuf};
use std::time::Duration;

use redoferry_common::Value;
use rusqlite::Connection;
use rusqlite::types::ValueRef;

use super::node::Database;

pub(crate) struct Sqlite {
    folder: PathBuf,
    /// Relative to the node's folder.
    pub file: &'static str,
}

impl Sqlite {
    pub(crate) fn connect(&self) -> Connection {
        let connection = Connection::open(self.folder.join(self.file)).unwrap();
        connection.busy_timeout(Duration::from_secs(120)).unwrap();
        connection
    }

    /// Like `rows`, with text in quotes so that the storage class of each value shows.
    pub(crate) fn stored(&self, query: &str) -> Vec<String> {
        self.select(query, "'")
    }

    fn select(&self, query: &str, quote: &str) -> Vec<String> {
        let show = |value: ValueRef| match value {
            ValueRef::Null => "NULL".to_owned(),
            ValueRef::Integer(number) => number.to_string(),
            ValueRef::Real(number) => format!("{number:?}"),
            ValueRef::Text(text) => format!("{quote}{}{quote}", str::from_utf8(text).unwrap()),
            ValueRef::Blob(bytes) => format!("x{}", Value::Bytes(bytes.into())),
        };
        let connection = self.connect();
        let mut query = connection.prepare(&quote_tables(query)).unwrap();
        let width = query.column_count();
        let rows = query.query_map([], |row| Ok((0..width).map(|at| show(row.get_ref_unwrap(at))).collect::<Vec<_>>()));
        rows.unwrap().map(|row| row.unwrap().join(" ")).collect()
    }
}

impl Database for Sqlite {
    const LOAD_SEEDS: u64 = 300;

    fn create(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), file: "target.db" }
    }

    fn settings(&self) -> String {
        format!("sqlite = '{}'", self.file)
    }

    fn execute(&self, statements: &str) {
        self.connect().execute_batch(&format!("BEGIN IMMEDIATE; {}; COMMIT", quote_tables(statements))).unwrap();
    }

    fn rows(&self, query: &str) -> Vec<String> {
        self.select(query, "")
    }
}

/// In SQLite the owner is part of a table's name.
fn quote_tables(sql: &str) -> String {
    let quote = |word: &str| if word.starts_with("APP.") { format!("\"{word}\"") } else { word.to_owned() };
    Vec::from_iter(sql.split(' ').map(quote)).join(" ")
}
