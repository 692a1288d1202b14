//! What Redoferry believes of Oracle and LogMiner.

use super::case::{Case, PLAIN, in_common};

/// A type, an awkward literal with the text that it must be read back as, and a second literal.
pub const ORACLE_TYPES: [[&str; 4]; 21] = [
    ["NUMBER", "-12345678901234567890.123456789012345678", "-12345678901234567890.123456789012345678", "1E-130"],
    ["NUMBER(5,-2)", "1234500", "1234500", "-100"],
    ["FLOAT", "0.1", "0.1", "9.99E125"],
    ["BINARY_FLOAT", "TO_BINARY_FLOAT('-INF')", "-inf", "TO_BINARY_FLOAT('3.4028235E38')"],
    ["BINARY_DOUBLE", "TO_BINARY_DOUBLE('NaN')", "NaN", "TO_BINARY_DOUBLE('0.30000000000000004')"],
    ["CHAR(6)", "'ab'", "ab    ", "' '"],
    ["VARCHAR2(40)", "'it''s 😀, and ('", "it's 😀, and (", "'a' || CHR(10) || 'NULL'"],
    ["NCHAR(3)", "UNISTR('\\8239')", "船  ", "'x'"],
    ["NVARCHAR2(20)", "UNISTR('\\D83D\\DE00\\005C')", "😀\\", "UNISTR('\\00E9')"],
    ["RAW(8)", "HEXTORAW('00FF27')", "00FF27", "HEXTORAW('00')"],
    ["DATE", "TO_DATE('-4712-01-01 00:00:01')", "-4712-01-01T00:00:01", "TO_DATE('9999-12-31 23:59:59')"],
    [
        "TIMESTAMP(9)",
        "TO_TIMESTAMP('2026-02-28 23:59:59.000000001')",
        "2026-02-28T23:59:59.000000001",
        "TO_TIMESTAMP('1500-02-29 00:00:00.5')",
    ],
    [
        "TIMESTAMP(3) WITH TIME ZONE",
        "TO_TIMESTAMP_TZ('2026-03-29 01:30:00.5 -03:30')",
        "2026-03-29T01:30:00.5-03:30",
        "TO_TIMESTAMP_TZ('2026-10-25 02:30:00.0 Europe/Paris CEST')",
    ],
    [
        "TIMESTAMP WITH LOCAL TIME ZONE",
        "TO_TIMESTAMP_TZ('2026-01-01 00:30:00.0 +01:00')",
        "2025-12-31T23:30:00",
        "TO_TIMESTAMP('1970-01-01 00:00:00.000001')",
    ],
    ["INTERVAL YEAR(9) TO MONTH", "TO_YMINTERVAL('-0-11')", "-P0Y11M", "TO_YMINTERVAL('999999999-11')"],
    [
        "INTERVAL DAY(9) TO SECOND(9)",
        "TO_DSINTERVAL('-0 00:00:00.000000001')",
        "-P0DT0H0M0.000000001S",
        "TO_DSINTERVAL('999999999 23:59:59.999999999')",
    ],
    ["VARCHAR2(4000)", "RPAD('船', 1, 'x')", "船", "REPLACE(RPAD('x', 1333, 'x'), 'x', '船')"],
    ["CLOB", "'words'", "words", "EMPTY_CLOB()"],
    ["NCLOB", "UNISTR('\\8239')", "船", "EMPTY_CLOB()"],
    ["BLOB", "HEXTORAW('0001')", "0001", "EMPTY_BLOB()"],
    ["LONG", "'long'", "long", "'longer'"],
];

const ROWS: &str = "INSERT INTO {T} (ID, V) SELECT LEVEL, 'row ' || LEVEL FROM DUAL CONNECT BY LEVEL <= 50";
const DIRECT_INSERT: &str =
    "INSERT /*+ APPEND */ INTO {T} SELECT LEVEL + 100, 'direct' FROM DUAL CONNECT BY LEVEL <= 500";
const LOBS: &str = "(ID INTEGER PRIMARY KEY, WORDS CLOB, DATA BLOB)";
const PARTITIONS: &str = "(ID INTEGER PRIMARY KEY, V VARCHAR2(40)) PARTITION BY RANGE (ID) \
                          (PARTITION A VALUES LESS THAN (20), PARTITION B VALUES LESS THAN (MAXVALUE)) ENABLE ROW MOVEMENT";
const REDEFINITION: &str = "BEGIN
    DBMS_REDEFINITION.START_REDEF_TABLE({OWNER}, '{NAME}', '{NAME}_NEW');
    DBMS_REDEFINITION.FINISH_REDEF_TABLE({OWNER}, '{NAME}', '{NAME}_NEW');
END;";

/// LOBs that end around the end of an 8 KB packet, and around the size up to which they are stored in the row.
fn lobs_at_packet_sizes(first_id: u32) -> String {
    format!(
        "DECLARE words VARCHAR2(32767); data RAW(32767); BEGIN FOR i IN 0..49 LOOP
             words := RPAD(TO_CHAR(i), 3950 + 2 * i, 'ab');
             data := UTL_RAW.CAST_TO_RAW(RPAD(words, 3950 + 2 * i, 'c') || RPAD(words, 3950 + 2 * i, 'c'));
             INSERT INTO {{T}} VALUES ({first_id} + i, words, data);
         END LOOP; END;"
    )
}

