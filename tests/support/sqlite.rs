//! Reading a SQLite file.

use std::path::Path;

/// The rows of a query, each as its values with blanks between.
pub(crate) fn sqlite_rows(file: &Path, query: &str) -> Result<Vec<String>, String> {
    use rusqlite::types::ValueRef;
    let show = |value: ValueRef| match value {
        ValueRef::Null => "NULL".to_owned(),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) => number.to_string(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes).into_owned(),
    };
    let read = || {
        let connection = rusqlite::Connection::open_with_flags(file, rusqlite::OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let mut query = connection.prepare(query)?;
        let width = query.column_count();
        let line =
            |row: &rusqlite::Row| Ok(Vec::from_iter((0..width).map(|at| show(row.get_ref_unwrap(at)))).join(" "));
        query.query_map([], line)?.collect::<rusqlite::Result<_>>()
    };
    read().map_err(|error| error.to_string())
}
