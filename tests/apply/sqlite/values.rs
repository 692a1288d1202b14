//! Types and LOBs in SQLite.

use redoferry_common::Op;

use crate::rig::*;

#[test]
fn every_type_is_kept_exactly_and_finds_its_row() {
    let (mut node, (columns, cells)) = (Node::<Sqlite>::start(EVERY_TABLE), samples());
    let columns: Vec<_> = columns.iter().map(String::as_str).collect();
    node.apply(&[schema(1, "APP.T", &columns, &[]), transaction(1, [change(Op::Insert, &[], &cells)])]);
    assert_eq!(node.target.stored("SELECT * FROM APP.T"), [SAMPLES.map(|sample| sample.2).join(" ")]);
    node.apply(&[transaction(2, [change(Op::Delete, &cells[..19], &[])])]);
    assert_eq!(node.target.stored("SELECT count(*) FROM APP.T"), ["0"]);
}

#[test]
fn a_lob_in_many_pieces_and_batches_is_written_once() {
    let mut node = Node::<Sqlite>::start(EVERY_TABLE);
    node.apply(&[schema(1, "APP.T", &LOB_COLUMNS, &[0])]);
    node.execute(
        r#"CREATE TABLE WRITES (N); CREATE TRIGGER COUNTED AFTER UPDATE ON "APP.T"
           BEGIN INSERT INTO WRITES VALUES (1); END"#,
    );
    node.send(&[part(1, [insert(1, "")])]);
    let piece = change(Op::LobAppend, &[number(0, 1)], &[text(1, &"é".repeat(100_000))]);
    (0..5).for_each(|_| node.send(&[part(1, [piece.clone(), piece.clone()])]));
    node.apply(&[transaction(1, [])]);
    assert_eq!(node.target.stored("SELECT length(WORDS), (SELECT count(*) FROM WRITES) FROM APP.T"), ["1000000 1"]);
}

#[test]
fn a_record_that_holds_a_long_key_is_read_again() {
    let mut node = Node::<Sqlite>::start(&format!("on_error = 'overwrite'\n{EVERY_TABLE}"));
    let missing_row = change(Op::Update, &[text(0, &"k".repeat(5000))], &[number(1, 1)]);
    node.apply(&[
        schema(1, "APP.T", &["K VARCHAR2(6000)", "A NUMBER", "B NUMBER"], &[0]),
        transaction(1, [missing_row]),
    ]);
    node.restart();
    node.apply(&[transaction(2, [])]);
    assert_eq!(node.settle().wanted_count, 1);
}