fn of_types() -> impl Iterator<Item = Case> {
    let long_xml = "XMLTYPE(TO_CLOB('<a>') || ".to_owned() + &"RPAD('x', 4000, 'y') || ".repeat(10) + "'</a>')";
    let more = [("LONG RAW", ["HEXTORAW('00FF')", "HEXTORAW('27')"]), ("XMLTYPE", ["XMLTYPE('<a>b</a>')", &long_xml])];
    let types = ORACLE_TYPES.iter().map(|it| (it[0], [it[1], it[3]])).chain(more);
    Vec::from_iter(types.map(|(declared, values)| Case::of_type(declared, values))).into_iter()
}

pub(super) fn all() -> Vec<Case> {
    let plain = |belief| Case::new(belief, PLAIN).loading(ROWS);
    let own = [
        Case::new("LOBs at packet sizes arrive exact", LOBS)
            .loading(&lobs_at_packet_sizes(0))
            .run(&[&lobs_at_packet_sizes(100)]),
        Case::new("writes to a LOB, trims and erasures arrive exact", LOBS).loading(&lobs_at_packet_sizes(0)).run(&[
            "DECLARE words CLOB; data BLOB; amount INTEGER := 10; BEGIN
                 SELECT WORDS, DATA INTO words, data FROM {T} WHERE ID = 40 FOR UPDATE;
                 DBMS_LOB.WRITE(words, 3, 4000, 'xyz'); DBMS_LOB.WRITEAPPEND(words, 3, 'end');
                 DBMS_LOB.TRIM(data, 7000); DBMS_LOB.ERASE(data, amount, 100);
             END;",
        ]),
        plain("keys can shift within one statement").run(&["UPDATE {T} SET ID = ID + 1"]),
        Case::new("rows are found in every partition, also when they move", PARTITIONS)
            .loading(ROWS)
            .run(&["UPDATE {T} SET ID = ID + 100 WHERE ID < 5", "UPDATE {T} SET V = 'b' WHERE ID BETWEEN 15 AND 25"]),
        Case::new(
            "rows of an index-organized table are found",
            "(ID INTEGER PRIMARY KEY, V VARCHAR2(40)) ORGANIZATION INDEX",
        )
        .loading(ROWS)
        .run(&[
            "UPDATE {T} SET V = 'b' WHERE ID < 5",
            "DELETE FROM {T} WHERE ID = 9",
            "INSERT INTO {T} VALUES (60, 'a')",
        ]),
        plain("a direct-path insert shows its rows").run(&[DIRECT_INSERT]),
        plain("MOVE changes no row").run(&[
            "ALTER TABLE {T} MOVE",
            "ALTER INDEX {T}_PK REBUILD",
            "UPDATE {T} SET V = 'moved' WHERE ID < 5",
        ]),
        plain("SHRINK SPACE changes no row").after("ALTER TABLE {T} ENABLE ROW MOVEMENT").run(&[
            "INSERT INTO {T} SELECT LEVEL + 100, RPAD('x', 40, 'y') FROM DUAL CONNECT BY LEVEL <= 1000",
            "DELETE FROM {T} WHERE ID < 1000",
            "ALTER TABLE {T} SHRINK SPACE",
            "UPDATE {T} SET V = 'shrunk' WHERE ID > 1090",
        ]),
        Case::new("parallel DML shows all its rows", PARTITIONS).loading(ROWS).run(&[
            "ALTER SESSION ENABLE PARALLEL DML",
            "UPDATE /*+ PARALLEL(4) */ {T} SET V = 'parallel'",
            "COMMIT",
            "ALTER SESSION DISABLE PARALLEL DML",
        ]),
        plain("a direct-path insert that is undone to a savepoint is noticed")
            .run(&["UPDATE {T} SET V = 'kept' WHERE ID = 1", "SAVEPOINT A", DIRECT_INSERT, "ROLLBACK TO SAVEPOINT A"])
            .by_resync(),
        Case::new("a dropped partition is noticed", PARTITIONS)
            .loading(ROWS)
            .run(&["ALTER TABLE {T} DROP PARTITION A UPDATE INDEXES"])
            .by_resync(),
        plain("an online redefinition is noticed")
            .after("CREATE TABLE {T}_NEW (ID INTEGER PRIMARY KEY, V VARCHAR2(40))")
            .after("ALTER TABLE {T}_NEW ADD SUPPLEMENTAL LOG DATA (PRIMARY KEY) COLUMNS")
            .run(&[REDEFINITION, "UPDATE {T} SET V = 'redefined' WHERE ID < 5"])
            .by_resync(),
    ];
    let logged = |case: Case| case.after("ALTER TABLE {T} ADD SUPPLEMENTAL LOG DATA (PRIMARY KEY) COLUMNS");
    of_types().chain(in_common(ROWS)).chain(own).map(logged).collect()
}
