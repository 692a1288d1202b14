//! SQLite's tables follow the source's.

use crate::rig::*;

fn columns(node: &Node<Sqlite>, table: &str) -> String {
    node.target.stored(&format!("SELECT name FROM pragma_table_info('{table}')")).join(" ").replace('\'', "")
}

#[test]
fn columns_are_added_dropped_renamed_swapped_and_padded() {
    let mut node = Node::<Sqlite>::start(EVERY_TABLE);
    let row = change(Op::Insert, &[], &[number(0, 1), text(1, "a"), text(2, "b"), text(3, "c ")]);
    node.apply(&[table_t(&["ID NUMBER", "A CLOB", "B CLOB", "C CHAR(2)"], &[0]), transaction(1, [row])]);
    node.apply(&[table_t(&["id NUMBER", "B CLOB", "A CLOB", "C CHAR(4)"], &[0])]);
    assert_eq!(node.target.stored("SELECT A, B, C FROM APP.T"), ["'b' 'a' 'c   '"]);
    node.restart();
    node.apply(&[
        table_t(&["id NUMBER", "", "A CLOB", "", "B DATE", "D\"Q NUMBER"], &[0]),
        transaction(2, [change(Op::Update, &[number(0, 1)], &[number(5, 7)])]),
    ]);
    assert_eq!(columns(&node, "APP.T"), "id A B D\"Q");
    assert_eq!(node.target.stored("SELECT * FROM APP.T"), ["1 'b' NULL 7"]);
}

#[test]
fn a_changed_key_is_enforced_and_the_old_one_is_not() {
    let mut node = Node::<Sqlite>::after(&[stock(), transaction(1, [insert(1, "a")])]);
    node.execute("CREATE INDEX MINE ON APP.STOCK (NAME); CREATE VIEW SEEN AS SELECT NAME FROM APP.STOCK");
    node.apply(&[schema(1, "APP.STOCK", &["ID NUMBER", "NAME VARCHAR2(20)"], &[1]), transaction(2, [insert(1, "b")])]);
    node.apply(&[schema(1, "APP.STOCK", &["", "NAME VARCHAR2(20)"], &[1])]);
    assert_eq!(node.target.stored("SELECT * FROM SEEN ORDER BY 1"), ["'a'", "'b'"]);
    assert_eq!(node.target.stored("SELECT count(*) FROM sqlite_schema WHERE name = 'MINE'"), ["1"]);
    assert_eq!(node.refuse(&[transaction(3, [change(Op::Insert, &[], &[text(1, "a")])])]).ora, Some(1));
}

#[test]
fn a_table_is_renamed_and_dropped() {
    let mut node = Node::<Sqlite>::start(EVERY_TABLE);
    let named = |name| schema(1, name, &PLAIN, &[0]);
    node.apply(&[stock(), transaction(1, [insert(1, "a")]), named("APP.GOODS"), named("APP.Goods")]);
    node.apply(&[transaction(2, [update(1, "b")])]);
    assert_eq!(node.target.stored("SELECT name FROM sqlite_schema WHERE name LIKE 'APP.%'"), ["'APP.Goods'"]);
    assert_eq!(node.target.stored("SELECT * FROM APP.Goods"), ["1 'b'"]);
    node.apply(&[ControlEvent::TableDropped { table: TableId(1) }.into()]);
    assert_eq!(columns(&node, "APP.Goods"), "");
    assert_eq!(node.target.stored("SELECT count(*) FROM REDOFERRY_RECORDS"), ["0"]);
}

#[test]
fn a_table_can_be_renamed_to_the_name_under_which_another_has_left_its_rows() {
    let mut node = Node::<Sqlite>::start(EVERY_TABLE);
    let named = |id, name| schema(id, name, &PLAIN, &[0]);
    node.apply(&[named(1, "APP.A"), named(2, "APP.B"), named(3, "APP.C")]);
    // The drop of B never came here.
    node.apply(&[named(3, "APP.B"), named(1, "APP.C"), transaction(1, [insert(1, "a")])]);
    assert_eq!(node.target.stored("SELECT * FROM APP.C"), ["1 'a'"]);
}

#[test]
fn a_column_can_be_renamed_to_a_name_that_a_table_taken_over_had() {
    let mut node = Node::<Sqlite>::start(EVERY_TABLE);
    let with = |id, name, column| schema(id, name, &[PLAIN[0], column], &[0]);
    node.apply(&[with(2, "APP.B", "TITLE VARCHAR2(20)"), with(1, "APP.A", PLAIN[1]), with(1, "APP.B", PLAIN[1])]);
    node.apply(&[transaction(1, [insert(1, "a")]), with(1, "APP.B", "TITLE VARCHAR2(20)")]);
    assert_eq!(node.target.stored("SELECT * FROM APP.B"), ["1 'a'"]);
}

