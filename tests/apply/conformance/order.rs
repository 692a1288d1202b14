//! Once, whole and in order, whatever is stopped, lost or restored.

use std::collections::BTreeMap;
use std::fs;

use redoferry_common::{Batch, StreamPosition};

use crate::rig::*;

const STOCK: &str = "SELECT * FROM APP.STOCK ORDER BY 1";

fn the_target_equals_the_source_through_restarts_and_lost_inboxes<D: Database>() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut node, mut source) = (Node::<D>::start(EVERY_TABLE), BTreeMap::new());
        let mut entries = vec![stock()];
        for scn in 1..400 {
            for parts_left in (0..random.u8(1..4)).rev() {
                let changes: Vec<_> = (0..random.u8(..5))
                    .map(|_| {
                        let (id, name) = (random.i64(0..30), random.u32(..).to_string());
                        match source.insert(id, name.clone()) {
                            None => insert(id, &name),
                            Some(_) if random.bool() => update(id, &name),
                            Some(_) => source.remove(&id).map(|_| delete(id)).unwrap(),
                        }
                    })
                    .collect();
                entries.push(if parts_left > 0 { part(scn, changes) } else { transaction(scn, changes) });
            }
        }
        for batch in entries.chunks(37) {
            node.send(batch);
            match random.u8(..5) {
                0 => node.restart(),
                1 => {
                    node.stop();
                    fs::remove_dir_all(node.path("state")).unwrap();
                    node.send_all_again();
                    node.restart();
                }
                _ => {}
            }
        }
        assert_eq!(node.settle().applied_through.0, 399, "seed {seed}");
        let expected: Vec<_> = source.iter().map(|(id, name)| format!("{id} {name}")).collect();
        assert_eq!(node.rows(STOCK), expected, "seed {seed}");
        assert_eq!(node.rows("SELECT sum(TRANSACTIONS), count(ORA_CODE) FROM REDOFERRY_LOG"), ["399 0"], "seed {seed}");
    }
}

fn a_crash_between_commit_and_report_applies_nothing_twice<D: Database>() {
    let mut node = Node::<D>::after(&[schema(1, "APP.STOCK", &["ID NUMBER", "NAME VARCHAR2(9)"], &[])]);
    node.stop();
    node.send(&[transaction(1, [insert(1, "once")])]);
    fs::copy(node.path("state/inbox.db"), node.path("unreported.db")).unwrap();
    node.restart();
    node.settle();
    node.stop();
    fs::copy(node.path("unreported.db"), node.path("state/inbox.db")).unwrap();
    assert_eq!(node.inbox().receipt(&node.stream()).unwrap().report.applied.entry, 1);
    node.restart();
    node.apply(&[transaction(2, [insert(2, "next")])]);
    assert_eq!(node.rows(STOCK), ["1 once", "2 next"]);
}

fn a_transaction_waits_for_its_last_part<D: Database>() {
    let mut node = Node::<D>::start(EVERY_TABLE);
    node.send(&[stock(), transaction(1, [insert(0, "whole")]), part(2, (1..5000).map(|id| insert(id, "a")))]);
    node.send(&[part(2, (5000..10_000).map(|id| insert(id, "b")))]);
    node.wait_until(|report| report.applied.entry == 2);
    assert_eq!(node.rows(STOCK), ["0 whole"]);
    node.apply(&[transaction(2, (1..9999).map(delete))]);
    assert_eq!(node.rows(STOCK), ["0 whole", "9999 b"]);
}

fn a_target_restored_under_a_running_node_asks_for_a_refill<D: Database>() {
    let mut node = Node::<D>::after(&[stock(), transaction(1, [insert(1, "a")])]);
    node.apply(&[transaction(2, [insert(2, "b")])]);
    node.execute("DELETE FROM APP.STOCK WHERE ID = 2;\nUPDATE REDOFERRY_CHECKPOINT SET ENTRY = 2");
    node.send(&[transaction(3, [insert(3, "c")])]);
    node.wait_until(|report| report.applied.entry == 2);
    assert_eq!(node.inbox().receipt(&node.stream()).unwrap().stored.entry, 2);
    assert_eq!(node.rows(STOCK), ["1 a"]);
    node.send_all_again();
    node.settle();
    assert_eq!(node.rows(STOCK), ["1 a", "2 b", "3 c"]);
}

fn another_history_is_not_applied_on_top<D: Database>() {
    let mut node = Node::<D>::after(&[stock()]);
    node.stop();
    fs::remove_dir_all(node.path("state")).unwrap();
    let start = StreamPosition { identity: 5, ..StreamPosition::default() };
    let other = Batch::encode(start, 6, &[stock(), transaction(1, [insert(1, "a")])]).unwrap();
    node.inbox().store(&node.stream(), &[other], u64::MAX).unwrap();
    node.restart();
    node.wait_until(|report| report.applied.entry == 1);
    node.apply(&[transaction(2, [insert(2, "b")])]);
    assert_eq!(node.rows(STOCK), ["2 b"]);
}

fn the_log_has_groups_and_on_request_each_commit_and_rollback<D: Database>() {
    let mut node = Node::<D>::start(&format!("operations = ['all']\n{EVERY_TABLE}"));
    node.apply(&[
        stock(),
        part(10, [insert(1, "a")]),
        transaction(10, [insert(2, "b")]),
        ControlEvent::RolledBack(commit(11)).into(),
        transaction(12, []),
    ]);
    node.apply(&[ControlEvent::Heartbeat { through: LogPosition(99) }.into()]);
    assert_eq!(node.settle().applied_through.0, 99);
    let lines = "SELECT EVENT, FIRST_ENTRY, LAST_ENTRY, CHANGES, XID FROM REDOFERRY_LOG WHERE EVENT <> 'APPLIED'";
    assert_eq!(
        node.rows(&format!("{lines} ORDER BY 2")),
        ["COMMIT 2 3 2 1.2.10", "ROLLBACK 4 4 NULL 1.2.11", "COMMIT 5 5 0 1.2.12"]
    );
    let groups = "SELECT max(LAST_ENTRY), sum(TRANSACTIONS), sum(CHANGES) FROM REDOFERRY_LOG WHERE EVENT = 'APPLIED'";
    assert_eq!(node.rows(groups), ["5 2 2"]);
}

fn a_policy_without_deletes_replaces_and_one_without_inserts_counts<D: Database>() {
    let mut node = Node::<D>::start(&format!("operations = ['insert', 'update']\n{EVERY_TABLE}"));
    node.apply(&[stock(), transaction(1, [insert(1, "old"), insert(1, "new"), insert(2, "b")])]);
    node.write_policy(&format!("operations = ['update', 'delete']\n{EVERY_TABLE}"));
    node.restart();
    node.apply(&[transaction(2, [update(8, "x"), delete(9), update(2, "c")])]);
    assert_eq!(node.rows(STOCK), ["1 new", "2 c"]);
    assert_eq!(node.rows("SELECT max(MESSAGE) FROM REDOFERRY_LOG"), ["changes that found no row: 2"]);
}

on_every_target!(
    the_target_equals_the_source_through_restarts_and_lost_inboxes,
    a_crash_between_commit_and_report_applies_nothing_twice,
    a_transaction_waits_for_its_last_part,
    a_target_restored_under_a_running_node_asks_for_a_refill,
    another_history_is_not_applied_on_top,
    the_log_has_groups_and_on_request_each_commit_and_rollback,
    a_policy_without_deletes_replaces_and_one_without_inserts_counts,
);
