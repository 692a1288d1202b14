//! Small helpers for running SQL on a queue file.

use std::time::Duration;

use redoferry_common::codec::frame;
use redoferry_common::{Error, Result, StreamPosition};
use rusqlite::{Connection, Params, Row};
use serde::de::DeserializeOwned;

/// How long a statement waits for another process's transaction.
pub(crate) const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// Whether a write found anything to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOutcome {
    Changed,
    Unchanged,
}

impl WriteOutcome {
    pub fn is_changed(self) -> bool {
        self == Self::Changed
    }
}

/// Lets one closure use `?` on both SQLite's errors and ours.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SqlError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Own(#[from] Error),
}

pub(crate) type SqlResult<T> = Result<T, SqlError>;

pub(crate) fn used_bytes(sql: &Connection) -> SqlResult<u64> {
    let pragma = |name| sql.pragma_query_value(None, name, |row| number(row, 0));
    Ok(pragma("page_count")?.saturating_sub(pragma("freelist_count")?) * pragma("page_size")?)
}

/// SQLite has no unsigned type, so numbers are stored bit for bit as signed ones.
pub(crate) fn number(row: &Row, index: usize) -> rusqlite::Result<u64> {
    row.get::<_, i64>(index).map(i64::cast_unsigned)
}

/// Reads a column that holds stored state with tagged fields.
pub(crate) fn tagged<T: DeserializeOwned>(row: &Row, index: usize) -> SqlResult<T> {
    Ok(frame::decode_tagged(&row.get::<_, Vec<u8>>(index)?)?)
}

/// Reads a column that holds a value in its wire encoding.
pub(crate) fn record<T: DeserializeOwned>(row: &Row, index: usize) -> SqlResult<T> {
    Ok(frame::decode_record(&row.get::<_, Vec<u8>>(index)?)?)
}

pub(crate) fn run(sql: &Connection, statement: &str, params: impl Params) -> SqlResult<usize> {
    Ok(sql.prepare_cached(statement)?.execute(params)?)
}

pub(crate) fn all<T>(
    sql: &Connection,
    query: &str,
    params: impl Params,
    read: impl FnMut(&Row) -> SqlResult<T>,
) -> SqlResult<Vec<T>> {
    sql.prepare_cached(query)?.query_and_then(params, read)?.collect()
}

pub(crate) fn one<T>(
    sql: &Connection,
    query: &str,
    params: impl Params,
    read: impl FnMut(&Row) -> SqlResult<T>,
) -> SqlResult<Option<T>> {
    sql.prepare_cached(query)?.query_and_then(params, read)?.next().transpose()
}

/// Reads a query's single number, or 0 if the query finds no row or NULL.
pub(crate) fn scalar(sql: &Connection, query: &str, params: impl Params) -> SqlResult<i64> {
    Ok(one(sql, query, params, |row| Ok(row.get::<_, Option<i64>>(0)?))?.flatten().unwrap_or(0))
}

/// Reads the three columns from `first` on, which are a stream's identity, a run and an entry.
pub(crate) fn position(row: &Row, first: usize) -> rusqlite::Result<StreamPosition> {
    Ok(StreamPosition { identity: number(row, first)?, run: number(row, first + 1)?, entry: number(row, first + 2)? })
}
