//! Files are read as people write them, mistakes are reported with their place, and slices, relays and owners resolve.

use std::fs;
use std::time::Duration;

use super::*;
use crate::{Class, TableName};

const NODES: &str = r#"
[[node]]
name = "hq"
address = "127.0.0.1:7840"
[[node]]
name = "ship-7"
type = "ship"
[[node]]
name = "船8"
type = "ship"
[[link]]
between = ["hq", "ship-7"]
rate = "9.6 kbit/s"
"#;

const POLICY: &str = r#"name = "logistics"
node_type = "ship"
operations = ["insert", 3]

[[table]]
name = "app.*"
target = "fleet.*"

[[table]]
name = 'app."Stock.1"'
exclude_columns = ["price"]

[[route]]
from = "hq"
"#;

const FLEET: &str = "[[node]]\nname = 'hq'\n[[node]]\nname = 'Ship-7'\nid = 7\ntype = 'ship'\n\
                     [[node]]\nname = 'ship-8'\nid = 8\ntype = 'ship'";
const DOWN: &str = "[[route]]\nfrom = 'hq'";
const UP: &str = "[[route]]\nto = 'hq'";

pub(super) fn node_folder<N: AsRef<Path>, T: AsRef<[u8]>>(
    machine: &str,
    nodes: &str,
    policies: impl IntoIterator<Item = (N, T)>,
) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let policy_folder = folder.path().join("policies");
    fs::create_dir(&policy_folder).unwrap();
    fs::write(folder.path().join(MACHINE_FILE), machine).unwrap();
    fs::write(policy_folder.join(NODES_FILE), nodes).unwrap();
    policies.into_iter().for_each(|(name, text)| fs::write(policy_folder.join(name), text).unwrap());
    folder
}

fn folder_with(policy: &[u8]) -> tempfile::TempDir {
    node_folder("node = 'HQ'\n[database]\nsqlite = 'replica.db'\n", NODES, [("Logistics.TOML", policy)])
}

/// Each policy is what follows `name = ` in its one [[table]], and its route.
fn at_hq(policies: &[(&str, &str)]) -> Result<Config> {
    let machine = "node = 'hq'\n[database]\nconnect = 'db/x'\nuser = 'u'\npassword_env = 'P'";
    let files = policies.iter().enumerate().map(|(number, (table, route))| {
        let text = format!("name = 'p{number}'\nnode_type = 'ship'\n[[table]]\nname = {table}\n{route}");
        (format!("{number}.toml"), text)
    });
    Config::load(node_folder(machine, FLEET, files).path())
}

fn refusal(policy: impl AsRef<[u8]>) -> String {
    let error = Config::load(folder_with(policy.as_ref()).path()).unwrap_err();
    assert_eq!(error.class(), Class::Usage);
    assert!(error.next_step().is_some(), "{error}");
    error.to_string()
}

#[test]
fn a_policy_is_resolved_against_the_nodes() {
    let config = Config::load(folder_with(POLICY.as_bytes()).path()).unwrap();
    assert_eq!(config.routes_out().map(|route| route.to.as_str()).collect::<Vec<_>>(), ["ship-7", "船8"]);
    assert_eq!(config.links[0].rate_bits_per_second, Some(9600));
    let policy = config.policy_named("logistics").unwrap();
    assert_eq!(policy.operations, Operations { insert: true, update: true, ..Operations::default() });
    let (stock, other) = (TableName::new("APP", "Stock.1"), TableName::new("APP", "OTHER"));
    assert_eq!(policy.rule_for(&stock).unwrap().exclude_columns, ["PRICE"]);
    assert_eq!(policy.rule_for(&other).unwrap().target_of(&other), TableName::new("FLEET", "OTHER"));
    assert_eq!(policy.rule_for(&TableName::new("HR", "OTHER")), None);
}

#[test]
fn files_saved_on_other_systems_mean_the_same() {
    let windows = format!("\u{feff}{}", POLICY.replace('\n', "\r\n").replace("\"insert\"", "\"Insert\""));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let folder = folder_with(POLICY.as_bytes());
    let clean = Config::load(folder.path()).unwrap();
    for saved in [windows.as_bytes(), &utf16] {
        fs::write(folder.path().join("policies/Logistics.TOML"), saved).unwrap();
        assert_eq!(Config::load(folder.path()).unwrap().policies, clean.policies);
    }
}

