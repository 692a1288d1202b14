//! Cancels the records that an undo row takes back. Undo rows come from a savepoint rollback or a failed statement, in
//! a transaction that may still commit.

mod cancel;
mod part;
mod row;

pub(super) use cancel::apply;
pub(super) use row::UndoRow;
