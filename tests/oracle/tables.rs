//! Tables that come, change and hide while capture runs, and logging that is switched off under it.

use crate::database::{SOURCE, section_of};
use crate::logins::run_script;
use crate::rig::*;
use crate::support::*;

const NEW_TABLE: &str = "CREATE TABLE #.A (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(40))";

/// Has capture log in as a new user, with only what the script grants now. Returns its name.
fn use_least_grants(rig: &mut Rig) -> String {
    let (user, password) = (format!("F{}", rig.schema), std::env::var("REDOFERRY_TEST_PASSWORD").unwrap());
    rig.source.run(&format!("CREATE USER {user} IDENTIFIED BY \"{password}\""));
    rig.source.run(&format!("GRANT CREATE SESSION TO {user}"));
    rig.hq.set_machine(&section_of(SOURCE, &user));
    run_script(&mut rig.source, &rig.hq.run(&["check", "--sql"]).succeeds());
    user
}

#[track_caller]
fn assert_unhealthy(rig: &Rig, parts: &[&str]) {
    rig.hq.run(&["wait", "--timeout", "1s"]).fails(1, &[]);
    rig.hq.await_status(1, parts);
}

#[test]
#[ignore = "needs two Oracle databases"]
fn the_first_rows_of_a_new_table_arrive() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    rig.target.run(NEW_TABLE);
    rig.start();
    rig.source.commit(&[NEW_TABLE, "INSERT INTO #.A VALUES (1, 'a')", "INSERT INTO #.T VALUES (1, 'a')"]);
    rig.assert_equal_after_wait(&["A", "T"]);
    rig.hq.await_status(0, &["\"A\" ADD SUPPLEMENTAL LOG DATA (PRIMARY KEY) COLUMNS;"]);
    rig.source.commit(&["UPDATE #.A SET NAME = 'b'"]);
    rig.assert_equal_after_wait(&["A"]);
}

#[test]
#[ignore = "needs two Oracle databases"]
fn a_named_table_that_is_made_again_keeps_its_rows_also_while_capture_is_down() {
    let mut rig = Rig::new(&[PLAIN, OTHER], "ddl = 'apply'\n[[table]]\nname = '#.T'\n[[table]]\nname = '#.U'");
    rig.start();
    for (id, storage) in [(1, ""), (2, " ORGANIZATION INDEX"), (3, "")] {
        if id == 3 {
            rig.hq.stop(CAPTURE);
        }
        let [into_t, into_u] = ["T", "U"].map(|table| format!("INSERT INTO #.{table} VALUES ({id}, 'a')"));
        rig.source.commit(&["DROP TABLE #.T PURGE", &format!("CREATE TABLE #.{PLAIN}{storage}"), &into_t, &into_u]);
        if id == 3 {
            rig.hq.start(CAPTURE);
        }
        rig.assert_equal_after_wait(&["T", "U"]);
    }
}

#[test]
#[ignore = "needs the lab"]
fn lab_an_index_organized_table_replicates_under_the_scripts_grants() {
    let mut rig = Rig::new(&[&format!("{PLAIN} ORGANIZATION INDEX")], EVERY_TABLE);
    use_least_grants(&mut rig);
    rig.start();
    rig.wait();
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'a')"]);
    rig.assert_equal_after_wait(&["T"]);
}

#[test]
#[ignore = "needs the lab"]
fn lab_a_table_that_the_login_cannot_see_is_named_and_arrives_once_granted() {
    let mut rig = Rig::new(&[PLAIN], &format!("initial_sync = true\n{EVERY_TABLE}"));
    let user = use_least_grants(&mut rig);
    rig.create_at_source(OTHER);
    rig.target.commit(&[&format!("CREATE TABLE #.{OTHER}"), NEW_TABLE]);
    rig.start();
    rig.source.commit(&[NEW_TABLE, "INSERT INTO #.A VALUES (1, 'a')", "INSERT INTO #.U VALUES (1, 'a')"]);
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'a')"]);
    rig.await_equal(&["T"]);

    let grants =
        ["A", "U"].map(|table| format!(r#"GRANT SELECT, FLASHBACK ON "{}"."{table}" TO "{user}""#, rig.schema));
    assert_unhealthy(&rig, &[&grants[0], &grants[1]]);
    rig.hq.run(&["check"]).fails(1, &[&grants[0], &grants[1]]);
    rig.source.commit(&[&grants[0], &grants[1]]);
    rig.assert_equal_after_wait(&["A", "T", "U"]);
    rig.hq.await_status(0, &[]);
}

#[test]
#[ignore = "needs the lab"]
fn lab_a_login_with_the_grants_of_the_first_release_is_told_what_to_add() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    let user = use_least_grants(&mut rig);
    rig.start();
    rig.wait();
    rig.hq.stop(CAPTURE);
    let views = ["DBA_OBJECTS", "DBA_TABLES", "DBA_INDEXES", "V_$DATAFILE"];
    views.iter().for_each(|view| _ = rig.source.run(&format!("REVOKE SELECT ON SYS.{view} FROM {user}")));
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'a')"]);
    rig.hq.start(CAPTURE);

    let grants = views.map(|view| format!("GRANT SELECT ON SYS.{view} TO \"{user}\""));
    let grants = grants.each_ref().map(String::as_str);
    assert_unhealthy(&rig, &grants);
    rig.hq.run(&["check"]).fails(1, &grants);
    rig.source.commit(&grants);
    rig.assert_equal_after_wait(&["T"]);
}

#[test]
#[ignore = "needs the lab"]
fn lab_a_redefined_table_is_doubted_before_it_has_another_row() {
    let mut rig = Rig::new(&[PLAIN], "[[table]]\nname = '#.T'");
    rig.create_at_source(OTHER);
    rig.start();
    rig.wait();
    rig.source.commit(&["INSERT INTO #.U VALUES (1, 'redefined')"]);
    rig.source.run("BEGIN DBMS_REDEFINITION.FINISH_REDEF_TABLE('#', 'T', 'U'); END;");
    rig.assert_equal_after_wait(&["T"]);
    rig.source.commit(&["INSERT INTO #.T VALUES (2, 'b')"]);
    rig.assert_equal_after_wait(&["T"]);
}

#[test]
#[ignore = "needs the lab"]
fn lab_logging_that_was_switched_off_stops_capture_until_it_is_mended() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    rig.start();
    rig.wait();
    rig.source.run("ALTER DATABASE NO FORCE LOGGING");
    let status = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| rig.hq.await_status(1, &["force logging"])));
    rig.source.commit(&["ALTER DATABASE FORCE LOGGING", "INSERT INTO #.T VALUES (1, 'a')"]);
    status.unwrap();
    rig.hq.stop(CAPTURE);
    rig.hq.start(CAPTURE);
    assert_unhealthy(&rig, &["force logging was switched off", "mend --from-now"]);
    rig.hq.run(&["mend", "--from-now"]).succeeds();
    rig.assert_equal_after_wait(&["T"]);

    rig.hq.stop(CAPTURE);
    rig.source.commit(&["ALTER DATABASE DROP SUPPLEMENTAL LOG DATA", "ALTER DATABASE ADD SUPPLEMENTAL LOG DATA"]);
    rig.hq.start(CAPTURE);
    assert_unhealthy(&rig, &["supplemental logging was switched off"]);
}
