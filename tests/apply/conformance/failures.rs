//! A failure is pinned on its transaction, holds only its stream, and ends when its cause does.

use crate::rig::*;

fn a_duplicate_in_the_middle_of_a_group_is_pinned_logged_once_and_outlived<D: Database>() {
    let mut node = Node::<D>::start("create_tables = true\n[[table]]\nname = 'APP.STOCK'");
    node.apply(&[stock()]);
    node.execute("INSERT INTO APP.STOCK VALUES (60, 'in the way')");
    let pair = |id: i64| [part(id as u64, [insert(-id, "a")]), transaction(id as u64, [insert(id, "b")])];
    let failure = node.refuse(&(1..=100).flat_map(pair).collect::<Vec<_>>());
    assert_eq!((failure.entry, failure.commit, failure.ora), (120, Some(commit(60)), Some(1)));
    assert_eq!((failure.table.as_deref(), failure.key.as_deref()), (Some("APP.STOCK"), Some("ID = 60")));
    let has_code = ["ORA-00001", "SQLSTATE 23505"].iter().any(|code| failure.message.contains(code));
    assert!(has_code && failure.fix.contains("remove"), "{failure:?}");
    assert_eq!(node.rows("SELECT min(ID), count(*) FROM APP.STOCK"), ["-59 119"]);

    // The second stream is served only after the restart, which has the first try again too.
    node.add_stream("witness", "create_tables = true\n[[table]]\nname = 'APP.OTHER'");
    node.apply(&[schema(1, "APP.OTHER", &PLAIN, &[0]), transaction(1, [insert(1, "flows")])]);
    assert_eq!(node.rows("SELECT * FROM APP.OTHER"), ["1 flows"]);

    node.policy = "main".to_owned();
    node.execute("DELETE FROM APP.STOCK WHERE ID = 60");
    node.settle();
    assert_eq!(node.rows("SELECT count(*) FROM APP.STOCK"), ["200"]);
    let found = node.rows("SELECT XID, SCN, TABLE_NAME, ROW_KEY, ORA_CODE FROM REDOFERRY_LOG WHERE EVENT = 'FAILED'");
    assert_eq!(found, ["1.2.60 60 APP.STOCK ID = 60 1"]);
}

fn an_update_or_delete_must_find_its_row<D: Database>() {
    for missing in [update(2, "b"), delete(2), change(Op::Update, &[number(0, 2)], &[])] {
        let mut node = Node::<D>::start(EVERY_TABLE);
        let failure = node.refuse_with(&[stock(), transaction(1, [insert(1, "a"), missing])], ".STOCK has no such row");
        assert!(failure.to_string().contains("row (ID = 2): "), "{failure}");
        assert_eq!(node.rows("SELECT count(*) FROM APP.STOCK"), ["0"]);
        node.execute("INSERT INTO APP.STOCK VALUES (2, 'put back')");
        node.settle();
    }
}

fn a_table_or_route_that_is_added_to_the_policies_needs_no_restart<D: Database>() {
    let mut node = Node::<D>::start("create_tables = true\n[[table]]\nname = 'APP.OTHER'");
    node.refuse_with(&[stock(), transaction(1, [insert(1, "a")])], "doesn't name APP.STOCK");
    node.write_policy("create_tables = true\n[[table]]\nname = 'APP.STOCK'\ntarget = 'APP.GOODS'");
    node.settle();
    node.policy = "later".to_owned();
    node.write_policy("create_tables = true\n[[table]]\nname = 'APP.STOCK'");
    node.apply(&[stock(), transaction(1, [insert(2, "b")])]);
    assert_eq!(node.rows("SELECT * FROM APP.GOODS UNION ALL SELECT * FROM APP.STOCK"), ["1 a", "2 b"]);
}

fn entries_that_cannot_be_applied_hold_the_stream<D: Database>() {
    let one = |change| transaction(1, [change]);
    for (entry, expected) in [
        (one(Change { table: TableId(9), ..insert(1, "a") }), "no schema"),
        (one(change(Op::Insert, &[], &[number(0, 1), text(5, "a")])), "column 5"),
        (one(change(Op::Delete, &[], &[])), "lacks part of its row's key"),
        (one(change(Op::LobAppend, &[number(0, 1)], &[])), "one column"),
        (schema(2, "APP.BAD", &["A NUMBER"], &[3]), "names them wrongly"),
    ] {
        let failure = Node::<D>::start(EVERY_TABLE).refuse(&[stock(), entry]);
        assert!(failure.entry == 2 && failure.message.contains(expected), "{failure}");
    }
}

on_every_target!(
    a_duplicate_in_the_middle_of_a_group_is_pinned_logged_once_and_outlived,
    an_update_or_delete_must_find_its_row,
    a_table_or_route_that_is_added_to_the_policies_needs_no_restart,
    entries_that_cannot_be_applied_hold_the_stream,
);
