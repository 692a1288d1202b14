//! The Oracle target. `lab/test` runs these.

use std::env;

use redoferry_common::{
    Cell, ChunkPurpose, Class, ControlEvent, DataType, Entry, Key, LogPosition, Op, TableId, Value,
};

use crate::chunks::{load_of, rows_of};
use crate::node::*;
use crate::site::*;
use crate::values::{LOB_COLUMNS, changes_to_duplicates, lob_patches, samples};

#[test]
#[ignore = "needs Oracle or the lab"]
fn every_type_arrives_exactly_and_finds_its_row() {
    let (columns, cells) = samples();
    let columns: Vec<_> = columns.iter().map(String::as_str).collect();
    let mut site = Site::with_table(&columns, &[]);
    site.node.apply(&[transaction(1, [change(Op::Insert, &[], &cells)])]);
    for (column, cell) in columns.iter().zip(&cells) {
        assert_eq!(site.value(column), cell.value, "{column}");
    }
    site.node.restart();
    site.node.apply(&[transaction(2, [change(Op::Delete, &cells[..19], &[]), change(Op::Insert, &[], &[])])]);
    assert!(columns.iter().all(|column| site.value(column).is_null()));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_duplicate_is_pinned_logged_and_outlived() {
    let mut site = Site::with_table(&PLAIN, &[0]);
    site.execute("INSERT INTO # VALUES (3, 'in the way')");
    let failure = site.node.refuse(&[1, 2, 3, 4].map(|id| transaction(id as u64, [insert(id, "a")])));
    assert_eq!((failure.commit, failure.ora), (Some(commit(3)), Some(1)));
    assert_eq!(site.texts(ROWS), ["1 a", "2 a", "3 in the way"]);
    site.execute("DELETE FROM # WHERE ID = 3");
    site.node.settle();
    site.node.apply(&[transaction(5, [update(1, "b"), delete(2)])]);
    assert_eq!(site.texts(ROWS), ["1 b", "3 a", "4 a"]);
    assert_eq!(site.texts("SELECT ROW_KEY FROM REDOFERRY_LOG WHERE POLICY = '#' AND ORA_CODE = 1"), ["ID = 3"]);
    assert!(site.node.refuse(&[transaction(6, [delete(2)])]).message.contains("no such row"));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_deferred_constraint_is_pinned_on_its_transaction() {
    let mut site = Site::with_table(&PLAIN, &[0]);
    site.execute("ALTER TABLE # ADD CONSTRAINT #_U UNIQUE (NAME) DEFERRABLE INITIALLY DEFERRED");
    let entries =
        (1..).zip(["a", "b", "c", "d", "b", "e", "f"]).map(|(id, it)| transaction(id as u64, [insert(id, it)]));
    let failure = site.node.refuse(&entries.collect::<Vec<_>>());
    assert_eq!((failure.commit, failure.ora), (Some(commit(5)), Some(1)));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn lobs_are_streamed_and_patched() {
    let mut site = Site::with_table(&LOB_COLUMNS, &[0]);
    site.node.apply(&lob_patches());
    assert_eq!(site.value("WORDS CLOB"), Value::text("a  é船  z"));
    assert_eq!(site.value("DATA BLOB"), Value::Bytes([1, 0, 3, 0, 9].into()));

    site.follow(schema(1, "APP.T", &["ID NUMBER", "WORDS CLOB", "DATA BLOB", "WIDE NCLOB"], &[0]));
    let words = "a船😀".repeat(32 << 10);
    let pieces = [text(1, &words), Cell::new(2, Value::Bytes(words.as_bytes().into())), text(3, &words)];
    let appends = pieces.clone().map(|piece| change(Op::LobAppend, &[number(0, 1)], &[piece]));
    site.node.apply(&[part(2, [change(Op::Update, &[number(0, 1)], &pieces)]), transaction(2, appends)]);
    for column in ["WORDS CLOB", "DATA BLOB", "WIDE NCLOB"] {
        assert!(site.value(column).content() == Some(words.repeat(2).as_bytes()), "{column}");
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn ddl_holds_until_the_statements_given_are_run() {
    let mut site = Site::with_table(&["ID NUMBER(9)", "OLD VARCHAR2(20)", "GONE DATE"], &[0]);
    site.node.apply(&[transaction(1, [insert(1, "a")])]);
    site.follow(schema(1, "APP.T", &["ID NUMBER(9)", "NAME VARCHAR2(20)", "", "ADDED RAW(4)"], &[0]));
    assert_eq!(site.texts(ROWS), ["1 a"]);
    site.node.apply(&[chunk(ChunkPurpose::Truncate), transaction(60, [insert(2, "b")])]);
    assert_eq!(site.texts(ROWS), ["2 b"]);
    site.follow(ControlEvent::TableDropped { table: TableId(1) }.into());
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn defaults_and_virtual_columns_are_passed_over_and_nothing_is_rounded() {
    let mut site = Site::start();
    site.execute("CREATE TABLE # (ID NUMBER(9), NAME VARCHAR2(20) DEFAULT 'x', TWICE NUMBER AS (ID * 2))");
    let table = schema(1, "APP.T", &["ID NUMBER", "NAME VARCHAR2(20)", "TWICE NUMBER"], &[0]);
    let only_virtual = change(Op::Update, &[number(0, 1)], &[number(2, 2)]);
    site.node.apply(&[table, transaction(1, [change(Op::Insert, &[], &[number(0, 1), number(2, 2)]), only_virtual])]);
    assert_eq!(site.texts(ROWS), ["1 "]);
    let failure = site.node.refuse(&[transaction(2, [change(Op::Insert, &[], &[Cell::new(0, Value::scaled(25, 1))])])]);
    assert!(failure.message.contains("would round 2.5"), "{failure}");
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn one_of_equal_keyless_rows_is_changed_even_if_the_commit_gets_no_answer() {
    let mut site = Site::with_table(&PLAIN, &[]);
    if env::var_os("REDOFERRY_TEST_LAB").is_some() {
        site.execute("BEGIN LAB.DROP_CONNECTION_AT_COMMIT(1); END;");
    }
    site.node.send(&[transaction(1, changes_to_duplicates())]);
    site.node.settle();
    assert_eq!(site.texts(ROWS), ["1 ", "1 x"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_refused_login_ends_apply() {
    let error = Node::with_database(&database("REDOFERRY_TEST_TARGET"), "main", EVERY_TABLE).outcome().unwrap_err();
    assert_eq!((error.class(), error.ora()), (Class::Usage, Some(1017)));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn ddl_is_applied_when_the_policy_says_so() {
    let mut site = Site::under("ddl = 'apply'");
    site.node.apply(&[
        schema(1, "APP.T", &["ID NUMBER(9)", "OLD VARCHAR2(2)", "GONE DATE"], &[0]),
        transaction(1, [insert(1, "a")]),
        schema(1, "APP.T", &["ID NUMBER(9)", "NAME VARCHAR2(2)", "", "ADDED NUMBER"], &[0]),
        schema(1, "APP.T", &["ID NUMBER(9)", "NAME VARCHAR2(20)", "", "ADDED NUMBER"], &[0]),
        transaction(2, [change(Op::Insert, &[], &[number(0, 2), text(1, "wider"), number(3, 7)])]),
    ]);
    assert_eq!(site.texts("SELECT NAME || ADDED FROM # ORDER BY ID"), ["a", "wider7"]);
    let columns = "SELECT COLUMN_NAME FROM ALL_TAB_COLS WHERE TABLE_NAME = UPPER('#') ORDER BY 1";
    assert_eq!(site.texts(columns), ["ADDED", "ID", "NAME"]);
    site.node.apply(&[ControlEvent::TableDropped { table: TableId(1) }.into()]);
    assert_eq!(site.texts(columns), [""; 0]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn ddl_is_ignored_when_the_policy_says_so() {
    let mut site = Site::under("ddl = 'ignore'\ncreate_tables = true");
    site.node.apply(&[
        schema(1, "APP.T", &["ID NUMBER(9)", "NAME VARCHAR2(20)", "GONE DATE"], &[0]),
        schema(1, "APP.T", &["ID NUMBER(9)", "NAME VARCHAR2(20)", "", "ADDED CLOB"], &[0]),
        transaction(1, [change(Op::Insert, &[], &[number(0, 1), text(1, "a"), text(3, "b")])]),
        transaction(2, [Op::Update, Op::LobAppend].map(|op| change(op, &[number(0, 1)], &[text(3, "c")]))),
        ControlEvent::TableDropped { table: TableId(1) }.into(),
    ]);
    assert_eq!(site.texts("SELECT NAME || GONE FROM #"), ["a"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_created_table_is_not_altered_under_hold_nor_made_anew_when_it_vanishes() {
    let mut site = Site::under("create_tables = true");
    site.node.apply(&[schema(1, "APP.T", &["ID NUMBER(9)", "NAME VARCHAR2(2)"], &[0])]);
    site.follow(schema(1, "APP.T", &PLAIN, &[0]));
    site.execute("DROP TABLE #");
    assert_eq!(site.node.refuse(&[transaction(1, [insert(1, "a")])]).ora, Some(942));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn the_sync_log_is_pruned_by_age() {
    let mut site = Site::with_table(&PLAIN, &[0]);
    site.execute("UPDATE REDOFERRY_LOG SET LOGGED_AT = LOGGED_AT - 31 WHERE POLICY = '#' AND EVENT = 'FAILED'");
    site.node.restart();
    site.node.apply(&[ControlEvent::Heartbeat { through: LogPosition(9) }.into()]);
    assert_eq!(site.texts("SELECT EVENT FROM REDOFERRY_LOG WHERE POLICY = '#'"), ["APPLIED"]);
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
    let mut site = Site::with_table(&[PLAIN[0], PLAIN[1], "WORDS CLOB", "SEEN TIMESTAMP WITH LOCAL TIME ZONE"], &[0]);
    let set = [text(2, &"x".repeat(5000)), parsed(3, DataType::TimestampLocal, "2026-01-02T03:04:05")];
    site.node.apply(&[transaction(1, [insert(1, "a"), insert(2, "b")]), swap(&set)]);
    let rows = site.texts("SELECT NAME || LENGTH(WORDS) FROM # WHERE SEEN IS NOT NULL ORDER BY ID");
    assert_eq!(rows, ["b5000", "a5000"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_float_rounds_nothing_even_while_rows_trade_keys() {
    let mut site = Site::start();
    site.execute("CREATE TABLE # (ID NUMBER(9) PRIMARY KEY, NAME FLOAT(5))");
    let rows = [(1, "-1200"), (2, "0.012")]
        .map(|(id, it)| change(Op::Insert, &[], &[number(0, id), parsed(1, DataType::Number, it)]));
    site.node.apply(&[schema(1, "APP.T", &["ID NUMBER(9)", "NAME NUMBER"], &[0]), transaction(1, rows)]);
    assert_eq!(site.texts(ROWS), ["1 -1200", "2 .012"]);
    let failure = site.node.refuse(&[swap(&[number(1, 102)])]);
    assert!(failure.message.contains("would round 102"), "{failure}");
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn null_never_becomes_the_targets_default() {
    for set in [vec![number(0, 1)], vec![number(0, 1), Cell::new(1, Value::Null)]] {
        let mut site = Site::start();
        site.execute("CREATE TABLE # (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(20) DEFAULT ON NULL 'x')");
        let entries = [schema(1, "APP.T", &PLAIN, &[0]), transaction(1, [change(Op::Insert, &[], &set)])];
        assert!(site.node.refuse(&entries).message.contains("DEFAULT ON NULL"));
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_zoned_time_may_be_a_key_and_its_zone_tells_keyless_rows_apart() {
    let columns = ["SEEN TIMESTAMP WITH TIME ZONE"];
    drop(Site::with_table(&columns, &[0]));
    let mut site = Site::with_table(&columns, &[]);
    let [west, east] =
        ["2026-01-02T03:00:00+01:00", "2026-01-02T04:00:00+02:00"].map(|it| [parsed(0, DataType::TimestampZoned, it)]);
    let changes = [change(Op::Insert, &[], &west), change(Op::Insert, &[], &east), change(Op::Delete, &east, &[])];
    site.node.apply(&[transaction(1, changes)]);
    assert_eq!(site.value(columns[0]), west[0].value);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_char_is_made_in_bytes_and_found_though_its_character_set_pads_it_otherwise() {
    let mut site = Site::start();
    let fix = site.node.refuse(&[schema(1, "APP.T", &["CODE CHAR(4)"], &[0])]).fix;
    assert!(fix.contains("CHAR(4 BYTE)"), "{fix}");
    site.execute("CREATE TABLE # (CODE CHAR(4 BYTE) PRIMARY KEY)");
    site.node.settle();
    let key = [text(0, "é ")];
    site.node.apply(&[transaction(1, [change(Op::Insert, &[], &key), change(Op::Delete, &key, &[])])]);
    assert_eq!(site.texts("SELECT CODE FROM #"), [""; 0]);
}

fn policy_for(site: &Site) -> String {
    format!("[[table]]\nname = 'APP.T'\ntarget = '{}.{}'", env::var("REDOFERRY_TEST_USER").unwrap(), site.table)
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn repair_and_truncate_take_the_streams_rows_and_no_others() {
    for declared in ["CHAR(2)", "CHAR(6)"] {
        let mut site = Site::start();
        site.node.write_policy(&(policy_for(&site) + "\nrows = { NAME = ['a'] }"));
        site.node.restart();
        site.execute(&format!("CREATE TABLE # (ID NUMBER(9) PRIMARY KEY, NAME {declared})"));
        site.execute("INSERT INTO # VALUES (2, 'b')");
        let ids = "SELECT TO_CHAR(ID) FROM # ORDER BY ID";
        site.node
            .apply(&[schema(1, "APP.T", &["ID NUMBER(9)", "NAME CHAR(2)"], &[0]), transaction(1, [insert(1, "a ")])]);
        site.node.apply(&[rows_of(ChunkPurpose::Repair, 9, (None, None), [insert(3, "a ")])]);
        assert_eq!(site.texts(ids), ["2", "3"], "{declared}");
        site.node.apply(&[chunk(ChunkPurpose::Truncate)]);
        assert_eq!(site.texts(ids), ["2"], "{declared}");
    }
}

/// Oracle has such columns only with MAX_STRING_SIZE = EXTENDED.
#[test]
#[ignore = "needs the lab"]
fn lab_a_collation_that_ignores_case_misleads_neither_a_delete_nor_a_repair() {
    let site_with = |key: &[u16], names: [&str; 2]| {
        let mut site = Site::start();
        site.execute("CREATE TABLE # (ID NUMBER(9), NAME VARCHAR2(20) COLLATE BINARY_CI)");
        site.node.apply(&[schema(1, "APP.T", &PLAIN, key), transaction(1, names.map(|name| insert(1, name)))]);
        site
    };
    let mut site = site_with(&[], ["a", "A"]);
    site.node.apply(&[transaction(2, [change(Op::Delete, &[number(0, 1), text(1, "A")], &[])])]);
    assert_eq!(site.texts(ROWS), ["1 a"]);

    let mut site = site_with(&[1], ["a", "B"]);
    let Entry::Chunk(mut empty) = chunk(ChunkPurpose::Repair) else { panic!("no chunk") };
    empty.range.through = Some(Key(vec![Value::text("Z")]));
    site.node.apply(&[Entry::Chunk(empty)]);
    assert_eq!(site.texts(ROWS), ["1 a"]);
}

/// Apply logs in as the user `U#`, which has only these grants beyond what its own tables need.
fn site_with_grants(grants: &[&str]) -> Site {
    let [owner, password] = ["REDOFERRY_TEST_USER", "REDOFERRY_TEST_PASSWORD"].map(|name| env::var(name).unwrap());
    let mut site = Site::start();
    site.execute("CREATE TABLE # (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(20))");
    site.execute(&format!("CREATE USER U# IDENTIFIED BY \"{password}\""));
    for grant in [&["CREATE SESSION, CREATE TABLE"], grants].concat() {
        site.execute(&format!("GRANT {grant} TO U#"));
    }
    let login = database("REDOFERRY_TEST_PASSWORD").replace(&format!("'{owner}'"), &format!("'U{}'", site.table));
    site.node = Node::with_database(&login, &site.table, &policy_for(&site));
    site
}

#[test]
#[ignore = "needs the lab"]
fn lab_a_trigger_is_not_missed_by_a_user_with_only_any_table_rights() {
    for grant in ["SELECT ON SYS.DBA_TRIGGERS", "SELECT ON #"] {
        let mut site = site_with_grants(&["SELECT ANY TABLE, INSERT ANY TABLE"]);
        site.execute("CREATE TRIGGER #_G BEFORE INSERT ON # FOR EACH ROW BEGIN :NEW.NAME := 'fired'; END;");
        let failure = site.node.refuse(&[schema(1, "APP.T", &PLAIN, &[0]), transaction(1, [insert(1, "a")])]);
        assert!(failure.fix.contains("SYS.DBA_TRIGGERS"), "{failure}");
        site.execute(&format!("GRANT {grant} TO U#"));
        site.node.wait_until(|report| report.failure.as_ref().is_some_and(|it| it.message.contains("would fire")));
    }
}

#[test]
#[ignore = "needs the lab"]
fn lab_a_load_never_cascades_into_a_table_that_the_user_cannot_see() {
    let mut site = site_with_grants(&["SELECT, INSERT, UPDATE, DELETE ON #", "SELECT ON SYS.DBA_CONSTRAINTS"]);
    site.execute("CREATE TABLE #_C (PARENT NUMBER(9) REFERENCES # ON DELETE CASCADE)");
    site.node.apply(&[load_of(1, schema(1, "APP.T", &PLAIN, &[0]))]);
    site.execute("INSERT INTO # VALUES (1, 'a')");
    site.execute("INSERT INTO #_C VALUES (1)");
    let failure = site.node.refuse(&[load_of(2, schema(1, "APP.T", &PLAIN, &[0]))]);
    assert!(failure.message.contains("would cascade"), "{failure}");
}
