//! Parses the text of SQL_REDO. Nothing here knows a table's types, and nothing is ever executed.

pub mod ddl;
pub mod lob;
mod scanner;
mod statement;
#[cfg(test)]
mod tests;
mod time_mask;

pub use redoferry_capture::source::RowOp;
pub use scanner::Parsed;
pub use statement::{ColumnValues, Literal, Statement, parse, parse_with_bare_quotes};
pub(crate) use time_mask::read_time;
