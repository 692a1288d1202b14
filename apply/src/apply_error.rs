//! What went wrong in applying an entry, and where.

use redoferry_common::{Change, Commit, Error, Failure, Op, TableName};

use crate::target::{RowError, Table};

pub(crate) type ApplyResult<T = ()> = Result<T, ApplyError>;

/// An error, with the table and row that it is about.
pub(crate) struct ApplyError {
    pub cause: Error,
    /// Whether the rows are at fault, and not the target or its tables. Only then may a transaction be parked.
    pub is_data_error: bool,
    table: Option<String>,
    key: Option<String>,
}

impl ApplyError {
    pub(crate) fn in_table(table: Option<&TableName>, error: Error) -> Self {
        Self { is_data_error: error.kind().is_data(), cause: error, table: table.map(ToString::to_string), key: None }
    }

    pub(crate) fn in_row(table: &Table, change: &Change, row_error: RowError) -> Self {
        let (target, is_wrong_count) = (&table.target, !matches!(row_error, RowError::Error(_)));
        let error = match row_error {
            RowError::Error(error) => error,
            RowError::NoRow => Error::failed(format!("{target} has no such row at the target"))
                .fix("put the row into the target as it was before this change; the stream goes on by itself"),
            RowError::ManyRows if table.schema.key.is_empty() => Error::failed(format!(
                "more than one row of {target} matches, and they may differ in columns that can't be compared"
            ))
            .fix(
                "make the other matching rows differ until this change is applied; give the table a key at the source",
            ),
            RowError::ManyRows => Error::failed(format!("more than one row of {target} has this key"))
                .fix("remove the surplus rows at the target; the stream goes on by itself"),
        };
        let key = match change.op {
            Op::Insert => table.schema.describe(&table.identity_after(change)),
            _ => table.schema.describe(&change.key),
        };
        let in_table = Self::in_table(Some(&table.schema.name), error);
        Self { key: Some(key), is_data_error: in_table.is_data_error || is_wrong_count, ..in_table }
    }

    pub(crate) fn failure(&self, entry: u64, commit: Option<Commit>) -> Failure {
        Failure { entry, commit, table: self.table.clone(), key: self.key.clone(), ..failure_of(&self.cause) }
    }
}

impl From<Error> for ApplyError {
    fn from(error: Error) -> Self {
        Self::in_table(None, error)
    }
}

/// A failure of the target as a whole.
pub(crate) fn failure_of(error: &Error) -> Failure {
    let fix = error.next_step().unwrap_or("remove the cause at the target; the stream goes on by itself");
    Failure { fix: fix.to_owned(), ..Failure::from(error) }
}
