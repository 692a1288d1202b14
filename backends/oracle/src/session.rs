//! The one interface to an Oracle connection.

use redoferry_common::{Error, Result};

use crate::{Bind, Row, Select, Version};

pub use redoferry_capture::source::Flow;

/// A blocking connection. Binds are positional, and each placeholder appears once in a statement.
pub trait Session: Send {
    fn version(&self) -> Version;

    /// Returns the number of rows changed.
    fn execute(&mut self, sql: &str, binds: &[Bind]) -> Result<u64>;

    /// Array DML in one round trip. Stops at the first error, and returns only the total of rows changed.
    fn execute_many(&mut self, sql: &str, rows: &[Vec<Bind>]) -> Result<u64>;

    /// Runs a query. It must not select LOBs or national text, which only [`Session::select`] fetches exactly.
    fn query(&mut self, sql: &str, binds: &[Bind], each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()>;

    /// Gives each row with a field for each column, as [`crate::values::read`] takes them.
    fn select(&mut self, select: &Select, each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()> {
        let sql = select.sql(&select.plain_list());
        self.query(&sql.text, &sql.binds, each)
    }

    fn commit(&mut self) -> Result<()>;

    fn rollback(&mut self) -> Result<()>;

    /// Collects a result that is known to be small and to hold no LOB.
    fn rows(&mut self, sql: &str, binds: &[Bind]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.query(sql, binds, &mut |row| {
            rows.push(row);
            Ok(Flow::Continue)
        })?;
        Ok(rows)
    }

    fn one_row(&mut self, sql: &str, binds: &[Bind]) -> Result<Row> {
        self.rows(sql, binds)?.pop().ok_or_else(|| Error::failed(format!("the database gave no row for `{sql}`")))
    }
}
