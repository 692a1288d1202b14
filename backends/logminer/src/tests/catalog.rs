//! What redo doesn't show and the catalog does: redefined and unseen tables, gaps in logging, a PDB taken back.

use redoferry_common::ControlEvent;
use redoferry_queue::Severity;
use redoferry_testbed::{Ddl, FIXED_TABLES, OBJECT_ID, Server, Storage};

use super::rig::{BEGIN, COMMIT, INSERT_1, INSERT_2, Rig};
use super::{Node, TABLE_T};
use crate::row::code;

const EVERY_TABLE: &str = "[[table]]\nname = 'APP.*'";

#[test]
fn a_redefined_table_is_doubted_with_or_without_rows_and_followed_under_its_new_id() {
    for has_rows in [false, true] {
        let mut rig = Rig::running(1, TABLE_T, |_| {});
        rig.shared.server().object_ids = vec![700];
        if has_rows {
            rig.commit(0, code::INSERT, 700, INSERT_1);
        }
        assert!(rig.answers_mark());
        rig.assert_doubts("another object");
        rig.restart();
        rig.commit(0, code::INSERT, 700, INSERT_2);
        assert!(rig.catch_up().unwrap().contains(&"Insert [] ID = 2, V = b".to_owned()));
    }
}

#[test]
fn a_redefined_table_is_followed_although_every_pass_has_rows_of_it() {
    let mut rig = Rig::running(1, TABLE_T, |_| {});
    rig.shared.server().object_ids = vec![700];
    for _ in 0..3 {
        rig.commit(0, code::INSERT, 700, INSERT_1);
        rig.engine.pass().unwrap();
    }
    rig.commit(0, code::INSERT, 700, INSERT_2);
    rig.engine.pass().unwrap();
    assert!(rig.node.lines().contains(&"Insert [] ID = 2, V = b".to_owned()));
}

#[test]
fn a_table_that_is_gone_with_no_ddl_leaves_the_stream() {
    let mut rig = Rig::running(1, EVERY_TABLE, |server| server.database.tables = 3);
    rig.shared.server().database.tables = 2;
    assert!(rig.answers_mark());
    assert_eq!(rig.events(|event| matches!(event, ControlEvent::LoadCancelled { .. })), 1);
}

