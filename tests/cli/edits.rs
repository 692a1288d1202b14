//! Policies that are edited, or go missing, where the source is an export and nothing can be loaded again.

use std::fs;

use serde_json::json;

use crate::support::*;
use crate::two::{POLICY, Two};

#[test]
fn a_policy_file_that_is_away_loses_nothing_also_across_a_restart() {
    let mut two = Two::new();
    two.start();
    two.await_all_rows();
    fs::remove_file(two.hq.path("policies/p.toml")).unwrap();
    two.hq.await_status(1, &["p.toml is missing", "stays in force for 10 minutes"]);
    two.source.advance(300).unwrap();
    two.await_all_rows();
    two.hq.stop(OPERATOR);
    two.source.advance(300).unwrap();
    two.hq.start(OPERATOR);
    two.await_all_rows();
    two.hq.write("policies/p.toml", POLICY);
    for node in [&two.hq, &two.ship] {
        node.await_status(0, &["current"]);
    }
}

#[test]
fn a_policy_that_was_disabled_has_missed_changes_for_good() {
    let mut two = Two::new();
    two.start();
    two.await_all_rows();
    two.hq.write("policies/p.toml", &format!("enabled = false\n{POLICY}"));
    two.hq.await_log(&["the edited policies are now in force"]);
    two.hq.run(&["wait", "--timeout", "1s"]);
    two.hq.write("policies/p.toml", POLICY);
    for node in [&two.hq, &two.ship] {
        node.await_status(1, &["DIFFERS", "APP.STOCK has missed changes"]);
    }
    two.hq.run(&["wait"]).fails(1, &["has missed changes"]);
    two.ship.run(&["errors", "accept"]).says(&["accepted that APP.STOCK has missed changes"]);
    two.hq.await_status(0, &["current"]);
}

#[test]
fn rows_that_leave_a_narrowed_filter_go_whichever_end_is_edited_first() {
    for order in [[0, 1], [1, 0]] {
        let mut two = Two::new();
        fs::remove_dir_all(two.hq.path("redo")).unwrap();
        fs::create_dir(two.hq.path("redo")).unwrap();
        let columns = json!([{"name": "ID", "type": "NUMBER"}, {"name": "SITE", "type": "VARCHAR2(9)"}]);
        two.hq.write(
            "redo/tables.json",
            &json!([{"owner": "APP", "name": "STOCK", "key": ["ID"], "columns": columns}]).to_string(),
        );
        let insert = |id, site| format!(r#"insert into "APP"."STOCK"("ID","SITE") values ('{id}','{site}')"#);
        let rows =
            [(6, String::new()), (1, insert(1, "a")), (1, insert(2, "b")), (1, insert(3, "C")), (7, String::new())];
        let line = |(code, sql)| json!({"SCN": 1, "XID": "0100010001000000", "OPERATION_CODE": code, "SEG_OWNER": "APP", "TABLE_NAME": "STOCK", "SQL_REDO": sql});
        two.hq.write("redo/1.jsonl", &rows.map(|row| format!("{}\n", line(row))).concat());
        let policy = |sites| POLICY.replace("[[route]]", &format!("rows = {{ SITE = [{sites}] }}\n[[route]]"));
        for node in [&two.hq, &two.ship] {
            node.write("policies/p.toml", &policy("'a', 'b', 'c'"));
        }
        two.start();
        let await_sites = |expected: &[&str]| {
            let found = || two.ship.sqlite_rows("SELECT SITE FROM \"APP.STOCK\" ORDER BY ID");
            eventually(|| found().and_then(|found| if found == expected { Ok(()) } else { Err(found.concat()) }));
        };
        await_sites(&["a", "b"]);
        two.hq.await_status(0, &["letter case", "SITE is \"C\""]);
        for node in order.map(|end| [&two.hq, &two.ship][end]) {
            node.write("policies/p.toml", &policy("'a'"));
            node.await_log(&["the edited policies are now in force"]);
        }
        await_sites(&["a"]);
        for node in [&two.hq, &two.ship] {
            node.await_status(0, &["current"]);
        }
        two.ship.write("policies/p.toml", &policy("'a', 'b'"));
        two.ship.await_status(1, &["APP.STOCK has missed changes"]);
    }
}
