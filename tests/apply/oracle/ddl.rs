//! What `ddl = "add"` runs, a target that is ahead of its stream, and constraints that the source no longer has.

use super::helpers::*;
use crate::rig::*;

/// Runs the first statement that a fix names, and waits for the stream to go on.
fn run_fix(node: &Node<Oracle>, fix: &str) {
    node.execute(fix.split_once("the target: ").expect(fix).1.split(';').next().unwrap());
    node.settle();
}

fn digests_match(node: &mut Node<Oracle>, rows: &[Vec<Cell>]) -> bool {
    node.apply(&[digests_of(rows, &[0])]);
    node.differing_parts().is_empty()
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn what_loses_nothing_is_run_and_a_mixed_change_is_held_whole() {
    let mut node = with_own_table("ID NUMBER(9) PRIMARY KEY, NAME CHAR(2)");
    node.apply(&[table_t(&["ID NUMBER(9)", "NAME CHAR(2)"], &[0]), transaction(1, [insert(1, "a ")])]);
    node.apply(&[table_t(&["ID NUMBER(12)", "NAME CHAR(3)", "N NUMBER(5,2)"], &[0])]);
    assert_eq!(node.rows("SELECT NAME || '.' || N FROM APP.T"), ["a  ."]);
    follow(&mut node, table_t(&["ID NUMBER(12)", "NAME CHAR(3)", "N NUMBER(5,3)"], &[0]));
    let failure = node.refuse(&[table_t(&["ID NUMBER(12)", "NAME CHAR(3)", "", "DAY DATE"], &[0])]);
    assert!(failure.message.contains("N was dropped; it lacks DAY"), "{failure}");
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_column_that_may_now_be_null_is_modified() {
    let mut node = with_own_table("ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(20) NOT NULL");
    let nameless = change(Op::Insert, &[], &[number(0, 1)]);
    node.apply(&[table_t(&PLAIN, &[0, 1]), table_t(&PLAIN, &[0]), transaction(1, [nameless])]);
}

#[test]
#[ignore = "needs the lab"]
fn lab_a_login_that_may_not_alter_is_given_the_statement() {
    let mut node = node_with_grants(&["SELECT, INSERT, UPDATE, DELETE ON APP.T"]);
    let failure = node.refuse(&[table_t(&PLAIN, &[0]), table_t(&[PLAIN[0], PLAIN[1], "DAY DATE"], &[0])]);
    run_fix(&node, &failure.fix);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn text_that_becomes_a_char_is_padded_in_every_mode() {
    for mode in ["add", "apply", "ignore"] {
        let mut node = under(&format!("ddl = '{mode}'\ncreate_tables = true"));
        node.apply(&[table_t(&["ID NUMBER(9)", "NAME VARCHAR2(3)"], &[0]), transaction(1, [insert(1, "a")])]);
        let padded = table_t(&["ID NUMBER(9)", "NAME CHAR(3)"], &[0]);
        if mode == "add" {
            follow(&mut node, padded)
        } else {
            node.apply(&[padded])
        }
        assert_eq!(node.rows(ROWS), ["1 a  "], "{mode}");
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_char_of_another_width_takes_changes_and_gives_the_sources_digests() {
    for (here, there, keys) in [("CHAR(4)", "CHAR(2)", ["a ", "b "]), ("CHAR(2)", "CHAR(4)", ["a   ", "b   "])] {
        let mut node = with_own_table(&format!("CODE {here} PRIMARY KEY"));
        let rows = keys.map(|key| vec![text(0, key)]);
        node.apply(&[table_t(&[&format!("CODE {there}")], &[0]), transaction(1, inserts(&rows))]);
        assert!(digests_match(&mut node, &rows), "{here}");
        assert!(!digests_match(&mut node, &rows[..1]), "{here}");
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_target_that_has_the_release_first_carries_on() {
    for mode in ["add", "hold", "apply"] {
        let mut node = under(&format!("ddl = '{mode}'\ncreate_tables = true"));
        node.apply(&[table_t(&[PLAIN[0], PLAIN[1], "GONE DATE"], &[0])]);
        node.execute("ALTER TABLE APP.T ADD (A NUMBER DEFAULT 1 NOT NULL, B NUMBER DEFAULT 2)");
        node.execute("ALTER TABLE APP.T DROP COLUMN GONE");
        node.restart();
        node.apply(&[
            transaction(1, [insert(1, "a"), update(1, "b")]),
            table_t(&[PLAIN[0], PLAIN[1], "GONE DATE", "A NUMBER", "B NUMBER"], &[0]),
            table_t(&[PLAIN[0], PLAIN[1], "", "A NUMBER", "B NUMBER"], &[0]),
        ]);
        assert_eq!(node.rows("SELECT NAME, A, B FROM APP.T"), ["b 1 NULL"], "{mode}");
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_value_for_a_column_that_the_target_has_lost_is_never_dropped() {
    for change in [insert(2, "b"), change(Op::Update, &[number(0, 1)], &[Cell::new(1, Value::Null)])] {
        let mut node = with_table(&PLAIN, &[0]);
        node.apply(&[transaction(1, [insert(1, "a")])]);
        node.execute("ALTER TABLE APP.T RENAME COLUMN NAME TO TITLE");
        node.restart();
        node.refuse_with(&[transaction(2, [change])], "it lacks NAME");
        node.execute("ALTER TABLE APP.T RENAME COLUMN TITLE TO NAME");
        node.settle();
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_constraint_that_refuses_a_change_is_named_with_the_statement_that_removes_it() {
    let nameless = change(Op::Insert, &[], &[number(0, 2)]);
    for (statement, refused) in [
        ("ALTER TABLE APP.T ADD CONSTRAINT K UNIQUE (NAME)", insert(2, "a")),
        ("ALTER TABLE APP.T ADD CONSTRAINT K UNIQUE (NAME) DEFERRABLE", insert(2, "a")),
        ("CREATE UNIQUE INDEX APP.K ON APP.T (NAME)", insert(2, "a")),
        ("ALTER TABLE APP.T ADD CONSTRAINT K CHECK (NAME = 'a')", insert(2, "b")),
        ("ALTER TABLE APP.T MODIFY NAME NOT NULL", nameless),
        ("CREATE TABLE APP.C (ID NUMBER CONSTRAINT K REFERENCES APP.T);\nINSERT INTO APP.C VALUES (1)", delete(1)),
    ] {
        let mut node = with_own_table("ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(20)");
        node.execute(&format!("INSERT INTO APP.T VALUES (1, 'a');\n{statement}"));
        let entries = [table_t(&PLAIN, &[0]), transaction(1, [refused])];
        let failure = node.refuse_with(&entries, "the source may have dropped or disabled it");
        assert!(failure.ora != Some(2292) || failure.fix.contains("at another parent"), "{failure}");
        run_fix(&node, &failure.fix);
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_key_that_the_source_dropped_holds_only_a_row_that_breaks_it() {
    for refused in [insert(1, "b"), change(Op::Insert, &[], &[text(1, "b")])] {
        let mut node = with_own_table("ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(20)");
        node.apply(&[table_t(&PLAIN, &[0]), table_t(&PLAIN, &[]), transaction(1, [insert(1, "a")])]);
        let failure = node.refuse_with(&[transaction(2, [refused])], "the source has dropped or disabled its key");
        assert!(failure.fix.contains("DISABLE CONSTRAINT"), "{failure}");
    }
}
