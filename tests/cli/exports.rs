//! Exports as a DBA makes and delivers them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const TABLE: &str = r#"{"owner":"APP","name":"T","columns":[{"name":"ID","type":"NUMBER"},{"name":"V","type":"VARCHAR2(20)"}],"key":null}"#;
const VALUE: &str = "é \"}]\n {";

/// A folder with the export `redo/`, whose one table has no key.
struct Spool(TempDir);

/// The START, insert and COMMIT of each transaction.
fn rows(ids: impl IntoIterator<Item = u32>) -> Vec<Value> {
    let transaction = |id: u32| {
        let insert = format!("insert into \"APP\".\"T\"(\"ID\",\"V\") values ('{id}','{VALUE}')");
        [(0, 6, "set transaction read write"), (1, 1, &insert), (2, 7, "commit")].map(|(at, code, sql)| {
            let (owner, table) = ((code == 1).then_some("APP"), (code == 1).then_some("T"));
            json!({
                "SCN": id * 10 + at, "XID": format!("0100{id:02X}0001000000"), "OPERATION_CODE": code,
                "SEG_OWNER": owner, "TABLE_NAME": table, "SQL_REDO": sql, "TIMESTAMP": 1_700_000_000_000_u64,
            })
        })
    };
    ids.into_iter().flat_map(transaction).collect()
}

fn joined(rows: &[Value], between: &str) -> String {
    Vec::from_iter(rows.iter().map(Value::to_string)).join(between)
}

impl Spool {
    fn with(redo: &str) -> Self {
        let spool = Self(tempfile::tempdir().unwrap());
        fs::create_dir(spool.path("redo")).unwrap();
        spool.write("tables.json", &format!("[{TABLE}]")).write("1.jsonl", redo);
        spool
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) -> &Self {
        fs::write(self.path("redo").join(name), text).unwrap();
        self
    }

    fn command(&self) -> Command {
        let mut command = Command::new(OPERATOR);
        command.current_dir(self.path("")).args(["replay", "redo", "--into", "out.db"]);
        command
    }

    fn replay(&self) -> Ran {
        Ran::of(&mut self.command())
    }

    #[track_caller]
    fn holds(&self, ids: impl IntoIterator<Item = u32>) {
        let expected = Vec::from_iter(ids.into_iter().map(|id| format!("{id} {VALUE}")));
        assert_eq!(sqlite_rows(&self.path("out.db"), "SELECT ID, V FROM \"APP.T\" ORDER BY ID").unwrap(), expected);
    }
}

#[test]
fn a_spool_is_taken_as_sqlplus_and_sqlcl_leave_it() {
    let rows = rows(1..=2);
    let heading = "\nJSON_OBJECT('SCN'VALUESCN,'XID'VALUE\n------------------------------------\n";
    let (first, second) = (joined(&rows[..4], "   \n\n"), joined(&rows[4..], "\t \n"));
    let sqlplus = format!(
        "\u{feff}SQL> select json_object(\n  2    'SCN' value scn) from v$logmnr_contents;\n{heading}{first}\n\u{c}{heading}\
         {second}\n\n6 rows selected.\n\nElapsed: 00:00:01.20\nSYS@ORCL> spool off"
    );
    let document = |items: &str| {
        format!(
            "{{\"results\":[{{\"columns\":[{{\"name\":\"SCN\",\"type\":\"NUMBER\"}}],\"items\":\n[\n{items}]}}]}}\n"
        )
    };
    let quoted = Vec::from_iter(rows.iter().map(|row| json!({"json_object": row.to_string()})));
    for text in [
        sqlplus.replace('\n', "\r\n"),
        format!(
            "SQL*Plus: Release 19.0.0.0.0\n\n会话已更改。\n\nSQL>   2    3  {}\n\n已选择 6 行。\n",
            joined(&rows, "\n")
        ),
        document(&joined(&rows, "\n,")) + "\n6 rows selected. \n",
        document(&joined(&rows[..2], ",")) + &document(&joined(&rows[2..], ",")),
        document(&joined(&quoted, "\n,")),
        format!("{:#}", json!({"results": [{"columns": [{"name": "SCN"}], "items": rows}]})),
        json!(rows).to_string(),
    ] {
        let spool = Spool::with(&text);
        spool.write("tables.json", &format!("SQL> /\n{}  \n\n1 row selected.\n", TABLE.replace("},{", "},\n{")));
        spool.write("2.jsonl", "\nno rows selected\n\n").replay().says(&["Applied 2 transactions"]);
        spool.holds(1..=2);
    }
}

