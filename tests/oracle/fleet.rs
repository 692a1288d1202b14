//! The example layouts under `policies/`: slices, fan-in and two-way.

use std::time::Duration;

use redoferry_oracle::Bind;
use tempfile::TempDir;

use crate::database::{Database, SOURCE, TARGET, new_schema, section};
use crate::support::example::use_example;
use crate::support::*;

/// A schema of the test's own in both databases, which stands for the examples' APP. FLEET is that with an F.
struct Example {
    schema: String,
    root: TempDir,
}

impl Example {
    fn new() -> Self {
        Self { schema: new_schema(), root: tempfile::tempdir().unwrap() }
    }

    fn databases(&self, tables: &[&str]) -> [Database; 2] {
        [SOURCE, TARGET].map(|name| Database::with_tables(name, &self.schema, tables))
    }

    /// Policies are named after the schema too, since a database keeps the checkpoints of earlier runs.
    fn start<const N: usize>(&self, layout: &str, policies: [&str; N], nodes: &[(&str, &str)]) -> Vec<Node> {
        let init = |(name, machine): &(&str, &str)| Node::init(self.root.path(), name, *name == "hq", machine);
        let (mut nodes, schema) = (Vec::from_iter(nodes.iter().map(init)), &self.schema);
        let mut names = vec![("APP.".to_owned(), format!("{schema}.")), ("FLEET.".to_owned(), format!("{schema}F."))];
        names.extend(policies.map(|policy| (format!("name = \"{policy}\""), format!("name = \"{schema}-{policy}\""))));
        let names = Vec::from_iter(names.iter().map(|(example, own)| (example.as_str(), own.as_str())));
        use_example(layout, &Vec::from_iter(&nodes), &names);
        nodes.iter_mut().for_each(|node| node.start(OPERATOR));
        nodes
    }
}

