//! Rows that change their owner, between nodes that write one table.

use redoferry_common::StreamPosition;
use tempfile::TempDir;

use crate::database::{Database, SOURCE, TARGET, new_schema, section};
use crate::fleet::wait;
use crate::support::*;

const COLUMNS: &str = "ID NUMBER(9), SITE VARCHAR2(20), NAME VARCHAR2(40), NOTE CLOB";

/// Headquarters sends its rows to ship and tug, and ship sends its own to headquarters.
struct Star {
    /// hq, ship and tug, which has a SQLite target.
    nodes: [Node; 3],
    at_hq: Database,
    at_ship: Database,
    schema: String,
    _root: TempDir,
}

impl Star {
    fn new(key: &str) -> Self {
        let (root, schema) = (tempfile::tempdir().unwrap(), new_schema());
        let [at_hq, at_ship] =
            [SOURCE, TARGET].map(|name| Database::with_tables(name, &schema, &[&format!("T ({COLUMNS}{key})")]));
        let machines = [("hq", section(SOURCE)), ("ship", section(TARGET)), ("tug", TO_SQLITE.into())];
        let nodes = machines.map(|(name, machine)| Node::init(root.path(), name, name == "hq", &machine));
        introduce(&nodes.each_ref());
        let star = Self { nodes, at_hq, at_ship, schema, _root: root };
        star.write_policy("hq", "rows = { SITE = ['hq'] }", &["ship", "tug"]);
        star.write_policy("ship", "rows = { SITE = ['ship'] }", &["hq"]);
        star
    }

    fn write_policy(&self, from: &str, rows: &str, destinations: &[&str]) {
        let routes: String =
            destinations.iter().map(|to| format!("[[route]]\nfrom = '{from}'\nto = '{to}'\n")).collect();
        let schema = &self.schema;
        let text =
            format!("name = '{schema}-{from}'\ncycle = '100ms'\n[[table]]\nname = '{schema}.T'\n{rows}\n{routes}");
        self.nodes.iter().for_each(|node| node.write(&format!("policies/{from}.toml"), &text));
    }

