//! Live capture when the logs, the threads or the catalog misbehave.

use redoferry_common::{LogPosition, Result};
use redoferry_testbed::{OBJECT_ID, Server};

use super::rig::{BEGIN, COMMIT, INSERT_1, INSERT_2, Rig};
use super::{TABLE_T, assert_fails};
use crate::row::code;

#[test]
fn a_purged_log_stops_capture_at_the_gap_until_it_is_restored() {
    let mut rig = Rig::new(1);
    rig.insert(INSERT_1);
    rig.switch(1);
    rig.insert(INSERT_2);
    rig.switch(4);
    rig.shared.server().database.threads[0].logs[1].is_purged = true;
    let stop = rig.stop();
    assert!(stop.contains("thread 1 is missing (sequences 2 to 2, SCN 115 to 119)"), "{stop}");
    assert!(stop.contains("RESTORE ARCHIVELOG"), "{stop}");
    assert_eq!(rig.node.lines().len(), 1);
    rig.shared.server().database.threads[0].logs[1].is_purged = false;
    rig.shared.server().database.threads[0].logs[1].is_lost = true;
    assert!(rig.stop().contains("sequence 2, SCN 115 to 119): ORA-01284"));
    rig.shared.server().database.threads[0].logs[1].is_lost = false;
    assert_eq!(rig.catch_up().unwrap().len(), 2);
}

#[test]
fn resetlogs_stops_capture() {
    let mut rig = Rig::new(1);
    rig.shared.server().resetlogs_scn = 105;
    assert!(rig.stop().contains("RESETLOGS at SCN 105"));
}

#[test]
fn noarchivelog_is_an_opt_in_that_warns_and_then_notices_an_overrun() {
    let without_archives = |server: &mut Server| server.archives_logs = false;
    assert!(Rig::start(1, "", without_archives).err().unwrap().to_string().contains("allow_noarchivelog"));
    let mut rig = Rig::start(1, "[capture]\nallow_noarchivelog = true", without_archives).unwrap();
    rig.insert(INSERT_1);
    rig.switch(2);
    assert_eq!(rig.catch_up().unwrap().len(), 1);
    assert!(rig.outbox.alerts().unwrap()[0].message.contains("one more log switch"));
    rig.switch(3);
    assert!(rig.stop().contains("overrun: redo of thread 1"));
}

#[test]
fn a_direct_path_rollback_is_fetched_though_it_names_no_table() {
    let mut rig = Rig::new(1);
    let records = [BEGIN, (200, 0, ""), (code::INSERT, OBJECT_ID, INSERT_1), (201, 0, ""), COMMIT];
    rig.shared.server().database.script(0, &records);
    for (place, operation) in (1..).zip(["DPI SAVEPOINT", "DIRECT INSERT", "DPI ROLLBACK SAVEPOINT"]) {
        rig.shared.server().database.threads[0].logs[0].rows[place].operation = operation;
    }
    rig.assert_doubts("direct");
}

#[test]
fn the_audit_finds_a_row_that_no_fetch_returned() {
    let mut rig = Rig::new(1);
    rig.shared.server().hidden_sql = Some(INSERT_1);
    rig.insert(INSERT_1);
    rig.catch_up().unwrap();
    rig.switch(1);
    rig.assert_doubts("holds 2 changes and commits, but 1 were read");
}

#[test]
fn a_late_commit_on_another_thread_is_a_doubt_unless_it_is_accepted() {
    for (settings, is_doubted) in [("", true), ("[capture]\naccept_late_commit = 113", false)] {
        let mut rig = Rig::start(2, settings, |server| server.last_redo_lies = true).unwrap();
        rig.commit(1, code::INSERT, OBJECT_ID, INSERT_1);
        let late = std::mem::take(&mut rig.shared.server().database.threads[1].logs[0].rows);
        rig.insert(INSERT_2);
        rig.catch_up().unwrap();
        rig.shared.server().database.threads[1].logs[0].rows = late;
        assert_eq!(rig.catch_up().unwrap(), ["Insert [] ID = 2, V = b", "Insert [] ID = 1, V = a"]);
        assert_eq!(rig.doubts().is_empty(), !is_doubted);
    }
}

#[test]
fn a_closed_thread_is_read_to_its_end_and_holds_nothing_back() {
    let mut rig = Rig::start(2, "[capture]\nstrict_commit_order = true", |_| {}).unwrap();
    rig.commit(1, code::INSERT, OBJECT_ID, INSERT_1);
    rig.insert(INSERT_2);
    rig.switch(1);
    assert_eq!(rig.catch_up().unwrap(), [""; 0]);
    rig.shared.server().database.threads[1].is_closed = true;
    assert_eq!(rig.catch_up().unwrap().len(), 2);
}

