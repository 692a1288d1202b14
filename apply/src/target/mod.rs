//! What apply asks of a database. A backend implements these traits, and knows nothing else of apply.
//!
//! A [`Connector`] opens one connection for each stream. That connection is a [`Target`], which is five small traits:
//!
//! | Trait | Its job |
//! |---|---|
//! | [`Transactions`] | begin, commit and roll back, with the checkpoint in the same commit as the rows |
//! | [`ControlTables`] | the three `REDOFERRY_*` tables: checkpoint, records and sync log |
//! | [`SchemaChanges`] | make the target's tables follow the source's |
//! | [`RowChanges`] | change rows by their key |
//! | [`RowSets`] | read, fill or delete all the rows that a stream owns |
//!
//! # Errors
//!
//! Apply decides by an error's [`ErrorKind`], so a target must give each of its database's errors the right kind.
//!
//! | Kind | What apply does |
//! |---|---|
//! | `DuplicateKey`, `MissingParent`, `HasChildren` | retries the change later, then follows `on_error` |
//! | `BadValue` | follows `on_error` |
//! | `Unavailable`, `Busy`, `LoginRefused` | connects again |
//! | `Usage` | ends |
//! | any other | holds the stream, and keeps trying |
//!
//! After the first two rows of this table, and after a failed [`RowSets::scan`], apply goes on in the same transaction.
//! After any other error it rolls back. So a database in which an error aborts the whole transaction needs a savepoint
//! only in `scan` and in the methods that return [`RowError`]. Nearly all changes go through [`RowChanges::enqueue`],
//! which needs none.
//!
//! [`ErrorKind`]: redoferry_common::ErrorKind

mod connection;
mod control_tables;
mod errors;
mod rows;
mod schema;
mod sync_log;
mod table;

pub use connection::{Connector, Target, Transactions, Work};
pub use control_tables::{Checkpoint, ControlTables, FORMAT_VERSION, RecordKind, check_format_version};
pub(crate) use errors::malformed;
pub use errors::{RowError, checkpoint_moved, lob_is_null, lob_type_mismatch};
pub use rows::{RowChanges, RowSet, RowSets, ScanMode, Support};
pub use schema::{PreviousTable, Reference, SchemaChanges};
pub(crate) use sync_log::ChangeTime;
pub use sync_log::{LOG_COLUMNS, LogField, LogLine};
pub use table::Table;
