//! What capture writes to the feedback table, and when.

use std::sync::Mutex;

use redoferry_capture::Feedback;
use redoferry_common::{Error, Failure};
use redoferry_oracle::{Bind, write_feedback};
use redoferry_queue::Severity;

use super::replica::Replica;
use super::{Node, Scripted, TABLE_T};

#[test]
fn the_feedback_table_is_a_warning_until_it_can_be_created_and_then_shows_the_failure() {
    let node = Node::new("[capture]\nfeedback_table = 'APP.REDOFERRY_FEEDBACK'", TABLE_T);
    let (config, outbox, mut replica) = (node.config(), node.outbox(), Replica::default());
    outbox.open_stream("p").unwrap();
    replica.report.failure =
        Some(Failure { entry: 7, ora: Some(2291), message: "no parent".into(), ..Failure::default() });
    replica.confirm(&outbox);
    let inserted = Mutex::new(Vec::new());
    let update = |may_create: bool| {
        let mut has_table = false;
        let mut source = Scripted(|sql: &str, binds: &[Bind]| {
            has_table |= may_create && sql.starts_with("CREATE TABLE");
            inserted.lock().unwrap().extend((has_table && sql.starts_with("INSERT")).then(|| binds.to_vec()));
            if has_table { Ok(Vec::new()) } else { Err(Error::failed("ORA-00942").with_ora(942)) }
        });
        Feedback::default().update(&config, &outbox, |table, rows| write_feedback(&mut source, table, rows)).unwrap();
    };
    update(false);
    assert_eq!(outbox.alerts().unwrap()[0].severity, Severity::Warning);

    update(true);
    let [row] = &inserted.lock().unwrap()[..] else { panic!("not one row was inserted") };
    assert_eq!([0, 1, 6, 10, 11].map(|at| row[at].clone()), ["p", "b", "7", "2291", "no parent"].map(Bind::from));
    assert_eq!(outbox.alerts().unwrap(), []);
}
