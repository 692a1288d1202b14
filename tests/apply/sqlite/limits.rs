//! Transactions that ask more of apply than it will keep in memory.

use crate::rig::*;

fn with_rows(policy: &str, count: i64) -> Node<Sqlite> {
    let mut node = Node::<Sqlite>::start(policy);
    node.apply(&[stock(), transaction(1, (1..=count).map(|id| insert(id, "a")))]);
    node
}

#[test]
fn five_hundred_rows_may_trade_their_keys_and_no_more() {
    let mut node = with_rows(EVERY_TABLE, 501);
    let ring = |size: i64| (1..=size).map(move |id| moved(id, id % size + 1));
    node.apply(&[transaction(2, ring(500))]);
    let failure = node.refuse(&[transaction(3, ring(501))]);
    assert!(failure.message.contains("over 500 updates wait") && failure.fix.contains("errors skip"), "{failure}");
    assert_eq!(failure.ora, Some(1));
}

#[test]
fn only_so_much_waits_for_the_rest_of_its_transaction() {
    let mut node = with_rows(EVERY_TABLE, 271);
    let large = "x".repeat(1 << 20);
    let shifted = |id| change(Op::Update, &[number(0, id)], &[number(0, id + 1), text(1, &large)]);
    for first in (1..=270).step_by(30) {
        node.send(&[part(2, (first..first + 30).map(shifted))]);
    }
    let failure = node.refuse(&[transaction(2, [moved(271, 272)])]);
    assert!(failure.message.contains("no more than 256 MiB") && failure.fix.contains("errors skip"), "{failure}");
}

#[test]
fn only_so_many_rows_are_parked() {
    let mut node = with_rows(&format!("on_error = 'park'\n{EVERY_TABLE}"), 1);
    // A move counts as two rows.
    let moves = |first: i64| -> Vec<Change> { (first..first + 100_000).map(|id| moved(id, -id)).collect() };
    node.send(&[part(2, [moved(2, 3)])]);
    (1..=5).for_each(|part_number| node.send(&[part(2, moves(part_number * 100_000))]));
    node.refuse_with(&[transaction(2, [delete(1)])], "or 1000000 rows");
}
