//! A database session with scripted answers.

use redoferry_common::Result;
use redoferry_oracle::{Bind, Flow, Row, Session, Version};

/// A session that answers every statement with the rows that a function gives.
pub(crate) struct Scripted<F>(pub F);

impl<F: FnMut(&str, &[Bind]) -> Result<Vec<Row>> + Send> Session for Scripted<F> {
    fn version(&self) -> Version {
        Version { major: 19, minor: 20 }
    }

    fn execute(&mut self, sql: &str, binds: &[Bind]) -> Result<u64> {
        self.0(sql, binds).map(|_| 1)
    }

    fn execute_many(&mut self, sql: &str, _: &[Vec<Bind>]) -> Result<u64> {
        panic!("unexpected `{sql}`")
    }

    fn query(&mut self, sql: &str, binds: &[Bind], each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()> {
        self.0(sql, binds)?.into_iter().try_for_each(|row| each(row).map(drop))
    }

    fn commit(&mut self) -> Result<()> {
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        Ok(())
    }
}
