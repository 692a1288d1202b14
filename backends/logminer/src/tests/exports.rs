//! Transactions, undo, policies and DDL, from exports.

use std::fs;

use super::{Node, TABLE_T, assert_fails, committed};

const COLUMNS: &str = "ID NUMBER, V VARCHAR2(20)";

fn insert(rowid: char, id: u32, value: &str) -> String {
    format!("1 {rowid} insert into T(ID,V) values ('{id}','{value}')")
}

fn ddl(node: &Node, text: &str) -> redoferry_common::Result<Vec<String>> {
    node.capture(COLUMNS, &["6", &format!("5 - {text}"), "7"])
}

#[test]
fn only_what_commits_comes_out_in_commit_order_across_restarts() {
    let node = Node::new("", TABLE_T);
    let (long, never) = (format!("@1 {}", insert('A', 1, "long")), format!("@2 {}", insert('B', 2, "never")));
    let rows = ["@1 6", &long, "@2 6", &never, "6", &insert('C', 3, "short"), "7"];
    assert_eq!(node.capture(COLUMNS, &rows).unwrap(), ["Insert [] ID = 3, V = short"]);
    assert_eq!(node.capture(COLUMNS, &["@2 36", "@1 7"]).unwrap()[1..], ["Insert [] ID = 1, V = long"]);
}

#[test]
fn undo_reaches_records_that_went_to_disk() {
    let node = Node::new("", TABLE_T);
    let inserts: Vec<_> = (0..300).map(|id| insert(if id < 299 { 'A' } else { 'B' }, id, "x")).collect();
    node.capture(COLUMNS, &[&["6"], &inserts.iter().map(String::as_str).collect::<Vec<_>>()[..]].concat()).unwrap();
    let undo = [&["2 B! delete from T"], &["2 A! delete from T"; 298][..], &["7"]].concat();
    assert_eq!(node.capture(COLUMNS, &undo).unwrap(), ["Insert [] ID = 0, V = x"]);
}

#[test]
fn unreadable_redo_stops_only_if_it_commits_and_what_came_before_is_delivered() {
    let node = Node::new("", TABLE_T);
    let bad = "1 B insert into T(ID,V) values ('1x','a')";
    let rows = ["6", bad, "36", "6", bad, "2 B! delete from T", &insert('A', 1, "a"), "7", "6", bad, "7"];
    let error = node.capture(COLUMNS, &rows).unwrap_err().to_string();
    assert!(error.contains("APP.T"), "{error}");
    assert!(error.contains("SCN 10: the value of column ID is not an exact NUMBER"), "{error}");
    assert_eq!(node.lines(), ["Insert [] ID = 1, V = a"]);
}

#[test]
fn each_safety_net_stops_capture() {
    let stop = |rows: &[&str]| Node::new("", TABLE_T).capture(COLUMNS, rows).unwrap_err().to_string();
    assert!(stop(&["7"]).contains("its START was never read"));
    assert!(stop(&["6", "2 A! delete from T", "7"]).contains("an undo row matches no change"));
    assert!(stop(&["34"]).contains("the redo has a hole at SCN 1"));
    assert!(stop(&["6", "3 A update T set V = 'b' where V = 'a'", "7"]).contains("doesn't say which row"));
    assert_eq!(Node::new("[capture]\nallow_missing_start = true", TABLE_T).capture(COLUMNS, &["7"]).unwrap(), [""; 0]);

    let node = Node::new("", TABLE_T);
    node.capture(COLUMNS, &["6", &insert('A', 1, "a")]).unwrap();
    let reuse = r#"{"SCN": 9, "XID": "0100000002000000", "OPERATION_CODE": 6}"#;
    node.write("2.jsonl", reuse);
    assert_fails(node.capture(COLUMNS, &[]), "its undo slot was reused at SCN 9");
}

