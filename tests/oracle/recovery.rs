//! Each stop names a command, and that command gets the stream going again.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use redoferry_capture::Request;

use crate::database::{SOURCE, is_lab, section};
use crate::joining::copy_files;
use crate::rig::{EVERY_TABLE, OTHER, PLAIN, Rig};
use crate::support::*;

/// The command has left the tables equal and both nodes healthy, and later changes flow.
#[track_caller]
fn assert_recovered(rig: &mut Rig, tables: &[&str]) {
    rig.assert_equal_after_wait(tables);
    rig.source.commit(&["INSERT INTO #.T (ID, NAME) VALUES (99, 'afterwards')"]);
    rig.assert_equal_after_wait(tables);
    rig.hq.await_status(0, &["healthy"]);
    rig.ship.await_status(0, &["healthy"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn one_table_is_reloaded_alone_in_the_middle_of_its_resync() {
    let mut rig = Rig::new(&[PLAIN, OTHER], &format!("initial_sync = false\nddl = 'apply'\n{EVERY_TABLE}"));
    rig.target.commit(&["INSERT INTO #.U VALUES (9, 'not loaded')"]);
    rig.start();
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'before')"]);
    rig.wait();
    rig.source.commit(&[
        "ALTER TABLE #.T ADD (SEEN DATE DEFAULT SYSDATE)",
        "INSERT INTO #.T (ID, NAME) VALUES (2, 'meanwhile')",
        "INSERT INTO #.U VALUES (2, 'meanwhile')",
    ]);
    rig.hq.run(&["reload", "--table", "NOBODY.ABSENT"]).fails(2, &["ABSENT", "fix:"]);
    rig.hq.run(&["reload", "--table", &format!("{}.t", rig.schema)]).succeeds();
    assert_recovered(&mut rig, &["T"]);
    assert_eq!(rig.target.names("U"), "2 meanwhile, 9 not loaded");
}

#[test]
#[ignore = "needs the lab"]
fn reloading_or_mending_from_now_gets_capture_past_a_purged_log() {
    ["reload", "mend"].into_iter().for_each(get_past_a_purged_log);
}

fn get_past_a_purged_log(command: &str) {
    assert!(is_lab(), "only the lab can purge its logs; pass --skip purged");
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    rig.start();
    rig.source.commit(&["INSERT INTO #.T VALUES (0, 'deleted unseen')"]);
    rig.wait();
    rig.hq.stop(CAPTURE);
    for id in 1..=4 {
        rig.source.commit(&["DELETE FROM #.T WHERE ID = 0", &format!("INSERT INTO #.T VALUES ({id}, 'unseen')")]);
        rig.source.switch_log();
    }
    rig.source.run("BEGIN LAB.PURGE_ARCHIVES; END;");
    rig.hq.start(CAPTURE);
    rig.hq.await_status(1, &["is missing", "redoferry mend --from-now"]);
    rig.hq.run(&[command, "--from-now"]).succeeds();
    assert_recovered(&mut rig, &["T"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_reload_resets_a_held_destination() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    rig.target.commit(&["INSERT INTO #.T VALUES (2, 'in the way')", "INSERT INTO #.T VALUES (7, 'stray')"]);
    rig.start();
    (1..=3).for_each(|id| rig.source.commit(&[&format!("INSERT INTO #.T VALUES ({id}, 'new')")]));
    rig.hq.await_status(1, &["held", "ORA-00001"]);
    rig.hq.run(&["reload"]).succeeds();
    assert_recovered(&mut rig, &["T"]);
    assert!(rig.sync_log("RESET", "MESSAGE").concat().contains("tester@hq"));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_reload_gets_past_the_fork_that_a_deleted_outbox_leaves() {
    let mut rig = Rig::new(&[PLAIN, OTHER], EVERY_TABLE);
    rig.start();
    rig.source.commit(&["INSERT INTO #.U VALUES (1, 'before')", "INSERT INTO #.T VALUES (1, 'before')"]);
    rig.wait();
    [CAPTURE, TRANSPORT].into_iter().for_each(|program| rig.hq.stop(program));
    std::fs::remove_dir_all(rig.hq.path("state")).unwrap();
    rig.source.commit(&["UPDATE #.T SET NAME = 'unseen'", "DELETE FROM #.U"]);
    [CAPTURE, TRANSPORT].into_iter().for_each(|program| rig.hq.start(program));
    rig.hq.await_status(1, &["rebuilt or restored", "redoferry reload"]);
    rig.hq.run(&["reload"]).succeeds();
    assert_recovered(&mut rig, &["T", "U"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_reload_brings_back_a_destination_that_is_too_far_behind() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    rig.hq.set_machine(&format!("{}[queue]\ngrace = '0s'", section(SOURCE)));
    rig.start();
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'before')"]);
    rig.wait();
    let purged = || rig.hq.outbox().stream(&rig.policy()).unwrap().unwrap().purged;
    eventually(|| if purged() > 0 { Ok(()) } else { Err("nothing is cleaned up".to_owned()) });
    // As a restore from a backup that is older than the stream would leave it.
    rig.ship.stop(APPLY);
    let forget = |table: &str| format!("DELETE FROM {table} WHERE POLICY = '{}'", rig.policy());
    let (checkpoint, records) = (forget("REDOFERRY_CHECKPOINT"), forget("REDOFERRY_RECORDS"));
    rig.target.commit(&[&checkpoint, &records, "DELETE FROM #.T"]);
    rig.ship.start(APPLY);
    rig.hq.await_status(1, &["already cleaned up", "redoferry reload"]);
    rig.hq.run(&["reload", "--to", "ship"]).succeeds();
    assert_recovered(&mut rig, &["T"]);
}

const ROWS: usize = 4096;

/// A running stream, under `initial_sync`, whose table is too large and too random to be sent again unnoticed.
fn loaded() -> (Rig, usize) {
    let mut rig = Rig::new(&[PLAIN], &format!("initial_sync = true\n{EVERY_TABLE}"));
    let mut random = fastrand::Rng::with_seed(1);
    for first in (1000..1000 + ROWS).step_by(64) {
        let row = |id| format!("SELECT {id}, '{:032x}' FROM DUAL", random.u128(..));
        rig.source.commit(&[&format!(
            "INSERT INTO #.T {}",
            Vec::from_iter((first..first + 64).map(row)).join(" UNION ALL ")
        )]);
    }
    rig.start();
    rig.wait();
    let load_bytes = bytes_after(&rig, 0);
    (rig, load_bytes)
}

fn head(rig: &Rig) -> u64 {
    rig.hq.outbox().stream(&rig.policy()).unwrap().unwrap().head.entry
}

fn bytes_after(rig: &Rig, entry: u64) -> usize {
    rig.batches().iter().filter(|batch| batch.end().entry > entry).map(|batch| batch.payload().len()).sum()
}

/// Mends, and holds what that sent against a reload.
#[track_caller]
fn assert_mended_cheaply(rig: &mut Rig, command: &[&str], load_bytes: usize) {
    let before = head(rig);
    rig.hq.run(command).says(&["mended;"]);
    let sent = bytes_after(rig, before);
    println!("{command:?} sent {sent} bytes, and the load {load_bytes}");
    assert!(sent * 10 < load_bytes);
    assert_recovered(rig, &["T"]);
    assert_eq!(rig.sync_log("MENDED", "EVENT").len(), 1);
}

fn with_origin_stopped(rig: &mut Rig, work: impl FnOnce(&mut Rig)) {
    [CAPTURE, TRANSPORT].into_iter().for_each(|program| rig.hq.stop(program));
    work(rig);
    [CAPTURE, TRANSPORT].into_iter().for_each(|program| rig.hq.start(program));
}

const THREE_CHANGES: [&str; 3] = [
    "UPDATE #.T SET NAME = 'unseen' WHERE ID = 1500",
    "DELETE FROM #.T WHERE ID = 2500",
    "INSERT INTO #.T VALUES (7, 'unseen')",
];

#[test]
#[ignore = "needs Oracle or the lab"]
fn mend_repairs_what_a_deleted_outbox_lost() {
    let (mut rig, load_bytes) = loaded();
    with_origin_stopped(&mut rig, |rig| {
        std::fs::remove_dir_all(rig.hq.path("state")).unwrap();
        rig.source.commit(&THREE_CHANGES);
    });
    rig.hq.await_status(1, &["rebuilt or restored", "redoferry mend", "loading"]);
    // Each of these would hold an ordinary stream.
    let (stop, mut writer) = (AtomicBool::new(false), rig.another_writer());
    let before = head(&rig);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for step in (0..40).take_while(|_| !stop.load(Relaxed)) {
                writer.commit(&[&format!("UPDATE #.T SET NAME = 'busy {step}' WHERE ID = 7")]);
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        rig.hq.run(&["mend"]).says(&["mended;"]);
        stop.store(true, Relaxed);
    });
    assert!(bytes_after(&rig, before) * 5 < load_bytes);
    assert_recovered(&mut rig, &["T"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn mend_repairs_the_fork_of_a_restored_outbox_even_once_that_has_written_further() {
    for has_written_further in [false, true] {
        let (mut rig, load_bytes) = loaded();
        let (state, backup) = (rig.hq.path("state"), rig.hq.path("backup"));
        with_origin_stopped(&mut rig, |_| copy_files(&state, &backup, "outbox.db"));
        rig.source.commit(&THREE_CHANGES);
        rig.wait();
        let applied = head(&rig);
        [CAPTURE, TRANSPORT].into_iter().for_each(|program| rig.hq.stop(program));
        copy_files(&backup, &state, "outbox.db");
        if has_written_further {
            (1..=3).for_each(|id| rig.source.commit(&[&format!("INSERT INTO #.T VALUES ({id}, 'further')")]));
            rig.hq.start(CAPTURE);
            eventually(|| if head(&rig) > applied { Ok(()) } else { Err("capture is behind".to_owned()) });
        }
        rig.hq.start(TRANSPORT);
        rig.hq.await_status(1, &["rebuilt or restored", "redoferry mend"]);
        if !has_written_further {
            rig.hq.start(CAPTURE);
        }
        assert_mended_cheaply(&mut rig, &["mend"], load_bytes);
    }
}

#[test]
#[ignore = "needs the lab"]
fn lab_mend_from_now_follows_a_source_that_was_recovered_to_an_earlier_time() {
    let (mut rig, load_bytes) = loaded();
    rig.source.commit(&["INSERT INTO #.T VALUES (7, 'lost')", "UPDATE #.T SET NAME = NAME || '!' WHERE ID = 1500"]);
    rig.wait();
    // The lab can't go back in time, so the rows are put back where capture never looks.
    with_origin_stopped(&mut rig, |rig| {
        rig.source
            .commit(&["DELETE FROM #.T WHERE ID = 7", "UPDATE #.T SET NAME = SUBSTR(NAME, 1, 32) WHERE ID = 1500"]);
        rig.source.run("BEGIN LAB.RESETLOGS; END;");
    });
    rig.hq.await_status(1, &["RESETLOGS", "redoferry mend --from-now"]);
    rig.hq.run(&["mend"]).fails(2, &["RESETLOGS", "--from-now"]);
    assert_mended_cheaply(&mut rig, &["mend", "--from-now"], load_bytes);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_mend_outlasts_constraints_and_names_the_table_that_it_cannot_compare() {
    let child = "C (ID NUMBER(9) PRIMARY KEY, PARENT NUMBER(9) REFERENCES #.T (ID))";
    let mut rig = Rig::new(
        &[PLAIN, OTHER, child],
        &format!("initial_sync = false\n{EVERY_TABLE}\n[[table]]\nname = '#.U'\noperations = ['insert']"),
    );
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'only here')"]);
    rig.target.commit(&["INSERT INTO #.T VALUES (5, 'stray')", "INSERT INTO #.C VALUES (5, 5)"]);
    rig.start();
    rig.wait();
    // With no digest answered, the child that follows reaches the target before its parent's repair.
    rig.ship.stop(APPLY);
    let mend = Request::Mend { policy: None, to: Some("ship".to_owned()), from_now: false, given_by: "me".to_owned() };
    rig.hq.outbox().add_request(&mend).unwrap();
    rig.hq.await_status(1, &["being mended"]);
    let before = head(&rig);
    rig.source.commit(&["INSERT INTO #.C VALUES (1, 1)"]);
    rig.hq.run(&["wait", "--timeout", "1s"]).fails(1, &["timed out"]);
    rig.hq.run(&["verify"]).fails(1, &["not compared", "being mended"]);
    assert!(head(&rig) > before);
    rig.ship.start(APPLY);
    rig.hq.await_status(1, &[".U was not mended", ".U has missed changes", "redoferry reload"]);
    assert!(rig.sync_log("FAILED", "MESSAGE").concat().contains("ORA-02291"));
    rig.hq.run(&["reload", "--table", &format!("{}.U", rig.schema)]).succeeds();
    assert_recovered(&mut rig, &["T", "C"]);
    assert!(!rig.hq.await_status(0, &[]).contains("not mended"));
    // It is strict again.
    rig.target.commit(&["DELETE FROM #.T WHERE ID = 99"]);
    rig.source.commit(&["DELETE FROM #.T WHERE ID = 99"]);
    rig.hq.await_status(1, &["held", "no such row"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_lost_inbox_is_refilled_unasked() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    rig.start();
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'applied')"]);
    rig.wait();
    let applied = head(&rig);
    rig.ship.stop(APPLY);
    rig.source.commit(&["INSERT INTO #.T VALUES (2, 'only stored')"]);
    rig.hq.await_status(0, &[&format!("stored {}, applied {applied}", applied + 1)]);
    rig.ship.stop(TRANSPORT);
    std::fs::remove_dir_all(rig.ship.path("state")).unwrap();
    rig.hq.run(&["wait", "--timeout", "1s"]).fails(1, &["timed out"]);
    [APPLY, TRANSPORT].into_iter().for_each(|program| rig.ship.start(program));
    assert_recovered(&mut rig, &["T"]);
}
