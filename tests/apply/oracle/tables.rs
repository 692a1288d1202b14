//! Types, LOBs, DDL and privileges in Oracle.

use std::env;

use redoferry_apply::TableRecord;
use redoferry_common::codec::frame;
use redoferry_common::{DataType, Key};

use super::helpers::*;
use crate::rig::*;

#[test]
#[ignore = "needs Oracle or the lab"]
fn every_type_arrives_exactly_and_finds_its_row() {
    let (columns, cells) = samples();
    let columns: Vec<_> = columns.iter().map(String::as_str).collect();
    let mut node = with_table(&columns, &[]);
    node.apply(&[transaction(1, [change(Op::Insert, &[], &cells)])]);
    for (column, cell) in columns.iter().zip(&cells) {
        assert_eq!(node.target.value(column), cell.value, "{column}");
    }
    node.restart();
    node.apply(&[transaction(2, [change(Op::Delete, &cells[..19], &[]), change(Op::Insert, &[], &[])])]);
    assert!(columns.iter().all(|column| node.target.value(column).is_null()));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_deferred_constraint_is_pinned_on_its_transaction() {
    let mut node = with_table(&PLAIN, &[0]);
    node.execute("ALTER TABLE APP.T ADD CONSTRAINT U UNIQUE (NAME) DEFERRABLE INITIALLY DEFERRED");
    let entries =
        (1..).zip(["a", "b", "c", "d", "b", "e", "f"]).map(|(id, it)| transaction(id as u64, [insert(id, it)]));
    let failure = node.refuse(&entries.collect::<Vec<_>>());
    assert_eq!((failure.commit, failure.ora), (Some(commit(5)), Some(1)));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn lobs_are_streamed_and_patched() {
    let mut node = with_table(&LOB_COLUMNS, &[0]);
    node.apply(&lob_patches());
    assert_eq!(node.target.value("WORDS CLOB"), Value::text("a  é船  z"));
    assert_eq!(node.target.value("DATA BLOB"), Value::Bytes([1, 0, 3, 0, 9].into()));

    node.apply(&[table_t(&["ID NUMBER", "WORDS CLOB", "DATA BLOB", "WIDE NCLOB"], &[0])]);
    let words = "a船😀".repeat(32 << 10);
    let pieces = [text(1, &words), Cell::new(2, Value::Bytes(words.as_bytes().into())), text(3, &words)];
    let appends = pieces.clone().map(|piece| change(Op::LobAppend, &[number(0, 1)], &[piece]));
    node.apply(&[part(2, [change(Op::Update, &[number(0, 1)], &pieces)]), transaction(2, appends)]);
    for column in ["WORDS CLOB", "DATA BLOB", "WIDE NCLOB"] {
        assert!(node.target.value(column).content() == Some(words.repeat(2).as_bytes()), "{column}");
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn ddl_holds_until_the_statements_given_are_run() {
    let mut node = with_table(&["ID NUMBER(9)", "OLD VARCHAR2(20)", "GONE DATE"], &[0]);
    node.apply(&[transaction(1, [insert(1, "a")])]);
    follow(&mut node, table_t(&["ID NUMBER(9)", "NAME VARCHAR2(20)", "", "ADDED RAW(4)"], &[0]));
    assert_eq!(node.rows(ROWS), ["1 a"]);
    node.apply(&[chunk(ChunkPurpose::Truncate), transaction(60, [insert(2, "b")])]);
    assert_eq!(node.rows(ROWS), ["2 b"]);
    node.write_policy("ddl = 'hold'\n[[table]]\nname = 'APP.*'");
    node.restart();
    follow(&mut node, ControlEvent::TableDropped { table: TableId(1) }.into());
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn defaults_and_virtual_columns_are_passed_over_and_nothing_is_rounded() {
    let mut node = with_own_table("ID NUMBER(9), NAME VARCHAR2(20) DEFAULT 'x', TWICE NUMBER AS (ID * 2)");
    let table = table_t(&["ID NUMBER", "NAME VARCHAR2(20)", "TWICE NUMBER"], &[0]);
    let only_virtual = change(Op::Update, &[number(0, 1)], &[number(2, 2)]);
    node.apply(&[table, transaction(1, [change(Op::Insert, &[], &[number(0, 1), number(2, 2)]), only_virtual])]);
    assert_eq!(node.rows(ROWS), ["1 "]);
    node.refuse_with(
        &[transaction(2, [change(Op::Insert, &[], &[Cell::new(0, Value::scaled(25, 1))])])],
        "would round 2.5",
    );
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn one_of_equal_keyless_rows_is_changed_even_if_the_commit_gets_no_answer() {
    let mut node = with_table(&PLAIN, &[]);
    if env::var_os("REDOFERRY_TEST_LAB").is_some() {
        node.execute("BEGIN LAB.DROP_CONNECTION_AT_COMMIT(1); END;");
    }
    node.send(&[transaction(1, changes_to_duplicates())]);
    node.settle();
    assert_eq!(node.rows(ROWS), ["1 ", "1 x"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_refused_login_is_reported() {
    let node = Node::<Oracle>::start_with(POLICY, |target| target.password_variable = "REDOFERRY_TEST_TARGET");
    assert_eq!(node.wait_until(|report| report.failure.is_some()).failure.unwrap().ora, Some(1017));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn ddl_is_applied_when_the_policy_says_so() {
    let mut node = under("ddl = 'apply'");
    node.apply(&[
        table_t(&["ID NUMBER(9)", "OLD VARCHAR2(2)", "GONE DATE"], &[0]),
        transaction(1, [insert(1, "a")]),
        table_t(&["ID NUMBER(9)", "NAME VARCHAR2(2)", "", "ADDED NUMBER"], &[0]),
        table_t(&["ID NUMBER(9)", "NAME VARCHAR2(20)", "", "ADDED NUMBER"], &[0]),
        transaction(2, [change(Op::Insert, &[], &[number(0, 2), text(1, "wider"), number(3, 7)])]),
    ]);
    assert_eq!(node.rows("SELECT NAME || ADDED FROM APP.T ORDER BY ID"), ["a", "wider7"]);
    let owner = &node.target.schema;
    let columns =
        &format!("SELECT COLUMN_NAME FROM ALL_TAB_COLS WHERE OWNER = '{owner}' AND TABLE_NAME = 'T' ORDER BY 1");
    assert_eq!(node.rows(columns), ["ADDED", "ID", "NAME"]);
    node.apply(&[ControlEvent::TableDropped { table: TableId(1) }.into()]);
    assert_eq!(node.rows(columns), [""; 0]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_table_that_the_target_lacks_holds_the_stream_only_until_it_is_dropped() {
    let mut node = Node::<Oracle>::start("[[table]]\nname = 'APP.*'");
    node.refuse_with(&[table_t(&PLAIN, &[0]), transaction(1, [insert(1, "a")])], "has no table");
    node.send(&[ControlEvent::TableDropped { table: TableId(1) }.into()]);
    node.settle();
    node.refuse_with(&[table_t(&PLAIN, &[0])], "has no table");
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn ddl_is_ignored_when_the_policy_says_so() {
    let mut node = under("ddl = 'ignore'\ncreate_tables = true");
    node.apply(&[
        table_t(&["ID NUMBER(9)", "NAME VARCHAR2(20)", "GONE DATE"], &[0]),
        table_t(&["ID NUMBER(9)", "NAME VARCHAR2(20)", "", "ADDED CLOB"], &[0]),
        transaction(1, [change(Op::Insert, &[], &[number(0, 1), text(1, "a"), text(3, "b")])]),
        transaction(2, [Op::Update, Op::LobAppend].map(|op| change(op, &[number(0, 1)], &[text(3, "c")]))),
        ControlEvent::TableDropped { table: TableId(1) }.into(),
    ]);
    assert_eq!(node.rows("SELECT NAME || GONE FROM APP.T"), ["a"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_created_table_is_not_altered_under_hold_nor_made_anew_when_it_vanishes() {
    let mut node = under("ddl = 'hold'\ncreate_tables = true");
    node.apply(&[table_t(&["ID NUMBER(9)", "NAME VARCHAR2(2)"], &[0])]);
    follow(&mut node, table_t(&PLAIN, &[0]));
    node.execute("DROP TABLE APP.T");
    assert_eq!(node.refuse(&[transaction(1, [insert(1, "a")])]).ora, Some(942));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn the_sync_log_is_pruned_by_age() {
    let mut node = with_table(&PLAIN, &[0]);
    node.execute("UPDATE REDOFERRY_LOG SET LOGGED_AT = LOGGED_AT - 31 WHERE EVENT = 'FAILED'");
    node.restart();
    node.apply(&[ControlEvent::Heartbeat { through: LogPosition(9) }.into()]);
    assert_eq!(node.rows("SELECT EVENT FROM REDOFERRY_LOG"), ["APPLIED"]);
}

fn parsed(column: u16, kind: DataType, given: &str) -> Cell {
    Cell::new(column, Value::parse(kind, given).unwrap())
}

/// Rows 1 and 2 trade their keys, and each gets these values too.
fn swap(set: &[Cell]) -> Entry {
    let moved = |(id, to)| change(Op::Update, &[number(0, id)], &[&[number(0, to)], set].concat());
    transaction(2, [(1, 2), (2, 1)].map(moved))
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn rows_that_trade_keys_may_change_columns_of_any_type() {
    let mut node = with_table(&[PLAIN[0], PLAIN[1], "WORDS CLOB", "SEEN TIMESTAMP WITH LOCAL TIME ZONE"], &[0]);
    let set = [text(2, &"x".repeat(5000)), parsed(3, DataType::TimestampLocal, "2026-01-02T03:04:05")];
    node.apply(&[transaction(1, [insert(1, "a"), insert(2, "b")]), swap(&set)]);
    let rows = node.rows("SELECT NAME || LENGTH(WORDS) FROM APP.T WHERE SEEN IS NOT NULL ORDER BY ID");
    assert_eq!(rows, ["b5000", "a5000"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_float_rounds_nothing_even_while_rows_trade_keys() {
    let mut node = with_own_table("ID NUMBER(9) PRIMARY KEY, NAME FLOAT(5)");
    let rows = [(1, "-1200"), (2, "0.012")]
        .map(|(id, it)| change(Op::Insert, &[], &[number(0, id), parsed(1, DataType::Number, it)]));
    node.apply(&[table_t(&["ID NUMBER(9)", "NAME NUMBER"], &[0]), transaction(1, rows)]);
    assert_eq!(node.rows(ROWS), ["1 -1200", "2 .012"]);
    node.refuse_with(&[swap(&[number(1, 102)])], "would round 102");
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn null_never_becomes_the_targets_default() {
    for set in [vec![number(0, 1)], vec![number(0, 1), Cell::new(1, Value::Null)]] {
        let mut node = with_own_table("ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(20) DEFAULT ON NULL 'x'");
        let entries = [table_t(&PLAIN, &[0]), transaction(1, [change(Op::Insert, &[], &set)])];
        assert!(node.refuse(&entries).message.contains("DEFAULT ON NULL"));
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_zoned_time_may_be_a_key_and_its_zone_tells_keyless_rows_apart() {
    let columns = ["SEEN TIMESTAMP WITH TIME ZONE"];
    drop(with_table(&columns, &[0]));
    let mut node = with_table(&columns, &[]);
    let [west, east] =
        ["2026-01-02T03:00:00+01:00", "2026-01-02T04:00:00+02:00"].map(|it| [parsed(0, DataType::TimestampZoned, it)]);
    let changes = [change(Op::Insert, &[], &west), change(Op::Insert, &[], &east), change(Op::Delete, &east, &[])];
    node.apply(&[transaction(1, changes)]);
    assert_eq!(node.target.value(columns[0]), west[0].value);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_char_is_made_in_bytes_and_found_though_its_character_set_pads_it_otherwise() {
    let mut node = under("");
    let fix = node.refuse(&[table_t(&["CODE CHAR(4)"], &[0])]).fix;
    assert!(fix.contains("CHAR(4 BYTE)"), "{fix}");
    node.execute("CREATE TABLE APP.T (CODE CHAR(4 BYTE) PRIMARY KEY)");
    node.settle();
    let key = [text(0, "é ")];
    node.apply(&[transaction(1, [change(Op::Insert, &[], &key), change(Op::Delete, &key, &[])])]);
    assert_eq!(node.rows("SELECT CODE FROM APP.T"), [""; 0]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn repair_and_truncate_take_the_streams_rows_and_no_others() {
    for declared in ["CHAR(2)", "CHAR(6)"] {
        let mut node = Node::<Oracle>::start(&format!("{POLICY}\nrows = {{ NAME = ['a'] }}"));
        node.execute(&format!("CREATE TABLE APP.T (ID NUMBER(9) PRIMARY KEY, NAME {declared})"));
        node.execute("INSERT INTO APP.T VALUES (2, 'b')");
        let ids = "SELECT TO_CHAR(ID) FROM APP.T ORDER BY ID";
        node.apply(&[table_t(&["ID NUMBER(9)", "NAME CHAR(2)"], &[0]), transaction(1, [insert(1, "a ")])]);
        node.apply(&[rows_of(ChunkPurpose::Repair, 9, (None, None), [insert(3, "a ")])]);
        assert_eq!(node.rows(ids), ["2", "3"], "{declared}");
        node.apply(&[chunk(ChunkPurpose::Truncate)]);
        assert_eq!(node.rows(ids), ["2"], "{declared}");
    }
}

/// Oracle has such columns only with MAX_STRING_SIZE = EXTENDED.
#[test]
#[ignore = "needs the lab"]
fn lab_a_collation_that_ignores_case_misleads_neither_a_delete_nor_a_repair() {
    let node_with = |key: &[u16], names: [&str; 2]| {
        let mut node = with_own_table("ID NUMBER(9), NAME VARCHAR2(20) COLLATE BINARY_CI");
        node.apply(&[table_t(&PLAIN, key), transaction(1, names.map(|name| insert(1, name)))]);
        node
    };
    let mut node = node_with(&[], ["a", "A"]);
    node.apply(&[transaction(2, [change(Op::Delete, &[number(0, 1), text(1, "A")], &[])])]);
    assert_eq!(node.rows(ROWS), ["1 a"]);

    let mut node = node_with(&[1], ["a", "B"]);
    let Entry::Chunk(mut empty) = chunk(ChunkPurpose::Repair) else { panic!("no chunk") };
    empty.range.through = Some(Key(vec![Value::text("Z")]));
    node.apply(&[Entry::Chunk(empty)]);
    assert_eq!(node.rows(ROWS), ["1 a"]);
}

#[test]
#[ignore = "needs the lab"]
fn lab_a_trigger_is_not_missed_by_a_user_with_only_any_table_rights() {
    for grant in ["SELECT ON SYS.DBA_TRIGGERS", "SELECT ON APP.T"] {
        let mut node = node_with_grants(&["SELECT ANY TABLE, INSERT ANY TABLE"]);
        node.execute("CREATE TRIGGER APP.G BEFORE INSERT ON APP.T FOR EACH ROW BEGIN :NEW.NAME := 'fired'; END;");
        let failure = node.refuse(&[table_t(&PLAIN, &[0]), transaction(1, [insert(1, "a")])]);
        assert!(failure.fix.contains("SYS.DBA_TRIGGERS"), "{failure}");
        node.execute(&format!("GRANT {grant} TO {}", node.target.user));
        node.wait_until(|report| report.failure.as_ref().is_some_and(|it| it.message.contains("would fire")));
    }
}

#[test]
#[ignore = "needs the lab"]
fn lab_a_load_never_cascades_into_a_table_that_the_user_cannot_see() {
    let mut node = node_with_grants(&["SELECT, INSERT, UPDATE, DELETE ON APP.T", "SELECT ON SYS.DBA_CONSTRAINTS"]);
    node.execute("CREATE TABLE APP.C (PARENT NUMBER(9) REFERENCES APP.T ON DELETE CASCADE)");
    node.apply(&[load_of(1, table_t(&PLAIN, &[0]))]);
    node.execute("INSERT INTO APP.T VALUES (1, 'a')");
    node.execute("INSERT INTO APP.C VALUES (1)");
    let no_rows = rows_of(ChunkPurpose::Load { id: 2 }, 5, (None, None), []);
    node.refuse_with(&[load_of(2, table_t(&PLAIN, &[])), no_rows], "would cascade");
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn records_of_version_1_are_converted_even_if_they_are_restored_under_a_running_apply() {
    let mut node = with_table(&PLAIN, &[0]);
    let record = |node: &Node<Oracle>| node.target.value_in("REDOFERRY_RECORDS WHERE KIND = 'TABLE'", "CONTENT BLOB");
    let converted = record(&node);
    let TableRecord { schema, target } = TableRecord::decode(1, converted.content().unwrap()).unwrap();
    let packed = Value::Bytes(frame::encode_record(&(schema, target)).into());
    node.execute(&format!(
        "UPDATE REDOFERRY_CHECKPOINT SET FORMAT_VERSION = 1;
         UPDATE REDOFERRY_RECORDS SET CONTENT = HEXTORAW('{packed}') WHERE KIND = 'TABLE'"
    ));
    node.apply(&[transaction(1, [insert(1, "a")])]);
    assert_eq!(record(&node), converted);
}
