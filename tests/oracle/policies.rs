//! Each field of a policy has its effect on the target.

use std::time::Duration;

use redoferry_common::StreamName;

use crate::database::{SOURCE, section};
use crate::rig::{EVERY_TABLE, OTHER, PLAIN, Rig};
use crate::support::*;

const LOG_ALL_COLUMNS: &str = "ALTER TABLE #.T ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS";

#[test]
#[ignore = "needs Oracle or the lab"]
fn operations_select_by_name_and_by_code_for_a_policy_or_a_table() {
    let cases = [
        ("A", "", "1 new, 2 new"),
        ("B", "operations = ['insert', 2]", "1 new"),
        ("C", "operations = [1, 3]", "1 changed, 2 new"),
        ("D", "operations = [0]", "1 changed"),
        ("E", "operations = ['update', 'delete']", ""),
    ];
    let tables = cases.map(|(name, ..)| PLAIN.replacen('T', name, 1));
    let blocks = cases.map(|(name, operations, _)| format!("[[table]]\nname = '#.{name}'\n{operations}\n")).concat();
    let policy = format!("operations = ['insert', 4, 5]\n{blocks}");
    let mut rig = Rig::new(&tables.each_ref().map(String::as_str), &policy);
    rig.start();
    for (name, ..) in cases {
        rig.source.run(&format!("INSERT INTO #.{name} SELECT LEVEL, 'new' FROM DUAL CONNECT BY LEVEL <= 2"));
    }
    rig.source.commit(&[]);
    for (name, ..) in cases {
        rig.source.run(&format!("UPDATE #.{name} SET NAME = 'changed' WHERE ID = 1"));
        rig.source.run(&format!("DELETE FROM #.{name} WHERE ID = 2"));
    }
    rig.source.commit(&[]);
    rig.source.run("INSERT INTO #.A VALUES (3, 'undone')");
    rig.source.session.rollback().unwrap();
    rig.wait();
    assert_eq!(cases.map(|(name, ..)| rig.target.names(name)), cases.map(|(.., expected)| expected));
    assert_eq!([rig.sync_log("COMMIT", "XID").len(), rig.sync_log("ROLLBACK", "XID").len()], [2, 1]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn sync_mode_sends_nothing_more_until_what_it_sent_is_applied() {
    let mut rig = Rig::new(&[PLAIN, OTHER], "mode = 'sync'\n[[table]]\nname = '#.T'");
    rig.add_second_policy();
    rig.start();
    rig.wait();
    rig.ship.stop(APPLY);
    let (outbox, inbox) = (rig.hq.outbox(), rig.ship.inbox());
    let policies = [rig.policy(), rig.policy() + "-u"];
    let head = |policy: &String| outbox.stream(policy).unwrap().unwrap().head.entry;
    let stored = |policy: &String| {
        inbox.receipt(&StreamName { origin: "hq".to_owned(), policy: policy.clone() }).unwrap().stored.entry
    };
    for id in 1..=3 {
        let before = head(&policies[1]);
        rig.source
            .commit(&[&format!("INSERT INTO #.T VALUES ({id}, 'a')"), &format!("INSERT INTO #.U VALUES ({id}, 'a')")]);
        eventually(|| if stored(&policies[1]) > before { Ok(()) } else { Err("async mode waits".to_owned()) });
    }
    assert!(stored(&policies[0]) < head(&policies[0]));
    rig.hq.run(&["wait", "--timeout", "1s"]).fails(1, &["timed out"]);
    rig.ship.start(APPLY);
    rig.assert_equal_after_wait(&["T", "U"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn initial_sync_fills_tables_that_create_tables_makes() {
    let mut rig = Rig::new(&[], &format!("initial_sync = true\n{EVERY_TABLE}"));
    rig.create_at_source("T (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(40), SEEN DATE, NOTES CLOB)");
    rig.source.commit(&["INSERT INTO #.T SELECT LEVEL, 'old', SYSDATE, 'words' FROM DUAL CONNECT BY LEVEL <= 5"]);
    rig.start();
    rig.hq.await_status(1, &["held", "CREATE TABLE"]);
    assert_eq!(rig.target.content("T"), None);
    rig.edit_policy(&format!("initial_sync = true\ncreate_tables = true\n{EVERY_TABLE}"));
    rig.assert_equal_after_wait(&["T"]);
    assert_eq!(rig.target.attempt("INSERT INTO #.T (ID) VALUES (1)").unwrap_err().ora(), Some(1));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_copy_as_of_an_scn_is_not_loaded_again() {
    let mut rig = Rig::new(&[PLAIN], &format!("initial_sync = true\n{EVERY_TABLE}"));
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'source')"]);
    rig.target.commit(&["INSERT INTO #.T VALUES (1, 'copy')"]);
    rig.hq.set_machine(&format!("{}[capture]\nstart = {}", section(SOURCE), rig.source.scn()));
    rig.source.commit(&["INSERT INTO #.T VALUES (2, 'later')"]);
    rig.start();
    rig.wait();
    assert_eq!(rig.target.names("T"), "1 copy, 2 later");
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn node_type_routes_to_every_node_of_that_type_and_one_can_be_reloaded_alone() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    let [mut tender, mut depot] = ["tender", "depot"].map(|name| Node::init(rig.root.path(), name, true, TO_SQLITE));
    for (node, node_type) in [(&mut rig.ship, "vessel"), (&mut tender, "vessel"), (&mut depot, "shore")] {
        node.block += &format!("type = '{node_type}'\n");
    }
    let policy = format!(
        "name = '#'\ncycle = '100ms'\ninitial_sync = false\nnode_type = 'vessel'\n{EVERY_TABLE}\n[[route]]\nfrom = 'hq'"
    );
    let nodes = [&rig.hq, &rig.ship, &tender, &depot];
    introduce(&nodes);
    nodes.iter().for_each(|node| node.write("policies/p.toml", &policy.replace('#', &rig.schema)));
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'old')"]);
    tender.start(OPERATOR);
    rig.start();
    rig.source.commit(&["INSERT INTO #.T VALUES (2, 'new')"]);
    rig.wait();
    let query = format!("SELECT ID, NAME FROM \"{}.T\" ORDER BY ID", rig.schema);
    assert_eq!([rig.target.names("T"), tender.sqlite_rows(&query).unwrap().join(", ")], ["2 new"; 2]);
    depot.await_status(1, &["no route starts or ends at this node"]);

    rig.hq.run(&["reload", "--to", "tender"]).succeeds();
    rig.wait();
    assert_eq!([rig.target.names("T"), tender.sqlite_rows(&query).unwrap().join(", ")], ["2 new", "1 old, 2 new"]);
    rig.hq.run(&["verify", "--to", "tender"]).says(&["to tender: 2 rows compared, no differences"]);
    rig.hq.run(&["verify"]).fails(1, &["to ship: the target differs from the source in 1 range"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn changes_wait_for_the_next_cycle() {
    let mut rig = Rig::new(&[PLAIN], &format!("cycle = '1d'\n{EVERY_TABLE}"));
    rig.start();
    rig.wait();
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'a')"]);
    // Twice the usual cycle. A slow machine can only make this pass.
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(rig.target.names("T"), "");
    rig.set_policy(EVERY_TABLE);
    assert_eq!(rig.await_equal(&["T"]), 1);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn wildcards_choose_tables_and_targets_rename_them() {
    let policy = "[[table]]\nname = '#.ORDER*'\ntarget = '#B.*'\n[[table]]\nname = '#.T'\ntarget = '#.U'";
    let like_plain = |name: &str| PLAIN.replacen('T', name, 1);
    let mut rig = Rig::new(&[PLAIN, OTHER, &like_plain("ORDERS")], policy);
    let elsewhere = format!("{}B", rig.schema);
    rig.target.create_schema(&elsewhere);
    for table in ["ORDERS", "ORDER_LINES"] {
        rig.target.run(&format!("CREATE TABLE {elsewhere}.{}", like_plain(table)));
    }
    rig.start();
    rig.create_at_source(&like_plain("ORDER_LINES"));
    for table in ["T", "U", "ORDERS", "ORDER_LINES"] {
        rig.source.commit(&[&format!("INSERT INTO #.{table} VALUES (1, 'from {table}')")]);
    }
    rig.wait();
    assert_eq!(["T", "U", "ORDERS"].map(|table| rig.target.names(table)), ["", "1 from T", ""]);
    for table in ["ORDERS", "ORDER_LINES"] {
        assert_eq!(rig.target.texts(&format!("SELECT NAME FROM {elsewhere}.{table}")), [format!("from {table}")]);
    }
    rig.hq.run(&["verify"]).says(&["3 rows compared, no differences"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn key_finds_rows_by_other_columns() {
    let table = "T (ID NUMBER PRIMARY KEY, CODE VARCHAR2(9) NOT NULL, NAME VARCHAR2(9))";
    let mut rig = Rig::new(&[table], "initial_sync = false\n[[table]]\nname = '#.T'\nkey = ['code']");
    rig.source.commit(&[
        LOG_ALL_COLUMNS,
        "INSERT INTO #.T VALUES (1, 'x', 'old')",
        "INSERT INTO #.T VALUES (2, 'y', 'old')",
    ]);
    rig.target.commit(&["INSERT INTO #.T VALUES (2, 'x', 'old')", "INSERT INTO #.T VALUES (1, 'y', 'old')"]);
    rig.start();
    rig.source.commit(&["UPDATE #.T SET NAME = 'new' WHERE ID = 1", "DELETE FROM #.T WHERE ID = 2"]);
    rig.wait();
    assert_eq!(rig.target.names("T"), "2 new");
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn excluded_values_reach_neither_the_outbox_nor_the_target() {
    let table = "T (ID NUMBER PRIMARY KEY, NAME VARCHAR2(20), PAY VARCHAR2(20), FILE_NOTE CLOB)";
    let policy = "initial_sync = true\n[[table]]\nname = '#.T'\nexclude_columns = ['pay', 'file_note']";
    let mut rig = Rig::new(&[table], policy);
    rig.source.commit(&[LOG_ALL_COLUMNS, "INSERT INTO #.T VALUES (1, 'loaded', 'withheld', 'withheld')"]);
    rig.start();
    rig.wait();
    let mut open = rig.another_writer();
    open.run("INSERT INTO #.T VALUES (3, 'journalled', 'withheld', NULL)");
    rig.source.switch_log();
    rig.source.commit(&[
        "INSERT INTO #.T VALUES (2, 'inserted', 'withheld', 'withheld')",
        "UPDATE #.T SET PAY = 'withheld too', FILE_NOTE = 'withheld too' WHERE ID = 1",
    ]);
    rig.wait();
    open.commit(&[]);
    rig.wait();
    assert_eq!(rig.target.names("T"), "1 loaded, 2 inserted, 3 journalled");
    assert_eq!(rig.target.texts("SELECT NAME FROM #.T WHERE PAY IS NOT NULL OR FILE_NOTE IS NOT NULL"), [""; 0]);
    rig.hq.run(&["verify"]).says(&["3 rows compared, no differences"]);

    let entries: String = rig.batches().iter().map(|batch| format!("{:?}", batch.decode().unwrap())).collect();
    assert!(entries.contains("loaded") && entries.contains("inserted") && !entries.contains("withheld"), "{entries}");
    let files = ["outbox.db", "outbox.db-wal"].map(|name| std::fs::read(rig.hq.path("state").join(name)).unwrap());
    assert!(!String::from_utf8_lossy(&files.concat()).contains("withheld"));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn rows_enter_and_leave_a_filter_and_the_targets_others_are_left_alone() {
    let table = "T (ID NUMBER PRIMARY KEY, NAME VARCHAR2(20), SHIP_ID NUMBER)";
    let mut rig = Rig::new(&[table], "initial_sync = true\n[[table]]\nname = '#.T'\nrows = { SHIP_ID = [7, 8] }");
    rig.source
        .commit(&[LOG_ALL_COLUMNS, "INSERT INTO #.T SELECT LEVEL, 'old', LEVEL + 5 FROM DUAL CONNECT BY LEVEL <= 4"]);
    rig.target.commit(&["INSERT INTO #.T VALUES (8, 'stale', 7)", "INSERT INTO #.T VALUES (9, 'not ours', 1)"]);
    rig.start();
    rig.wait();
    assert_eq!(rig.target.names("T"), "2 old, 3 old, 9 not ours");
    rig.source.commit(&[
        "UPDATE #.T SET SHIP_ID = 7 WHERE ID = 1",
        "UPDATE #.T SET SHIP_ID = 1 WHERE ID = 2",
        "UPDATE #.T SET NAME = 'new' WHERE ID > 2",
        "INSERT INTO #.T VALUES (5, 'outside', 2)",
    ]);
    rig.wait();
    assert_eq!(rig.target.names("T"), "1 old, 3 new, 9 not ours");
    rig.hq.run(&["verify"]).says(&["2 rows compared, no differences"]);
}
