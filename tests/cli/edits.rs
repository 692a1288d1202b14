//! Policies that are edited, or go missing, where the source is an export and nothing can be loaded again.

use std::fs;

use crate::support::*;

#[test]
fn a_policy_file_that_is_away_loses_nothing_also_across_a_restart() {
    let mut pair = Pair::simulated().replicating();
    fs::remove_file(pair.hq.path("policies/p.toml")).unwrap();
    pair.hq.await_status(1, &["p.toml is missing", "stays in force for 10 minutes"]);
    pair.source.advance(300).unwrap();
    pair.await_all_rows();
    pair.hq.stop(OPERATOR);
    pair.source.advance(300).unwrap();
    pair.hq.start(OPERATOR);
    pair.await_all_rows();
    pair.hq.write("policies/p.toml", POLICY);
    pair.await_healthy("current");
}

#[test]
fn a_policy_that_was_disabled_has_missed_changes_for_good() {
    let pair = Pair::simulated().replicating();
    pair.hq.write("policies/p.toml", &format!("enabled = false\n{POLICY}"));
    pair.hq.await_log(&["the edited policies are now in force"]);
    pair.hq.run(&["wait", "--timeout", "1s"]);
    pair.hq.write("policies/p.toml", POLICY);
    for node in [&pair.hq, &pair.ship] {
        node.await_status(1, &["DIFFERS", "APP.STOCK has missed changes"]);
    }
    pair.hq.run(&["wait"]).fails(1, &["has missed changes"]);
    pair.ship.run(&["errors", "accept"]).says(&["accepted that APP.STOCK has missed changes"]);
    pair.hq.await_status(0, &["current"]);
}

/// `order` gives the nodes in the order in which they are edited.
fn narrow_a_filter(order: fn(&Pair) -> [&Node; 2]) {
    let mut pair = Pair::new(FROM_EXPORT, TO_SQLITE);
    let inserts = [(1, "a"), (2, "b"), (3, "C")].map(|(id, site)| redoferry_sim::text_row(&[&id, &site]));
    export::write_stock(&pair.hq.path("redo"), "ID NUMBER PRIMARY KEY, SITE VARCHAR2(9)", inserts);
    let policy = |sites| POLICY.replace("[[route]]", &format!("rows = {{ SITE = [{sites}] }}\n[[route]]"));
    let query = "SELECT SITE FROM \"APP.STOCK\" ORDER BY ID";
    pair.set_policy(&policy("'a', 'b', 'c'"));
    pair.start();
    pair.ship.await_rows(query, &["a", "b"]);
    pair.hq.await_status(0, &["letter case", "SITE is \"C\""]);
    for node in order(&pair) {
        node.write("policies/p.toml", &policy("'a'"));
        node.await_log(&["the edited policies are now in force"]);
    }
    pair.ship.await_rows(query, &["a"]);
    pair.await_healthy("current");
    pair.ship.write("policies/p.toml", &policy("'a', 'b'"));
    pair.ship.await_status(1, &["APP.STOCK has missed changes"]);
}

#[test]
fn rows_that_leave_a_narrowed_filter_go_if_the_origin_is_edited_first() {
    narrow_a_filter(|pair| [&pair.hq, &pair.ship]);
}

#[test]
fn rows_that_leave_a_narrowed_filter_go_if_the_destination_is_edited_first() {
    narrow_a_filter(|pair| [&pair.ship, &pair.hq]);
}
