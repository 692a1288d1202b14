//! A SQLite target of format version 1, which held decimals as text, is converted when apply starts.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use redoferry_apply::TableRecord;
use redoferry_common::codec::frame;
use rusqlite::functions::{Context, FunctionFlags};

use super::values::{RISING, rising_rows};
use crate::rig::*;

const VERSIONS: &str = "SELECT DISTINCT FORMAT_VERSION FROM REDOFERRY_CHECKPOINT";

/// Stops apply, and leaves the target as version 1 would have with these rows.
fn as_version_1(node: &mut Node<Sqlite>, statements: &str) {
    node.stop();
    restore_version_1(node, statements);
}

fn restore_version_1(node: &Node<Sqlite>, statements: &str) {
    let sql = node.target.connect();
    sql.execute_batch("BEGIN IMMEDIATE; DELETE FROM REDOFERRY_RECORDS WHERE KIND <> 'TABLE'").unwrap();
    let pack = |call: &mut Context| {
        let TableRecord { schema, target } = TableRecord::decode(0, &call.get::<Vec<u8>>(0)?).unwrap();
        Ok(frame::encode_record(&(schema, target)))
    };
    sql.create_scalar_function("pack", 1, FunctionFlags::SQLITE_UTF8, pack).unwrap();
    let downgrade =
        "UPDATE REDOFERRY_RECORDS SET CONTENT = pack(CONTENT); UPDATE REDOFERRY_CHECKPOINT SET FORMAT_VERSION = 1";
    sql.execute_batch(&format!("{downgrade}; {statements}; COMMIT")).unwrap();
}

fn convert(node: &mut Node<Sqlite>) {
    node.restart();
    node.wait_until(|_| node.target.stored(VERSIONS) == ["2"]);
    assert_eq!(node.rows("SELECT count(*) FROM REDOFERRY_RECORDS WHERE KIND = 'TABLE' AND CONTENT < x'02'"), ["0"]);
}

