//! What capture writes to the feedback table, and when.

use redoferry_common::{Error, Failure, Result};
use redoferry_oracle::{Bind, Flow, Row, Session, Version};
use redoferry_queue::Severity;

use super::replica::Replica;
use super::{Node, TABLE_T};
use crate::feedback::Feedback;

#[derive(Default)]
struct Source {
    may_create: bool,
    has_table: bool,
    inserted: Vec<Vec<Bind>>,
}

impl Session for Source {
    fn version(&self) -> Version {
        Version { major: 19, minor: 0 }
    }

    fn execute(&mut self, sql: &str, binds: &[Bind]) -> Result<u64> {
        self.has_table |= self.may_create && sql.starts_with("CREATE TABLE");
        if !self.has_table {
            return Err(Error::failed("ORA-00942").with_ora(942));
        }
        self.inserted.extend(sql.starts_with("INSERT").then(|| binds.to_vec()));
        Ok(1)
    }

    fn execute_many(&mut self, sql: &str, _: &[Vec<Bind>]) -> Result<u64> {
        panic!("unexpected `{sql}`")
    }

    fn query(&mut self, sql: &str, _: &[Bind], _: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()> {
        self.execute(sql, &[]).map(drop)
    }

    fn commit(&mut self) -> Result<()> {
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        Ok(())
    }
}

#[test]
fn the_feedback_table_is_a_warning_until_it_can_be_created_and_then_shows_the_failure() {
    let node = Node::new("[capture]\nfeedback_table = 'APP.REDOFERRY_FEEDBACK'", TABLE_T);
    let (config, outbox, mut source, mut replica) =
        (node.config(), node.outbox(), Source::default(), Replica::default());
    outbox.open_stream("p").unwrap();
    replica.report.failure =
        Some(Failure { entry: 7, ora: Some(2291), message: "no parent".into(), ..Failure::default() });
    replica.confirm(&outbox);
    Feedback::default().update(&config, &outbox, &mut source).unwrap();
    assert_eq!(outbox.alerts().unwrap()[0].severity, Severity::Warning);

    source.may_create = true;
    Feedback::default().update(&config, &outbox, &mut source).unwrap();
    let [row] = &source.inserted[..] else { panic!("{:?}", source.inserted) };
    assert_eq!([0, 1, 6, 10, 11].map(|at| row[at].clone()), ["p", "b", "7", "2291", "no parent"].map(Bind::from));
    assert_eq!(outbox.alerts().unwrap(), []);
}
