//! An exclusion follows its column.

use crate::rig::*;
use crate::support::*;

const STAFF: &str = "T (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(40), SALARY VARCHAR2(40))";

fn start(pattern: &str) -> Rig {
    let mut rig = Rig::new(&[STAFF], &format!("[[table]]\nname = '#.{pattern}'\nexclude_columns = ['salary']"));
    rig.ship.set_machine(TO_SQLITE);
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'old', 'secret')"]);
    rig.start();
    rig.wait();
    rig
}

#[track_caller]
fn assert_only_names_travelled(rig: &Rig, expected: &[&str]) {
    rig.wait();
    assert_eq!(rig.ship.sqlite_rows(&format!("SELECT * FROM \"{}.T\" ORDER BY ID", rig.schema)).unwrap(), expected);
    assert!(rig.batches().iter().all(|batch| !format!("{:?}", batch.decode()).contains("secret")));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_renamed_column_stays_excluded_across_renames_restarts_and_reloads() {
    let mut rig = start("T");
    rig.source.run("ALTER TABLE #.T RENAME COLUMN SALARY TO PAY");
    rig.source.commit(&["INSERT INTO #.T VALUES (2, 'renamed', 'secret')"]);
    rig.hq.await_status(0, &["warning", "column PAY", "former name"]);
    rig.hq.kill(CAPTURE);
    rig.source.run("ALTER TABLE #.T RENAME COLUMN PAY TO WAGE");
    rig.source.commit(&["UPDATE #.T SET WAGE = 'secret too'"]);
    rig.hq.start(CAPTURE);
    rig.hq.run(&["reload"]).succeeds();
    assert_only_names_travelled(&rig, &["1 old", "2 renamed"]);

    // Writing the new name changes nothing that the target holds.
    let loads = || rig.ship.sqlite_rows("SELECT count(*) FROM REDOFERRY_LOG WHERE EVENT = 'LOADED'").unwrap();
    let before = loads();
    rig.edit_policy("[[table]]\nname = '#.T'\nexclude_columns = ['wage']");
    assert_only_names_travelled(&rig, &["1 old", "2 renamed"]);
    assert_eq!(loads(), before);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_rename_that_capture_never_saw_leaks_nothing() {
    let mut rig = start("*");
    rig.hq.kill(CAPTURE);
    rig.source.run("ALTER TABLE #.T RENAME COLUMN SALARY TO PAY");
    rig.hq
        .outbox()
        .add_request(&redoferry_capture::Request::Reload {
            policy: None,
            tables: Vec::new(),
            to: None,
            from_now: true,
            given_by: "tester".into(),
        })
        .unwrap();
    rig.hq.start(CAPTURE);
    assert_only_names_travelled(&rig, &["1 old"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_destinations_own_exclusion_follows_its_column_too() {
    let mut rig = Rig::new(&[STAFF], "[[table]]\nname = '#.T'\nexclude_columns = ['salary']");
    let policy = std::fs::read_to_string(rig.hq.path("policies/p.toml")).unwrap();
    rig.hq.write("policies/p.toml", &policy.replace("exclude_columns", "# "));
    rig.ship.set_machine(TO_SQLITE);
    rig.start();
    rig.wait();
    rig.source.run("ALTER TABLE #.T RENAME COLUMN SALARY TO PAY");
    rig.wait();
    rig.ship.kill(APPLY);
    rig.ship.start(APPLY);
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'new', 'secret')"]);
    rig.wait();
    assert_eq!(rig.ship.sqlite_rows(&format!("SELECT * FROM \"{}.T\"", rig.schema)).unwrap(), ["1 new"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_table_that_is_renamed_to_under_a_wildcard_leaks_nothing_even_by_a_reload() {
    let mut rig = start("T");
    let blocks = "[[table]]\nname = '#.T'\nexclude_columns = ['salary']\n[[table]]\nname = '#.*'";
    rig.edit_policy(blocks);
    rig.wait();
    rig.source.run("ALTER TABLE #.T RENAME TO U");
    rig.hq.await_status(1, &["would now send", "give the new name a [[table]]"]);
    rig.hq.run(&["reload", "--table", &format!("{}.U", rig.schema)]).fails(2, &["would now send"]);
    rig.edit_policy(&format!("{blocks}\n[[table]]\nname = '#.U'\nexclude_columns = ['salary']"));
    rig.source.commit(&["INSERT INTO #.U VALUES (2, 'renamed', 'secret')"]);
    rig.wait();
    let rows = rig.ship.sqlite_rows(&format!("SELECT * FROM \"{}.U\" ORDER BY ID", rig.schema));
    assert_eq!(rows.unwrap(), ["1 old", "2 renamed"]);
}