#[test]
fn excluded_values_reach_neither_the_buffer_nor_the_stream() {
    let node = Node::new("", "[[table]]\nname = 'APP.T'\nexclude_columns = ['v']");
    let rows = ["6", &insert('A', 1, "SECRET"), "3 A update T set V = 'SECRET' where ID = '1' and V = 'SECRET'"];
    node.capture(COLUMNS, &rows).unwrap();
    for file in fs::read_dir(node.path().join("state")).unwrap() {
        assert!(memchr::memmem::find(&fs::read(file.unwrap().path()).unwrap(), b"SECRET").is_none());
    }
    assert_eq!(node.capture(COLUMNS, &["7"]).unwrap(), ["Insert [] ID = 1"]);
}

#[test]
fn a_row_enters_a_filter_whole_and_leaves_it_as_a_delete() {
    let update = |from: &str, to: &str| format!("3 A update T set V = '{to}' where ID = '1' and V = '{from}'");
    let rows = ["6", &insert('A', 1, "out"), &update("out", "in"), &update("in", "also"), &update("also", "out"), "7"];
    let node = Node::new("", "[[table]]\nname = 'APP.T'\nrows = { V = ['in', 'also'] }");
    assert_eq!(
        node.capture(COLUMNS, &rows).unwrap(),
        ["Insert [] ID = 1, V = in", "Update [ID = 1] V = also", "Delete [ID = 1]"]
    );
}

#[test]
fn a_table_that_is_added_waits_for_the_transactions_then_open() {
    let node = Node::new("", "[[table]]\nname = 'OTHER.*'");
    node.capture(COLUMNS, &["6", &insert('A', 1, "unseen")]).unwrap();
    node.set_policy(TABLE_T);
    assert_eq!(node.capture(COLUMNS, &[&insert('B', 2, "half"), "7"]).unwrap(), [""; 0]);
    assert_eq!(node.capture(COLUMNS, &["6", &insert('C', 3, "whole"), "7"]).unwrap(), ["Insert [] ID = 3, V = whole"]);
}

#[test]
fn stored_bytes_are_decoded_by_the_schema_of_their_time() {
    let node = Node::new("", "[[table]]\nname = 'APP.*'");
    let stored =
        |values: &str| format!("1 A insert into T(\"COL 1\",\"COL 2\") values (HEXTORAW('c102'),HEXTORAW('{values}'))");
    node.capture(COLUMNS, &["6", &stored("61"), "7"]).unwrap();
    for clause in ["add n number default 7 not null", "drop column v", "rename column n to m"] {
        ddl(&node, &format!("alter table t {clause}")).unwrap();
    }
    node.capture(COLUMNS, &["6", &stored("c229"), "7"]).unwrap();
    ddl(&node, "truncate table t").unwrap();
    ddl(&node, "rename t to u").unwrap();
    assert_eq!(
        ddl(&node, "drop table u purge").unwrap(),
        [
            "Insert [] ID = 1, V = a",
            "Shape APP.T 0:ID 1:V 2:N",
            "Filled N = 7",
            "Shape APP.T 0:ID 2:N",
            "Shape APP.T 0:ID 2:M",
            "Insert [] ID = 1, M = 4000",
            "Truncate",
            "Shape APP.U 0:ID 2:M",
            "Dropped 0",
        ]
    );
}

#[test]
fn ddl_that_changes_rows_unseen_is_never_passed_over() {
    for text in [
        "alter table t drop partition p1",
        "alter table other exchange partition p with table t",
        "alter table t add made date default sysdate",
        "alter table t drop column unknown",
        "rename t to u",
    ] {
        let error = redoferry_capture::source::advise_for_export(ddl(&Node::new("", TABLE_T), text).unwrap_err());
        assert!(error.message().contains("APP.T") && error.message().contains("SCN 3"), "{error}");
        assert!(error.next_step().is_some(), "{error}");
    }
}

#[test]
fn times_are_read_by_their_mask_unless_it_loses_the_century() {
    let dated =
        |literal: &str| committed("ID NUMBER, D DATE", &[&format!("1 A insert into T(ID,D) values (1,{literal})")]);
    assert_eq!(
        dated("TO_DATE('21-11-2016 11:34:09', 'DD-MM-YYYY HH24:MI:SS')").unwrap(),
        ["Insert [] ID = 1, D = 2016-11-21T11:34:09"]
    );
    assert_fails(dated("TO_DATE('23-01-01', 'RR-MM-DD')"), "four-digit year");
}

