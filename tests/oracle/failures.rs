//! One bad transaction among many, under each `on_error` mode.

use crate::database::{SOURCE, section};
use crate::rig::{EVERY_TABLE, PLAIN, Rig};
use crate::support::*;

const TRANSACTIONS: u32 = 400;
const COUNT: &str = "SELECT TO_CHAR(COUNT(*)) FROM #.T WHERE NAME = 'new'";

/// Transaction 200 meets a row that is in its way. All are in the inbox before apply starts, so they form one group.
fn with_a_duplicate_in_mid_group(on_error: &str) -> Rig {
    let mut rig = Rig::new(&[PLAIN], &format!("on_error = '{on_error}'\n{EVERY_TABLE}"));
    rig.start();
    rig.wait();
    rig.ship.stop(APPLY);
    rig.target.commit(&["INSERT INTO #.T VALUES (200, 'in the way')"]);
    (1..=TRANSACTIONS).for_each(|id| rig.source.commit(&[&format!("INSERT INTO #.T VALUES ({id}, 'new')")]));
    rig.source.commit(&["UPDATE #.T SET NAME = 'later' WHERE ID = 200"]);
    eventually(|| {
        let (batches, outbox) = (rig.batches(), rig.hq.outbox());
        let stream = outbox.stream(&rig.policy()).unwrap().unwrap();
        let changes: u64 = batches.iter().map(|batch| batch.summary().changes).sum();
        let stored = outbox.delivery(stream.id, "ship").unwrap().receipt.stored;
        let is_stored = changes > u64::from(TRANSACTIONS) && stored == stream.head;
        is_stored.then_some(()).ok_or(format!("{changes} changes are captured, and entry {} is stored", stored.entry))
    });
    rig.ship.start(APPLY);
    rig
}

