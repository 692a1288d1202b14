//! Tables whose foreign keys form a ring, as in Oracle's HR sample, with every constraint enabled at the target.

use crate::rig::*;

const TABLES: [&str; 2] = ["DEPARTMENTS", "EMPLOYEES"];

/// Each employee's manager has a higher id, so that a load in key order meets every child before its parent.
fn loaded() -> Rig {
    let tables = [
        "DEPARTMENTS (ID NUMBER(9) PRIMARY KEY, MANAGER NUMBER(9))",
        "EMPLOYEES (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(200), MANAGER NUMBER(9) REFERENCES #.EMPLOYEES (ID), \
         DEPARTMENT NUMBER(9) REFERENCES #.DEPARTMENTS (ID))",
    ];
    let mut rig = Rig::new(&tables, "[[table]]\nname = '#.DEPARTMENTS'\n[[table]]\nname = '#.EMPLOYEES'");
    for database in [&mut rig.source, &mut rig.target] {
        database.run("ALTER TABLE #.DEPARTMENTS ADD CONSTRAINT HEAD FOREIGN KEY (MANAGER) REFERENCES #.EMPLOYEES (ID)");
    }
    rig.source.commit(&[
        "INSERT INTO #.DEPARTMENTS SELECT LEVEL, NULL FROM DUAL CONNECT BY LEVEL <= 20",
        "INSERT INTO #.EMPLOYEES SELECT LEVEL, RPAD('old', 200), NULL, MOD(LEVEL, 20) + 1 FROM DUAL CONNECT BY LEVEL <= 1500",
        "UPDATE #.EMPLOYEES SET MANAGER = 1481 + MOD(ID, 20) WHERE ID <= 1480",
        "UPDATE #.DEPARTMENTS SET MANAGER = 1480 + ID",
    ]);
    rig.start();
    rig.assert_equal_after_wait(&TABLES);
    rig
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_ring_is_loaded_reloaded_and_repaired_and_the_sites_own_children_stay() {
    let mut rig = loaded();
    rig.target.run("CREATE TABLE #.BADGES (ID NUMBER(9) PRIMARY KEY, HOLDER NUMBER(9) REFERENCES #.EMPLOYEES (ID))");
    rig.target.commit(&["INSERT INTO #.BADGES VALUES (1, 5)"]);
    for command in [&["reload"][..], &["verify", "--repair"], &["mend", "--to", "ship"]] {
        // A department and its head go missing, and a stray pair that refers to each other comes.
        rig.target.commit(&[
            "UPDATE #.EMPLOYEES SET DEPARTMENT = NULL WHERE DEPARTMENT = 3",
            "UPDATE #.EMPLOYEES SET MANAGER = NULL WHERE MANAGER = 1483",
            "DELETE FROM #.DEPARTMENTS WHERE ID = 3",
            "DELETE FROM #.EMPLOYEES WHERE ID = 1483",
            "INSERT INTO #.DEPARTMENTS VALUES (99, NULL)",
            "INSERT INTO #.EMPLOYEES VALUES (9999, 'stray', NULL, 99)",
            "UPDATE #.DEPARTMENTS SET MANAGER = 9999 WHERE ID = 99",
        ]);
        rig.hq.run(command).succeeds();
        rig.assert_equal_after_wait(&TABLES);
        rig.hq.await_status(0, &["healthy"]);
    }
    assert_eq!(rig.target.texts("SELECT TO_CHAR(HOLDER) FROM #.BADGES"), ["5"]);
}