/// Returns once all that is committed at this origin has been applied everywhere.
#[track_caller]
pub(crate) fn wait(origin: &Node) {
    origin.await_capture_position();
    origin.run(&["wait"]).says(&["applied through SCN"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn each_ship_gets_its_slice_and_a_row_that_changes_site_moves() {
    let example = Example::new();
    let [mut at_hq, mut at_7] = example.databases(&[
        "ORDERS (ID NUMBER(9) PRIMARY KEY, SITE VARCHAR2(20), NAME VARCHAR2(40))",
        "STOCK (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(40))",
    ]);
    at_hq.commit(&[
        "INSERT INTO #.ORDERS VALUES (1, 'ship-7', 'rope')",
        "INSERT INTO #.ORDERS VALUES (2, 'ship-8', 'fuel')",
        "INSERT INTO #.ORDERS VALUES (3, NULL, 'paint')",
    ]);
    let machines = [("hq", &*section(SOURCE)), ("ship-7", &section(TARGET)), ("ship-8", TO_SQLITE)];
    let nodes = example.start("fan-out", ["orders", "stock"], &machines);
    let mut assert_ships_hold = |table: &str, expected: [&str; 2]| {
        wait(&nodes[0]);
        let query = format!("SELECT ID, NAME FROM \"{}.{table}\" ORDER BY ID", example.schema.to_uppercase());
        assert_eq!([at_7.names(table), nodes[2].sqlite_rows(&query).unwrap().join(", ")], expected);
    };
    assert_ships_hold("ORDERS", ["1 rope", "2 fuel"]);

    at_hq.commit(&[
        "UPDATE #.ORDERS SET SITE = 'ship-8' WHERE ID = 1",
        "UPDATE #.ORDERS SET SITE = 'ship-7' WHERE ID = 3",
        "INSERT INTO #.ORDERS VALUES (4, 'ship-9', 'nobody''s')",
        "INSERT INTO #.STOCK VALUES (1, 'for all')",
    ]);
    assert_ships_hold("ORDERS", ["3 paint", "1 rope, 2 fuel"]);
    assert_ships_hold("STOCK", ["1 for all"; 2]);
    nodes[0].run(&["verify"]).says(&["no differences"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn one_ships_truncate_or_reload_leaves_the_rows_of_the_other() {
    let example = Example::new();
    let table = "REPORT (SITE VARCHAR2(20), ID NUMBER(9), NAME VARCHAR2(40), PRIMARY KEY (SITE, ID))";
    let [mut at_7, mut at_8] = example.databases(&[table]);
    let mut at_hq = Database::with_tables(TARGET, &format!("{}F", example.schema), &[table]);
    at_7.commit(&["INSERT INTO #.REPORT VALUES ('ship-7', 1, 'calm')"]);
    at_8.commit(&["INSERT INTO #.REPORT VALUES ('ship-8', 1, 'gale')"]);
    let machines = [("hq", &*section(TARGET)), ("ship-7", &section(SOURCE)), ("ship-8", &section(TARGET))];
    let nodes = example.start("fan-in", ["reports"], &machines);
    let reports = |at_hq: &mut Database| {
        nodes[1..].iter().for_each(wait);
        at_hq.texts("SELECT SITE || ' ' || NAME FROM #.REPORT ORDER BY SITE, ID")
    };
    assert_eq!(reports(&mut at_hq), ["ship-7 calm", "ship-8 gale"]);

    at_7.run("TRUNCATE TABLE #.REPORT");
    at_7.commit(&["INSERT INTO #.REPORT VALUES ('ship-7', 2, 'fog')"]);
    // A ship can't write another's rows at headquarters.
    at_8.commit(&["INSERT INTO #.REPORT VALUES ('ship-7', 9, 'misfiled')"]);
    assert_eq!(reports(&mut at_hq), ["ship-7 fog", "ship-8 gale"]);

    at_hq.commit(&["INSERT INTO #.REPORT VALUES ('ship-8', 5, 'stray')"]);
    nodes[2].run(&["reload"]).succeeds();
    assert_eq!(reports(&mut at_hq), ["ship-7 fog", "ship-8 gale"]);
    nodes[1].run(&["verify"]).says(&["no differences"]);
}

/// Inserts, updates and deletes rows of `site`, with LOBs both short and too long for one statement.
fn write_own_rows(database: &mut Database, schema: &str, site: &str, ids: std::ops::Range<u32>) {
    for id in ids {
        let own = format!("WHERE SITE = '{site}' AND ID = {id}");
        database
            .commit(&[&format!("INSERT INTO #.TASK VALUES ('{site}', {id}, 'new', 'note {id}', HEXTORAW('00FF'))")]);
        let change = match id % 4 {
            0 => format!("UPDATE #.TASK SET NAME = 'done', NOTE = 'rewritten' {own} - 1"),
            1 => format!("DELETE FROM #.TASK {own} - 2"),
            2 => format!(
                "DECLARE w CLOB; BEGIN SELECT NOTE INTO w FROM #.TASK {own} FOR UPDATE; \
                 DBMS_LOB.WRITE(w, 3, 2, 'xyz'); END;"
            ),
            _ => {
                let update = format!("UPDATE {schema}.TASK SET DATA = :1 {own}");
                database.session.execute(&update, &[Bind::Blob(vec![id as u8; 100_000])]).unwrap();
                format!("UPDATE #.TASK SET NAME = 'attached' {own}")
            }
        };
        database.commit(&[&change]);
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn two_nodes_write_their_own_rows_of_one_table_end_equal_and_fall_quiet() {
    let example = Example::new();
    let mut databases = example.databases(&[
        "TASK (SITE VARCHAR2(20), ID NUMBER(9), NAME VARCHAR2(40), NOTE CLOB, DATA BLOB, PRIMARY KEY (SITE, ID))",
    ]);
    let write_at_once = |databases: &mut [Database; 2], ids: std::ops::Range<u32>| {
        std::thread::scope(|scope| {
            for (database, site) in databases.iter_mut().zip(["hq", "ship-7"]) {
                scope.spawn(|| write_own_rows(database, &example.schema, site, ids.clone()));
            }
        });
    };
    write_at_once(&mut databases, 0..8);
    let nodes =
        example.start("two-way", ["from-hq", "from-ship"], &[("hq", &section(SOURCE)), ("ship-7", &section(TARGET))]);
    // The first round meets the loads, and the second is sure to come after them.
    for ids in [8..24, 24..40] {
        write_at_once(&mut databases, ids);
        nodes.iter().for_each(wait);
    }
    let [at_hq, at_ship] = databases.each_mut().map(|database| database.content("TASK").unwrap());
    assert_eq!([at_hq.len(), at_ship.len()], [2 * 31; 2]);
    assert!(at_hq == at_ship);

    // Each `wait` makes capture read all that apply has written, so an echo would add entries in every round.
    let heads = || {
        nodes.iter().for_each(wait);
        Vec::from_iter(nodes.iter().map(|node| node.outbox().streams().unwrap()[0].head))
    };
    let settled = heads();
    assert_eq!([heads(), heads()], [settled.clone(), settled]);

    // Nor does a single echo come: what hq writes adds nothing to the ship's stream.
    let before = heads();
    write_own_rows(&mut databases[0], &example.schema, "hq", 40..44);
    let after = heads();
    assert!(after[0] != before[0] && after[1] == before[1], "{before:?} became {after:?}");
}
