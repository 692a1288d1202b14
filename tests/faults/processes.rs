//! Processes that are killed, or run twice.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::*;

#[test]
fn random_kills_lose_double_and_reorder_nothing() {
    let mut pair = Pair::with_workload();
    pair.start_roles();
    kills::kill_at_random(&mut pair.hq, &mut pair.ship, &pair.source, 24);
}

#[test]
fn two_copies_of_apply_apply_each_transaction_once() {
    let mut pair = Pair::with_workload();
    // The loser of a race needs applied entries again.
    pair.hq.set_machine(FROM_EXPORT);
    pair.start_roles();
    let database = format!("[database]\nsqlite = '{}'", pair.ship.path(WORKLOAD_TARGET).display());
    twin::race_two_applies(&pair.hq, &mut pair.ship, &database, "p", &pair.source);
}

#[test]
fn the_checker_notices_a_doubled_a_lost_and_a_stale_row() {
    for edit in [
        r#"INSERT INTO "APP.LEDGER" SELECT * FROM "APP.LEDGER" LIMIT 1"#,
        r#"DELETE FROM "APP.LEDGER" WHERE rowid = 1"#,
        r#"UPDATE "APP.BALANCE" SET AMOUNT = 7 WHERE ID = (SELECT min(ID) FROM "APP.BALANCE")"#,
    ] {
        let mut pair = Pair::with_workload();
        pair.source.write(10);
        pair.start_roles();
        pair.source.assert_all_arrives();
        rusqlite::Connection::open(pair.ship.path(WORKLOAD_TARGET)).unwrap().execute(edit, []).unwrap();
        assert!(catch_unwind(AssertUnwindSafe(|| eventually(|| pair.source.look()))).is_err(), "{edit}");
    }
}
