//! What went wrong in applying an entry, and where.

use redoferry_common::{Change, Commit, Error, Failure, Op, TableName};

use crate::target::RowError;
use crate::target::Table;

/// An error, with the table and row that it is about.
pub(crate) struct Fault {
    pub error: Error,
    /// Whether the rows are at fault, and not the target or its tables. Only then may a transaction be parked.
    pub is_of_data: bool,
    table: Option<String>,
    key: Option<String>,
}

impl Fault {
    pub(crate) fn in_table(table: Option<&TableName>, error: Error) -> Self {
        Self { is_of_data: error.kind().is_data(), error, table: table.map(ToString::to_string), key: None }
    }

    pub(crate) fn in_row(table: &Table, change: &Change, refusal: RowError) -> Self {
        let (target, is_miscount) = (&table.target, !matches!(refusal, RowError::Error(_)));
        let error = match refusal {
            RowError::Error(error) => error,
            RowError::NoRow => Error::failed(format!("{target} has no such row at the target"))
                .fix("put the row into the target as it was before this change; the stream goes on by itself"),
            RowError::ManyRows if table.schema.key.is_empty() => Error::failed(format!(
                "more than one row of {target} matches, and they may differ in columns that can't be compared"
            ))
            .fix("alter the rows that were not meant until this change has passed; give the table a key at the source"),
            RowError::ManyRows => Error::failed(format!("more than one row of {target} has this key"))
                .fix("remove the surplus rows at the target; the stream goes on by itself"),
        };
        let key = match change.op {
            Op::Insert => table.schema.describe(&table.identity_after(change)),
            _ => table.schema.describe(&change.key),
        };
        let fault = Self::in_table(Some(&table.schema.name), error);
        Self { key: Some(key), is_of_data: fault.is_of_data || is_miscount, ..fault }
    }

    pub(crate) fn failure(&self, entry: u64, commit: Option<Commit>) -> Failure {
        Failure { entry, commit, table: self.table.clone(), key: self.key.clone(), ..failure_of(&self.error) }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::in_table(None, error)
    }
}

/// A failure of the target as a whole.
pub(crate) fn failure_of(error: &Error) -> Failure {
    let fix = error.next_step().unwrap_or("remove the cause at the target; the stream goes on by itself");
    Failure { fix: fix.to_owned(), ..Failure::from(error) }
}
