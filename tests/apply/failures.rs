//! A failure is pinned on its transaction, holds only its stream, and ends when its cause does.

use std::fs;

use redoferry_common::{Change, Class, Op, TableId};

use crate::node::*;

#[test]
fn a_duplicate_in_the_middle_of_a_group_is_pinned_logged_once_and_outlived() {
    let mut node = Node::start("[[table]]\nname = 'APP.STOCK'");
    node.apply(&[stock()]);
    node.execute(r#"INSERT INTO "APP.STOCK" VALUES (60, 'in the way')"#);
    let pair = |id: i64| [part(id as u64, [insert(-id, "a")]), transaction(id as u64, [insert(id, "b")])];
    let failure = node.refuse(&(1..=100).flat_map(pair).collect::<Vec<_>>());
    assert_eq!((failure.entry, failure.commit, failure.ora), (120, Some(commit(60)), Some(1)));
    assert_eq!((failure.table.as_deref(), failure.key.as_deref()), (Some("APP.STOCK"), Some("ID = 60")));
    assert!(failure.message.contains("ORA-00001") && failure.fix.contains("remove"), "{failure:?}");
    assert_eq!(node.rows(r#"SELECT min(ID), count(*) FROM "APP.STOCK""#), ["-59 119"]);

    // The second stream is served only after the restart, which has the first try again too.
    node.policy = "witness".to_owned();
    node.write_policy("[[table]]\nname = 'APP.OTHER'");
    node.restart();
    node.apply(&[schema(1, "APP.OTHER", &["ID NUMBER", "NAME CLOB"], &[0]), transaction(1, [insert(1, "flows")])]);
    assert_eq!(node.rows(r#"SELECT * FROM "APP.OTHER""#), ["1 'flows'"]);

    node.policy = "main".to_owned();
    node.execute(r#"DELETE FROM "APP.STOCK" WHERE ID = 60"#);
    node.settle();
    assert_eq!(node.rows(r#"SELECT count(*) FROM "APP.STOCK""#), ["200"]);
    assert_eq!(
        node.rows("SELECT XID, SCN, TABLE_NAME, ROW_KEY, ORA_CODE FROM REDOFERRY_LOG WHERE EVENT = 'FAILED'"),
        ["'1.2.60' 60 'APP.STOCK' 'ID = 60' 1"]
    );
}

#[test]
fn an_update_or_delete_must_find_its_row() {
    for missing in [update(2, "b"), delete(2), change(Op::Update, &[number(0, 2)], &[])] {
        let mut node = Node::start(EVERY_TABLE);
        let failure = node.refuse(&[stock(), transaction(1, [insert(1, "a"), missing])]);
        assert!(failure.to_string().contains("row (ID = 2): APP.STOCK has no such row"), "{failure}");
        assert_eq!(node.rows(r#"SELECT count(*) FROM "APP.STOCK""#), ["0"]);
        node.execute(r#"INSERT INTO "APP.STOCK" VALUES (2, 'put back')"#);
        node.settle();
    }
}

#[test]
fn a_table_or_route_that_is_added_to_the_policies_needs_no_restart() {
    let mut node = Node::start("[[table]]\nname = 'APP.OTHER'");
    let failure = node.refuse(&[stock(), transaction(1, [insert(1, "a")])]);
    assert!(failure.message.contains("doesn't name APP.STOCK"), "{failure}");
    node.write_policy("[[table]]\nname = 'APP.STOCK'\ntarget = 'FLEET.GOODS'");
    node.settle();
    node.policy = "later".to_owned();
    node.write_policy(EVERY_TABLE);
    node.apply(&[stock(), transaction(1, [insert(2, "b")])]);
    assert_eq!(node.rows(r#"SELECT * FROM "FLEET.GOODS", "APP.STOCK""#), ["1 'a' 2 'b'"]);
}

#[test]
fn entries_that_cannot_be_applied_hold_the_stream() {
    let one = |change| transaction(1, [change]);
    for (entry, expected) in [
        (one(Change { table: TableId(9), ..insert(1, "a") }), "no shape"),
        (one(change(Op::Insert, &[], &[number(0, 1), text(5, "a")])), "column 5"),
        (one(change(Op::Delete, &[], &[])), "lacks part of its row's key"),
        (one(change(Op::LobAppend, &[number(0, 1)], &[])), "one column"),
        (schema(2, "APP.BAD", &["A NUMBER"], &[3]), "names them wrongly"),
    ] {
        let failure = Node::start(EVERY_TABLE).refuse(&[stock(), entry]);
        assert!(failure.entry == 2 && failure.message.contains(expected), "{failure}");
    }
}

#[test]
fn a_target_that_cannot_be_opened_is_reported_and_tried_again() {
    let mut node = Node::with_database("sqlite = 'later/target.db'", "main", EVERY_TABLE);
    node.send(&[stock()]);
    let failure = node.wait_until(|report| report.failure.is_some()).failure.unwrap();
    assert!(failure.entry == 0 && failure.fix.contains("create the folder"), "{failure:?}");
    fs::create_dir(node.path("later")).unwrap();
    node.settle();
}

#[test]
fn a_node_without_a_target_is_bad_configuration() {
    let error = Node::with_database("export = 'redo'", "main", EVERY_TABLE).outcome().unwrap_err();
    assert_eq!(error.class(), Class::Usage);
}