#[test]
fn a_spool_that_lacks_rows_is_refused() {
    let whole = joined(&rows(1..=2), "\n");
    let wrapped = whole.replace("insert into", "insert\ninto");
    let cut = Vec::from_iter(whole.lines().map(|line| line.chars().take(80).collect::<String>())).join("\n");
    for (text, cause) in [
        (
            format!("{whole}\nERROR:\nORA-01291: missing log file\n\n6 rows selected.\n"),
            "1.jsonl:8: the export's query failed",
        ),
        ("SQL> SQL> SP2-0734: unknown command\n".to_owned(), "SP2-0734"),
        (format!("{whole}\n\n1,009 rows selected.\n"), "1009 rows were selected, but the file has only 6"),
        (wrapped, "LINESIZE"),
        (cut, "LINESIZE"),
        (whole[9..].to_owned(), "1.jsonl:1: this line is neither a JSON object"),
        (format!("{whole}\nsomething else\n"), "1.jsonl:7: this line is neither a JSON object"),
        ("something else\n".to_owned(), "1.jsonl:1: this line is neither a JSON object"),
        (format!("[{}", joined(&rows(1..=2), ",\n")), "ends in the middle"),
    ] {
        let spool = Spool::with(&text);
        spool.replay().fails(1, &[cause, "fix: "]);
        assert!(!spool.path("out.db").exists());
    }
}

#[test]
fn an_export_whose_changes_would_all_be_passed_over_is_refused() {
    let without = |codes: &[u8]| {
        let mut rows = rows(1..=2);
        rows.retain(|row| !codes.iter().any(|code| row["OPERATION_CODE"] == *code));
        joined(&rows, "\n")
    };
    for (text, cause) in [
        (without(&[6, 7]), "1.jsonl:1: transaction 1.1.1 has changes, but its START was never read"),
        (without(&[6]), "its START was never read"),
        (without(&[7]), "not one COMMIT"),
        (without(&[]).replace(":\"T\"", ":\"t\""), "tables.json lists APP.T"),
        (without(&[]).replace(":\"T\"", ":\"U\""), "doesn't list: APP.U"),
    ] {
        Spool::with(&text).replay().fails(1, &[cause, "fix: "]);
    }
    Spool::with("").write("1.jsonl.part", &without(&[])).replay().fails(1, &["1.jsonl.part would be skipped"]);
}

#[test]
fn what_a_valid_export_holds_and_replay_leaves_out_is_reported() {
    let mut rows = rows(1..=3);
    rows[4]["TABLE_NAME"] = json!("U");
    let spool = Spool::with(&joined(&rows[..8], "\n"));
    spool.replay().says(&["1 transaction still open at the end of the export: 1.3.1", "1 change of tables", "APP.U"]);
    spool.holds([1]);
    Spool::with("").replay().says(&["the export has no rows"]);
}

#[test]
fn a_stop_never_advises_a_command_that_an_export_refuses() {
    let ran = Spool::with(&joined(&rows([1]), "\n").replace("('1'", "('1x'")).replay();
    assert!(!ran.stderr.contains("`redoferry"), "{}", ran.stderr);
    ran.fails(1, &["APP.T", "docs/guides/exports.md#when-capture-stops"]);
}

#[test]
fn no_transaction_is_replayed_twice_into_one_file() {
    let spool = Spool::with(&joined(&rows(1..=3), "\n"));
    spool.replay().succeeds();
    for ids in [1..=3, 2..=2, 3..=4] {
        spool.write("1.jsonl", &json!(rows(ids)).to_string()).replay().fails(1, &["an earlier replay", "is unchanged"]);
    }
    spool.write("1.jsonl", &joined(&rows([4]), "\n")).replay().succeeds();
    // Another database may have the same SCNs and XIDs.
    spool.write("1.jsonl", &joined(&rows([4]), "\n").replace("('4'", "('5'")).replay().succeeds();

    let target = rusqlite::Connection::open(spool.path("out.db")).unwrap();
    target.execute("DELETE FROM REDOFERRY_RECORDS WHERE KIND = 'REPLAYED'", []).unwrap();
    spool.write("1.jsonl", &joined(&rows(1..=3), "\n")).replay().fails(1, &["applied 3 transactions"]);
    spool.holds(1..=5);
}

#[test]
fn only_its_owner_may_look_into_replays_temporary_folder() {
    let spool = Spool::with(&joined(&rows([1]), "\n"));
    fs::create_dir(spool.path("tmp")).unwrap();
    // The lock keeps replay from ending.
    let target = rusqlite::Connection::open(spool.path("out.db")).unwrap();
    target.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let _replay = Running(spool.command().env("TMPDIR", spool.path("tmp")).spawn().unwrap());
    let folder = eventually(|| spool.path("tmp").read_dir().unwrap().next().ok_or("no folder yet".to_owned()));
    let mode = folder.unwrap().metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);
}

#[test]
fn a_node_is_not_healthy_while_a_file_of_its_export_is_passed_over() {
    let mut pair = Pair::simulated().replicating();
    pair.hq.write("redo/0000.jsonl", &joined(&rows([1]), "\n"));
    pair.hq.await_status(1, &["0000.jsonl:1", "come twice, or late"]);
    fs::remove_file(pair.hq.path("redo/0000.jsonl")).unwrap();
    pair.source.advance(100).unwrap();
    pair.await_all_rows();
    pair.hq.await_status(0, &[]);
}
