//! The commands that the `fix:` line of a stop or a hold names, typed as they stand.

use crate::database::{SOURCE, TARGET, section};
use crate::rig::*;
use crate::support::damage::remove_starting_with;
use crate::support::*;

fn running(policy: &str) -> Rig {
    let mut rig = Rig::new(&[PLAIN], &format!("{policy}\n{EVERY_TABLE}"));
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'a')"]);
    rig.start();
    rig.await_equal(&["T"]);
    rig
}

#[track_caller]
fn assert_goes_on(rig: &mut Rig) {
    rig.source.commit(&["INSERT INTO #.T (ID, NAME) VALUES (99, 'after')"]);
    rig.await_equal(&["T"]);
    rig.ship.await_status(0, &["healthy"]);
    rig.hq.await_status(0, &["healthy"]);
}

fn collide(rig: &mut Rig) {
    rig.target.commit(&["INSERT INTO #.T VALUES (2, 'in the way')"]);
    rig.source.commit(&["INSERT INTO #.T VALUES (2, 'b')"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_held_transaction_is_skipped_at_either_end() {
    for is_at_origin in [true, false] {
        let mut rig = running("");
        collide(&mut rig);
        let node = if is_at_origin { &rig.hq } else { &rig.ship };
        node.type_fix(&node.await_status(1, &["ORA-00001"]), "errors skip");
        assert_goes_on(&mut rig);
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn behind_a_diode_it_is_skipped_there_and_the_table_reloaded() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    link(&rig.hq, &rig.ship, &diode());
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'a')"]);
    rig.start();
    rig.await_equal(&["T"]);
    collide(&mut rig);
    rig.ship.type_fix(&rig.ship.await_status(1, &["ORA-00001"]), "errors skip");
    rig.hq.type_fix(&rig.ship.await_status(1, &["DIFFERS"]), "reload");
    assert_goes_on(&mut rig);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_parked_transaction_is_retried() {
    let mut rig = running("on_error = 'park'");
    collide(&mut rig);
    rig.hq.await_status(1, &["1 transaction parked"]);
    rig.target.commit(&["DELETE FROM #.T WHERE ID = 2"]);
    rig.hq.type_fix(&rig.hq.run(&["errors"]).succeeds(), "errors retry");
    assert_goes_on(&mut rig);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_doubt_that_is_set_to_stop_holds_until_it_is_let_through() {
    let mut rig = running("on_doubt = 'stop'");
    rig.source.run("ALTER TABLE #.T ADD (MADE DATE DEFAULT SYSDATE)");
    rig.source.commit(&["INSERT INTO #.T (ID) VALUES (2)"]);
    let status = rig.hq.await_status(1, &["held", "on_doubt"]);
    assert_eq!(rig.target.names("T"), "1 a");
    rig.hq.type_fix(&status, "");
    assert_goes_on(&mut rig);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_pause_and_a_detach_are_undone() {
    for (command, state) in [(&["pause"][..], "PAUSED"), (&["detach", "ship"], "detached")] {
        let mut rig = running("");
        rig.hq.run(command).succeeds();
        rig.source.commit(&["INSERT INTO #.T VALUES (2, 'b')"]);
        rig.hq.type_fix(&rig.hq.await_status(1, &[state]), "");
        assert_goes_on(&mut rig);
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn the_fork_of_a_lost_outbox_is_mended() {
    let mut rig = running("");
    rig.hq.end_all();
    remove_starting_with(&rig.hq, "state", "outbox");
    rig.source.commit(&["INSERT INTO #.T VALUES (2, 'b')"]);
    rig.hq.start(OPERATOR);
    rig.hq.type_fix(&rig.hq.await_status(1, &["redoferry mend --policy"]), "mend --policy");
    assert_goes_on(&mut rig);
}

#[test]
#[ignore = "needs the lab"]
fn lab_logging_that_was_off_is_mended_from_now() {
    let mut rig = running("");
    rig.source.commit(&["ALTER DATABASE DROP SUPPLEMENTAL LOG DATA", "ALTER DATABASE ADD SUPPLEMENTAL LOG DATA"]);
    rig.source.commit(&["INSERT INTO #.T VALUES (2, 'b')"]);
    rig.hq.type_fix(&rig.hq.await_status(1, &["supplemental logging was switched off"]), "mend");
    assert_goes_on(&mut rig);
}

#[test]
#[ignore = "needs the lab"]
fn lab_a_wrong_password_is_tried_once_and_stops_one_role_until_its_file_changes() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    let password = std::env::var("REDOFERRY_TEST_PASSWORD").unwrap();
    for (node, database) in [(&mut rig.hq, SOURCE), (&mut rig.ship, TARGET)] {
        let section = section(database);
        let login = Vec::from_iter(section.lines().filter(|line| !line.starts_with("password"))).join("\n");
        node.set_machine(&format!("{login}\npassword_file = 'db.password'"));
        node.write("db.password", "not-the-password");
        node.start(OPERATOR);
    }
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'a')"]);
    let failures = "SELECT TO_CHAR(SUM(LCOUNT)) FROM SYS.USER$";
    for (node, database) in [(&mut rig.hq, &mut rig.source), (&mut rig.ship, &mut rig.target)] {
        node.await_status(1, &["ORA-01017"]);
        node.run(&["wait", "--timeout", "3s"]);
        assert_eq!(database.texts(failures), ["1"]);
        node.assert_none_has_ended();
        assert!(!node.log().contains("not-the-password"));
        node.write("db.password", &password);
    }
    assert_goes_on(&mut rig);
}
