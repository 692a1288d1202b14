//! What `wait`, `errors`, `reload` and `verify` say where they can't do as asked.

use crate::support::*;

#[test]
fn a_wrong_choice_is_refused_with_the_next_step_and_creates_nothing() {
    let pair = Pair::simulated();
    for command in ["wait", "reload", "verify"] {
        pair.ship.run(&[command]).fails(2, &["no route starts at ship", "at the stream's origin"]);
        pair.hq.run(&[command, "--to", "\u{1b}[2J"]).fails(2, &["no route", "choose among: hq/p to ship"]);
        pair.hq.run(&[command, "--policy", "P"]).fails(1, &["there is no outbox", "start `redoferry run`"]);
    }
    pair.hq.run(&["wait", "--timeout", "soon"]).fails(2, &["not a duration"]);
    pair.hq.run(&["verify", "--table", "STOCK"]).fails(2, &["OWNER.TABLE"]);
    pair.hq.run(&["reload", "--from-now", "--table", "APP.STOCK"]).fails(2, &["cannot be used with"]);
    pair.ship.run(&["errors", "--from", "elsewhere"]).fails(2, &["choose among: hq/p to ship"]);
    pair.ship.run(&["errors"]).says(&["Nothing is held or parked"]);
    pair.hq.run(&["errors", "skip", "7"]).fails(2, &["entry 7", "take the number from `redoferry errors`"]);
    pair.hq.write("policies/p.toml", &format!("enabled = false\n{POLICY}"));
    pair.hq.run(&["wait"]).fails(2, &["disabled", "enabled = true"]);
    assert!(!pair.hq.path("state").exists() && !pair.ship.path("state").exists());
}

#[test]
fn wait_returns_once_all_is_applied_and_otherwise_names_what_holds_it() {
    let mut pair = Pair::simulated().replicating();
    pair.source.advance(300).unwrap();
    pair.hq.run(&["wait"]).says(&["hq/p to ship: applied through SCN"]);
    let expected = pair.source.committed_tables()[0].rows.len().to_string();
    assert_eq!(pair.ship.sqlite_rows("SELECT count(*) FROM \"APP.STOCK\"").unwrap(), [expected]);

    pair.hq.stop(OPERATOR);
    pair.hq.run(&["wait", "--timeout", "100ms"]).fails(1, &["timed out: capture is not running", "fix: start"]);
}

#[test]
fn an_export_can_be_neither_loaded_from_nor_verified() {
    let mut pair = Pair::simulated().replicating();
    for command in ["reload", "verify"] {
        pair.hq.run(&[command]).fails(2, &["export", "fix:"]);
    }
    pair.hq.stop(OPERATOR);
    pair.hq.run(&["reload"]).says(&["Capture is not running. The request is kept"]);
}
