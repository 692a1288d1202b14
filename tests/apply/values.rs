//! Types, LOBs and keyless rows in SQLite. The samples serve the Oracle tests too.

use redoferry_common::{Cell, Change, ColumnType, Entry, Op, Value};

use crate::node::*;

/// A declaration, a value, and how SQLite keeps it.
pub(crate) const SAMPLES: [(&str, &str, &str); 22] = [
    ("NUMBER", "-9223372036854775808", "-9223372036854775808"),
    ("NUMBER", "12345678901234567890123456789012345678", "'12345678901234567890123456789012345678'"),
    ("NUMBER(5,2)", "0.5", "0.5"),
    ("FLOAT(126)", "3", "3"),
    ("BINARY_FLOAT", "2.5", "2.5"),
    ("BINARY_DOUBLE", "4", "4.0"),
    ("BINARY_DOUBLE", "NaN", "'NaN'"),
    ("BINARY_DOUBLE", "-inf", "-inf"),
    ("VARCHAR2(20)", "007", "'007'"),
    ("VARCHAR2(20)", "'); DROP--", "''); DROP--'"),
    ("CHAR(4)", "a   ", "'a   '"),
    ("NVARCHAR2(9)", "船😀\\", "'船😀\\'"),
    ("RAW(4)", "00FF", "x00FF"),
    ("DATE", "-4712-01-01T00:00:00", "'-4712-01-01T00:00:00'"),
    ("TIMESTAMP(9)", "2026-01-02T03:04:05.000000001", "'2026-01-02T03:04:05.000000001'"),
    ("TIMESTAMP(6) WITH TIME ZONE", "2026-03-29T01:30:00.5+05:30", "'2026-03-29T01:30:00.5+05:30'"),
    ("TIMESTAMP(6) WITH LOCAL TIME ZONE", "2026-03-29T01:30:00", "'2026-03-29T01:30:00'"),
    ("INTERVAL YEAR(2) TO MONTH", "P12Y3M", "'P12Y3M'"),
    ("INTERVAL DAY(2) TO SECOND(6)", "-P5DT4H3M2.123456S", "'-P5DT4H3M2.123456S'"),
    ("CLOB", "", "''"),
    ("NCLOB", "é", "'é'"),
    ("BLOB", "", "x"),
];

/// Each sample's column, and its cell.
pub(crate) fn samples() -> (Vec<String>, Vec<Cell>) {
    let sample = |(id, (declared, given, _)): (u16, (&str, &str, &str))| {
        (format!("C{id} {declared}"), Cell::new(id, Value::parse(ColumnType::parse(declared).kind, given).unwrap()))
    };
    (0..).zip(SAMPLES).map(sample).unzip()
}

pub(crate) const LOB_COLUMNS: [&str; 3] = ["ID NUMBER", "WORDS CLOB", "DATA BLOB"];

/// Leaves row 1 with the text `a  é船  z` and the bytes `01 00 03 00 09`.
pub(crate) fn lob_patches() -> [Entry; 2] {
    let patch = |op, cell| change(op, &[number(0, 1)], &[cell]);
    let bytes = |content: &[u8]| Cell::new(2, Value::Bytes(content.into()));
    let first = [
        change(Op::Insert, &[], &[number(0, 1), text(1, "a😀"), bytes(&[])]),
        patch(Op::LobAppend, text(1, "😀d")),
        patch(Op::LobAppend, bytes(&[1, 2])),
    ];
    let second = [
        patch(Op::LobAppend, bytes(&[3])),
        patch(Op::LobWrite { offset: 3 }, text(1, "é船 cut")),
        patch(Op::LobErase { offset: 1, length: 2 }, Cell::new(1, Value::Null)),
        patch(Op::LobTrim { length: 5 }, Cell::new(1, Value::Null)),
        patch(Op::LobWrite { offset: 7 }, text(1, "z")),
        patch(Op::LobWrite { offset: 4 }, bytes(&[9])),
        patch(Op::LobErase { offset: 1, length: 1 }, Cell::new(2, Value::Null)),
        patch(Op::LobErase { offset: 5, length: 9 }, Cell::new(2, Value::Null)),
    ];
    [part(1, first), transaction(1, second)]
}

