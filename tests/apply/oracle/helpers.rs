//! A node whose policy creates no tables.

use crate::rig::*;

pub(super) const ROWS: &str = "SELECT ID || ' ' || NAME FROM APP.T ORDER BY 1";
pub(super) const POLICY: &str = "operations = ['all']\n[[table]]\nname = 'APP.*'";

/// `terms` go at the head of the policy.
pub(super) fn under(terms: &str) -> Node<Oracle> {
    Node::start(&format!("{terms}\n{POLICY}"))
}

/// The target has made `APP.T` itself, with these columns.
pub(super) fn with_own_table(columns: &str) -> Node<Oracle> {
    let node = under("");
    node.execute(&format!("CREATE TABLE APP.T ({columns})"));
    node
}

pub(super) fn with_table(columns: &[&str], key: &[u16]) -> Node<Oracle> {
    let mut node = under("");
    follow(&mut node, table_t(columns, key));
    node
}

/// Sends DDL that must hold the stream, and runs the statements that the failure names.
pub(super) fn follow(node: &mut Node<Oracle>, ddl: Entry) {
    let fix = node.refuse(&[ddl]).fix;
    let (_, statements) = fix.split_once(": ").unwrap();
    statements.split(';').filter(|it| it.contains(" TABLE ")).for_each(|statement| node.execute(statement));
    node.settle();
}

/// Apply logs in as a user who has only these grants beyond what the control tables need.
pub(super) fn node_with_grants(grants: &[&str]) -> Node<Oracle> {
    let node = Node::start_with(POLICY, Oracle::switch_to_new_user);
    node.execute("CREATE TABLE APP.T (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(20))");
    grants.iter().for_each(|grant| node.execute(&format!("GRANT {grant} TO {}", node.target.user)));
    node
}
