//! Capture is exact on awkward redo, or stops and says why.

use std::process::Command;

use redoferry::ORACLE_TYPES;
use redoferry_common::Value;
use redoferry_oracle::Bind;

use crate::database::{SOURCE, is_lab, section};
use crate::rig::{EVERY_TABLE, PLAIN, Rig};
use crate::support::*;

#[test]
#[ignore = "needs Oracle or the lab"]
fn every_type_round_trips() {
    let list = |item: &dyn Fn(usize, [&str; 4]) -> String| {
        ORACLE_TYPES.into_iter().enumerate().map(|(index, it)| item(index + 10, it)).collect::<Vec<_>>().join(", ")
    };
    let table = format!("T (ID NUMBER PRIMARY KEY, {})", list(&|number, it| format!("C{number} {}", it[0])));
    let mut rig = Rig::new(&[&table], EVERY_TABLE);
    rig.start();
    for id in 1..=3 {
        rig.source.commit(&[&format!("INSERT INTO #.T VALUES ({id}, {})", list(&|_, it| it[1].to_owned()))]);
    }
    rig.source.commit(&[
        &format!("UPDATE #.T SET {} WHERE ID = 2", list(&|number, it| format!("C{number} = {}", it[3]))),
        &format!("UPDATE #.T SET {} WHERE ID = 3", list(&|number, _| format!("C{number} = NULL"))),
        &format!("INSERT INTO #.T VALUES (4, {})", list(&|_, it| it[3].to_owned())),
        "INSERT INTO #.T (ID) VALUES (5)",
    ]);
    assert_eq!(rig.await_equal(&["T"]), 5);
    let first = rig.target.content("T").unwrap().remove(0);
    assert_eq!(
        first[..ORACLE_TYPES.len()].iter().map(Value::to_string).collect::<Vec<_>>(),
        ORACLE_TYPES.map(|it| it[2])
    );
    rig.source.commit(&["DELETE FROM #.T"]);
    assert_eq!(rig.await_equal(&["T"]), 0);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_lob_of_20_mb_round_trips_and_takes_patches() {
    let mut rig = Rig::new(&["T (ID NUMBER PRIMARY KEY, DATA BLOB, WORDS CLOB)"], EVERY_TABLE);
    rig.start();
    let mut data = vec![0; 20_000_000];
    fastrand::Rng::with_seed(1).fill(&mut data);
    let binds = [Bind::Blob(data.clone()), Bind::Clob("a船 '".repeat(50_000))];
    rig.source.session.execute(&format!("INSERT INTO {}.T VALUES (1, :1, :2)", rig.schema), &binds).unwrap();
    rig.source.commit(&[]);
    rig.await_at_target("SELECT TO_CHAR(DBMS_LOB.GETLENGTH(DATA)) FROM #.T", &["20000000"]);
    rig.source.commit(&["DECLARE w CLOB; BEGIN SELECT WORDS INTO w FROM #.T WHERE ID = 1 FOR UPDATE; \
                         DBMS_LOB.WRITE(w, 3, 70000, 'xyz'); DBMS_LOB.TRIM(w, 150000); END;"]);
    rig.await_at_target("SELECT TO_CHAR(DBMS_LOB.GETLENGTH(WORDS)) FROM #.T", &["150000"]);
    rig.await_equal(&["T"]);
    assert!(rig.target.content("T").unwrap()[0][0] == Value::Bytes(data.into()));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn savepoints_failed_statements_and_awkward_tables_end_equal() {
    let tables = [
        PLAIN,
        "KEYLESS (A NUMBER, B VARCHAR2(9))",
        "UNIQUELY (A NUMBER NOT NULL UNIQUE, B NUMBER)",
        "IOT (A CHAR(4) PRIMARY KEY, B NUMBER) ORGANIZATION INDEX",
        "HIDING (A NUMBER PRIMARY KEY, B NUMBER INVISIBLE, C NUMBER AS (A * 2))",
    ];
    let mut rig = Rig::new(&tables, EVERY_TABLE);
    rig.start();
    rig.source.run("INSERT INTO #.T VALUES (1, 'kept')");
    rig.source.run("SAVEPOINT S");
    rig.source.run("UPDATE #.T SET NAME = 'undone'");
    rig.source.run("INSERT INTO #.T VALUES (2, 'undone')");
    rig.source.run("ROLLBACK TO SAVEPOINT S");
    let failed = rig.source.attempt("INSERT INTO #.T SELECT 3, 'failed' FROM DUAL UNION ALL SELECT 1, 'x' FROM DUAL");
    assert_eq!(failed.unwrap_err().ora(), Some(1));
    rig.source.commit(&["INSERT INTO #.KEYLESS VALUES (1, NULL)"; 3]);
    rig.source.commit(&[
        "UPDATE #.KEYLESS SET B = 'one' WHERE ROWNUM = 1",
        "DELETE FROM #.KEYLESS WHERE B IS NULL AND ROWNUM = 1",
        "INSERT INTO #.UNIQUELY VALUES (1, 1)",
        "UPDATE #.UNIQUELY SET A = 7, B = 2",
        "INSERT INTO #.IOT VALUES ('k', 1)",
        "UPDATE #.IOT SET B = 2",
        "INSERT INTO #.HIDING (A, B) VALUES (1, 2)",
        "UPDATE #.HIDING SET A = 5, B = 6",
    ]);
    assert_eq!(rig.await_equal(&["HIDING", "T", "KEYLESS", "UNIQUELY", "IOT"]), 6);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn redo_from_before_ddl_that_ran_while_capture_was_down_is_decoded() {
    let mut rig = Rig::new(&["T (ID NUMBER PRIMARY KEY, GONE DATE, NAME VARCHAR2(9))"], EVERY_TABLE);
    rig.ship.set_machine(TO_SQLITE);
    rig.start();
    rig.hq.stop(CAPTURE);
    rig.source.commit(&[
        "INSERT INTO #.T VALUES (9, NULL, 'emptied')",
        "TRUNCATE TABLE #.T",
        "INSERT INTO #.T VALUES (1, SYSDATE, '船')",
        "ALTER TABLE #.T ADD (PRICE NUMBER(6,2))",
        "INSERT INTO #.T VALUES (2, SYSDATE, 'b', -0.5)",
        "ALTER TABLE #.T DROP COLUMN GONE",
        "UPDATE #.T SET PRICE = 12.25 WHERE ID = 1",
        "ALTER TABLE #.T RENAME COLUMN NAME TO TITLE",
        "ALTER TABLE #.T MODIFY (TITLE VARCHAR2(30))",
        "INSERT INTO #.T VALUES (3, 'a longer title', 3)",
        "ALTER TABLE #.T RENAME TO U",
        "DELETE FROM #.U WHERE ID = 2",
    ]);
    rig.hq.start(CAPTURE);
    let query = format!("SELECT ID, TITLE, PRICE FROM \"{}.U\" ORDER BY ID", rig.schema);
    rig.ship.await_rows(&query, &["1 船 12.25", "3 a longer title 3"]);
}

#[test]
#[ignore = "needs the lab"]
fn a_purged_log_stops_capture_with_the_missing_range_until_it_is_restored() {
    assert!(is_lab(), "only the lab can purge its logs; pass --skip purged");
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    rig.start();
    rig.hq.stop(CAPTURE);
    let sequence = rig.source.texts("SELECT TO_CHAR(SEQUENCE#) FROM V$LOG WHERE STATUS = 'CURRENT'").remove(0);
    for id in 1..=4 {
        rig.source.commit(&[&format!("INSERT INTO #.T VALUES ({id}, 'a')")]);
        rig.source.switch_log();
    }
    rig.source.run("BEGIN LAB.PURGE_ARCHIVES; END;");
    rig.hq.start(CAPTURE);
    rig.hq.await_status(
        1,
        &[&format!("redo of thread 1 is missing (sequences {sequence} to "), ", SCN ", "RESTORE ARCHIVELOG"],
    );
    assert_eq!(rig.target.content("T"), Some(Vec::new()));
    rig.source.run("BEGIN LAB.RESTORE_ARCHIVES; END;");
    assert_eq!(rig.await_equal(&["T"]), 4);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn capture_starts_with_open_transactions_whole_or_from_an_scn() {
    for starts_now in [true, false] {
        let mut rig = Rig::new(&[PLAIN], &format!("initial_sync = false\n{EVERY_TABLE}"));
        let mut open = rig.another_writer();
        open.run("INSERT INTO #.T VALUES (1, 'open')");
        rig.source.commit(&["INSERT INTO #.T VALUES (2, 'before')"]);
        rig.source.switch_log();
        if !starts_now {
            rig.hq.set_machine(&format!("{}[capture]\nstart = {}", section(SOURCE), rig.source.scn()));
            open.commit(&[]);
        }
        rig.start();
        open.commit(&["INSERT INTO #.T VALUES (3, 'after')"]);
        rig.await_at_target("SELECT NAME FROM #.T ORDER BY ID", &["open", "after"]);
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_recorded_range_replays() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    let from = rig.source.scn();
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'a')", "INSERT INTO #.T VALUES (2, '船')"]);
    rig.source.commit(&["DELETE FROM #.T WHERE ID = 1"]);
    let (export, file) = (rig.root.path().join("export"), rig.root.path().join("out.db"));
    rig.hq.run_program(CAPTURE, &["record", "--from", &from, export.to_str().unwrap()]).succeeds();
    for path in ["", "tables.json", "source.json", "0001.jsonl"].map(|name| export.join(name)) {
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o077, 0, "{path:?}");
    }
    Ran::of(Command::new(OPERATOR).arg("replay").arg(&export).arg("--into").arg(&file)).succeeds();
    assert_eq!(sqlite_rows(&file, &format!("SELECT * FROM \"{}.T\"", rig.schema)).unwrap(), ["2 船"]);
}
