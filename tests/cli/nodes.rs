//! Nodes that are set up with `init`, and started as an operator would.

use crate::support::*;

#[test]
fn nodes_replicate_stop_cleanly_and_run_only_once() {
    let mut pair = Pair::simulated();
    pair.hq.await_status(1, &["capture is not running"]);
    pair.start();
    pair.await_all_rows();
    pair.hq.await_status(0, &["healthy", "backlog       none"]);
    pair.hq.run_program(CAPTURE, &[]).fails(1, &["capture is already running"]);
    pair.ship.run(&["run"]).fails(1, &["is already running"]);
    pair.hq.stop(OPERATOR);
    pair.ship.stop(OPERATOR);

    pair.source.advance(300).unwrap();
    pair.start();
    pair.await_all_rows();
    assert_eq!(pair.ship.sqlite_rows("SELECT name FROM sqlite_schema WHERE name LIKE 'APP.%'").unwrap(), ["APP.STOCK"]);
}

#[test]
fn a_peer_with_an_unlisted_key_is_refused_until_it_is_listed() {
    let mut pair = Pair::simulated();
    let stranger = Node::init(&pair.root.path().join("other"), "hq", false, "");
    pair.ship.write("policies/nodes.toml", &format!("{}{}", stranger.block, pair.ship.block));
    pair.start();
    pair.hq.await_status(1, &["key", "fix:"]);
    assert_eq!(pair.ship.sqlite_rows("SELECT count(*) FROM REDOFERRY_RECORDS").unwrap_or(vec!["0".into()]), ["0"]);
    introduce(&[&pair.hq, &pair.ship]);
    pair.await_all_rows();
}

#[test]
fn a_mistyped_key_is_named_with_its_line_and_changes_nothing() {
    let pair = Pair::simulated();
    pair.hq.write("policies/p.toml", &POLICY.replace("cycle", "cycel"));
    pair.hq.run(&["run"]).fails(2, &["p.toml:2", "unknown key `cycel`", "did you mean `cycle`"]);
    assert!(!pair.hq.path("state").exists());
}

#[test]
fn a_missing_table_is_named_with_its_line_and_captures_nothing() {
    let pair = Pair::simulated();
    pair.hq.write("policies/p.toml", &POLICY.replace("app.stock", "app.stok"));
    pair.hq.run_program(CAPTURE, &[]).fails(2, &["p.toml:4", "APP.STOK"]);
    pair.hq.await_status(1, &["no position saved yet", "captured 0"]);
}

#[test]
fn oci_without_instant_client_says_what_to_install() {
    let pair = Pair::simulated();
    pair.hq.write("db.password", "secret");
    pair.hq.set_machine(
        "[database]\nconnect = '127.0.0.1:1/X'\nuser = 'U'\npassword_file = 'db.password'\ndriver = 'oci'",
    );
    Ran::of(pair.hq.command(CAPTURE).env_remove("LD_LIBRARY_PATH").env_remove("ORACLE_HOME"))
        .fails(2, &["install Oracle Instant Client"]);
}

#[test]
fn the_example_policies_load() {
    let root = tempfile::tempdir().unwrap();
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/policies");
    let node = Node::init(root.path(), "hq", false, "");
    let machine = std::fs::read_to_string(format!("{examples}/redoferry.toml.example")).unwrap();
    node.write("redoferry.toml", &format!("policies = '{examples}'\n{machine}"));
    node.await_status(1, &["hq/logistics to ship-7", "ship-7/reports@ship-7 to this", "ship-8/reports@ship-8 to this"]);
}

#[test]
fn a_new_key_is_made_once_and_leaves_the_present_one_alone() {
    let root = tempfile::tempdir().unwrap();
    let node = Node::init(root.path(), "hq", false, "");
    let line = node.run(&["init", "--new-key"]).succeeds();
    let [_, old, _, new, _] = line.split('"').collect::<Vec<_>>()[..] else { panic!("{line}") };
    assert!(node.block.contains(old) && new.starts_with("rf1-") && new != old);
    assert_eq!(node.run(&["init", "--new-key"]).succeeds(), line);
    assert_eq!(node.run(&["init"]).succeeds(), node.block);
}
