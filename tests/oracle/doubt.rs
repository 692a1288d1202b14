//! What redo doesn't give exactly costs a resync of one table, and no command.

use fastrand::Rng;
use redoferry_common::{ControlEvent, Entry};
use serde_json::Value;

use crate::database::Database;
use crate::rig::*;
use crate::support::*;

const PARTITIONED: &str = "P (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(40)) PARTITION BY RANGE (ID) \
    (PARTITION A VALUES LESS THAN (100), PARTITION B VALUES LESS THAN (200), PARTITION C VALUES LESS THAN (300), \
    PARTITION D VALUES LESS THAN (MAXVALUE))";
const WIDENED: &str = "W (ID NUMBER(9) PRIMARY KEY, NAME CHAR(8))";
const WITH_LOB: &str = "L (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(40), BODY CLOB)";
const REDEFINED: &str = "R (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(40))";
const TABLES: [&str; 6] = ["T", "P", "W", "L", "R", "U"];

fn fill(database: &mut Database, table: &str, rows: u32) {
    database.commit(&[&format!(
        "INSERT INTO #.{table} (ID, NAME) SELECT LEVEL, 'old' FROM DUAL CONNECT BY LEVEL <= {rows}"
    )]);
}

/// Writes above the rows that the DDL takes away. A statement may meet a table that DDL has locked.
fn write(writer: &mut Database, random: &mut Rng, step: u64) {
    for table in TABLES {
        let statement = match step % 3 {
            0 => format!("INSERT INTO #.{table} (ID, NAME) VALUES ({}, 'new')", 1000 + step),
            1 => format!("UPDATE #.{table} SET NAME = 's{step}' WHERE ID = {}", random.u64(300..400)),
            _ => format!("DELETE FROM #.{table} WHERE ID = {}", random.u64(350..1000 + step)),
        };
        writer.commit(&[&statement]);
    }
}

/// Runs DDL, which a writer's open transaction may make busy for a moment.
fn run_ddl(database: &mut Database, statement: &str) {
    eventually(|| match database.attempt(statement) {
        Err(error) if error.ora() == Some(54) => Err(error.to_string()),
        outcome => Ok(outcome.unwrap_or_else(|error| panic!("{statement}: {error}"))),
    });
}

fn streams(node: &Node) -> Vec<Value> {
    serde_json::from_str::<Value>(&node.run(&["status", "--json"]).stdout).unwrap()["streams"]
        .as_array()
        .unwrap()
        .clone()
}

/// The names of the tables that the first policy's stream has loaded, once for each load.
fn loaded_tables(rig: &Rig) -> Vec<String> {
    let names = |entry| match entry {
        Entry::ControlEvent(event) => match *event {
            ControlEvent::LoadBegins { tables, .. } => tables.into_iter().map(|(_, it)| it.name.name).collect(),
            _ => Vec::new(),
        },
        _ => Vec::new(),
    };
    let mut names = Vec::from_iter(rig.batches().iter().flat_map(|batch| batch.decode().unwrap()).flat_map(names));
    names.sort();
    names
}

