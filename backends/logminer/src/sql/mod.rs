//! Reading the text of SQL_REDO. Nothing here knows a table's types, and nothing is ever executed.

pub mod ddl;
pub mod lob;
mod scanner;
mod statement;
#[cfg(test)]
mod tests;

pub use redoferry_capture::source::RowOp;
pub use statement::{Literal, Statement, Terms, parse, parse_with_bare_quotes};

/// Of one list: terms, LOB calls, clauses or alterations. Each takes far more memory than its text, and the widest
/// table needs a quarter of this.
const ITEMS_MAX: usize = 4 * redoferry_common::TableSchema::COLUMNS_MAX;

/// Why a text can't be read. It never quotes the text, which may hold values of excluded columns.
pub type Parsed<T> = Result<T, String>;