#[test]
fn converted_keys_are_found_by_pending_changes_and_have_the_same_digests() {
    let (mut node, rows) = (Node::<Sqlite>::start(EVERY_TABLE), rising_rows());
    node.apply(&[table_t(&["K NUMBER", "PLACE NUMBER"], &[0])]);
    let insert = |(row, (_, class)): (&Vec<Cell>, (&str, &str))| {
        let quote = if class == "integer" { "" } else { "'" };
        format!(r#"INSERT INTO "APP.T" VALUES ({quote}{}{quote}, {});"#, row[0].value, row[1].value)
    };
    as_version_1(&mut node, &String::from_iter(rows.iter().zip(RISING).map(insert)));
    let updates = rows.iter().map(|row| change(Op::Update, &row[..1], &row[1..]));
    node.send(&[transaction(1, updates), digests_of(&rows, &[0])]);
    convert(&mut node);
    assert_eq!(node.differing_parts(), [0; 0]);
    let found = node.target.stored("SELECT typeof(K) FROM APP.T ORDER BY PLACE");
    assert_eq!(found, RISING.map(|it| format!("'{}'", it.1)));
}

#[test]
fn only_decimals_change_and_users_triggers_checks_and_indexes_stay_as_they_are() {
    let mut node = Node::<Sqlite>::after(&[table_t(&["PRICE NUMBER", "CODE VARCHAR2(9)", "ODD FLOAT"], &[])]);
    as_version_1(
        &mut node,
        r#"ALTER TABLE "APP.T" ADD MINE CHECK (PRICE > 10); INSERT INTO "APP.T" VALUES ('9.5', '0.5', '1.50', '0.5');
           CREATE TABLE OWN (PRICE); INSERT INTO OWN VALUES ('0.5'); CREATE INDEX PRICES ON "APP.T" (PRICE);
           CREATE TRIGGER AUDIT AFTER UPDATE ON "APP.T" BEGIN INSERT INTO OWN VALUES (NEW.PRICE); END"#,
    );
    convert(&mut node);
    let found = node.target.stored(r#"SELECT * FROM "APP.T" INDEXED BY PRICES WHERE PRICE = 9.5"#);
    assert_eq!(found, ["9.5 '0.5' '1.50' '0.5'"]);
    assert_eq!(node.target.stored("SELECT * FROM OWN"), ["'0.5'"]);

    let reprice = |from, to| [change(Op::Update, &[decimal(0, from)], &[decimal(0, to)])];
    node.apply(&[transaction(1, reprice("9.5", "10.5"))]);
    assert_eq!(node.target.stored("SELECT * FROM OWN"), ["'0.5'", "10.5"]);
    assert!(node.refuse(&[transaction(2, reprice("10.5", "1"))]).message.contains("CHECK"));
}

#[test]
fn streams_without_a_route_shared_tables_and_renamed_or_lost_ones_are_all_seen_to() {
    let mut node = Node::<Sqlite>::start(EVERY_TABLE);
    let table = |id, name, column_type| schema(id, name, &["SITE NUMBER", &format!("V {column_type}")], &[]);
    node.apply(&[table(1, "APP.ENDED", "NUMBER"), table(2, "APP.RETYPED", "CLOB"), table(3, "APP.LOST", "NUMBER")]);
    fs::remove_file(node.path("policies/main.toml")).unwrap();
    node.add_stream("words", "[[table]]\nname = 'APP.SHARED'\nrows = { SITE = ['1.5'] }");
    node.apply(&[table(1, "APP.SHARED", "VARCHAR2(9)")]);
    let policy = "[[table]]\nname = 'APP.SHARED'\nrows = { SITE = [2] }\n[[table]]\nname = 'APP.RETYPED'\n\
                  [[table]]\nname = 'APP.OLD'\n";
    node.add_stream("numbers", policy);
    node.apply(&[table(1, "APP.SHARED", "NUMBER"), table(2, "APP.RETYPED", "NUMBER"), table(3, "APP.OLD", "NUMBER")]);
    let fill = |name| format!(r#"INSERT INTO "APP.{name}" VALUES ('1.5', '0.5'), (2, '0.5');"#);
    let moves = r#"DROP TABLE "APP.LOST"; ALTER TABLE "APP.OLD" RENAME TO "APP.NEW""#;
    as_version_1(&mut node, &(["ENDED", "RETYPED", "SHARED", "OLD"].map(fill).concat() + moves));
    node.write_policy(&format!("{policy}target = 'APP.NEW'"));
    convert(&mut node);
    for name in ["ENDED", "RETYPED", "NEW"] {
        assert_eq!(node.target.stored(&format!(r#"SELECT * FROM "APP.{name}""#)), ["1.5 0.5", "2 0.5"], "{name}");
    }
    assert_eq!(node.target.stored(r#"SELECT * FROM "APP.SHARED""#), ["1.5 '0.5'", "2 0.5"]);
}

#[test]
fn a_conversion_that_fails_changes_no_row_and_is_tried_again() {
    let mut node =
        Node::<Sqlite>::after(&[schema(1, "APP.A", &["K NUMBER"], &[0]), schema(2, "APP.B", &["K NUMBER"], &[0])]);
    as_version_1(&mut node, r#"INSERT INTO "APP.A" VALUES ('0.5'); INSERT INTO "APP.B" VALUES ('0.5'), (0.5)"#);
    node.restart();
    let failure = node.wait_until(|report| report.failure.is_some()).failure.unwrap();
    assert!(failure.message.contains("cannot convert") && failure.message.contains("APP.B"), "{failure}");
    assert_eq!([node.target.stored(r#"SELECT * FROM "APP.A""#), node.target.stored(VERSIONS)], [["'0.5'"], ["1"]]);
    node.execute(r#"DELETE FROM "APP.B" WHERE K = 0.5"#);
    node.settle();
    assert_eq!(node.target.stored(r#"SELECT * FROM "APP.A", "APP.B""#), ["0.5 0.5"]);
}

#[test]
fn a_backup_that_is_restored_under_a_running_apply_is_converted_before_the_next_change() {
    let mut node = Node::<Sqlite>::after(&[table_t(&["K NUMBER"], &[0])]);
    restore_version_1(&node, r#"INSERT INTO "APP.T" VALUES ('0.5')"#);
    node.apply(&[transaction(1, [change(Op::Insert, &[], &[decimal(0, "1.5")])])]);
    assert_eq!(node.target.stored(r#"SELECT K FROM "APP.T" ORDER BY K"#), ["0.5", "1.5"]);
}

#[test]
fn a_target_that_every_user_could_read_becomes_private_once_and_a_chosen_mode_stays() {
    for (before, after) in [(0o644, 0o600), (0o640, 0o640), (0o664, 0o664)] {
        let mut node = Node::<Sqlite>::start(EVERY_TABLE);
        let files = ["target.db", "target.db-wal", "target.db-shm"].map(|name| node.path(name));
        let modes = || files.each_ref().map(|file| file.metadata().unwrap().permissions().mode() & 0o777);
        let set_mode = || fs::set_permissions(&files[0], Permissions::from_mode(before)).unwrap();
        node.apply(&[stock()]);
        as_version_1(&mut node, "");
        set_mode();
        convert(&mut node);
        assert_eq!(modes(), [after; 3]);

        node.stop();
        set_mode();
        node.restart();
        node.apply(&[transaction(1, [insert(1, "a")])]);
        assert_eq!(modes(), [before; 3]);
    }
}
