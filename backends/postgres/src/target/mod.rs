//! The PostgreSQL target.

mod alterations;
mod batch;
mod check;
mod connection;
mod control_tables;
mod ddl;
mod dml;
mod layout;
mod steps;

pub use check::check_target;
pub use connection::PostgresConnector;

/// Apply begins each transaction with this message in the log, by which capture knows it.
pub(crate) const APPLY_MARK: (&str, &str) = ("redoferry", "apply");
