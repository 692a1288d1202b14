//! `redoferry demo` and `redoferry replay`.

use std::fs;
use std::path::Path;
use std::process::Command;

use redoferry_sim::SimulatedSource;

use crate::support::*;

fn replay(folder: &Path) -> Ran {
    Ran::of(Command::new(OPERATOR).current_dir(folder).args(["replay", "redo", "--into", "out.db", "--json"]))
}

fn simulate(folder: &Path) -> SimulatedSource {
    let mut source = SimulatedSource::create(&folder.join("redo"), 3).unwrap();
    source.advance(600).unwrap();
    source.end_open_transactions().unwrap();
    source
}

fn edit_export(folder: &Path, edit: impl FnOnce(String) -> String) {
    let path = folder.join("redo/0001.jsonl");
    fs::write(&path, edit(fs::read_to_string(&path).unwrap())).unwrap();
}

#[test]
fn the_demo_recovers_from_a_cut_and_says_that_it_is_simulated() {
    let said = Ran::of(Command::new(OPERATOR).arg("demo")).succeeds();
    for part in ["The redo is simulated", "The link is cut", "crossed the link", "Source and target are identical."] {
        assert!(said.contains(part), "{said}");
    }
}

#[test]
fn replay_applies_what_committed_even_from_a_file_saved_on_windows() {
    let folder = tempfile::tempdir().unwrap();
    let source = simulate(folder.path());
    edit_export(folder.path(), |text| format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")));
    let facts: serde_json::Value = serde_json::from_str(&replay(folder.path()).succeeds()).unwrap();
    assert_eq!([&facts["transactions"], &facts["changes"]], [source.totals().commits, source.totals().changes]);
    assert!(facts["link_bytes"].as_u64() > Some(0) && facts["seconds"].is_f64());
    for (query, rows) in export::expected_rows(&source) {
        assert_eq!(sqlite_rows(&folder.path().join("out.db"), &query).unwrap(), rows);
    }
}

#[test]
fn a_listed_table_is_replayed_even_if_its_name_is_that_of_a_scratch_table() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("redo")).unwrap();
    let tables = r#"[{"owner": "APP", "name": "MLOG$_T", "columns": [{"name": "ID", "type": "NUMBER"}]}]"#;
    fs::write(folder.path().join("redo/tables.json"), tables).unwrap();
    fs::write(folder.path().join("redo/1.jsonl"), "").unwrap();
    replay(folder.path()).succeeds();
    assert_eq!(sqlite_rows(&folder.path().join("out.db"), r#"SELECT ID FROM "APP.MLOG$_T""#).unwrap(), [""; 0]);
}

#[test]
fn a_malformed_line_is_named_and_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    simulate(folder.path());
    edit_export(folder.path(), |text| {
        let mut lines: Vec<_> = text.lines().collect();
        lines[499] = "{\"SCN\": 12,";
        lines.join("\n")
    });
    replay(folder.path()).fails(1, &["0001.jsonl:500", "fix:"]);
    assert!(!folder.path().join("out.db").exists());
}

#[test]
fn a_malformed_line_behind_many_batches_changes_nothing_in_an_existing_file() {
    let folder = tempfile::tempdir().unwrap();
    let mut source = SimulatedSource::create(&folder.path().join("redo"), 3).unwrap();
    replay(folder.path()).succeeds();
    let before = fs::read(folder.path().join("out.db")).unwrap();
    source.advance(150_000).unwrap();
    edit_export(folder.path(), |text| text + "{\"SCN\": 12,\n");
    replay(folder.path()).fails(1, &["is unchanged"]);
    assert!(fs::read(folder.path().join("out.db")).unwrap() == before);
}

#[test]
fn a_duplicate_ends_replay_with_its_code_and_row() {
    let folder = tempfile::tempdir().unwrap();
    simulate(folder.path());
    replay(folder.path()).succeeds();
    // Other transactions, with the same keys.
    edit_export(folder.path(), |text| text.replace("\"SCN\":3", "\"SCN\":4"));
    replay(folder.path()).fails(1, &["ORA-00001", "row (ID = "]);
}
