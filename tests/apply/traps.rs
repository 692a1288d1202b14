//! What a plain replay of rows gets wrong in Oracle.

use redoferry_common::{Change, Op, TableId};

use crate::node::*;
use crate::site::*;

/// Statements that are sound at the source, as their rows come one by one. They start from rows 1 a, 2 b, 3 c, 4 d.
fn statements() -> [Vec<Change>; 4] {
    let again = |id, to| [touch(id), moved(id, to)];
    [
        vec![moved(1, 2), moved(3, 4), moved(2, 3), moved(4, 5)],
        vec![moved(2, 5), moved(3, 4), moved(4, 3), moved(5, 2), update(2, "x")],
        [[moved(2, 3), moved(3, 2)], again(2, 1), again(3, 9)].concat(),
        vec![update(1, "b"), update(4, "c"), update(5, "a"), update(9, "x"), update(9, "y")],
    ]
}

const AFTER_STATEMENTS: [&str; 4] = ["1 b", "4 c", "5 a", "9 y"];

fn run_statements(node: &mut Node) {
    node.apply(&[transaction(1, (1..).zip(["a", "b", "c", "d"]).map(|(id, name)| insert(id, name)))]);
    node.apply(&Vec::from_iter((2..).zip(statements()).map(|(scn, changes)| transaction(scn, changes))));
}

