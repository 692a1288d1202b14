//! The SQLite target: one file that holds the replicated tables and the control tables of all streams.

mod connection;
mod connector;
mod errors;
mod file;
mod migration;
mod number;
mod row_sets;
mod scan;
mod schema;
mod statements;
mod write_lock;

pub use connector::SqliteConnector;
pub use file::is_ready_target;
