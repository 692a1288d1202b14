//! Changes to rows that a plain replay gets wrong.

use crate::rig::*;

fn keys_and_unique_values_may_shift_and_trade_places<D: Database>() {
    let mut node = Node::<D>::after(&[stock()]);
    node.execute("CREATE UNIQUE INDEX APP.NAMES ON APP.STOCK (NAME)");
    run_statements(&mut node);
    assert_eq!(node.rows("SELECT * FROM APP.STOCK ORDER BY ID"), AFTER_STATEMENTS);
}

fn a_stray_row_in_the_way_of_a_move_is_never_taken_for_the_moved_one<D: Database>() {
    let mut node = Node::<D>::after(&[stock(), transaction(1, [insert(1, "a")])]);
    node.execute("INSERT INTO APP.STOCK VALUES (2, 'stray')");
    assert_eq!(node.refuse(&[transaction(2, [moved(1, 2), touch(2), delete(2)])]).ora, Some(1));
}

fn equal_keyless_rows_each_get_their_own_large_lob<D: Database>() {
    let (mut node, start) = (Node::<D>::start(EVERY_TABLE), "x".repeat(256 << 10));
    let row = |end| [insert(1, &start), change(Op::LobAppend, &[number(0, 1)], &[text(1, end)])];
    node.apply(&[table_t(&["ID NUMBER", "WORDS CLOB"], &[]), transaction(1, [row("a"), row("b")].concat())]);
    for end in ["xa", "xb"] {
        assert_eq!(node.rows(&format!("SELECT count(*) FROM APP.T WHERE WORDS LIKE '%{end}'")), ["1"], "{end}");
    }
}

fn a_column_that_an_insert_leaves_out_is_null_whatever_the_default<D: Database>() {
    let mut node = Node::<D>::start(EVERY_TABLE);
    node.execute("CREATE TABLE APP.STOCK (ID INTEGER PRIMARY KEY, NAME VARCHAR2(20) DEFAULT 'default')");
    node.apply(&[stock(), transaction(1, [insert(1, "a"), change(Op::Insert, &[], &[number(0, 2)])])]);
    assert_eq!(node.rows("SELECT * FROM APP.STOCK ORDER BY 1"), ["1 a", "2 NULL"]);
}

fn one_of_equal_keyless_rows_is_changed<D: Database>() {
    let node =
        Node::<D>::after(&[table_t(&["A NUMBER", "B VARCHAR2(9)"], &[]), transaction(1, changes_to_duplicates())]);
    assert_eq!(node.rows("SELECT * FROM APP.T ORDER BY B NULLS FIRST"), ["1 NULL", "1 x"]);
}

fn keyless_rows_that_may_differ_in_a_lob_are_ambiguous<D: Database>() {
    let mut node = Node::<D>::start(EVERY_TABLE);
    let rows = [insert(1, "one"), insert(1, "other"), insert(2, "alone"), delete(2)];
    node.apply(&[table_t(&LOB_COLUMNS, &[]), transaction(1, rows)]);
    node.refuse_with(&[transaction(2, [delete(1)])], "more than one row");
    assert_eq!(node.rows("SELECT count(*) FROM APP.T"), ["2"]);
}

fn lobs_are_patched_by_code_point_and_by_byte<D: Database>() {
    let mut node = Node::<D>::after(&[table_t(&LOB_COLUMNS, &[0])]);
    node.apply(&lob_patches());
    node.apply(&[digests_of(&[patched_row()], &[0])]);
    assert_eq!(node.differing_parts(), [0; 0]);
    let patch_of_null = change(Op::LobAppend, &[number(0, 2)], &[text(1, "more")]);
    node.refuse_with(
        &[transaction(2, [change(Op::Insert, &[], &[number(0, 2)]), patch_of_null])],
        "NULL at the target",
    );
}

on_every_target!(
    keys_and_unique_values_may_shift_and_trade_places,
    a_stray_row_in_the_way_of_a_move_is_never_taken_for_the_moved_one,
    equal_keyless_rows_each_get_their_own_large_lob,
    a_column_that_an_insert_leaves_out_is_null_whatever_the_default,
    one_of_equal_keyless_rows_is_changed,
    keyless_rows_that_may_differ_in_a_lob_are_ambiguous,
    lobs_are_patched_by_code_point_and_by_byte,
);
