//! Values and changes that the tests of several targets share.

use redoferry_common::{Cell, Change, ColumnType, Entry, Op, Value};

use super::entries::*;
use super::node::{Database, Node};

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

pub(crate) fn patched_row() -> Vec<Cell> {
    vec![number(0, 1), text(1, "a  é船  z"), Cell::new(2, Value::Bytes([1, 0, 3, 0, 9].into()))]
}

/// Leaves the [`patched_row`].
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

/// Statements that are sound at the source, as their rows come one by one. They start from rows 1 a, 2 b, 3 c, 4 d.
fn statements() -> [Vec<Change>; 4] {
    let again = |id, to| [touch(id), moved(id, to)];
    [
        vec![moved(1, 2), moved(3, 4), moved(2, 3), moved(4, 5)],
        vec![moved(2, 5), moved(3, 4), moved(4, 3), moved(5, 2), update(2, "x")],
        [[moved(2, 3), moved(3, 2)], again(2, 1), again(3, 9)].concat(),
        vec![update(1, "b"), update(4, "c"), update(5, "a"), update(9, "x"), update(9, "y")],
    ]
}

pub(crate) const AFTER_STATEMENTS: [&str; 4] = ["1 b", "4 c", "5 a", "9 y"];

pub(crate) fn run_statements<D: Database>(node: &mut Node<D>) {
    node.apply(&[transaction(1, (1..).zip(["a", "b", "c", "d"]).map(|(id, name)| insert(id, name)))]);
    node.apply(&Vec::from_iter((2..).zip(statements()).map(|(scn, changes)| transaction(scn, changes))));
}
