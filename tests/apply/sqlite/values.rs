//! Types and LOBs in SQLite. Decimals give right answers to users' queries, with nothing rounded.

use crate::rig::*;

/// In rising order, each with the class in which SQLite holds it. Neighbours share their nearest REAL.
pub(crate) const RISING: [(&str, &str); 16] = [
    ("-1e30", "real"),
    ("-9223372036854776000", "text"),
    ("-9223372036854775809", "text"),
    ("-9223372036854775808", "integer"),
    ("-0.5", "real"),
    ("1e-130", "real"),
    ("0.1", "real"),
    ("0.10000000000000000001", "text"),
    ("0.30000000000000004", "real"),
    ("9.5", "real"),
    ("9007199254740992", "integer"),
    ("9007199254740992.5", "text"),
    ("9007199254740993", "integer"),
    ("9223372036854775807", "integer"),
    ("9223372036854775808", "text"),
    ("9223372036854776000", "real"),
];

pub(crate) fn rising_rows() -> Vec<Vec<Cell>> {
    (0..).zip(RISING).map(|(place, (text, _))| vec![decimal(0, text), number(1, place)]).collect()
}

#[test]
fn decimals_compare_sort_and_add_up_as_numbers() {
    let mut node = Node::<Sqlite>::start(EVERY_TABLE);
    let rows =
        Vec::from_iter((1..).zip(["9.5", "100.25", "20", "1000"]).map(|(id, it)| vec![number(0, id), decimal(1, it)]));
    node.apply(&[table_t(&["ID NUMBER", "PRICE NUMBER(9,2)"], &[0]), transaction(1, inserts(&rows))]);
    assert_eq!(node.target.stored("SELECT PRICE FROM APP.T WHERE PRICE > 100 ORDER BY PRICE"), ["100.25", "1000"]);
    assert_eq!(node.target.stored("SELECT min(PRICE), max(PRICE), sum(PRICE) FROM APP.T"), ["9.5 1000 1129.75"]);

    node.apply(&[
        table_t(&["ID NUMBER", "PRICE NUMBER(9,2)", "RATE NUMBER"], &[0]),
        ControlEvent::DefaultFilled { table: TableId(1), set: vec![decimal(2, "0.19")] }.into(),
    ]);
    assert_eq!(node.target.stored("SELECT DISTINCT RATE FROM APP.T"), ["0.19"]);
}

#[test]
fn neighbouring_decimals_stay_apart_as_keys_in_ranges_and_in_keyless_rows() {
    for (declared, key) in [("K NUMBER", &[0][..]), ("K FLOAT", &[0]), ("K NUMBER", &[])] {
        let (mut node, rows) = (Node::<Sqlite>::start(EVERY_TABLE), rising_rows());
        node.apply(&[table_t(&[declared, "PLACE NUMBER"], key), transaction(1, inserts(&rows))]);
        let classes = RISING.map(|(_, class)| format!("'{class}'"));
        assert_eq!(node.target.stored("SELECT typeof(K) FROM APP.T ORDER BY PLACE"), classes);
        assert_eq!(node.target.stored("SELECT count(DISTINCT K) FROM APP.T"), [RISING.len().to_string()]);
        if !key.is_empty() {
            node.apply(&[digests_of(&rows, &[0])]);
            assert_eq!(node.differing_parts(), [0; 0], "{declared}");
        }
        let delete = |row: &Vec<Cell>| change(Op::Delete, &row[..2 - key.len()], &[]);
        node.apply(&[transaction(2, rows.iter().step_by(2).map(delete))]);
        assert_eq!(node.target.stored("SELECT count(*), min(PLACE % 2) FROM APP.T"), ["8 1"]);
    }
}

