//! A target that is known to differ is not healthy at either end, until it is equal again.

use crate::rig::*;
use crate::support::*;

const SITED: &str = "T (ID NUMBER(9) PRIMARY KEY, SITE VARCHAR2(10), NAME VARCHAR2(40))";

fn sited(policy: &str) -> Rig {
    let mut rig = Rig::new(&[SITED], policy);
    rig.source.run("ALTER TABLE #.T ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS");
    rig.source.commit(&[
        "INSERT INTO #.T VALUES (1, 'a', 'at a')",
        "INSERT INTO #.T VALUES (2, 'b', 'at b')",
        "INSERT INTO #.T VALUES (3, NULL, 'nowhere')",
    ]);
    rig
}

/// Holds the stream at a transaction that inserts rows 1 and 2 into `table`, and returns its entry.
fn hold(rig: &mut Rig, table: &str) -> String {
    rig.target.run(&format!("ALTER TABLE #.{table} ADD CONSTRAINT NO_TWO CHECK (ID <> 2)"));
    rig.source.commit(&[&format!("INSERT INTO #.{table} SELECT LEVEL, 'new' FROM DUAL CONNECT BY LEVEL <= 2")]);
    rig.hq.await_status(1, &["HELD"]);
    let stream = rig.hq.outbox().stream(&rig.policy()).unwrap().unwrap();
    rig.hq.outbox().delivery(stream.id, "ship").unwrap().receipt.report.failure.unwrap().entry.to_string()
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_skipped_transaction_shows_until_a_repair() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    rig.start();
    rig.wait();
    let entry = hold(&mut rig, "T");
    rig.ship.run(&["errors", "skip", &entry]).succeeds();
    rig.ship.kill(APPLY);
    rig.ship.start(APPLY);
    for node in [&rig.hq, &rig.ship] {
        node.await_status(1, &["RESYNCING", "was skipped", "NO_TWO", "verify --repair"]);
    }
    rig.hq.run(&["wait"]).fails(1, &["was skipped"]);

    rig.target.run("ALTER TABLE #.T DROP CONSTRAINT NO_TWO");
    rig.hq.run(&["verify", "--repair"]).succeeds();
    for node in [&rig.hq, &rig.ship] {
        node.run(&["status"]).succeeds();
    }
    rig.assert_equal_after_wait(&["T"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_table_that_no_load_follows_a_reset_for_has_missed_changes() {
    let policy = "[[table]]\nname = '#.T'\n[[table]]\nname = '#.L'\noperations = ['insert']";
    let mut rig = Rig::new(&[PLAIN, "L (ID NUMBER(9), NAME VARCHAR2(40))"], policy);
    rig.start();
    rig.wait();
    hold(&mut rig, "L");
    rig.hq.run(&["reload"]).says(&["is left out"]);
    rig.hq.run(&["wait"]).fails(1, &[".L has missed changes"]);
    for node in [&rig.hq, &rig.ship] {
        node.await_status(1, &[".L has missed changes"]);
    }

    rig.hq.run(&["errors", "accept"]).says(&["accepted that"]);
    for node in [&rig.hq, &rig.ship] {
        node.await_status(0, &["current"]);
    }
    assert_eq!(rig.sync_log("ACCEPTED", "MESSAGE"), ["differences accepted by tester@hq"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn rows_that_leave_a_narrowed_filter_go_once_the_origin_is_edited_too() {
    for wide in ["rows = { SITE = ['a', 'b'] }", ""] {
        let mut rig = sited(&format!("[[table]]\nname = '#.T'\n{wide}"));
        rig.start();
        rig.wait();
        let (before, at_hq) = (rig.target.names("T"), std::fs::read_to_string(rig.hq.path("policies/p.toml")).unwrap());
        let narrow = "[[table]]\nname = '#.T'\nrows = { SITE = ['a'] }";
        rig.set_policy(narrow);
        rig.hq.write("policies/p.toml", &at_hq);
        for node in [&rig.hq, &rig.ship] {
            node.await_status(1, &["still has rows that have left `rows`", "give the origin the same"]);
        }
        assert_eq!(rig.target.names("T"), before);

        rig.set_policy(narrow);
        rig.await_at_target("SELECT NAME FROM #.T", &["at a"]);
        for node in [&rig.hq, &rig.ship] {
            node.await_status(0, &["current"]);
        }
        assert_eq!(rig.target.names("T"), "1 at a");
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_filter_that_misses_by_letter_case_is_warned_of() {
    let mut rig = sited("[[table]]\nname = '#.T'\nrows = { SITE = ['a', 'B'] }");
    rig.start();
    rig.wait();
    rig.hq.kill(CAPTURE);
    rig.hq.start(CAPTURE);
    rig.hq.await_status(0, &["warning", "letter case", "SITE is \"b\""]);
    rig.edit_policy("[[table]]\nname = '#.T'\nrows = { SITE = ['a', 'b'] }");
    rig.await_at_target("SELECT NAME FROM #.T ORDER BY ID", &["at a", "at b"]);
    assert!(!rig.hq.await_status(0, &["current"]).contains("letter case"));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_policy_file_that_is_away_empties_nothing() {
    let mut rig = sited("[[table]]\nname = '#.T'");
    rig.start();
    rig.wait();
    std::fs::remove_file(rig.hq.path("policies/p.toml")).unwrap();
    rig.hq.await_status(1, &["p.toml is missing", "stays in force"]);
    rig.source.commit(&["DELETE FROM #.T WHERE ID = 2"]);
    assert_eq!(rig.await_equal(&["T"]), 2);
    rig.set_policy("[[table]]\nname = '#.T'");
    rig.hq.await_status(0, &["current"]);
    rig.wait();
    assert_eq!(rig.sync_log("LOADED", "COUNT(*)"), ["1"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_slip_at_the_destination_after_an_ordinary_edit_deletes_nothing() {
    let mut rig = sited("[[table]]\nname = '#.T'\nrows = { SITE = ['a', 'b', 'c'] }");
    rig.start();
    rig.wait();
    rig.edit_policy("[[table]]\nname = '#.T'\nrows = { SITE = ['a', 'b'] }");
    rig.wait();
    let policy = std::fs::read_to_string(rig.ship.path("policies/p.toml")).unwrap();
    rig.ship.write("policies/p.toml", &policy.replace(", 'b'", ""));
    rig.ship.await_status(1, &["still has rows that have left `rows`"]);
    rig.ship.write("policies/p.toml", &policy);
    rig.ship.await_status(0, &["current"]);
    assert_eq!(rig.target.names("T"), "1 at a, 2 at b");
}
