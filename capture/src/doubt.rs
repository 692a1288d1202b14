//! The one way out when capture can't be exact about a table.

use std::fmt::Display;

use redoferry_common::{Class, Error, TableName, table_flag};

/// Stops capture and names the table, so that no destination goes on with rows that may be wrong.
pub(crate) fn doubt(table: &TableName, cause: impl Display) -> Error {
    let flag = table_flag(table);
    Error::failed(format!("cannot capture {table} exactly: {cause}"))
        .fix(format!("run `redoferry reload {flag}` to send the table afresh, or take it out of the policy"))
}

/// Doubts a table over a task that failed. An error that passes by itself, such as a lost connection, is only retried.
pub(crate) fn doubt_unless_passing(table: &TableName, task: impl Display, error: Error) -> Error {
    let error = error.within(task);
    match error.class() {
        Class::Passing => error.within(table),
        _ => doubt(table, error.message()),
    }
}
