//! The Oracle target, and the check of it that `redoferry check` runs.

mod array_dml;
mod check;
mod connection;
mod constraints;
mod control_tables;
mod dml;
mod multi_row_update;
mod schema;
mod value_checks;

pub use check::{SourceDescription, check_target, ddl_privileges};
pub use connection::OracleConnector;
