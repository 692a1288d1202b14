//! The one way out when capture can't be exact about a table.

use std::collections::BTreeSet;
use std::fmt::Display;

use redoferry_common::{Class, Error, TableName, table_flag};

const NAMED_MAX: usize = 20;

/// Stops capture and names the table, so that no destination goes on with rows that may be wrong.
pub(crate) fn doubt(table: &TableName, cause: impl Display) -> Error {
    doubt_all(&BTreeSet::from([table]), cause)
}

/// One statement can touch many tables. One stop names them all, so that one reload gets past it.
pub(crate) fn doubt_all(tables: &BTreeSet<&TableName>, cause: impl Display) -> Error {
    let names = Vec::from_iter(tables.iter().take(NAMED_MAX).map(ToString::to_string)).join(", ");
    let flags: String = tables.iter().map(|table| format!(" {}", table_flag(table))).collect();
    let (names, fix) = match tables.len() {
        1 => (names, format!("run `redoferry reload{flags}` to send the table afresh, or take it out of the policy")),
        ..=NAMED_MAX => (names, format!("run `redoferry reload{flags}` to send the tables afresh")),
        count => (format!("{names} and {} more tables", count - NAMED_MAX), "run `redoferry reload`".to_owned()),
    };
    Error::failed(format!("cannot capture {names} exactly: {cause}")).fix(fix)
}

/// Doubts a table over a task that failed. An error that passes by itself, such as a lost connection, is only retried.
pub(crate) fn doubt_unless_passing(table: &TableName, task: impl Display, error: Error) -> Error {
    let error = error.within(task);
    match error.class() {
        Class::Transient => error.within(table),
        _ => doubt(table, error.message()),
    }
}