#[test]
#[ignore = "needs the lab"]
fn lab_a_release_full_of_surprises_needs_no_command_and_empties_no_table() {
    let policy = "create_tables = true\nexclude_tables = ['#.U', '#.X*']\n[[table]]\nname = '#.*'";
    let mut rig = Rig::new(&[PLAIN, OTHER, PARTITIONED, WIDENED, WITH_LOB, REDEFINED], policy);
    rig.add_second_policy();
    rig.source.run("ALTER DATABASE ADD SUPPLEMENTAL LOG DATA (PRIMARY KEY) COLUMNS");
    let mut port = rig.add_sqlite_destination("port");
    TABLES.iter().for_each(|table| fill(&mut rig.source, table, 400));
    rig.create_at_source("OLD (ID NUMBER(9) PRIMARY KEY)");
    rig.create_at_source("X1 (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(40))");
    rig.create_at_source("X2 (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(40))");
    rig.source.commit(&[
        "INSERT INTO #.X1 VALUES (250, 'exchanged')",
        "INSERT INTO #.OLD VALUES (1)",
        "UPDATE #.L SET BODY = 'text' WHERE ID = 1",
    ]);
    rig.start();
    port.start(OPERATOR);
    rig.wait();
    let loaded = loaded_tables(&rig);

    let release = [
        "ALTER TABLE #.T ADD (MADE DATE DEFAULT SYSDATE)",
        "ALTER TABLE #.W MODIFY (NAME CHAR(12))",
        "CREATE TABLE #.COPY AS SELECT ID, NAME FROM #.U WHERE ID < 50",
        "DROP TABLE #.OLD PURGE",
        "ALTER TABLE #.P DROP PARTITION A UPDATE INDEXES",
        "ALTER TABLE #.P TRUNCATE PARTITION B UPDATE INDEXES",
        "ALTER TABLE #.P EXCHANGE PARTITION C WITH TABLE #.X1 UPDATE INDEXES",
        "BEGIN DBMS_REDEFINITION.START_REDEF_TABLE('#', 'R', 'X2'); DBMS_REDEFINITION.FINISH_REDEF_TABLE('#', 'R', 'X2'); END;",
        "BEGIN LAB.NEXT_DML_UNSUPPORTED; END;",
        "UPDATE #.W SET NAME = 'unseen' WHERE ID = 2",
        "BEGIN LAB.FAIL_FLASHBACK('#', 'L', 1); END;",
        "DECLARE w CLOB; BEGIN SELECT BODY INTO w FROM #.L WHERE ID = 1 FOR UPDATE; DBMS_LOB.WRITE(w, 1, 2, 'X'); END;",
        "COMMIT",
        &format!("BEGIN LAB.CHANGE_WITHOUT_REDO('DELETE FROM {}.T WHERE ID = 3'); END;", rig.schema),
        "BEGIN LAB.WRITE_DDL('#', 'FOLD TABLE t'); END;",
    ];
    let untouched = format!("{}-u", rig.policy());
    let look = |rig: &mut Rig| {
        for table in TABLES {
            assert_eq!(rig.target.texts(&format!("SELECT TO_CHAR(ID) FROM #.{table} WHERE ID = 333")), ["333"]);
            let query = format!("SELECT ID FROM \"{}.{table}\" WHERE ID = 333", rig.schema);
            assert!(port.sqlite_rows(&query).is_ok_and(|rows| rows == ["333"]), "{table}");
        }
        for stream in streams(&rig.hq) {
            let state = stream["state"].as_str().unwrap();
            assert!(state != "held" && (stream["policy"] != untouched || state != "resyncing"), "{stream}");
        }
    };
    rig.while_writing(write, |rig| {
        for statement in release {
            run_ddl(&mut rig.source, statement);
            look(rig);
        }
        rig.wait();
        look(rig);
    });

    rig.assert_equal_after_wait(&["T", "P", "W", "L", "R", "U", "COPY"]);
    let made = ("T", "ID || ' ' || TO_CHAR(MADE, 'YYYY-MM-DD\"T\"HH24:MI:SS')", "ID, MADE");
    let named = ["P", "W", "R", "U", "COPY"].map(|table| (table, "ID || ' ' || NAME", "ID, NAME"));
    for (table, at_source, at_port) in named.into_iter().chain([made]) {
        let expected = rig.source.texts(&format!("SELECT {at_source} FROM #.{table} ORDER BY ID"));
        let found = port.sqlite_rows(&format!("SELECT {at_port} FROM \"{}.{table}\" ORDER BY ID", rig.schema));
        assert_eq!(found.unwrap(), expected, "{table}");
    }
    assert_eq!(port.sqlite_rows(&format!("SELECT BODY FROM \"{}.L\" WHERE ID = 1", rig.schema)).unwrap(), ["tXxt"]);
    assert_eq!(Vec::from_iter(loaded_tables(&rig).into_iter().filter(|name| name != "COPY")), loaded);
    for table in ["T", "P", "W", "L", "R"] {
        for event in ["DOUBTED", "RESYNCED"] {
            assert!(rig.sync_log(event, "TABLE_NAME").contains(&format!("{}.{table}", rig.schema)), "{table} {event}");
        }
    }
    for node in [&rig.hq, &rig.ship, &port] {
        node.await_status(0, &["healthy"]);
    }
    rig.hq.run(&["verify"]).says(&["no differences"]);
}