#[test]
fn a_filter_on_a_decimal_takes_that_number_alone() {
    let mut node = Node::<Sqlite>::start(&format!("{EVERY_TABLE}\nrows = {{ RATE = ['0.10'] }}"));
    let rows = [vec![number(0, 1), decimal(1, "0.1")]];
    node.apply(&[table_t(&["ID NUMBER", "RATE NUMBER"], &[0]), transaction(1, inserts(&rows))]);
    node.execute("INSERT INTO APP.T VALUES (2, '0.10000000000000000001'), (3, 0.1)");
    node.apply(&[chunk(ChunkPurpose::Truncate)]);
    assert_eq!(node.target.stored("SELECT ID FROM APP.T"), ["2"]);
}

#[test]
fn a_declared_type_serves_for_as_long_as_it_alters_no_value() {
    for declared in ["REAL", "DECIMAL(15,2)"] {
        let mut node = Node::<Sqlite>::start(EVERY_TABLE);
        node.execute(&format!("CREATE TABLE APP.T (K {declared} PRIMARY KEY)"));
        let rows = ["-0.01", "5", "9999999999999.99"].map(|text| vec![decimal(0, text)]);
        node.apply(&[table_t(&["K NUMBER(15,2)"], &[0]), transaction(1, inserts(&rows)), digests_of(&rows, &[0])]);
        assert_eq!(node.differing_parts(), [0; 0], "{declared}");
        node.refuse_with(&[table_t(&["K NUMBER(16,2)"], &[0])], "would alter its values");
    }
}

#[test]
fn a_column_that_becomes_text_keeps_its_digits_as_text() {
    let mut node = Node::<Sqlite>::start(EVERY_TABLE);
    let before = [vec![number(0, 1), decimal(1, "0.30000000000000004")]];
    node.apply(&[table_t(&["ID NUMBER", "V NUMBER"], &[0]), transaction(1, inserts(&before))]);
    node.apply(&[table_t(&["ID NUMBER", "V CHAR(22)"], &[0]), transaction(2, [insert(2, "0.5")])]);
    assert_eq!(node.target.stored("SELECT V FROM APP.T"), ["0.30000000000000004", "'0.5'"]);
}

#[test]
fn a_decimal_that_somebody_wrote_as_text_differs_and_is_repaired() {
    let (mut node, rows) = (Node::<Sqlite>::start(EVERY_TABLE), [vec![decimal(0, "0.5")]]);
    node.execute("CREATE TABLE APP.T (K PRIMARY KEY); INSERT INTO APP.T VALUES ('0.5')");
    node.apply(&[table_t(&["K NUMBER"], &[0]), digests_of(&rows, &[0])]);
    assert_eq!(node.differing_parts(), [0]);
    node.apply(&[rows_of(ChunkPurpose::Repair, 50, (None, None), inserts(&rows))]);
    assert_eq!(node.target.stored("SELECT K FROM APP.T"), ["0.5"]);
}

#[test]
fn every_type_is_kept_exactly_and_finds_its_row() {
    let (mut node, (columns, cells)) = (Node::<Sqlite>::start(EVERY_TABLE), samples());
    let columns: Vec<_> = columns.iter().map(String::as_str).collect();
    node.apply(&[table_t(&columns, &[]), transaction(1, [change(Op::Insert, &[], &cells)])]);
    assert_eq!(node.target.stored("SELECT * FROM APP.T"), [SAMPLES.map(|sample| sample.2).join(" ")]);
    node.apply(&[transaction(2, [change(Op::Delete, &cells[..19], &[])])]);
    assert_eq!(node.target.stored("SELECT count(*) FROM APP.T"), ["0"]);
}

#[test]
fn a_lob_in_many_pieces_and_batches_is_written_once() {
    let mut node = Node::<Sqlite>::after(&[table_t(&LOB_COLUMNS, &[0])]);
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
    node.apply(&[table_t(&["K VARCHAR2(6000)", "A NUMBER", "B NUMBER"], &[0]), transaction(1, [missing_row])]);
    node.restart();
    node.apply(&[transaction(2, [])]);
    assert_eq!(node.settle().wanted_count, 1);
}
