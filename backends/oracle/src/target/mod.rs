//! The Oracle target, and the check of it that `redoferry check` runs.

mod array_dml;
mod charset_check;
mod check;
mod connection;
mod connector;
mod constraints;
mod control_tables;
mod dml;
mod multi_row_update;
mod precision_check;
mod schema;

pub use check::{SourceDescription, check_target, ddl_privileges};
pub use connector::OracleConnector;