/// Leaves the rows `1 NULL` and `1 x`.
pub(crate) fn changes_to_duplicates() -> Vec<Change> {
    let row = [number(0, 1), Cell::new(1, Value::Null)];
    let mut changes = vec![change(Op::Insert, &[], &row); 3];
    changes.extend([change(Op::Update, &row, &[text(1, "x")]), change(Op::Delete, &row, &[])]);
    changes
}

#[test]
fn every_type_is_kept_exactly_and_finds_its_row() {
    let (mut node, (columns, cells)) = (Node::start(EVERY_TABLE), samples());
    let columns: Vec<_> = columns.iter().map(String::as_str).collect();
    node.apply(&[schema(1, "APP.T", &columns, &[]), transaction(1, [change(Op::Insert, &[], &cells)])]);
    assert_eq!(node.rows(r#"SELECT * FROM "APP.T""#), [SAMPLES.map(|sample| sample.2).join(" ")]);
    node.apply(&[transaction(2, [change(Op::Delete, &cells[..19], &[])])]);
    assert_eq!(node.rows(r#"SELECT count(*) FROM "APP.T""#), ["0"]);
}

#[test]
fn a_column_that_an_insert_leaves_out_is_null_whatever_the_default() {
    let mut node = Node::start(EVERY_TABLE);
    node.execute(r#"CREATE TABLE "APP.STOCK" (ID INTEGER PRIMARY KEY, NAME TEXT DEFAULT 'default')"#);
    node.apply(&[stock(), transaction(1, [insert(1, "a"), change(Op::Insert, &[], &[number(0, 2)])])]);
    assert_eq!(node.rows(r#"SELECT * FROM "APP.STOCK""#), ["1 'a'", "2 NULL"]);
}

#[test]
fn lobs_are_patched_by_code_point_and_by_byte() {
    let mut node = Node::start(EVERY_TABLE);
    node.apply(&[schema(1, "APP.T", &LOB_COLUMNS, &[0])]);
    node.apply(&lob_patches());
    assert_eq!(node.rows(r#"SELECT * FROM "APP.T""#), ["1 'a  é船  z' x0100030009"]);
    let patch_of_null = change(Op::LobAppend, &[number(0, 2)], &[text(1, "more")]);
    let failure = node.refuse(&[transaction(2, [change(Op::Insert, &[], &[number(0, 2)]), patch_of_null])]);
    assert!(failure.message.contains("NULL at the target"), "{failure}");
}

#[test]
fn a_lob_in_many_pieces_and_batches_is_written_once() {
    let mut node = Node::start(EVERY_TABLE);
    node.apply(&[schema(1, "APP.T", &LOB_COLUMNS, &[0])]);
    node.execute(
        r#"CREATE TABLE WRITES (N); CREATE TRIGGER COUNTED AFTER UPDATE ON "APP.T"
           BEGIN INSERT INTO WRITES VALUES (1); END"#,
    );
    node.send(&[part(1, [insert(1, "")])]);
    let piece = change(Op::LobAppend, &[number(0, 1)], &[text(1, &"é".repeat(100_000))]);
    (0..5).for_each(|_| node.send(&[part(1, [piece.clone(), piece.clone()])]));
    node.apply(&[transaction(1, [])]);
    assert_eq!(node.rows(r#"SELECT length(WORDS), (SELECT count(*) FROM WRITES) FROM "APP.T""#), ["1000000 1"]);
}

#[test]
fn one_of_equal_keyless_rows_is_changed() {
    let mut node = Node::start(EVERY_TABLE);
    node.apply(&[schema(1, "APP.T", &["A NUMBER", "B VARCHAR2(9)"], &[]), transaction(1, changes_to_duplicates())]);
    assert_eq!(node.rows(r#"SELECT * FROM "APP.T" ORDER BY B"#), ["1 NULL", "1 'x'"]);
}

#[test]
fn keyless_rows_that_may_differ_in_a_lob_are_ambiguous() {
    let mut node = Node::start(EVERY_TABLE);
    let rows = [insert(1, "one"), insert(1, "other"), insert(2, "alone"), delete(2)];
    node.apply(&[schema(1, "APP.T", &LOB_COLUMNS, &[]), transaction(1, rows)]);
    let failure = node.refuse(&[transaction(2, [delete(1)])]);
    assert!(failure.message.contains("more than one row"), "{failure}");
    assert_eq!(node.rows(r#"SELECT count(*) FROM "APP.T""#), ["2"]);
}