    fn start(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.start(OPERATOR));
    }

    /// Returns the heads of both streams, once each node has captured and sent all that it has applied.
    fn settle(&self) -> [StreamPosition; 2] {
        [0, 1, 0, 1].iter().for_each(|node| wait(&self.nodes[*node]));
        [0, 1].map(|node| self.nodes[node].outbox().streams().unwrap()[0].head)
    }

    #[track_caller]
    fn assert_rows(&mut self, at_both: &[&str], at_tug: &[&str]) {
        self.settle();
        let query = "SELECT ID || ' ' || SITE || ' ' || NAME || ' ' || DBMS_LOB.GETLENGTH(NOTE) FROM #.T ORDER BY ID";
        assert_eq!([self.at_hq.texts(query), self.at_ship.texts(query)], [at_both, at_both]);
        let query = format!("SELECT ID, SITE, NAME, length(NOTE) FROM \"{}.T\" ORDER BY ID", self.schema);
        assert_eq!(self.nodes[2].sqlite_rows(&query).unwrap(), at_tug);
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_row_that_is_handed_over_ends_at_both_with_no_echo() {
    for key in [", PRIMARY KEY (ID)", ", PRIMARY KEY (SITE, ID)", ""] {
        let mut star = Star::new(key);
        star.at_hq.commit(&["INSERT INTO #.T SELECT LEVEL, 'hq', 'new', 'note' FROM DUAL CONNECT BY LEVEL <= 3"]);
        star.start();
        let [_, ship_before] = star.settle();
        star.at_hq.commit(&[
            "UPDATE #.T SET SITE = 'ship' WHERE ID <= 2",
            "UPDATE #.T SET NAME = 'given', NOTE = RPAD('x', 3000, 'x') WHERE ID = 2",
            "UPDATE #.T SET SITE = 'nobody' WHERE ID = 3",
        ]);
        star.at_hq.commit(&["DELETE FROM #.T WHERE ID = 3"]);
        star.assert_rows(&["1 ship new 4", "2 ship given 3000"], &[]);
        assert_eq!(star.settle()[1], ship_before, "the ship sent something back");
        star.nodes[..2].iter().for_each(|node| node.run(&["verify", "--repair"]).says(&["no differences"]));

        // The tug hears nothing from the ship, so headquarters passes the row on.
        star.at_ship.commit(&["UPDATE #.T SET NAME = 'used' WHERE ID = 1", "UPDATE #.T SET SITE = 'hq' WHERE ID = 2"]);
        star.assert_rows(&["1 ship used 4", "2 hq given 3000"], &["2 hq given 3000"]);
        star.at_hq.commit(&["UPDATE #.T SET NAME = 'back' WHERE ID = 2"]);
        star.assert_rows(&["1 ship used 4", "2 hq back 3000"], &["2 hq back 3000"]);
        star.nodes.iter().for_each(|node| drop(node.await_status(0, &["current"])));
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_row_that_is_handed_over_before_it_was_loaded_reaches_its_new_owner() {
    let mut star = Star::new(", PRIMARY KEY (ID)");
    star.at_hq.commit(&["INSERT INTO #.T VALUES (1, 'hq', 'new', 'note')"]);
    star.nodes[0].start(OPERATOR);
    star.nodes[0].await_status(1, &["; at SCN"]);
    star.at_hq.commit(&["UPDATE #.T SET SITE = 'ship'"]);
    star.nodes[1..].iter_mut().for_each(|node| node.start(OPERATOR));
    star.assert_rows(&["1 ship new 4"], &[]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_change_to_another_nodes_row_is_reported_until_its_owner_repairs_it() {
    let mut star = Star::new(", PRIMARY KEY (ID)");
    star.at_ship.commit(&["INSERT INTO #.T VALUES (1, 'ship', 'own', 'note')"]);
    star.start();
    star.settle();
    star.at_hq.commit(&["UPDATE #.T SET NAME = 'foreign'"]);
    star.nodes[..2].iter().for_each(|node| drop(node.await_status(1, &["changed at the destination"])));
    star.nodes[1].run(&["verify", "--repair"]).succeeds();
    star.assert_rows(&["1 ship own 4"], &[]);
    star.nodes.iter().for_each(|node| drop(node.await_status(0, &["current"])));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn another_name_for_the_database_does_not_let_rows_echo() {
    let mut star = Star::new(", PRIMARY KEY (ID)");
    star.write_policy("hq", "", &["ship"]);
    star.write_policy("ship", "", &["hq"]);
    for (node, database) in star.nodes.iter().zip([SOURCE, TARGET]) {
        let alias = section(database).replace("[database]", "[apply.database]").replace("127.0.0.1", "localhost");
        node.set_machine(&(section(database) + &alias));
    }
    star.start();
    star.settle();
    star.at_hq.commit(&["INSERT INTO #.T VALUES (1, 'hq', 'new', NULL)"]);
    star.nodes[1].await_status(1, &["would send back to hq", "one owner"]);
    let outbox = star.nodes[1].outbox();
    let stream = outbox.streams().unwrap().remove(0);
    assert_eq!(outbox.backlog(&stream, 0).unwrap().changes, 0);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_row_that_its_new_owners_first_load_removes_on_the_way_comes_back() {
    let mut star = Star::new(", PRIMARY KEY (ID)");
    let file = std::fs::read_to_string(star.nodes[0].path("policies/ship.toml")).unwrap();
    star.nodes.iter().for_each(|node| node.write("policies/ship.toml", &format!("initial_sync = true\n{file}")));
    star.at_hq.commit(&["INSERT INTO #.T VALUES (1, 'hq', 'new', 'note')"]);
    [0, 2].into_iter().for_each(|node| star.nodes[node].start(OPERATOR));
    [TRANSPORT, APPLY].into_iter().for_each(|program| star.nodes[1].start(program));
    wait(&star.nodes[0]);
    star.nodes[0].run(&["pause", "--to", "ship"]).succeeds();
    star.at_hq.commit(&["UPDATE #.T SET SITE = 'ship'"]);
    star.nodes[1].start(CAPTURE);
    wait(&star.nodes[1]);
    assert_eq!(star.at_hq.names("T"), "");
    star.nodes[0].run(&["resume"]).succeeds();
    star.assert_rows(&["1 ship new 4"], &[]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_handover_that_a_reload_jumps_over_is_reported_and_its_row_is_spared() {
    let mut star = Star::new(", PRIMARY KEY (ID)");
    star.at_hq.commit(&["INSERT INTO #.T SELECT LEVEL, 'hq', 'new', 'note' FROM DUAL CONNECT BY LEVEL <= 2"]);
    star.at_ship.commit(&["ALTER TABLE #.T ADD CHECK (NAME <> 'refused')"]);
    star.start();
    star.settle();
    for change in ["NAME = 'refused' WHERE ID = 1", "NAME = 'new' WHERE ID = 1", "SITE = 'ship' WHERE ID = 2"] {
        star.at_hq.commit(&[&format!("UPDATE #.T SET {change}")]);
    }
    star.nodes[0].await_status(1, &["ORA-02290"]);
    star.nodes[0].run(&["reload"]).succeeds();
    star.nodes[1].await_status(1, &["differs from the source"]);
    for command in [&["verify", "--repair"][..], &["reload"], &["mend", "--to", "hq"]] {
        star.nodes[1].run(command).fails(2, &["only copy", "hand it over again"]);
    }
    ["hq", "ship"]
        .iter()
        .for_each(|site| star.at_hq.commit(&[&format!("UPDATE #.T SET SITE = '{site}' WHERE ID = 2")]));
    wait(&star.nodes[0]);
    star.nodes[1].run(&["verify"]).says(&["no differences"]);
    star.assert_rows(&["1 hq new 4", "2 ship new 4"], &["1 hq new 4"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_truncate_that_takes_another_nodes_rows_is_reported() {
    let mut star = Star::new(", PRIMARY KEY (ID)");
    star.at_ship.commit(&["INSERT INTO #.T VALUES (1, 'ship', 'own', 'note')"]);
    star.start();
    star.settle();
    star.at_hq.commit(&["TRUNCATE TABLE #.T"]);
    star.nodes[..2].iter().for_each(|node| drop(node.await_status(1, &["changed at the destination"])));
    star.nodes[1].run(&["verify", "--repair"]).succeeds();
    star.assert_rows(&["1 ship own 4"], &[]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_row_that_is_handed_to_a_node_that_lacks_it_arrives_whole() {
    let mut star = Star::new(", PRIMARY KEY (ID)");
    star.at_hq.commit(&["INSERT INTO #.T SELECT LEVEL, 'hq', 'new', 'note' FROM DUAL CONNECT BY LEVEL <= 2"]);
    star.at_ship.commit(&["INSERT INTO #.T VALUES (1, 'hq', 'new', 'note')"]);
    star.start();
    star.nodes[0].await_status(1, &["differs from the source"]);
    star.at_hq.commit(&["UPDATE #.T SET SITE = 'ship' WHERE ID = 2"]);
    star.nodes[0].run(&["verify", "--to", "ship"]).says(&["no differences"]);
    assert_eq!(star.at_ship.texts("SELECT SITE || DBMS_LOB.GETLENGTH(NOTE) FROM #.T WHERE ID = 2"), ["ship4"]);
}
