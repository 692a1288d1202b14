//! The two ways in which capture can lose track: of some tables, or of the whole log.

use std::collections::BTreeSet;
use std::fmt::Display;

use redoferry_common::{Class, Error, ErrorKind, TableId, TableName};

const NAMED_MAX: usize = 20;

/// The changes that the source can give may not keep these tables exact.
///
/// A table is meant if either its name at this point of the log or its id is given.
#[derive(Clone, Debug, Default)]
pub struct Doubt {
    pub names: BTreeSet<TableName>,
    pub ids: BTreeSet<TableId>,
    pub cause: String,
}

impl Doubt {
    pub fn of(table: &TableName, cause: impl Display) -> Self {
        Self { names: [table.clone()].into(), ids: BTreeSet::new(), cause: cause.to_string() }
    }

    /// The error that stops capture where the source has no tables to resync from.
    pub(crate) fn into_error(self) -> Error {
        let names = Vec::from_iter(self.names.iter().take(NAMED_MAX).map(ToString::to_string)).join(", ");
        let more = self.names.len().checked_sub(NAMED_MAX + 1).map(|more| format!(" and {} more tables", more + 1));
        Error::needs_resync(format!("cannot capture {names}{} exactly: {}", more.unwrap_or_default(), self.cause))
    }
}

/// Makes a failed task the cause of a doubt. A transient error, such as a lost connection, is only tried again.
pub(crate) fn doubt_unless_transient(task: impl Display, error: Error) -> Error {
    let error = error.within(task);
    if error.class() == Class::Transient { error } else { Error::needs_resync(error.message()) }
}

/// Says that changes are gone from the log, or that the log can't be trusted. The caller adds [`restart_fix`].
pub fn log_lost(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::LogLost, message)
}

/// Says that the source is another database now, or has gone back in time. The caller adds [`restart_fix`].
pub fn source_rewound(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::SourceRewound, message)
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