#[test]
fn a_first_schema_only_adds_to_an_existing_table() {
    let mut node = Node::<Sqlite>::start(EVERY_TABLE);
    node.execute("CREATE TABLE APP.STOCK (ID, MINE); INSERT INTO APP.STOCK VALUES (1, 'kept')");
    node.apply(&[stock(), transaction(1, [update(1, "a")])]);
    assert_eq!(node.target.stored("SELECT * FROM APP.STOCK"), ["1 'kept' 'a'"]);
    assert_eq!(node.refuse(&[transaction(2, [insert(1, "again")])]).ora, Some(1));
}

#[test]
fn an_existing_column_that_would_alter_values_holds_the_stream() {
    let mut node = Node::<Sqlite>::start(EVERY_TABLE);
    node.execute("CREATE TABLE APP.STOCK (ID, NAME NUMERIC)");
    node.refuse_with(&[stock()], "NAME as NUMERIC");
}

#[test]
fn a_table_that_vanished_is_made_anew_only_by_the_statement_given() {
    let mut node = Node::<Sqlite>::after(&[stock(), transaction(1, [insert(1, "a")])]);
    node.stop();
    node.execute("DROP TABLE APP.STOCK");
    node.restart();
    let failure = node.refuse(&[transaction(2, [insert(2, "b")])]);
    node.execute(&failure.fix[failure.fix.find("CREATE").unwrap()..]);
    node.settle();
    assert_eq!(node.target.stored("SELECT * FROM APP.STOCK"), ["2 'b'"]);
}

#[test]
fn names_that_differ_only_in_case_do_not_merge() {
    let mut node = Node::<Sqlite>::start(EVERY_TABLE);
    node.refuse_with(&[stock(), schema(2, "APP.Stock", &["ID NUMBER"], &[0])], "differ only in case");

    let mut node = Node::<Sqlite>::start(EVERY_TABLE);
    let failure = node.refuse(&[table_t(&["A NUMBER", "a CLOB"], &[0]), transaction(1, [insert(1, "x")])]);
    assert!(failure.fix.contains("exclude_columns"), "{failure:?}");
    node.write_policy(&format!("{EVERY_TABLE}\nexclude_columns = ['\"a\"']"));
    node.settle();
    assert_eq!(node.target.stored("SELECT * FROM APP.T"), ["1"]);
}

#[test]
fn an_edited_target_holds_the_stream_while_the_rows_lie_in_the_old_one() {
    let mut node = Node::<Sqlite>::after(&[stock(), transaction(1, [insert(1, "a")])]);
    node.execute("CREATE TABLE APP.NEW (ID, NAME)");
    node.write_policy("[[table]]\nname = 'APP.STOCK'\ntarget = 'APP.NEW'");
    node.restart();
    assert!(node.refuse(&[transaction(2, [insert(2, "b")])]).message.contains("its rows went to APP.STOCK"));
    node.execute(r#"DROP TABLE "APP.NEW"; ALTER TABLE APP.STOCK RENAME TO APP.NEW"#);
    node.settle();
    assert_eq!(node.target.stored("SELECT ID FROM APP.NEW"), ["1", "2"]);
}

#[test]
fn a_wider_char_pads_the_streams_own_rows_whatever_their_bytes_at_the_source() {
    let mut node = Node::<Sqlite>::start(&format!("{EVERY_TABLE}\nrows = {{ SITE = ['a'] }}"));
    let row = change(Op::Insert, &[], &[text(0, "éé"), text(1, "a ")]);
    node.apply(&[table_t(&["CODE CHAR(2)", "SITE CHAR(2)"], &[0]), transaction(1, [row])]);
    node.execute("INSERT INTO APP.T VALUES ('x ', 'b ')");
    node.apply(&[table_t(&["CODE CHAR(4)", "SITE CHAR(3)"], &[0])]);
    assert_eq!(node.target.stored("SELECT * FROM APP.T ORDER BY SITE"), ["'éé  ' 'a  '", "'x ' 'b '"]);
}

#[test]
fn a_new_column_that_the_target_had_first_gets_the_sources_values() {
    let mut node = Node::<Sqlite>::after(&[table_t(&PLAIN, &[0])]);
    node.execute("ALTER TABLE APP.T ADD A NOT NULL DEFAULT 1; ALTER TABLE APP.T ADD B DEFAULT 2");
    node.apply(&[transaction(1, [insert(1, "a")]), table_t(&[PLAIN[0], PLAIN[1], "A NUMBER", "B NUMBER"], &[0])]);
    assert_eq!(node.target.stored("SELECT A, B FROM APP.T"), ["1 NULL"]);
}
