//! SQLite's tables follow the source's.

use redoferry_common::{ChunkPurpose, ControlEvent, Op, TableId};

use crate::chunks::{load_of, rows_of};
use crate::node::*;

fn columns(node: &Node, table: &str) -> String {
    node.rows(&format!("SELECT name FROM pragma_table_info('{table}')")).join(" ").replace('\'', "")
}

#[test]
fn columns_are_added_dropped_renamed_swapped_and_padded() {
    let mut node = Node::start(EVERY_TABLE);
    let row = change(Op::Insert, &[], &[number(0, 1), text(1, "a"), text(2, "b"), text(3, "c ")]);
    node.apply(&[schema(1, "APP.T", &["ID NUMBER", "A CLOB", "B CLOB", "C CHAR(2)"], &[0]), transaction(1, [row])]);
    node.apply(&[schema(1, "APP.T", &["id NUMBER", "B CLOB", "A CLOB", "C CHAR(4)"], &[0])]);
    assert_eq!(node.rows(r#"SELECT A, B, C FROM "APP.T""#), ["'b' 'a' 'c   '"]);
    node.restart();
    node.apply(&[
        schema(1, "APP.T", &["id NUMBER", "", "A CLOB", "", "B DATE", "D\"Q NUMBER"], &[0]),
        transaction(2, [change(Op::Update, &[number(0, 1)], &[number(5, 7)])]),
    ]);
    assert_eq!(columns(&node, "APP.T"), "id A B D\"Q");
    assert_eq!(node.rows(r#"SELECT * FROM "APP.T""#), ["1 'b' NULL 7"]);
}

#[test]
fn a_changed_key_is_enforced_and_the_old_one_is_not() {
    let mut node = Node::start(EVERY_TABLE);
    node.apply(&[stock(), transaction(1, [insert(1, "a")])]);
    node.execute(r#"CREATE INDEX MINE ON "APP.STOCK" (NAME); CREATE VIEW SEEN AS SELECT NAME FROM "APP.STOCK""#);
    node.apply(&[schema(1, "APP.STOCK", &["ID NUMBER", "NAME VARCHAR2(20)"], &[1]), transaction(2, [insert(1, "b")])]);
    node.apply(&[schema(1, "APP.STOCK", &["", "NAME VARCHAR2(20)"], &[1])]);
    assert_eq!(node.rows("SELECT * FROM SEEN ORDER BY 1"), ["'a'", "'b'"]);
    assert_eq!(node.rows("SELECT count(*) FROM sqlite_schema WHERE name = 'MINE'"), ["1"]);
    assert_eq!(node.refuse(&[transaction(3, [change(Op::Insert, &[], &[text(1, "a")])])]).ora, Some(1));
}

#[test]
fn a_table_is_renamed_and_dropped() {
    let mut node = Node::start(EVERY_TABLE);
    let named = |name| schema(1, name, &["ID NUMBER(9)", "NAME VARCHAR2(20)"], &[0]);
    node.apply(&[stock(), transaction(1, [insert(1, "a")]), named("APP.GOODS"), named("APP.Goods")]);
    node.apply(&[transaction(2, [update(1, "b")])]);
    assert_eq!(node.rows("SELECT name FROM sqlite_schema WHERE name LIKE 'APP.%'"), ["'APP.Goods'"]);
    assert_eq!(node.rows(r#"SELECT * FROM "APP.Goods""#), ["1 'b'"]);
    node.apply(&[ControlEvent::TableDropped { table: TableId(1) }.into()]);
    assert_eq!(columns(&node, "APP.Goods"), "");
    assert_eq!(node.rows("SELECT count(*) FROM REDOFERRY_RECORDS"), ["0"]);
}

#[test]
fn a_load_after_a_missed_drop_and_rename_takes_over_the_table_of_that_name() {
    let mut node = Node::start(EVERY_TABLE);
    let named = |id, name| schema(id, name, &["ID NUMBER(9)", "NAME VARCHAR2(20)"], &[0]);
    node.apply(&[stock(), named(2, "APP.GOODS"), transaction(1, [insert(1, "a")])]);
    node.execute(r#"INSERT INTO "APP.GOODS" VALUES (7, 'dropped at the source')"#);
    let rows = rows_of(ChunkPurpose::Load { id: 4 }, 5, (None, None), [insert(2, "b")]);
    node.apply(&[load_of(4, named(1, "APP.GOODS")), rows]);
    assert_eq!(node.rows(r#"SELECT * FROM "APP.GOODS""#), ["2 'b'"]);
    assert_eq!(node.rows(r#"SELECT * FROM "APP.STOCK""#), ["1 'a'"]);
}

#[test]
fn a_first_schema_only_adds_to_an_existing_table() {
    let mut node = Node::start(EVERY_TABLE);
    node.execute(r#"CREATE TABLE "APP.STOCK" (ID, MINE); INSERT INTO "APP.STOCK" VALUES (1, 'kept')"#);
    node.apply(&[stock(), transaction(1, [update(1, "a")])]);
    assert_eq!(node.rows(r#"SELECT * FROM "APP.STOCK""#), ["1 'kept' 'a'"]);
    assert_eq!(node.refuse(&[transaction(2, [insert(1, "again")])]).ora, Some(1));
}

#[test]
fn an_existing_column_that_would_alter_values_holds_the_stream() {
    let mut node = Node::start(EVERY_TABLE);
    node.execute(r#"CREATE TABLE "APP.STOCK" (ID, NAME NUMERIC)"#);
    let failure = node.refuse(&[stock()]);
    assert!(failure.message.contains("NAME as NUMERIC"), "{failure}");
}

#[test]
fn a_table_that_vanished_is_made_anew_only_by_the_statement_given() {
    let mut node = Node::start(EVERY_TABLE);
    node.apply(&[stock(), transaction(1, [insert(1, "a")])]);
    node.stop();
    node.execute(r#"DROP TABLE "APP.STOCK""#);
    node.restart();
    let failure = node.refuse(&[transaction(2, [insert(2, "b")])]);
    node.execute(&failure.fix[failure.fix.find("CREATE").unwrap()..]);
    node.settle();
    assert_eq!(node.rows(r#"SELECT * FROM "APP.STOCK""#), ["2 'b'"]);
}

#[test]
fn names_that_differ_only_in_case_do_not_merge() {
    let mut node = Node::start(EVERY_TABLE);
    let failure = node.refuse(&[stock(), schema(2, "APP.Stock", &["ID NUMBER"], &[0])]);
    assert!(failure.message.contains("differ only in case"), "{failure}");

    let mut node = Node::start(EVERY_TABLE);
    let failure = node.refuse(&[schema(1, "APP.T", &["A NUMBER", "a CLOB"], &[0]), transaction(1, [insert(1, "x")])]);
    assert!(failure.fix.contains("exclude_columns"), "{failure:?}");
    node.write_policy(&format!("{EVERY_TABLE}\nexclude_columns = ['\"a\"']"));
    node.settle();
    assert_eq!(node.rows(r#"SELECT * FROM "APP.T""#), ["1"]);
}

#[test]
fn truncate_and_drop_take_only_the_rows_that_the_stream_owns() {
    let mut node = Node::start(&format!("{EVERY_TABLE}\nrows = {{ NAME = ['a', 'b'] }}"));
    let table = schema(1, "APP.T", &["ID NUMBER", "NAME CHAR(2)"], &[0]);
    node.apply(&[table, transaction(1, [insert(1, "a "), insert(2, "b ")])]);
    node.execute(r#"INSERT INTO "APP.T" VALUES (3, 'c ')"#);
    node.apply(&[chunk(ChunkPurpose::Truncate), transaction(60, [insert(1, "b ")])]);
    assert_eq!(node.rows(r#"SELECT * FROM "APP.T""#), ["1 'b '", "3 'c '"]);
    node.apply(&[ControlEvent::TableDropped { table: TableId(1) }.into()]);
    assert_eq!(node.rows(r#"SELECT * FROM "APP.T""#), ["3 'c '"]);
}