#[test]
fn ddl_on_one_thread_is_known_before_anothers_rows_behind_it() {
    let mut rig = Rig::new(2);
    rig.insert(r#"insert into T("COL 1","COL 2") values (HEXTORAW('c102'),HEXTORAW('61'))"#);
    rig.commit(1, code::DDL, OBJECT_ID, "alter table t drop column v");
    rig.commit(1, code::DDL, OBJECT_ID, "alter table t add n number");
    rig.insert("insert into T(ID,N) values ('2','3')");
    rig.shared.server().columns[1] = ["N", "NUMBER"];
    let expected = ["Insert [] ID = 1, V = a", "Shape APP.T 0:ID", "Shape APP.T 0:ID 2:N", "Insert [] ID = 2, N = 3"];
    assert_eq!(rig.catch_up().unwrap(), expected);
    assert_eq!(rig.catch_up().unwrap(), expected);
}

#[test]
fn a_new_partition_is_captured_and_one_that_came_and_went_is_a_doubt() {
    let mut rig = Rig::start(1, "", |server| server.object_ids.push(600)).unwrap();
    rig.catch_up().unwrap();
    rig.shared.server().object_ids.push(601);
    rig.commit(0, code::INSERT, 601, INSERT_1);
    assert_eq!(rig.catch_up().unwrap(), ["Insert [] ID = 1, V = a"]);
    rig.commit(0, code::INSERT, 602, INSERT_2);
    rig.commit(0, code::DDL, OBJECT_ID, "alter table t merge partitions a, b into partition c");
    rig.assert_doubts("it was repartitioned");
}

#[test]
fn each_starting_point_takes_the_commits_after_it() {
    let from = |start: &str| {
        let history = |server: &mut Server| {
            let database = &mut server.database;
            let [first, second] = [INSERT_1, INSERT_2].map(|sql| (code::INSERT, OBJECT_ID, sql));
            database.script(0, &[BEGIN, first, COMMIT, BEGIN, second]);
            (0..4).for_each(|_| database.switch(0));
            database.script(0, &[COMMIT]);
        };
        Rig::start(1, &format!("[capture]\nstart = {start}"), history)?.catch_up().map(|lines| lines.len())
    };
    assert_eq!([from("'now'"), from("'earliest'"), from("119"), from("112")].map(Result::unwrap), [0, 2, 1, 2]);
}

#[test]
fn a_starting_point_before_the_oldest_log_is_refused() {
    let purge_first_log = |server: &mut Server| {
        let database = &mut server.database;
        (0..4).for_each(|_| database.switch(0));
        database.threads[0].logs[0].is_purged = true;
    };
    let started = Rig::start(1, "[capture]\nstart = 101", purge_first_log);
    assert_fails(started, "must begin at SCN 101, but the oldest unbroken redo");
}

#[test]
fn what_redo_lacks_is_read_as_of_the_commit_and_never_taken_for_null() {
    let with_stored = |rows| {
        let mut rig =
            Rig::start(1, "", |server| (server.columns[1], server.table_rows) = (["V", "LONG"], rows)).unwrap();
        let changes = [
            (code::UPDATE, OBJECT_ID, "update T set V = Unsupported Type where ID = '1'"),
            (code::UPDATE, OBJECT_ID, "update T set ID = '2' where ID = '1'"),
        ];
        rig.shared.server().database.script(0, &[BEGIN, changes[0], changes[1], COMMIT]);
        (rig.catch_up().unwrap(), rig.doubts())
    };
    let (lines, doubts) = with_stored(vec![vec!["long text"]]);
    assert_eq!(lines, ["Update [ID = 1] ID = 2", "Update [ID = 2] V = long text"]);
    assert_eq!(doubts, "");
    let (lines, doubts) = with_stored(Vec::new());
    assert_eq!(lines, ["Update [ID = 1] ID = 2"]);
    assert!(doubts.contains("as of its commit: 0 rows match"), "{doubts}");
}

#[test]
fn a_locator_that_surfaces_behind_the_mark_still_steers_its_writes() {
    let columns = vec![["ID", "NUMBER"], ["C", "CLOB"], ["D", "CLOB"]];
    let mut rig = Rig::start(1, "", |server| server.columns = columns).unwrap();
    let locator = |column: &str| {
        format!("DECLARE loc_c CLOB; BEGIN select {column} into loc_c from T where ID = '1' for update;")
    };
    let write = (code::LOB_WRITE, OBJECT_ID, "buf_c := 'x'; dbms_lob.write(loc_c, 1, 1, buf_c);");
    let insert = (code::INSERT, OBJECT_ID, "insert into T(ID,C,D) values ('1',EMPTY_CLOB(),EMPTY_CLOB())");
    let script = |rig: &Rig, records: &[(u16, u64, &str)]| {
        let database = &mut rig.shared.server().database;
        database.script(0, records);
        // A LOB statement's rows have dummy ROWIDs, and its locators the statement's own SCN and address.
        let rows = &mut database.threads[0].logs[0].rows;
        let statement = rows[1].clone();
        rows.iter_mut().for_each(|redo| redo.rowid.clear());
        for redo in rows.iter_mut().filter(|redo| redo.code == code::LOB_LOCATOR) {
            (redo.scn, redo.address) = (statement.scn, statement.address.clone());
        }
    };
    script(&rig, &[BEGIN, insert, (code::LOB_LOCATOR, OBJECT_ID, &locator("C")), write]);
    rig.catch_up().unwrap();
    script(&rig, &[(code::LOB_LOCATOR, OBJECT_ID, &locator("D")), write, COMMIT]);
    assert_eq!(rig.catch_up().unwrap(), ["Insert [] ID = 1, C = x, D = x"]);
}

#[test]
fn an_idle_cycle_moves_the_position_with_six_statements_and_adds_no_log_again() {
    let mut rig = Rig::new(1);
    (0..2).for_each(|_| drop(rig.catch_up().unwrap()));
    rig.shared.server().statements.clear();
    rig.shared.server().database.scn = 5000;
    rig.catch_up().unwrap();
    assert_eq!(redoferry_capture::progress(&rig.outbox).unwrap().unwrap().scn, LogPosition(5000));
    let statements = &rig.shared.server().statements;
    assert!(statements.len() == 6 && !statements.iter().any(|sql| sql.contains("ADD_LOGFILE")), "{statements:#?}");
}

#[test]
fn a_table_that_comes_in_does_not_revive_a_transaction_that_was_rolled_back() {
    let mut rig = Rig::start(1, "", |server| server.database.tables = 3).unwrap();
    let insert = (code::INSERT, OBJECT_ID + 2, "insert into U(ID,V) values ('1','a')");
    rig.shared.server().database.script(0, &[BEGIN, insert, (code::ROLLBACK, 0, "")]);
    rig.shared.server().database.threads[0].logs[0].rows[2].address = " 0x000000.00000000.0000 ".to_owned();
    rig.catch_up().unwrap();
    rig.node.set_policy(&format!("{TABLE_T}\n[[table]]\nname = 'APP.U'"));
    rig.adopt();
    rig.insert(INSERT_2);
    assert_eq!(rig.catch_up().unwrap(), ["Insert [] ID = 2, V = b"]);
}

#[test]
fn a_transaction_whose_start_no_log_has_does_not_block_the_first_start() {
    for start_scn in [0, 105] {
        let prepare = |server: &mut Server| {
            server.database.script(0, &[BEGIN]);
            (0..4).for_each(|_| server.database.switch(0));
            (server.database.threads[0].logs[0].is_purged, server.idle_since_scn) = (true, Some(start_scn));
        };
        let mut rig = Rig::start(1, "", prepare).unwrap();
        rig.shared.server().database.script(0, &[COMMIT]);
        rig.assert_doubts("was never read");
    }
}

#[test]
fn a_standby_is_refused_also_after_a_switchover() {
    let mut rig = Rig::new(1);
    rig.shared.server().role = "PHYSICAL STANDBY";
    assert!(rig.stop().contains("is a physical standby"));
}

#[test]
fn supplemental_logging_may_be_set_for_the_pluggable_database_alone() {
    let start = |pdb_logs_keys| {
        Rig::start(1, "", |server| {
            (server.container, server.logs_minimally, server.logs_primary_keys) = (1, false, false);
            server.pdb_logs_keys = pdb_logs_keys;
        })
    };
    assert!(start(true).unwrap().catch_up().is_ok());
    assert_fails(start(false), "no supplemental logging");
}

#[test]
fn the_audit_leaves_out_rows_that_were_mined_from_an_older_log() {
    let mut rig = Rig::new(1);
    rig.switch(1);
    rig.insert(INSERT_1);
    rig.catch_up().unwrap();
    // Mined from its own log alone, the row lacks the start of its statement.
    rig.shared.server().database.threads[0].logs[1].rows[1].code = code::UNSUPPORTED;
    rig.insert(INSERT_2);
    rig.catch_up().unwrap();
    rig.switch(1);
    assert_eq!(rig.doubts(), "");
    assert!(rig.shared.server().statements.iter().any(|sql| sql.contains("COUNT(*) FROM V$LOGMNR")));
}