#[test]
fn an_export_saved_on_windows_or_cut_inside_a_character_reads_the_same() {
    let row = |code: u8, csf: u8, sql: &[u8]| {
        let head = format!(
            r#"{{"scn":1,"xid":"0100000001000000","operation_code":{code},"csf":{csf},"seg_owner":"APP","table_name":"T","sql_redo":""#
        );
        [head.as_bytes(), sql, b"\"}\r\n\r\n"].concat()
    };
    let sql = "insert into T(ID,V) values ('1','补')".as_bytes();
    let whole = [row(6, 0, b""), row(1, 0, sql), row(7, 0, b"")].concat();
    let utf16 =
        format!("\u{feff}{}", str::from_utf8(&whole).unwrap()).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (first, second) = sql.split_at(sql.len() - 3);
    for saved in [
        utf16,
        [b"\xef\xbb\xbf".to_vec(), row(6, 0, b""), row(1, 1, first), row(1, 0, second), row(7, 0, b"")].concat(),
    ] {
        let node = Node::new("", TABLE_T);
        node.write("2.JSONL", saved);
        assert_eq!(node.capture(COLUMNS, &[]).unwrap(), ["Insert [] ID = 1, V = 补"]);
    }
    for encode in [u16::to_le_bytes, u16::to_be_bytes] {
        let node = Node::new("", TABLE_T);
        let unmarked = Vec::from_iter(str::from_utf8(&whole).unwrap().encode_utf16().flat_map(encode));
        node.write("2.jsonl", unmarked);
        assert_fails(node.capture(COLUMNS, &[]), "the text is not UTF-8");
    }
    let node = Node::new("", TABLE_T);
    node.write("2.jsonl", [row(6, 0, b""), row(1, 1, first)].concat());
    assert_fails(node.capture(COLUMNS, &[]), "lacks its last piece");
}

/// Captures files of one transaction each, given by the JSON fields of its one change.
fn capture_files(files: &[(&str, u64, &str)]) -> redoferry_common::Result<Vec<String>> {
    let node = Node::new("", "[[table]]\nname = 'APP.*'");
    for (name, scn, fields) in files {
        let row = |fields: &str| format!("{{\"SCN\": \"{scn}\", \"XID\": \"0100000001000000\", {fields}}}\n");
        let text = [r#""OPERATION_CODE": 6.0"#, fields, r#""OPERATION_CODE": 7"#].map(row).concat();
        node.write(name, text);
    }
    node.capture(COLUMNS, &[])
}

#[test]
fn an_export_that_could_be_misread_is_refused() {
    let row = |code: u8, table: &str, sql: &str| {
        format!(r#""OPERATION_CODE": {code}, "SEG_OWNER": "APP", "TABLE_NAME": "{table}", "SQL_REDO": "{sql}""#)
    };
    let [into_t, into_u] = ["T", "U"].map(|table| row(1, table, "insert into T(ID) values (1)"));
    for (files, expected) in [
        (vec![("2.jsonl.txt", 2, &into_t)], "would be skipped"),
        (
            vec![("2.jsonl", 2, &into_u), ("3.jsonl", 3, &row(5, "U", "rename t to u"))],
            "earlier rows already have that name",
        ),
        (vec![("2.jsonl", 2, &row(10, "OBJ# 5", "x"))], "names no table"),
        (vec![("2.jsonl", 2, &row(5, "T", ""))], "its DDL has no text"),
    ] {
        let files: Vec<_> = files.into_iter().map(|(name, scn, fields)| (name, scn, fields.as_str())).collect();
        let refusal = capture_files(&files).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn ddl_without_an_owner_finds_its_table_and_storage_clauses_change_nothing() {
    let run = |sql: &str| capture_files(&[("2.jsonl", 2, &format!(r#""OPERATION_CODE": 5, "SQL_REDO": "{sql}""#))]);
    assert_eq!(run("truncate table t").unwrap(), ["Truncate"]);
    for harmless in
        ["alter table t ilm add policy row store compress advanced", "alter table t modify (id drop identity)"]
    {
        assert_eq!(run(harmless).unwrap(), [""; 0]);
    }
}
