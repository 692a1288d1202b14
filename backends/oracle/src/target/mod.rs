//! The Oracle target, and the check of it that `redoferry check` runs.

mod array_dml;
mod check;
mod connection;
mod constraints;
mod control_tables;
mod differences;
mod dml;
mod multi_row_update;
mod padding;
mod refusals;
mod rings;
mod schema;
mod unlogged;
mod value_checks;

pub use check::{SourceDescription, check_target, ddl_privileges, needs_alter};
pub use connection::OracleConnector;