#[test]
fn a_table_that_the_login_cannot_see_is_a_fault_and_is_loaded_once_granted() {
    let mut rig = Rig::running(1, &format!("initial_sync = true\n{EVERY_TABLE}"), |server| {
        (server.database.tables, server.ungranted) = (3, vec!["U"]);
    });
    rig.shared.server().database.commit_on(0, &[2]);
    rig.insert(INSERT_1);
    assert!(!rig.answers_mark());
    assert!(rig.conditions(Severity::Error).contains(r#"GRANT SELECT, FLASHBACK ON "APP"."U" TO "FERRY";"#));
    assert!(rig.node.lines().contains(&"Insert [] ID = 1, V = a".to_owned()));

    rig.shared.server().ungranted.clear();
    assert!(rig.answers_mark());
    assert_eq!(rig.conditions(Severity::Error), "");
    let loads = redoferry_capture::loads(&rig.outbox, "p").unwrap();
    assert!(loads.iter().any(|load| load.current_table == "APP.U"), "{loads:?}");
}

#[test]
fn a_table_that_came_and_went_before_the_start_stays_out_despite_a_restart_in_between() {
    let create_and_drop = |server: &mut Server| {
        let database = &mut server.database;
        database.run_ddl(0, FIXED_TABLES, Ddl::Create(Storage::Heap));
        database.run_ddl(0, FIXED_TABLES, Ddl::Drop);
        database.write_buffers();
    };
    let mut rig = Rig::of(Node::new("", EVERY_TABLE), 1, create_and_drop).unwrap();
    rig.engine.pass().unwrap();
    rig.restart();
    rig.catch_up().unwrap();
    let entries = format!("{:?}", rig.node.entries());
    assert!(!entries.contains("\"DA\""), "{entries}");
}

#[test]
fn a_table_that_ddl_brings_in_is_checked_as_at_the_start_and_its_rows_still_travel() {
    let mut rig = Rig::running(1, EVERY_TABLE, |server| server.ungranted = vec!["DA"]);
    {
        let mut server = rig.shared.server();
        server.logs_primary_keys = false;
        server.database.run_ddl(0, FIXED_TABLES, Ddl::Create(Storage::Heap));
        server.database.commit_on(0, &[FIXED_TABLES]);
        server.database.settle();
    }
    assert!(!rig.answers_mark());
    assert!(rig.conditions(Severity::Error).contains("APP.DA, which this user can't see"));
    assert!(rig.node.lines().iter().any(|line| line.starts_with("Insert")));

    rig.shared.server().ungranted.clear();
    rig.restart();
    assert!(rig.answers_mark());
    assert!(rig.conditions(Severity::Warning).contains(r#""DA" ADD SUPPLEMENTAL LOG DATA (PRIMARY KEY) COLUMNS;"#));
    rig.shared.server().logs_primary_keys = true;
    rig.catch_up().unwrap();
    assert!(rig.answers_mark());
    assert_eq!(rig.conditions(Severity::Warning), "");
}

#[test]
fn a_column_that_logminer_cannot_show_is_a_fault_before_any_row_has_it() {
    for (column, fault) in [
        (["A_NAME_THAT_IS_OVER_THIRTY_BYTES", "NUMBER"], "is longer than 30 bytes"),
        (["PLACE", "SDO_GEOMETRY"], "which can't be replicated"),
    ] {
        let mut rig = Rig::running(1, TABLE_T, |_| {});
        rig.shared.server().columns.push(column);
        rig.commit(0, code::DDL, OBJECT_ID, &format!("alter table t add {}", column.join(" ")));
        rig.catch_up().unwrap();
        for _ in 0..2 {
            assert!(!rig.answers_mark());
            assert!(rig.conditions(Severity::Error).contains(fault), "{column:?}");
            rig.restart();
        }
    }
}

#[test]
fn a_table_whose_rows_a_policy_may_hide_is_refused_or_a_fault() {
    let grant = r#"GRANT EXEMPT ACCESS POLICY TO "FERRY";"#;
    let refusal = Rig::start(1, "", |server| server.filtered = vec!["T"]).err().unwrap();
    assert!(refusal.to_string().contains(grant), "{refusal}");
    let mut rig = Rig::running(1, TABLE_T, |server| server.filtered = vec!["OTHER"]);
    rig.shared.server().filtered.push("T");
    assert!(!rig.answers_mark() && rig.conditions(Severity::Error).contains(grant));
    rig.shared.server().privileges = vec!["EXEMPT ACCESS POLICY"];
    assert!(rig.answers_mark());
}

#[test]
fn a_login_without_the_dba_views_is_given_each_grant() {
    let mut rig = Rig::running(1, TABLE_T, |_| {});
    rig.shared.server().ungranted = vec!["DBA_OBJECTS", "DBA_TABLES"];
    rig.restart();
    let grants = r#"GRANT SELECT ON SYS.DBA_OBJECTS TO "FERRY"; GRANT SELECT ON SYS.DBA_TABLES TO "FERRY";"#;
    assert!(rig.stop().contains(grants));
    rig.shared.server().ungranted.clear();
    assert!(rig.answers_mark());
}

#[test]
fn logging_that_was_off_for_one_pass_stops_capture_until_it_begins_again() {
    type Setting = fn(&mut Server) -> &mut bool;
    let settings: [(Setting, _); 2] =
        [(|it| &mut it.forces_logging, "force logging"), (|it| &mut it.logs_minimally, "supplemental logging")];
    for (setting, name) in settings {
        let refusal = Rig::start(1, "", |server| *setting(server) = false).err().unwrap();
        assert!(refusal.to_string().contains(name) && refusal.to_string().contains("ALTER DATABASE"), "{refusal}");

        let mut rig = Rig::running(1, TABLE_T, |_| {});
        *setting(&mut rig.shared.server()) = false;
        assert!(rig.stop().contains("mend --from-now"));
        rig.begin_again();
        *setting(&mut rig.shared.server()) = true;
        rig.assert_stays_stopped(&format!("{name} was switched off"));
        rig.begin_again();
        rig.restart();
        assert!(rig.answers_mark());
    }
}

#[test]
fn disabled_logging_that_capture_never_saw_is_found_by_its_ddl_or_its_harm() {
    let ddl =
        |sql: &'static str| move |server: &mut Server| server.database.script(0, &[BEGIN, (code::DDL, 0, sql), COMMIT]);
    type Disable<'a> = &'a dyn Fn(&mut Server);
    let cases: [(Disable, _); 3] = [
        (&ddl("alter database\n no force logging"), "force logging was switched off"),
        (&ddl("ALTER DATABASE orcl DROP SUPPLEMENTAL LOG DATA"), "supplemental logging was switched off"),
        (&|server| server.unrecoverable_scn = 111, "a NOLOGGING operation at SCN 111"),
    ];
    for (disable, cause) in cases {
        let mut rig = Rig::running(1, TABLE_T, |_| {});
        disable(&mut rig.shared.server());
        rig.assert_stays_stopped(cause);
        rig.begin_again();
        assert!(rig.answers_mark());
    }
    let mut rig = Rig::running(1, TABLE_T, |_| {});
    ddl("alter database drop supplemental log data (all) columns")(&mut rig.shared.server());
    assert!(rig.answers_mark());
}

#[test]
fn a_pluggable_database_that_was_taken_back_stops_capture() {
    for container in [1, 3] {
        let earlier = |server: &mut Server| (server.container, server.pdb_resetlogs_scn) = (container, Some(105));
        let mut rig = Rig::start(1, "", earlier).unwrap();
        assert!(rig.answers_mark());
        rig.shared.server().pdb_resetlogs_scn = Some(111);
        rig.assert_stays_stopped("the pluggable database was taken back to SCN 100");
        rig.begin_again();
        assert!(rig.answers_mark());
    }
}