/// The entry numbers that `redoferry errors` lists in this state.
fn listed(node: &Node, state: &str) -> Vec<String> {
    let list = node.run(&["errors"]).succeeds();
    let entry = |line: &str| {
        Some(line.trim().strip_prefix(state)?.trim().strip_prefix("entry ")?.split(',').next()?.to_owned())
    };
    list.lines().filter_map(entry).collect()
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn hold_stops_at_the_bad_transaction_until_the_origin_orders_a_skip() {
    let mut rig = with_a_duplicate_in_mid_group("hold");
    rig.hq.await_status(1, &["held", "ORA-00001", "row (ID = 200)"]);
    let [entry] = listed(&rig.hq, "held").try_into().unwrap();
    assert_eq!(
        rig.sync_log("FAILED", "FIRST_ENTRY || ' ' || ORA_CODE || ' ' || ROW_KEY"),
        [format!("{entry} 1 ID = 200")]
    );
    assert_eq!(rig.target.texts(COUNT), ["199"]);
    rig.hq.run(&["wait", "--timeout", "2s"]).fails(1, &["timed out", "ORA-00001"]);
    let change = format!("insert {}.T set ID = 200, NAME = 'new'", rig.schema);
    for node in [&rig.hq, &rig.ship] {
        node.run(&["errors", "show", &entry]).says(&["held", "ORA-00001", "1 change:", &change]);
    }

    rig.hq.run(&["errors", "skip", &entry]).says(&["resyncs its tables"]);
    rig.assert_equal_after_wait(&["T"]);
    let [logged] = rig.sync_log("SKIPPED", "FIRST_ENTRY || ' ' || MESSAGE").try_into().unwrap();
    assert!(logged.starts_with(&format!("{entry} ")) && logged.contains("tester@hq"), "{logged}");
    rig.ship.run(&["errors", "show", &entry]).says(&["skipped", "by tester@hq", &change]);
    rig.hq.run(&["errors"]).says(&["Nothing is held or parked"]);
    rig.hq.await_status(0, &["healthy"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn park_sets_aside_the_bad_transaction_and_later_ones_on_its_row_until_a_retry() {
    let mut rig = with_a_duplicate_in_mid_group("park");
    rig.hq.run(&["wait"]).fails(1, &["2 parked transactions", "ORA-00001", "redoferry errors"]);
    assert_eq!(rig.target.texts(COUNT), ["399"]);
    assert_eq!(rig.target.texts("SELECT NAME FROM #.T WHERE ID = 200"), ["in the way"]);
    let parked = listed(&rig.ship, "parked");
    assert_eq!((parked.len(), &parked), (2, &listed(&rig.hq, "parked")));
    rig.ship.run(&["errors", "show", &parked[1]]).says(&["set NAME = 'later' where ID = 200"]);
    rig.ship.await_status(1, &["2 transactions parked"]);

    rig.target.commit(&["DELETE FROM #.T WHERE ID = 200"]);
    rig.hq.run(&["errors", "retry"]).says(&["a retry of 2 parked transactions"]);
    rig.hq.await_status(0, &["healthy"]);
    rig.assert_equal_after_wait(&["T"]);
    assert_eq!(rig.sync_log("RETRIED", "XID").len(), 2);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_parked_transaction_is_skipped_at_the_destination_and_its_row_repaired() {
    let mut rig = Rig::new(&[PLAIN], &format!("initial_sync = false\non_error = 'park'\n{EVERY_TABLE}"));
    rig.target.commit(&["INSERT INTO #.T VALUES (1, 'in the way')"]);
    rig.start();
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'new')"]);
    rig.hq.run(&["wait"]).fails(1, &["1 parked transaction"]);
    let parked = listed(&rig.ship, "parked");
    rig.ship.run(&["errors", "skip", &parked[0]]).succeeds();
    rig.await_equal(&["T"]);
    assert_eq!(listed(&rig.ship, "skipped"), parked);
    assert!(rig.sync_log("SKIPPED", "MESSAGE").concat().contains("tester@ship"));
    rig.hq.await_status(0, &["1 repaired"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn overwrite_lets_the_source_win_on_duplicate_and_missing_rows() {
    let mut rig = with_a_duplicate_in_mid_group("overwrite");
    rig.assert_equal_after_wait(&["T"]);
    rig.target.commit(&["DELETE FROM #.T WHERE ID IN (1, 2)"]);
    rig.source.commit(&["DELETE FROM #.T WHERE ID = 1", "UPDATE #.T SET NAME = 'missed' WHERE ID = 2"]);
    rig.assert_equal_after_wait(&["T"]);
    assert!(!rig.sync_log("OVERWRITTEN", "MESSAGE").is_empty());
    rig.hq.await_status(0, &["healthy"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn the_feedback_table_shows_a_failure_and_its_end_in_the_source() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    let table = format!("{}.REDOFERRY_FEEDBACK", rig.schema);
    rig.hq.set_machine(&format!("{}[capture]\nfeedback_table = '{table}'", section(SOURCE)));
    rig.target.commit(&["INSERT INTO #.T VALUES (1, 'in the way')"]);
    rig.start();
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'new')"]);
    let committed_by = rig.source.scn();
    let await_row = |rig: &mut Rig, condition: &str| {
        let query = format!("SELECT DESTINATION FROM {table} WHERE {condition}");
        eventually(|| match rig.source.content("REDOFERRY_FEEDBACK") {
            Some(_) if rig.source.texts(&query) == ["ship"] => Ok(()),
            rows => Err(format!("{rows:?}")),
        });
    };
    await_row(&mut rig, &format!("ORA_CODE = 1 AND FAILED_KEY = 'ID = 1' AND FAILED_SCN <= {committed_by}"));
    rig.target.commit(&["DELETE FROM #.T"]);
    await_row(&mut rig, "ORA_CODE IS NULL AND APPLIED_SCN > 0");
    assert_eq!(rig.target.names("T"), "1 new");

    let mut careless = rig.another_writer();
    careless.run(&format!("UPDATE {table} SET MESSAGE = 'seen'"));
    rig.source.commit(&["INSERT INTO #.T VALUES (2, 'new')"]);
    rig.hq.await_log(&["has locked its rows"]);
    rig.source.commit(&["INSERT INTO #.T VALUES (3, 'new')"]);
    rig.await_equal(&["T"]);
}
