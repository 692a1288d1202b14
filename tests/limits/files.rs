//! Configuration, keys and descriptions.

use std::fs;

use super::capped::{POLICY, capped_pair, inflate};
use crate::support::*;

#[track_caller]
fn assert_refused(pair: &Pair, cause: &str) {
    Ran::of(pair.ship.command(OPERATOR).arg("errors")).fails(2, &[cause, "fix: "]);
}

fn numbered(count: usize, block: impl Fn(usize) -> String) -> String {
    (0..count).map(block).collect()
}

#[test]
fn a_huge_file_is_not_read_to_its_end() {
    for name in ["redoferry.toml", "policies/nodes.toml", "policies/p.toml", "node.key"] {
        let pair = capped_pair("");
        inflate(&pair.ship.path(name));
        Ran::of(&mut pair.ship.command(TRANSPORT)).fails(2, &[name, "larger than the limit of 4 MiB", "fix: "]);
    }
    let pair = capped_pair("");
    let description = pair.ship.path("hq.json");
    inflate(&description);
    Ran::of(pair.ship.command(OPERATOR).args(["check", "--against"]).arg(description)).fails(2, &["64 MiB", "fix: "]);
}

#[test]
fn deep_nesting_overflows_no_stack() {
    let pair = capped_pair("");
    for (start, level, end) in [("id = ", "[", ""), ("id = ", "{a=", ""), ("", "a.", "a = 1"), ("[", "a.", "a]")] {
        pair.ship.write("policies/p.toml", &format!("{start}{}{end}\n", level.repeat(50_000)));
        assert_refused(&pair, "recursion");
    }
    pair.ship.write("policies/p.toml", POLICY);
    pair.ship.write("hq.json", &"[".repeat(1 << 20));
    let mut check = pair.ship.command(OPERATOR);
    Ran::of(check.args(["check", "--against"]).arg(pair.ship.path("hq.json"))).fails(2, &["recursion limit", "fix: "]);
}

#[test]
fn too_many_of_anything_are_counted_before_they_are_compared() {
    let pair = capped_pair("");
    let nodes = |count| numbered(count, |number| format!("[[node]]\nname = 'n{number}'\ntype = 'ship'\n"));
    let tables = numbered(20_000, |number| format!("[[table]]\nname = 'APP.T{number}'\n"));
    let values = format!("rows = {{ ID = [{}] }}\n[[route]]", "1,".repeat(1001));
    let mesh = "name = 'p'\nnode_type = 'ship'\n[[table]]\nname = 'APP.T'\n[[route]]\n";
    for (more_nodes, policy, cause) in [
        (nodes(9_999), POLICY, "10001 nodes are past the limit of 10000"),
        ("[[link]]\nbetween = ['hq', 'ship']\n".repeat(20_001), POLICY, "20001 links are past the limit of 20000"),
        (nodes(1000), mesh, "p.toml:5: 1000000 routes are past the limit of 100000"),
        (String::new(), format!("{POLICY}{tables}").as_str(), "20001 tables are past the limit of 20000"),
        (String::new(), POLICY.replace("[[route]]", &values).as_str(), "lists 1001 values"),
        (String::new(), POLICY.replace("'p'", &format!("'{}'", "p".repeat(65))).as_str(), "up to 64 bytes"),
    ] {
        pair.ship.write("policies/nodes.toml", &format!("{}{}{more_nodes}", pair.hq.block, pair.ship.block));
        pair.ship.write("policies/p.toml", policy);
        assert_refused(&pair, cause);
    }
    for number in 0..9_999 {
        fs::hard_link(pair.ship.path("policies/p.toml"), pair.ship.path(&format!("policies/{number}.toml"))).unwrap();
    }
    assert_refused(&pair, "10001 files are past the limit of 10000");
}
