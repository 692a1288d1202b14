//! Clearing the tables that a statement such as TRUNCATE CLUSTER has left alone.

use redoferry_common::{Class, LogPosition, Result};
use redoferry_oracle::Session;

use crate::tables::Effect;

/// Redo doesn't name the tables that such a statement emptied. One that still had a row at its commit is none of them.
pub(super) fn settle(
    effect: Effect,
    commit_scn: LogPosition,
    session: Option<&mut dyn Session>,
) -> Result<Option<Effect>> {
    let Effect::MayBeEmptied { table, statement } = effect else { return Ok(Some(effect)) };
    let query = format!("SELECT 1 FROM {} AS OF SCN :1 WHERE ROWNUM = 1", table.quoted());
    match session.map(|session| session.rows(&query, &[commit_scn.into()])) {
        Some(Ok(rows)) if !rows.is_empty() => Ok(None),
        Some(Err(error)) if error.class() == Class::Transient => Err(error),
        _ => Ok(Some(Effect::Lost { table, cause: format!("{statement} may have removed its rows") })),
    }
}

#[cfg(test)]
mod tests {
    use redoferry_common::{Error, TableName};
    use redoferry_oracle::{Bind, Flow, Row, Version};

    use super::*;

    /// Answers one query with this many rows, or with an error.
    struct Source(Option<Result<usize>>);

    impl Session for Source {
        fn version(&self) -> Version {
            Version { major: 19, minor: 0 }
        }

        fn execute(&mut self, sql: &str, _: &[Bind]) -> Result<u64> {
            panic!("unexpected `{sql}`")
        }

        fn execute_many(&mut self, sql: &str, _: &[Vec<Bind>]) -> Result<u64> {
            panic!("unexpected `{sql}`")
        }

        fn query(&mut self, _: &str, binds: &[Bind], each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()> {
            assert_eq!(binds, [Bind::from(7_u64)]);
            (0..self.0.take().unwrap()?).try_for_each(|_| each(Row(Vec::new())).map(drop))
        }

        fn commit(&mut self) -> Result<()> {
            Ok(())
        }

        fn rollback(&mut self) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn only_a_row_at_the_commit_clears_a_table() {
        let settled = |answer| {
            let effect = Effect::MayBeEmptied { table: TableName::new("APP", "T"), statement: "TRUNCATE".to_owned() };
            settle(effect, LogPosition(7), Some(&mut Source(Some(answer))))
        };
        assert!(matches!(settled(Ok(1)), Ok(None)));
        assert!(matches!(settled(Ok(0)), Ok(Some(Effect::Lost { .. }))));
        assert!(matches!(settled(Err(Error::failed("ORA-01466").with_ora(1466))), Ok(Some(Effect::Lost { .. }))));
        assert!(settled(Err(Error::transient("the connection was lost"))).is_err());
    }
}
