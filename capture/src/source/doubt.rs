//! The two ways in which capture can lose track: of some tables, or of the whole log.

use std::collections::BTreeSet;
use std::fmt::Display;

use redoferry_common::{Class, Error, ErrorKind, TableName, table_flag};

const NAMED_MAX: usize = 20;

/// The changes that the source can give would not keep these tables exact.
#[derive(Clone, Debug)]
pub struct Doubt {
    /// One statement can touch many tables. One doubt names them all, so that one reload gets past it.
    pub tables: BTreeSet<TableName>,
    pub cause: String,
}

impl Doubt {
    pub fn of(table: &TableName, cause: impl Display) -> Self {
        Self { tables: [table.clone()].into(), cause: cause.to_string() }
    }

    /// The error that stops capture, so that no destination goes on with rows that may be wrong.
    pub fn into_error(self) -> Error {
        let names = Vec::from_iter(self.tables.iter().take(NAMED_MAX).map(ToString::to_string)).join(", ");
        let flags: String = self.tables.iter().map(|table| format!(" {}", table_flag(table))).collect();
        let reload = format!("run `redoferry reload{flags}`");
        let (names, fix) = match self.tables.len() {
            1 => (names, format!("{reload} to send the table again, or take it out of the policy")),
            ..=NAMED_MAX => (names, format!("{reload} to send the tables again")),
            count => (format!("{names} and {} more tables", count - NAMED_MAX), "run `redoferry reload`".to_owned()),
        };
        Error::new(ErrorKind::NeedsResync, format!("cannot capture {names} exactly: {}", self.cause)).fix(fix)
    }
}

/// A [`Doubt`] of one table, as an error.
pub fn doubt(table: &TableName, cause: impl Display) -> Error {
    Doubt::of(table, cause).into_error()
}

/// Doubts a table because a task failed. A transient error, such as a lost connection, is only tried again.
pub fn doubt_unless_transient(table: &TableName, task: impl Display, error: Error) -> Error {
    let error = error.within(task);
    match error.class() {
        Class::Transient => error.within(table),
        _ => doubt(table, error.message()),
    }
}

/// Says that changes are gone from the log, or that the log can't be trusted. The caller adds [`restart_fix`].
pub fn log_lost(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::LogLost, message)
}

/// The next step after [`log_lost`], behind the words of any step that is to be tried first.
pub fn restart_fix(first: impl Display) -> String {
    format!("{first}run `redoferry mend --from-now`, which starts capture again from now and repairs what differs")
}

/// Replaces a next step that would read the source's tables, since an export has none.
pub fn advise_for_export(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NeedsResync | ErrorKind::LogLost => error.replace_fix(
            "an export has no tables to read the rows from: export again if rows are missing or wrong, or go on without \
             the table; docs/guides/exports.md#when-capture-stops says how",
        ),
        _ => error,
    }
}
