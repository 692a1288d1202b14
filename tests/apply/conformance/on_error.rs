//! `park` and `overwrite`, and the orders that an operator gives.

use redoferry_apply::{parked_and_skipped, preview_transaction};
use redoferry_common::config::Config;
use redoferry_common::{ApplyReport, Instruction, Key, StreamPosition};

use crate::rig::*;

const ROWS: &str = "SELECT ID, NAME FROM APP.STOCK ORDER BY ID";

/// Its target has a stray row 2.
fn drifted<D: Database>(on_error: &str) -> Node<D> {
    let mut node = Node::<D>::start(&format!("on_error = '{on_error}'\n{EVERY_TABLE}"));
    node.apply(&[stock()]);
    node.execute("INSERT INTO APP.STOCK VALUES (2, 'stray')");
    node
}

fn events(node: &Node<impl Database>) -> Vec<String> {
    let events = "SELECT EVENT || FIRST_ENTRY FROM REDOFERRY_LOG WHERE EVENT <> 'APPLIED'";
    node.rows(&format!("{events} ORDER BY LOGGED_AT, FIRST_ENTRY, EVENT"))
}

fn parked(report: &ApplyReport) -> Vec<u64> {
    report.parked.iter().map(|failure| failure.entry).collect()
}

fn with_parked<D: Database>() -> Node<D> {
    let mut node = drifted::<D>("park");
    node.apply(&[
        part(1, [insert(1, "a")]),
        transaction(1, [insert(2, "b")]),
        transaction(2, [insert(3, "free")]),
        part(3, [insert(4, "d")]),
        transaction(3, [moved(1, 5)]),
        transaction(4, [update(5, "e")]),
    ]);
    node.restart();
    assert_eq!(parked(&node.settle()), [2, 5, 7]);
    assert_eq!(node.rows(ROWS), ["2 stray", "3 free"]);
    node
}

fn a_parked_transaction_takes_later_ones_on_its_rows_along_until_it_is_retried<D: Database>() {
    let node = with_parked::<D>();
    assert_eq!(parked(&node.order(Instruction::Retry)), [2, 5, 7]);
    node.execute("DELETE FROM APP.STOCK WHERE ID = 2");
    assert_eq!(node.order(Instruction::Retry).parked_count, 0);
    assert_eq!(node.rows(ROWS), ["2 b", "3 free", "4 d", "5 e"]);
    assert_eq!(events(&node), ["PARKED2", "PARKED5", "PARKED7", "RETRIED2", "RETRIED5", "RETRIED7"]);
    assert_eq!(node.rows("SELECT KIND FROM REDOFERRY_RECORDS ORDER BY 1"), ["HISTORY", "TABLE"]);
}

fn a_reload_overtakes_what_is_parked<D: Database>() {
    let mut node = with_parked::<D>();
    node.apply(&[begin_load(1), rows_of(ChunkPurpose::Load { id: 1 }, 9, (None, None), [insert(5, "loaded")])]);
    assert_eq!(node.settle().parked_count, 0);
    assert_eq!(node.rows(ROWS), ["5 loaded"]);
}

fn a_skip_says_who_gave_it_and_keeps_the_transaction<D: Database>() {
    for on_error in ["hold", "park"] {
        let mut node = drifted::<D>(on_error);
        node.send(&[part(1, [insert(1, "a")]), transaction(1, [insert(2, "b")]), transaction(2, [insert(3, "c")])]);
        node.wait_until(|report| report.failure.is_some() || report.parked_count == 1);
        let config = Config::load(&node.path("")).unwrap();
        let target = redoferry::backends::target_connector(&config);
        let kept = || preview_transaction(&*target, &config, &node.stream(), 2, 9).unwrap().unwrap().changes;
        assert_eq!(kept(), [insert(1, "a"), insert(2, "b")]);
        node.order(Instruction::Skip { entry: 4 });
        node.order(Instruction::Skip { entry: 2 });
        assert_eq!(node.settle().parked_count, 0);
        assert_eq!(node.rows(ROWS), ["2 stray", "3 c"]);
        assert_eq!(kept(), [insert(1, "a"), insert(2, "b")]);
        let [skipped] = &parked_and_skipped(&*target, &config, &node.stream()).unwrap()[..] else { panic!("not one") };
        assert_eq!((skipped.failure.ora, skipped.skip.as_ref().unwrap().by.as_str()), (Some(1), "dba@ship"));
        assert_eq!(node.rows("SELECT XID FROM REDOFERRY_LOG WHERE MESSAGE LIKE 'skipped by dba@ship%'"), ["1.2.1"]);
    }
}

fn trouble_with_a_table_is_neither_parked_nor_skipped<D: Database>() {
    let mut node = drifted::<D>("park");
    node.refuse(&[schema(2, "OTHER.T", &["A NUMBER"], &[])]);
    assert_eq!(node.order(Instruction::Skip { entry: 2 }).applied.entry, 1);
}