#[test]
fn keys_and_unique_values_may_shift_and_trade_places_in_sqlite() {
    let mut node = Node::start(EVERY_TABLE);
    node.apply(&[stock()]);
    node.execute(r#"CREATE UNIQUE INDEX NAMES ON "APP.STOCK" (NAME)"#);
    run_statements(&mut node);
    assert_eq!(
        node.rows(r#"SELECT ID || ' ' || NAME FROM "APP.STOCK" ORDER BY ID"#),
        AFTER_STATEMENTS.map(|it| format!("'{it}'"))
    );
}

#[test]
fn a_stray_row_in_the_way_of_a_move_is_never_taken_for_the_moved_one() {
    let mut node = Node::start(EVERY_TABLE);
    node.apply(&[stock(), transaction(1, [insert(1, "a")])]);
    node.execute(r#"INSERT INTO "APP.STOCK" VALUES (2, 'stray')"#);
    assert_eq!(node.refuse(&[transaction(2, [moved(1, 2), touch(2), delete(2)])]).ora, Some(1));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn keys_and_unique_values_may_shift_and_trade_places() {
    for key in ["PRIMARY KEY", "PRIMARY KEY DEFERRABLE", ""] {
        let mut site = Site::start();
        site.execute(&format!("CREATE TABLE # (ID NUMBER(9) {key}, NAME VARCHAR2(20) UNIQUE)"));
        site.node.apply(&[schema(1, "APP.T", &PLAIN, &[0])]);
        run_statements(&mut site.node);
        assert_eq!(site.texts(ROWS), AFTER_STATEMENTS, "{key}");
    }
}

fn family(reference: &str) -> Site {
    let mut site = Site::with_table(&PLAIN, &[0]);
    site.execute(&format!("CREATE TABLE #_C (ID NUMBER(9) PRIMARY KEY, PARENT NUMBER(9) REFERENCES # {reference})"));
    site.node.restart();
    site.node.apply(&[schema(2, "APP.C", &["ID NUMBER(9)", "PARENT NUMBER(9)"], &[0])]);
    site
}

fn child(id: i64, parent: i64) -> Change {
    Change { table: TableId(2), ..change(Op::Insert, &[], &[number(0, id), number(1, parent)]) }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_child_may_come_before_its_parent_and_go_with_it() {
    for reference in ["", "ON DELETE CASCADE", "DEFERRABLE INITIALLY IMMEDIATE"] {
        let mut site = family(reference);
        site.node.apply(&[transaction(1, [child(7, 1), child(8, 2), insert(1, "a"), insert(2, "b")])]);
        site.node.apply(&[transaction(2, [delete(1), Change { table: TableId(2), ..delete(7) }])]);
        assert_eq!(site.texts("SELECT ID || ' ' || PARENT FROM #_C"), ["8 2"], "{reference}");
        let failure = site.node.refuse(&[transaction(3, [insert(3, "c")]), transaction(4, [child(9, 5)])]);
        assert_eq!((failure.commit, failure.ora), (Some(commit(4)), Some(2291)), "{reference}");
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_deferrable_check_is_deferred() {
    let mut site = Site::start();
    site.execute("CREATE TABLE # (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(20) CHECK (NAME <> 'draft') DEFERRABLE)");
    site.node.apply(&[schema(1, "APP.T", &PLAIN, &[0]), transaction(1, [insert(1, "draft"), update(1, "final")])]);
    assert_eq!(site.texts(ROWS), ["1 final"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_trigger_holds_the_stream_unless_it_is_allowed() {
    for terms in ["", "allow_triggers = true"] {
        let mut site = Site::under(terms);
        site.execute("CREATE TABLE # (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(20))");
        site.execute("CREATE TRIGGER #_G BEFORE INSERT ON # FOR EACH ROW BEGIN :NEW.NAME := 'fired'; END;");
        let entries = [schema(1, "APP.T", &PLAIN, &[0]), transaction(1, [insert(1, "a")])];
        if terms.is_empty() {
            let fix = site.node.refuse(&entries).fix;
            site.execute(fix.split_once(';').unwrap().0);
            site.node.settle();
        } else {
            site.node.apply(&entries);
        }
        assert_eq!(site.texts(ROWS), [if terms.is_empty() { "1 a" } else { "1 fired" }]);
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_char_key_finds_its_row_whatever_the_padding_and_an_empty_text_is_null() {
    for declared in ["CODE CHAR(3)", "CODE CHAR(6)"] {
        let mut site = Site::start();
        site.execute(&format!("CREATE TABLE # ({declared} PRIMARY KEY, NAME VARCHAR2(20), NOTES CLOB)"));
        let key = [text(0, "ab ")];
        site.node.apply(&[
            schema(1, "APP.T", &["CODE CHAR(3)", "NAME VARCHAR2(20)", "NOTES CLOB"], &[0]),
            transaction(1, [change(Op::Insert, &[], &[text(0, "ab "), text(1, "a")])]),
            transaction(2, [change(Op::Update, &key, &[text(1, ""), text(2, "")])]),
        ]);
        assert_eq!(site.texts("SELECT 'y' FROM # WHERE NAME IS NULL AND NOTES IS NOT NULL"), ["y"], "{declared}");
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn an_identity_column_takes_the_sources_value_or_says_why_not() {
    for generated in ["BY DEFAULT", "ALWAYS"] {
        let mut site = Site::start();
        site.execute(&format!("CREATE TABLE # (ID NUMBER(9) GENERATED {generated} AS IDENTITY, NAME VARCHAR2(20))"));
        let entries = [schema(1, "APP.T", &PLAIN, &[0]), transaction(1, [insert(70, "a")])];
        if generated == "ALWAYS" {
            assert!(site.node.refuse(&entries).fix.contains("GENERATED BY DEFAULT"));
        } else {
            site.node.apply(&entries);
            assert_eq!(site.texts(ROWS), ["70 a"]);
        }
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn text_that_outgrows_its_column_in_bytes_is_refused() {
    let mut site = Site::with_table(&PLAIN, &[0]);
    assert_eq!(site.node.refuse(&[transaction(1, [insert(1, &"船".repeat(10))])]).ora, Some(12899));
}

#[test]
#[ignore = "needs the lab"]
fn lab_text_that_the_character_set_lacks_is_refused() {
    let mut site = Site::with_table(&PLAIN, &[0]);
    site.execute("BEGIN LAB.SET_CHARACTER_SET('WE8ISO8859P1'); END;");
    site.node.restart();
    site.node.send(&[transaction(1, [insert(1, "é")]), transaction(2, [insert(2, "é船")])]);
    let report = site.node.wait_until(|report| report.failure.is_some() || report.applied == site.node.end());
    site.node.stop();
    site.execute("BEGIN LAB.SET_CHARACTER_SET('AL32UTF8'); END;");
    assert!(report.failure.unwrap().message.contains("船 (U+8239), which the target's WE8ISO8859P1 lacks"));
    assert_eq!(site.texts(ROWS), ["1 é"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_load_never_cascades_into_a_table_that_it_does_not_refill() {
    for rule in ["ON DELETE CASCADE", "ON DELETE SET NULL"] {
        let mut site = family(rule);
        site.node.apply(&[transaction(1, [insert(1, "a"), child(7, 1)])]);
        let failure = site.node.refuse(&[crate::chunks::load_of(1, schema(1, "APP.T", &PLAIN, &[0]))]);
        assert!(failure.message.contains("would cascade"), "{failure}");
        assert_eq!(site.texts("SELECT ID || ' ' || PARENT FROM #_C"), ["7 1"]);
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn an_insert_replaces_its_row_although_the_target_has_no_key() {
    let mut site = Site::under("on_error = 'overwrite'");
    site.execute("CREATE TABLE # (ID NUMBER(9), NAME VARCHAR2(20))");
    site.node.apply(&[
        schema(1, "APP.T", &PLAIN, &[0]),
        transaction(1, [insert(1, "a")]),
        transaction(2, [insert(1, "b")]),
    ]);
    assert_eq!(site.texts(ROWS), ["1 b"]);
}

#[test]
fn keyless_twins_each_get_their_own_large_lob() {
    let (mut node, start) = (Node::start(EVERY_TABLE), "x".repeat(256 << 10));
    let row = |end| [insert(1, &start), change(Op::LobAppend, &[number(0, 1)], &[text(1, end)])];
    node.apply(&[schema(1, "APP.T", &["ID NUMBER", "WORDS CLOB"], &[]), transaction(1, [row("a"), row("b")].concat())]);
    assert_eq!(node.rows(r#"SELECT substr(WORDS, -2) FROM "APP.T" ORDER BY 1"#), ["'xa'", "'xb'"]);
}

#[test]
fn an_edited_target_holds_the_stream_while_the_rows_lie_in_the_old_one() {
    let mut node = Node::start(EVERY_TABLE);
    node.apply(&[stock(), transaction(1, [insert(1, "a")])]);
    node.execute(r#"CREATE TABLE "APP.NEW" (ID, NAME)"#);
    node.write_policy("[[table]]\nname = 'APP.STOCK'\ntarget = 'APP.NEW'");
    node.restart();
    assert!(node.refuse(&[transaction(2, [insert(2, "b")])]).message.contains("its rows went to APP.STOCK"));
    node.execute(r#"DROP TABLE "APP.NEW"; ALTER TABLE "APP.STOCK" RENAME TO "APP.NEW""#);
    node.settle();
    assert_eq!(node.rows(r#"SELECT ID FROM "APP.NEW""#), ["1", "2"]);
}