/// The bytes of the resync after 1,000 of 100,000 rows have gone with their partition, as a share of the load's.
fn cost_of_dropping(partition_column: &str) -> f64 {
    let mut rig = Rig::new(&[], EVERY_TABLE);
    let columns = "P (ID NUMBER(9) PRIMARY KEY, DAY NUMBER(9), NAME VARCHAR2(40))";
    rig.create_at_source(&format!(
        "{columns} PARTITION BY RANGE (DAY) (PARTITION A VALUES LESS THAN (1), PARTITION B VALUES LESS THAN (MAXVALUE))"
    ));
    rig.ship.set_machine(TO_SQLITE);
    let name =
        "TO_CHAR(MOD(LEVEL * LEVEL * 7919, 1000000007)) || '/' || TO_CHAR(MOD(LEVEL * LEVEL * 104729, 998244353))";
    rig.source.commit(&[&format!(
        "INSERT INTO #.P SELECT LEVEL, {partition_column}, {name} FROM DUAL CONNECT BY LEVEL <= 100000"
    )]);
    rig.start();
    rig.wait();
    let bytes = |rig: &Rig| rig.batches().iter().map(|batch| batch.payload().len()).sum::<usize>();
    let load = bytes(&rig);
    rig.source.run("ALTER TABLE #.P DROP PARTITION A UPDATE INDEXES");
    rig.wait();
    let query = format!("SELECT count(*), min(DAY) FROM \"{}.P\"", rig.schema);
    assert_eq!(rig.ship.sqlite_rows(&query).unwrap(), ["99000 1"]);
    println!("the load took {load} bytes, and the resync {}", bytes(&rig) - load);
    (bytes(&rig) - load) as f64 / load as f64
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn dropping_a_hundredth_of_the_rows_costs_under_three_hundredths_of_a_reload() {
    let share = cost_of_dropping("TRUNC((LEVEL - 1) / 1000)");
    assert!(share < 0.03, "{share}");
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn dropping_rows_that_are_scattered_over_all_keys_costs_under_three_hundredths_too() {
    // This spreads 1,000 rows unevenly, so that some parts have none and some have many.
    let share =
        cost_of_dropping("TRUNC(MOD(LEVEL * 7 + 50 * LEVEL * LEVEL + 10 * LEVEL * LEVEL * LEVEL, 100000) / 1000)");
    assert!(share < 0.03, "{share}");
}

fn with_partitions(policy: &str) -> Rig {
    let mut rig = Rig::new(&[PARTITIONED], &format!("{policy}\n{EVERY_TABLE}"));
    fill(&mut rig.source, "P", 400);
    rig
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn both_ends_name_the_table_and_the_cause_until_the_resync_ends() {
    let mut rig = with_partitions("");
    rig.start();
    rig.wait();
    // A lock on a row that must go keeps the resync from ending.
    rig.target.run("UPDATE #.P SET NAME = NAME WHERE ID = 1");
    rig.source.run("ALTER TABLE #.P DROP PARTITION A UPDATE INDEXES");
    let table = format!("{}.P", rig.schema);
    for node in [&rig.hq, &rig.ship] {
        node.await_status(1, &[&table, "is in doubt", "a partition was dropped"]);
        assert_eq!(streams(node)[0]["tables"][0]["state"], "resyncing");
    }
    rig.hq.run(&["wait", "--timeout", "1s"]).fails(1, &["timed out"]);
    rig.target.commit(&[]);
    rig.assert_equal_after_wait(&["P"]);
    for node in [&rig.hq, &rig.ship] {
        node.await_status(0, &["healthy"]);
        assert!(streams(node)[0]["tables"][0]["proved_equal_unix_seconds"].is_i64());
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn over_a_diode_the_ranges_replace_what_is_there() {
    let mut rig = with_partitions("");
    link(&rig.hq, &rig.ship, &diode());
    rig.start();
    rig.await_equal(&["P"]);
    rig.source.run("ALTER TABLE #.P TRUNCATE PARTITION B UPDATE INDEXES");
    rig.source.commit(&["INSERT INTO #.P VALUES (150, 'new')"]);
    rig.await_equal(&["P"]);
    rig.ship.await_status(0, &["healthy"]);
    assert_eq!(loaded_tables(&rig), [""; 0]);
}

#[test]
#[ignore = "needs the lab"]
fn lab_a_dropped_table_stays_at_the_target_and_is_resynced_when_its_name_is_used_again() {
    let mut rig = Rig::new(&[PLAIN, OTHER], EVERY_TABLE);
    rig.source.run("ALTER DATABASE ADD SUPPLEMENTAL LOG DATA (PRIMARY KEY) COLUMNS");
    ["T", "U"].iter().for_each(|table| fill(&mut rig.source, table, 3));
    rig.start();
    rig.wait();
    rig.source.run("DROP TABLE #.T PURGE");
    rig.wait();
    assert_eq!(rig.target.names("T"), "1 old, 2 old, 3 old");
    assert_eq!(rig.sync_log("DROPPED", "TABLE_NAME"), [format!("{}.T", rig.schema)]);

    rig.create_at_source(PLAIN);
    rig.source.commit(&["INSERT INTO #.T VALUES (2, 'new')"]);
    rig.assert_equal_after_wait(&["T"]);
    rig.source.commit(&["DROP TABLE #.T PURGE", "CREATE TABLE #.T AS SELECT * FROM #.U"]);
    rig.assert_equal_after_wait(&["T"]);
}

#[test]
#[ignore = "needs the lab"]
fn lab_no_repair_deletes_a_row_unasked_whose_handover_was_unreadable() {
    let mut rig = Rig::new(&[], "");
    for database in [&mut rig.source, &mut rig.target] {
        database.create_logged("T (ID NUMBER(9) PRIMARY KEY, SITE VARCHAR2(9), NAME VARCHAR2(40))", "ALL");
    }
    for (file, from, to) in [("p", "hq", "ship"), ("q", "ship", "hq")] {
        let text = format!(
            "name = '#-{file}'\ncycle = '100ms'\nverify_every = '1s'\non_drift = 'repair'\n\
             [[table]]\nname = '#.T'\nrows = {{ SITE = ['{from}'] }}\n[[route]]\nfrom = '{from}'\nto = '{to}'\n"
        );
        [&rig.hq, &rig.ship]
            .iter()
            .for_each(|it| it.write(&format!("policies/{file}.toml"), &text.replace('#', &rig.schema)));
    }
    rig.source.commit(&["INSERT INTO #.T SELECT LEVEL, 'hq', 'old' FROM DUAL CONNECT BY LEVEL <= 2"]);
    [&mut rig.hq, &mut rig.ship].into_iter().for_each(|node| node.start(OPERATOR));
    rig.await_equal(&["T"]);
    for change in ["SITE = 'ship', NAME = 'handed' WHERE ID = 1", "NAME = 'new' WHERE ID = 2"] {
        rig.source.commit(&["BEGIN LAB.NEXT_DML_UNSUPPORTED; END;", &format!("UPDATE #.T SET {change}")]);
    }
    rig.ship.await_status(1, &["differences in 1 range, 0 repaired"]);
    rig.await_at_target("SELECT NAME FROM #.T WHERE ID = 2", &["new"]);
    assert_eq!(rig.source.names("T"), "1 handed, 2 new");
}
