//! `status`, `pause` and `resume` on running nodes.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::*;
use crate::two::{POLICY, Two};

fn report(node: &Node) -> Value {
    serde_json::from_str(&node.run(&["status", "--json"]).stdout).unwrap()
}

fn await_report(node: &Node, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(|| Some(report(node)).filter(&holds).ok_or_else(|| report(node).to_string()))
}

fn entry(node: &Node, stage: &str) -> u64 {
    report(node)["streams"][0][format!("{stage}_entry")].as_u64().unwrap()
}

fn replicating(mut two: Two) -> Two {
    two.start();
    two.await_all_rows();
    two.hq.await_status(0, &["backlog       none"]);
    two
}

/// Commits more at the source, and returns once some of it is in the outbox.
fn capture_more(two: &mut Two) {
    let before = entry(&two.hq, "captured");
    two.source.advance(100).unwrap();
    await_report(&two.hq, |it| it["streams"][0]["captured_entry"].as_u64() > Some(before));
}

#[test]
fn json_describes_both_ends_and_watch_ends_with_its_reader() {
    let two = replicating(Two::new());
    for (node, direction, peer, queue) in [(&two.hq, "out", "ship", "outbox"), (&two.ship, "in", "hq", "inbox")] {
        let report = await_report(node, |it| it["streams"][0]["state"] == "current" && it["healthy"] == true);
        let stream = &report["streams"][0];
        assert_eq!([&stream["direction"], &report["queues"][0]["name"]], [direction, queue]);
        assert_eq!([&stream["backlog_bytes"], &stream["seconds_to_drain"], &stream["seconds_since_contact"]], [0; 3]);
        assert_eq!(report["peers"], json!([{ "name": peer, "links": ["quic"], "up": true }]));
    }
    two.hq.run(&["status", "--to", "tug"]).fails(2, &["choose among: hq/p to ship"]);

    let mut watch = Command::new(OPERATOR);
    watch.args(["status", "--watch", "--json", "--dir"]).arg(two.hq.path("")).stdout(Stdio::piped());
    let mut watch = watch.spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines().take(2);
    let nodes = Vec::from_iter(lines.map(|it| serde_json::from_str::<Value>(&it.unwrap()).unwrap()["node"].clone()));
    assert_eq!(nodes, ["hq"; 2]);
    assert!(watch.wait().unwrap().success());
}

#[test]
fn a_pause_at_the_origin_holds_every_kind_of_link_across_a_restart() {
    for kind in ["quic", "folder", "diode"] {
        let two = Two::new();
        match kind {
            "folder" => link(&two.hq, &two.ship, &format!("kind = 'folder'\npath = '{}'", two.root.path().display())),
            "diode" => link(&two.hq, &two.ship, &diode()),
            _ => {}
        }
        let mut two = replicating(two);
        two.hq.run(&["pause", "--to", "ship"]).says(&["hq/p to ship: sending is paused"]);
        two.hq.run(&["pause"]).says(&["already paused"]);
        let paused_at = entry(&two.hq, "captured");
        capture_more(&mut two);
        two.hq.stop(OPERATOR);
        two.hq.start(OPERATOR);
        // A second pass has been captured since, which gives the links ample time to misbehave.
        capture_more(&mut two);
        two.hq.await_status(1, &["PAUSED by tester@hq", "redoferry resume --policy p --to ship", "not shrinking"]);
        assert!(entry(&two.ship, "stored") <= paused_at, "{kind}");

        two.hq.run(&["resume"]).says(&["sending is resumed"]);
        two.await_all_rows();
        two.hq.await_status(0, &["healthy"]);
    }
}

#[test]
fn a_pause_at_the_destination_stores_but_does_not_apply() {
    let mut two = Two::new();
    two.ship.run(&["pause"]).fails(1, &["no queues", "start `redoferry run`"]);
    two.ship.start(OPERATOR);
    eventually(|| Some(two.ship.run(&["pause"])).filter(|ran| ran.code == Some(0)).ok_or("not paused".to_owned()));
    two.ship.stop(OPERATOR);
    two.start();
    let report = await_report(&two.ship, |it| it["streams"][0]["backlog_changes"].as_u64() > Some(0));
    assert_eq!([&report["streams"][0]["state"], &report["streams"][0]["paused"]["by"]], ["paused", "tester@ship"]);
    await_report(&two.hq, |it| it["streams"][0]["stored_entry"].as_u64() > Some(0));
    capture_more(&mut two);
    two.ship.await_status(1, &["PAUSED by tester@ship", "applied 0"]);
    two.ship.run(&["resume", "--from", "hq"]).says(&["applying is resumed"]);
    two.await_all_rows();
    two.ship.run(&["resume"]).says(&["not paused"]);
}

#[test]
fn a_broken_edit_is_the_problem_of_a_report_that_still_shows_the_streams() {
    let two = replicating(Two::new());
    for (node, title) in [(&two.hq, "hq/p to ship"), (&two.ship, "hq/p to this node")] {
        node.write("policies/p.toml", &format!("\"\\u001b[2J\" = 1\n{POLICY}"));
        let text = node.await_status(2, &["UNHEALTHY", title, "transport     running", "p.toml:1", r"\u{1b}[2J"]);
        assert!(!text.contains('\u{1b}'), "{text}");
        assert!(report(node)["problems"][0]["message"].as_str().unwrap().contains("\u{1b}[2J"));
    }
}
