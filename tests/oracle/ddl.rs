//! DDL and column types, from the source to an Oracle target.

use crate::rig::{OTHER, PLAIN, Rig};
use crate::support::*;

#[test]
#[ignore = "needs Oracle or the lab"]
fn truncate_cascade_elsewhere_doubts_only_a_table_that_is_empty_afterwards() {
    let mut rig = Rig::new(&[PLAIN, OTHER], "[[table]]\nname = '#.T'");
    rig.start();
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'stays')"]);
    rig.wait();
    rig.source.commit(&["TRUNCATE TABLE #.U CASCADE", "INSERT INTO #.T VALUES (2, 'afterwards')"]);
    rig.assert_equal_after_wait(&["T"]);

    rig.source.commit(&["DELETE FROM #.T"]);
    rig.source.run("TRUNCATE TABLE #.U CASCADE");
    rig.source.commit(&["INSERT INTO #.T VALUES (3, 'later')"]);
    rig.assert_equal_after_wait(&["T"]);
    let [cause] = rig.sync_log("DOUBTED", "MESSAGE").try_into().unwrap();
    assert!(cause.contains("CASCADE may have removed its rows"), "{cause}");
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn an_ordinary_release_needs_no_command_at_either_end() {
    let mut rig = Rig::new(&["T (CODE CHAR(2) PRIMARY KEY, NAME VARCHAR2(9))"], "[[table]]\nname = '#.T'");
    rig.start();
    rig.source.commit(&["INSERT INTO #.T VALUES ('a', 'first')"]);
    rig.wait();
    rig.source.commit(&[
        "ALTER TABLE #.T MODIFY (CODE CHAR(4), NAME VARCHAR2(20))",
        "ALTER TABLE #.T ADD (DAY DATE DEFAULT TO_DATE('9.2.2024', 'DD.MM.YYYY'), RATE NUMBER(3,1) DEFAULT 1.25)",
        "UPDATE #.T SET NAME = 'longer than before'",
    ]);
    rig.assert_equal_after_wait(&["T"]);
    rig.hq.run(&["verify"]).succeeds();
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_key_that_is_dropped_by_name_lets_duplicates_follow_at_once() {
    for (add, drop) in [
        ("ALTER TABLE #.T ADD CONSTRAINT K PRIMARY KEY (ID)", "ALTER TABLE #.T DROP CONSTRAINT K"),
        ("ALTER TABLE #.T ADD CONSTRAINT K UNIQUE (ID)", "ALTER TABLE #.T DISABLE CONSTRAINT K"),
        ("CREATE UNIQUE INDEX #.K ON #.T (ID)", "DROP INDEX #.K"),
    ] {
        let mut rig = Rig::new(&["T (ID NUMBER(9) NOT NULL, NAME VARCHAR2(9))"], "[[table]]\nname = '#.T'");
        rig.source.run(add);
        rig.start();
        rig.source.commit(&["INSERT INTO #.T VALUES (1, 'a')"]);
        rig.wait();
        rig.hq.stop(CAPTURE);
        rig.source.commit(&[drop, "INSERT INTO #.T VALUES (1, 'b')"]);
        rig.hq.start(CAPTURE);
        rig.assert_equal_after_wait(&["T"]);
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn rowids_arrive_from_a_load_and_from_redo_and_verify() {
    let mut rig = Rig::new(&["T (R ROWID PRIMARY KEY, U ROWID)"], "initial_sync = true\n[[table]]\nname = '#.T'");
    rig.source.commit(&["INSERT INTO #.T VALUES ('AAATk2AAHAAAAFjAAa', 'AAATk2AAHAAAAFjAAC')"]);
    rig.start();
    rig.wait();
    rig.source.commit(&["INSERT INTO #.T VALUES ('AAATk2AAHAAAAFjAA0', NULL)", "UPDATE #.T SET U = R"]);
    rig.wait();
    let rows = "SELECT ROWIDTOCHAR(R) FROM #.T WHERE U = R ORDER BY 1";
    assert_eq!(rig.target.texts(rows), ["AAATk2AAHAAAAFjAA0", "AAATk2AAHAAAAFjAAa"]);
    rig.hq.run(&["verify"]).succeeds();
}
