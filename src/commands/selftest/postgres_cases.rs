//! What Redoferry believes of PostgreSQL.

use super::case::{Case, PLAIN, in_common};

/// A type and two awkward values.
pub const POSTGRES_TYPES: [[&str; 3]; 33] = [
    ["boolean", "t", "f"],
    ["smallint", "-32768", "0"],
    ["bigint", "9223372036854775807", "-1"],
    ["numeric", "NaN", "-123456789012345678901234567890.0000000001"],
    ["numeric", "1.50", "0.33333333333333333333000"],
    ["numeric", "0.0", "0.00"],
    ["real", "-0", "0"],
    ["numeric(7,2)", "1.50", "-0.01"],
    ["real", "3.4028235e38", "-Infinity"],
    ["double precision", "0.30000000000000004", "NaN"],
    ["text", "", "it''s \\N\t\"😀\",\r\nNULL"],
    ["varchar(5)", "ab   ", "NULL"],
    ["char(4)", "é", ""],
    ["bytea", "\\x00ff5c", "\\x"],
    ["date", "4713-11-24 BC", "infinity"],
    ["timestamp(3)", "1582-10-10 01:02:03.456", "294276-12-31 00:00:00"],
    ["timestamptz", "2026-03-29 01:30:00.000001+05:30", "-infinity"],
    ["time", "24:00:00", "00:00:00.000001"],
    ["timetz", "01:02:03+04:05", "00:00+00"],
    ["interval", "1 year -2 days 25:00:00.5", "0"],
    ["interval day to second", "-5 days -04:03:02.1", "1 mon 25 hours"],
    ["interval year to month", "-1-2", "0"],
    ["uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "00000000000000000000000000000000"],
    ["json", "{\"a\":  1, \"a\": 2}", "null"],
    ["jsonb", "{\"b\": 1.50, \"a\": [\"\\\\\"]}", "\"\""],
    ["xml", "<a  b=\"1\"/>text", ""],
    ["integer[]", "[0:1]={1,NULL}", "{}"],
    ["text[]", "{{\"a,\\\"b\",NULL},{\"NULL\",\"\"}}", "{\"\\\\\"}"],
    ["inet", "10.0.0.1", "::1/64"],
    ["bit(3)", "101", "000"],
    ["money", "-1234.56", "0"],
    ["point", "(1.5,-2)", "(0,0)"],
    ["tstzrange", "[2026-01-01,infinity)", "empty"],
];

const ROWS: &str = "INSERT INTO {T} (ID, V) SELECT id, 'row ' || id FROM generate_series(1, 50) id";

pub(super) fn all() -> Vec<Case> {
    let of_type =
        |[declared, first, second]: [&str; 3]| Case::of_type(declared, [&format!("'{first}'"), &format!("'{second}'")]);
    let partitioned = |belief| {
        Case::new(belief, &format!("{PLAIN} PARTITION BY RANGE (ID)"))
            .after("CREATE TABLE {T}_A PARTITION OF {T} FOR VALUES FROM (0) TO (20)")
            .after("CREATE TABLE {T}_B PARTITION OF {T} DEFAULT")
            .loading(ROWS)
    };
    let own = [
        Case::new("a large value that an update leaves alone is kept", "(ID integer PRIMARY KEY, V text)")
            .loading("INSERT INTO {T} SELECT 1, string_agg(md5(i::text), '') FROM generate_series(1, 9000) i")
            .run(&["UPDATE {T} SET ID = 2"]),
        partitioned("rows are found in every partition, also when they move")
            .run(&["UPDATE {T} SET ID = ID + 100 WHERE ID < 5"]),
        partitioned("a dropped partition is noticed").run(&["DROP TABLE {T}_A"]).by_resync(),
        Case::new("DDL that rewrites rows is noticed", PLAIN)
            .loading(ROWS)
            .run(&["ALTER TABLE {T} ALTER V TYPE varchar(40) USING upper(V)"])
            .by_resync(),
    ];
    POSTGRES_TYPES.into_iter().map(of_type).chain(in_common(ROWS)).chain(own).collect()
}
