//! The background verification, which finds what somebody changed at a target.

use crate::rig::*;
use crate::support::*;

/// The target has been edited behind apply's back, after the load.
fn edited(policy: &str, link_keys: Option<&str>) -> Rig {
    let mut rig = Rig::new(&[PLAIN], &format!("verify_every = '2s'\n{policy}\n{EVERY_TABLE}"));
    link_keys.inspect(|keys| link(&rig.hq, &rig.ship, keys));
    rig.source.commit(&["INSERT INTO #.T SELECT LEVEL, 'old' FROM DUAL CONNECT BY LEVEL <= 2000"]);
    rig.start();
    rig.await_equal(&["T"]);
    rig.ship.await_status(0, &["healthy"]);
    rig.target.commit(&["UPDATE #.T SET NAME = 'edited' WHERE ID = 7", "DELETE FROM #.T WHERE ID = 1500"]);
    rig
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn an_edit_is_reported_at_both_ends_and_kept_until_a_repair_is_asked_for() {
    let mut rig = edited("", None);
    let table = format!("{}.T differs from the source", rig.schema);
    rig.ship.await_status(1, &[&table]);
    let status = rig.hq.await_status(1, &[&table]);
    assert_eq!(rig.target.texts("SELECT NAME FROM #.T WHERE ID = 7"), ["edited"]);
    rig.hq.type_fix(&status, "verify");
    rig.assert_equal_after_wait(&["T"]);
    rig.hq.await_status(0, &["healthy"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn under_repair_an_edit_goes_with_no_command() {
    let mut rig = edited("on_drift = 'repair'", None);
    rig.await_equal(&["T"]);
    rig.hq.await_status(0, &["healthy"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn behind_a_diode_the_destination_reports_it() {
    let mut rig = edited("", Some(&diode()));
    let status = rig.ship.await_status(1, &[&format!("{}.T differs from the source", rig.schema)]);
    rig.hq.type_fix(&status, "reload");
    rig.await_equal(&["T"]);
    rig.ship.await_status(0, &["healthy"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn an_accepted_difference_is_not_reported_again() {
    let mut rig = edited("", None);
    let status = rig.hq.await_status(1, &["differs from the source"]);
    rig.hq.type_fix(&status, "errors accept");
    rig.hq.await_status(0, &["healthy"]);
    rig.source.commit(&["INSERT INTO #.T VALUES (0, 'new')"]);
    rig.wait();
    assert_eq!(rig.target.texts("SELECT NAME FROM #.T WHERE ID IN (0, 7) ORDER BY ID"), ["new", "edited"]);
}
