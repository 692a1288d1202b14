//! `status`, `pause` and `resume` on running nodes.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use redoferry_sim::SimulatedSource;
use serde_json::{Value, json};

use crate::support::*;

fn report(node: &Node) -> Value {
    serde_json::from_str(&node.run(&["status", "--json"]).stdout).unwrap()
}

fn await_report(node: &Node, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(|| Some(report(node)).filter(&holds).ok_or_else(|| report(node).to_string()))
}

fn entry(node: &Node, stage: &str) -> u64 {
    report(node)["streams"][0][format!("{stage}_entry")].as_u64().unwrap()
}

fn caught_up(pair: Pair<SimulatedSource>) -> Pair<SimulatedSource> {
    let pair = pair.replicating();
    pair.hq.await_status(0, &["backlog       none"]);
    pair
}

/// Commits more at the source, and returns once some of it is in the outbox.
fn capture_more(pair: &mut Pair<SimulatedSource>) {
    let before = entry(&pair.hq, "captured");
    pair.source.advance(100).unwrap();
    await_report(&pair.hq, |it| it["streams"][0]["captured_entry"].as_u64() > Some(before));
}

#[test]
fn json_describes_both_ends_and_watch_ends_with_its_reader() {
    let pair = caught_up(Pair::simulated());
    for (node, direction, peer, queue) in [(&pair.hq, "out", "ship", "outbox"), (&pair.ship, "in", "hq", "inbox")] {
        let report = await_report(node, |it| it["streams"][0]["state"] == "current" && it["healthy"] == true);
        let stream = &report["streams"][0];
        assert_eq!([&stream["direction"], &report["queues"][0]["name"]], [direction, queue]);
        assert_eq!([&stream["backlog_bytes"], &stream["seconds_to_drain"], &stream["seconds_since_contact"]], [0; 3]);
        assert_eq!(report["peers"], json!([{ "name": peer, "links": ["quic"], "up": true }]));
    }
    pair.hq.run(&["status", "--to", "tug"]).fails(2, &["choose among: hq/p to ship"]);

    let mut watch =
        pair.hq.command(OPERATOR).args(["status", "--watch", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines().take(2);
    let nodes = Vec::from_iter(lines.map(|it| serde_json::from_str::<Value>(&it.unwrap()).unwrap()["node"].clone()));
    assert_eq!(nodes, ["hq"; 2]);
    assert!(watch.wait().unwrap().success());
}

fn pause_at_the_origin_and_restart(link_keys: fn(&Path) -> String) {
    let pair = Pair::simulated();
    pair.link(&link_keys(pair.root.path()));
    let mut pair = caught_up(pair);
    pair.hq.run(&["pause", "--to", "ship"]).says(&["hq/p to ship: sending is paused"]);
    pair.hq.run(&["pause"]).says(&["already paused"]);
    let paused_at = entry(&pair.hq, "captured");
    capture_more(&mut pair);
    pair.hq.stop(OPERATOR);
    pair.hq.start(OPERATOR);
    // A second pass has been captured since, which gives the links ample time to misbehave.
    capture_more(&mut pair);
    pair.hq.await_status(1, &["PAUSED by tester@hq", "redoferry resume --policy p --to ship", "not shrinking"]);
    assert!(entry(&pair.ship, "stored") <= paused_at);

    pair.hq.run(&["resume"]).says(&["sending is resumed"]);
    pair.await_all_rows();
    pair.hq.await_status(0, &["healthy"]);
}

#[test]
fn a_pause_at_the_origin_holds_quic_across_a_restart() {
    pause_at_the_origin_and_restart(|_| String::new());
}

#[test]
fn a_pause_at_the_origin_holds_a_folder_across_a_restart() {
    pause_at_the_origin_and_restart(folder_at);
}

#[test]
fn a_pause_at_the_origin_holds_a_diode_across_a_restart() {
    pause_at_the_origin_and_restart(|_| diode());
}

#[test]
fn a_pause_at_the_destination_stores_but_does_not_apply() {
    let mut pair = Pair::simulated();
    pair.ship.run(&["pause"]).fails(1, &["no queues", "start `redoferry run`"]);
    pair.ship.start(OPERATOR);
    await_value(Some(0), || Ok(pair.ship.run(&["pause"]).code));
    pair.ship.stop(OPERATOR);
    pair.start();
    let report = await_report(&pair.ship, |it| it["streams"][0]["backlog_changes"].as_u64() > Some(0));
    assert_eq!([&report["streams"][0]["state"], &report["streams"][0]["paused"]["by"]], ["paused", "tester@ship"]);
    await_report(&pair.hq, |it| it["streams"][0]["stored_entry"].as_u64() > Some(0));
    capture_more(&mut pair);
    pair.ship.await_status(1, &["PAUSED by tester@ship", "applied 0"]);
    pair.ship.run(&["resume", "--from", "hq"]).says(&["applying is resumed"]);
    pair.await_all_rows();
    pair.ship.run(&["resume"]).says(&["not paused"]);
}

#[test]
fn a_broken_edit_is_the_problem_of_a_report_that_still_shows_the_streams() {
    let pair = caught_up(Pair::simulated());
    for (node, title) in [(&pair.hq, "hq/p to ship"), (&pair.ship, "hq/p to this node")] {
        node.write("policies/p.toml", &format!("\"\\u001b[2J\" = 1\n{POLICY}"));
        let text = node.await_status(2, &["UNHEALTHY", title, "transport     running", "p.toml:1", r"\u{1b}[2J"]);
        assert!(!text.contains('\u{1b}'), "{text}");
        assert!(report(node)["problems"][0]["message"].as_str().unwrap().contains("\u{1b}[2J"));
    }
}
