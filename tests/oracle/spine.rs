//! Committed rows arrive, once and in order, whatever happens to the processes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;

use crate::database::Database;
use crate::rig::{EVERY_TABLE, Rig};
use crate::support::*;

const STOCK: &str = "STOCK (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(40), QUANTITY NUMBER)";
/// With no key, a transaction that was applied twice would show as a second row.
const MOVES: &str = "MOVES (WRITER NUMBER, STEP NUMBER)";

/// Writers share row 0, so the target ends right only if commits keep their order.
fn write_until(mut database: Database, writer: u64, stop: &AtomicBool) {
    let mut random = Rng::with_seed(writer);
    for step in (0..).take_while(|step| *step < 40 || !stop.load(Relaxed)) {
        for _ in 0..random.u8(1..5) {
            let id = writer * 1000 + random.u64(..30);
            let changed = match random.u8(..4) {
                0 => database.run(&format!("DELETE FROM #.STOCK WHERE ID = {id}")),
                _ => database.run(&format!("UPDATE #.STOCK SET QUANTITY = QUANTITY + 0.25 WHERE ID = {id}")),
            };
            if changed == 0 {
                database.run(&format!("INSERT INTO #.STOCK VALUES ({id}, 'o''clock 船 {step}', {step})"));
            }
        }
        database.run(&format!("INSERT INTO #.MOVES VALUES ({writer}, {step})"));
        database.run(&format!("UPDATE #.STOCK SET NAME = 'by {writer} at {step}' WHERE ID = 0"));
        if random.u8(..5) == 0 { database.session.rollback() } else { database.session.commit() }.unwrap();
        std::thread::sleep(Duration::from_millis(random.u64(..40)));
    }
}

/// Four writers, and one transaction that stays open over log switches and all that `disturb` does.
fn run_writers(mut disturb: impl FnMut(&mut Rig, usize)) {
    let mut rig = Rig::new(&[STOCK, MOVES], EVERY_TABLE);
    rig.start();
    rig.source.commit(&["INSERT INTO #.STOCK VALUES (0, 'shared', 0)"]);
    let (mut long, stop) = (rig.another_writer(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for writer in 1..=4 {
            let (database, stop) = (rig.another_writer(), &stop);
            scope.spawn(move || write_until(database, writer, stop));
        }
        let rounds = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for round in 0..12 {
                long.run(&format!("INSERT INTO #.STOCK VALUES ({}, 'long', 0)", 9000 + round));
                std::thread::sleep(Duration::from_millis(300));
                disturb(&mut rig, round);
                if round % 2 == 0 {
                    rig.source.switch_log();
                }
            }
        }));
        stop.store(true, Relaxed);
        rounds.unwrap();
    });
    assert_eq!(rig.target.texts("SELECT NAME FROM #.STOCK WHERE NAME = 'long'"), [""; 0]);
    long.commit(&[]);
    assert!(rig.await_equal(&["STOCK", "MOVES"]) > 150);
    rig.hq.await_status(0, &["backlog       none"]);
    assert_eq!(rig.sync_log("FAILED", "MESSAGE"), [""; 0]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn concurrent_writers_leave_the_target_equal_though_each_process_is_killed() {
    run_writers(|rig, round| {
        let node = if round % 4 < 2 { &mut rig.hq } else { &mut rig.ship };
        let program = [CAPTURE, TRANSPORT, TRANSPORT, APPLY][round % 4];
        node.kill(program);
        node.start(program);
    });
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn what_the_policy_leaves_out_never_arrives() {
    let mut rig = Rig::new(&[STOCK, MOVES], "[[table]]\nname = '#.STOCK'\noperations = ['insert', 'update']");
    rig.start();
    rig.source.commit(&["INSERT INTO #.STOCK VALUES (1, 'a', 1)", "INSERT INTO #.MOVES VALUES (1, 1)"]);
    rig.source.commit(&["UPDATE #.STOCK SET NAME = 'b'", "DELETE FROM #.STOCK"]);
    rig.source.commit(&["INSERT INTO #.STOCK VALUES (2, 'last', 1)"]);
    rig.await_at_target("SELECT NAME FROM #.STOCK ORDER BY ID", &["b", "last"]);
    assert_eq!(rig.target.content("MOVES"), Some(Vec::new()));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_duplicate_key_shows_at_both_ends_and_holds_the_stream_until_the_row_is_removed() {
    let mut rig = Rig::new(&[STOCK], EVERY_TABLE);
    rig.target.commit(&["INSERT INTO #.STOCK VALUES (2, 'in the way', 0)"]);
    rig.start();
    (1..=3).for_each(|id| rig.source.commit(&[&format!("INSERT INTO #.STOCK VALUES ({id}, 'new', 0)")]));
    rig.hq.await_status(1, &["ORA-00001", "row (ID = 2)", "fix: remove or correct the row"]);
    assert_eq!(rig.sync_log("FAILED", "ORA_CODE || ' ' || ROW_KEY"), ["1 ID = 2"]);
    assert_eq!(rig.target.texts("SELECT NAME FROM #.STOCK ORDER BY ID"), ["new", "in the way"]);
    rig.target.commit(&["DELETE FROM #.STOCK WHERE ID = 2"]);
    assert_eq!(rig.await_equal(&["STOCK"]), 3);
    rig.hq.await_status(0, &["healthy"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_missing_table_ends_capture_with_the_cause() {
    let rig = Rig::new(&[], "[[table]]\nname = '#.ABSENT'");
    rig.hq.run_program(CAPTURE, &[]).fails(2, &["p.toml:4", "has no table", "ABSENT"]);
    rig.hq.await_status(1, &["no position saved yet"]);
}