#[test]
fn mistakes_are_reported_with_file_line_and_next_step() {
    for (from, to, expected) in [
        ("operations", "opertions", "Logistics.TOML:3: unknown key `opertions`\n  fix: did you mean `operations`?"),
        ("target", "Target", "Logistics.TOML:7: unknown key `Target`\n  fix: did you mean `target`?"),
        (
            "exclude_columns",
            "exclude_column",
            ":11: unknown key `exclude_column`\n  fix: did you mean `exclude_columns`?",
        ),
        ("from =", "form =", ":14: unknown key `form`\n  fix: did you mean `from`?"),
        ("\"insert\"", "\"upsert\"", ":3: unknown operation `upsert`"),
        ("app.*", "stock", ":6: `stock` is not of the form OWNER.TABLE"),
        ("fleet.*", "fleet.one", ":6: a wildcard would send many tables"),
        ("from = \"hq\"", "from = \"hp\"", ":14: nodes.toml has no node \"hp\""),
        ("\"ship\"", "\"boat\"", ":13: this route leads to no other node"),
        ("node_type = \"ship\"", "cycle = \"soon\"", ":2: \"soon\" is not a duration"),
    ] {
        let message = refusal(POLICY.replace(from, to));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn characters_that_an_editor_hides_are_named() {
    let blank = "has a non-breaking or other special space";
    for (from, to, expected) in [
        ("target", "\u{a0}\u{a0}target", format!(":7: this line {blank} (U+00A0)")),
        ("target =", "target\u{a0}=", format!(":7: this line {blank}")),
        ("target = ", "target =\u{3000}", format!(":7: this line {blank} (U+3000)")),
        ("\"fleet.*\"", "\"fleet.*\"\u{200b}", format!(":7: this line {blank}")),
        ("\n\n[[route]]", "\n\u{a0}\n[[route]]", format!(":12: this line {blank}")),
        ("node_type = \"ship\"", "cycle = \"1\u{a0}s\"", format!(":2, which {blank}")),
        ("\ntarget", "\rtarget", ":6: a line ends in a carriage return alone".to_owned()),
        ("\n", "\r", ":1: a line ends in a carriage return alone".to_owned()),
    ] {
        let message = refusal(POLICY.replace(from, to));
        assert!(message.contains(&expected), "{to:?}: {message}");
    }
    let unmarked_utf16 = Vec::from_iter(POLICY.encode_utf16().flat_map(u16::to_le_bytes));
    assert!(refusal(unmarked_utf16).contains(":1: the text is not UTF-8"));
    assert!(Config::load(folder_with(format!("# \u{a0}\n{POLICY}").as_bytes()).path()).is_ok());
}

#[test]
fn a_rate_in_bytes_is_not_taken_for_bits() {
    assert_eq!(units::bits_per_second("64 kbps").unwrap(), 64_000);
    assert!(units::bits_per_second("64 kBps").is_err() && units::bits_per_second("64 kB/s").is_err());
    assert_eq!(units::duration("7d").unwrap(), Duration::from_secs(7 * 86_400));
}

#[test]
fn each_site_gets_a_stream_of_its_own_slice_in_either_direction() {
    let config =
        at_hq(&[("'A.T'\nrows = { S = ['{node}'] }", DOWN), ("'A.U'\nrows = { S = ['{node_id}'] }", UP)]).unwrap();
    let describe = |Route { stream, to, .. }: &Route| {
        format!("{stream} {to} {}", config.policy_named(&stream.policy).unwrap().tables[0].rows[0].1[0])
    };
    assert_eq!(
        Vec::from_iter(config.routes.iter().map(describe)),
        ["hq/p0@ship-7 ship-7 Ship-7", "hq/p0@ship-8 ship-8 ship-8", "ship-7/p1@ship-7 hq 7", "ship-8/p1@ship-8 hq 8"]
    );
    assert!(at_hq(&[("'A.T'\nrows = { S = ['{NODE}'] }", DOWN)]).unwrap_err().to_string().contains("lower case"));
}

#[test]
fn a_relay_lies_between_the_ends_unless_it_is_one() {
    let config = at_hq(&[("'A.T'", "[[route]]\nfrom = 'hq'\nvia = 'ship-7'")]).unwrap();
    assert_eq!(Vec::from_iter(config.routes.iter().map(|route| route.hop_after("hq"))), [Some("ship-7"); 2]);
    let last_hops = config.routes.iter().map(|route| route.hop_before(&route.to));
    assert_eq!(Vec::from_iter(last_hops), [Some("hq"), Some("ship-7")]);
}

#[test]
fn rows_with_two_owners_are_refused_with_the_reason() {
    let (own, sites) = ("'A.T'\nrows = { S = [1] }", "'A.T'\nrows = { S = ['{node_id}'] }");
    for (policies, reason) in [
        (&[("'A.T'", UP)][..], Some("ship-7/p0 and ship-8/p0 would both write rows of A.T at hq")),
        (&[("'A.*'", DOWN), ("'B.T'\ntarget = 'A.X'", DOWN)], Some("would both write")),
        (&[("'A.X*'", DOWN), ("'A.*Y'", DOWN)], Some("would both write")),
        (&[("'A.*X'", DOWN), ("'A.*Y'", DOWN)], None),
        (&[(own, DOWN), ("'A.T'\nrows = { S = ['1.0'] }", DOWN)], Some("would both write")),
        (&[(own, DOWN), ("'A.T'\nrows = { OTHER = [2] }", DOWN)], Some("would both write")),
        (&[("'A.T'", DOWN), (sites, UP)], Some("hq/p0 would capture rows of A.T that ship-7/p1@ship-7 writes here")),
        (&[(own, DOWN), (sites, UP)], None),
        (&[("'A.X*'", DOWN), ("'A.Y*'", DOWN), ("'A.Z'", DOWN)], None),
    ] {
        match (at_hq(policies), reason) {
            (Err(error), Some(reason)) => assert!(error.message().contains(reason), "{error}"),
            (outcome, _) => assert_eq!(outcome.err().map(|error| error.to_string()).as_deref(), reason),
        }
    }
}

#[test]
fn a_route_that_names_its_site_gets_that_sites_slice() {
    let config = at_hq(&[("'A.T'\nrows = { S = ['{node}'] }", "[[route]]\nfrom = 'ship-7'\nto = 'hq'")]).unwrap();
    assert_eq!(config.routes[0].stream.to_string(), "ship-7/p0@ship-7");
}