fn under_overwrite_the_source_wins_and_a_missing_row_is_asked_for<D: Database>() {
    let mut node = Node::<D>::start(&format!("on_error = 'overwrite'\n{EVERY_TABLE}"));
    node.apply(&[schema(1, "APP.STOCK", &["ID NUMBER(9)", "NAME VARCHAR2(20)", "MORE NUMBER"], &[0])]);
    node.execute("INSERT INTO APP.STOCK VALUES (2, 'stray', 0);\nINSERT INTO APP.STOCK VALUES (3, 'stray', 0)");
    let changes = [insert(1, "a"), insert(2, "b"), delete(9), moved(1, 3), update(7, "g"), moved(7, 8)];
    node.apply(&[transaction(1, changes)]);
    assert_eq!(node.rows(ROWS), ["2 b", "3 a"]);
    assert_eq!(events(&node), ["OVERWRITTEN2"; 4]);
    assert_eq!(node.settle().wanted, [(TableId(1), Key(vec![Value::integer(8)]))]);
    node.apply(&[rows_of(ChunkPurpose::Repair, 9, (Some(7), Some(8)), [insert(8, "g")])]);
    assert_eq!((node.settle().wanted_count, node.rows(ROWS).len()), (0, 3));
}

fn after_a_reset_rows_are_in_doubt_unless_a_load_follows_at_once<D: Database>() {
    for is_loaded in [true, false] {
        let mut node = drifted::<D>("hold");
        node.refuse(&[transaction(1, [insert(2, "b")])]);
        node.order(Instruction::Reset { to: node.end(), is_over_fork: false });
        assert!(node.settle().is_mending);
        node.apply(&[if is_loaded { begin_load(1) } else { transaction(2, [insert(7, "c")]) }]);
        assert_eq!(node.settle().is_mending, !is_loaded);
    }
}

fn a_reset_jumps_a_held_stream_forward_but_never_back<D: Database>() {
    let mut node = drifted::<D>("hold");
    node.refuse(&[transaction(1, [insert(2, "b")])]);
    let to = node.end();
    node.send(&[begin_load(1), rows_of(ChunkPurpose::Load { id: 1 }, 9, (None, None), [insert(2, "b")])]);
    node.order(Instruction::Reset { to, is_over_fork: false });
    node.settle();
    let earlier = StreamPosition { entry: 1, ..to };
    assert_eq!(node.order(Instruction::Reset { to: earlier, is_over_fork: false }).applied, node.end());
    assert_eq!(node.rows(ROWS), ["2 b"]);
    assert_eq!(events(&node), ["FAILED2", "RESET2", "LOADED4"]);
}

fn a_row_that_is_overwritten_and_then_leaves_is_asked_for<D: Database>() {
    let mut node = drifted::<D>("overwrite");
    node.apply(&[transaction(1, [insert(2, "new"), moved(2, 3)])]);
    assert_eq!(node.settle().wanted_count, 2);
}

fn a_stream_touches_no_row_of_another_owner_even_under_overwrite<D: Database>() {
    for foreign in [insert(1, "theirs"), insert(2, "ours"), delete(2)] {
        let mut node =
            Node::<D>::start(&format!("on_error = 'overwrite'\n{EVERY_TABLE}\nrows = {{ NAME = ['ours'] }}"));
        node.apply(&[stock()]);
        node.execute("INSERT INTO APP.STOCK VALUES (2, 'theirs')");
        node.send(&[transaction(1, [foreign])]);
        node.wait_until(|report| report.failure.is_some() || report.applied == node.end());
        assert_eq!(node.rows(ROWS), ["2 theirs"]);
    }
}

fn lost_redo_is_a_doubt_at_a_destination_that_was_not_reset<D: Database>() {
    assert_eq!(Node::<D>::after(&[stock(), ControlEvent::RedoLost.into()]).doubted(), [TableId(1)]);
    let mut node = Node::<D>::start(&format!("on_doubt = 'stop'\non_error = 'park'\n{EVERY_TABLE}"));
    assert!(node.refuse(&[stock(), ControlEvent::RedoLost.into()]).fix.contains("redoferry mend"));
}

on_every_target!(
    a_parked_transaction_takes_later_ones_on_its_rows_along_until_it_is_retried,
    a_reload_overtakes_what_is_parked,
    a_skip_says_who_gave_it_and_keeps_the_transaction,
    trouble_with_a_table_is_neither_parked_nor_skipped,
    under_overwrite_the_source_wins_and_a_missing_row_is_asked_for,
    after_a_reset_rows_are_in_doubt_unless_a_load_follows_at_once,
    a_reset_jumps_a_held_stream_forward_but_never_back,
    a_row_that_is_overwritten_and_then_leaves_is_asked_for,
    a_stream_touches_no_row_of_another_owner_even_under_overwrite,
    lost_redo_is_a_doubt_at_a_destination_that_was_not_reset,
);
