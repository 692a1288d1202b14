//! The rows that a table has when replication begins, under each setting of `initial_sync`.

use crate::database::{SOURCE, section};
use crate::rig::*;
use crate::support::*;

const OLD_ROWS: &str = "INSERT INTO #.T SELECT LEVEL, 'old' FROM DUAL CONNECT BY LEVEL <= 107";

fn await_count(node: &Node, schema: &str, expected: &str) {
    node.await_rows(&format!("SELECT count(*) FROM \"{schema}.T\""), &[expected]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn by_default_an_empty_table_is_loaded_and_a_filled_one_is_compared_and_left_alone() {
    let mut rig = Rig::new(&[PLAIN, OTHER], EVERY_TABLE);
    rig.source.commit(&[OLD_ROWS, "INSERT INTO #.U VALUES (1, 'source')"]);
    rig.target.commit(&["INSERT INTO #.U VALUES (1, 'target')"]);
    // Changes to rows that the target has yet to get must not hold the stream.
    rig.while_writing(
        |source, _, step| {
            source.run(&format!("UPDATE #.T SET NAME = '{step}' WHERE ID = {}", 1 + step % 107));
        },
        |rig| {
            rig.start();
            rig.hq.run(&["wait"]).fails(1, &["not equal", ".U differs from the source", "verify --repair"]);
        },
    );
    assert_eq!(rig.await_equal(&["T"]), 107);
    assert_eq!(rig.target.names("U"), "1 target");
    for node in [&rig.hq, &rig.ship] {
        node.await_status(1, &["DIFFERS", ".U differs from the source"]);
    }

    // Proving another table equal says nothing of this one.
    rig.hq.run(&["verify", "--table", &format!("{}.T", rig.schema)]).says(&["no differences"]);
    rig.hq.run(&["status"]).fails(1, &[".U differs from the source"]);

    rig.edit_policy(&format!("initial_sync = true\n{EVERY_TABLE}"));
    rig.await_equal(&["U"]);
    rig.wait();
    for node in [&rig.hq, &rig.ship] {
        node.await_status(0, &["current"]);
    }
    assert_eq!(rig.sync_log("LOADED", "COUNT(*)"), ["2"], "each table is loaded once");
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_difference_that_the_first_comparison_found_can_be_accepted() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    rig.target.commit(&["INSERT INTO #.T VALUES (1, 'the ship''s own')"]);
    rig.start();
    rig.hq.run(&["wait"]).fails(1, &[".T differs from the source"]);
    rig.ship.run(&["errors", "accept"]).succeeds();
    rig.hq.await_status(0, &["current"]);
    rig.wait();
    assert_eq!(rig.target.names("T"), "1 the ship's own");
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn an_equal_copy_is_proved_equal_without_sending_its_rows() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    for database in [&mut rig.source, &mut rig.target] {
        database.commit(&[OLD_ROWS]);
    }
    rig.start();
    rig.wait();
    rig.hq.run(&["status"]).says(&["107 rows compared, no differences"]);
    assert!(rig.batches().iter().all(|batch| batch.summary().changes == 0));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn initial_sync_that_is_set_later_takes_effect_also_on_a_held_stream() {
    for later in ["initial_sync = true", ""] {
        let mut rig = Rig::new(&[PLAIN], &format!("initial_sync = false\n{EVERY_TABLE}"));
        rig.source.commit(&[OLD_ROWS]);
        rig.start();
        rig.wait();
        assert_eq!(rig.target.names("T"), "");
        if !later.is_empty() {
            rig.source.commit(&["UPDATE #.T SET NAME = 'new' WHERE ID = 7"]);
            rig.hq.await_status(1, &["HELD"]);
        }
        rig.edit_policy(&format!("{later}\n{EVERY_TABLE}"));
        assert_eq!(rig.await_equal(&["T"]), 107);
        rig.hq.await_status(0, &["current"]);
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn by_default_a_site_that_joins_later_is_loaded() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    let mut tug = Node::init(rig.root.path(), "tug", true, TO_SQLITE);
    introduce(&[&rig.hq, &rig.ship, &tug]);
    rig.source.commit(&[OLD_ROWS]);
    rig.start();
    rig.wait();
    rig.source.commit(&["UPDATE #.T SET NAME = 'new' WHERE ID = 7"]);
    tug.start(OPERATOR);
    rig.edit_policy(&format!("{EVERY_TABLE}\n[[route]]\nfrom = 'hq'\nto = 'tug'"));
    std::fs::copy(rig.hq.path("policies/p.toml"), tug.path("policies/p.toml")).unwrap();
    await_count(&tug, &rig.schema, "107");
    rig.wait();
    rig.hq.run(&["verify"]).says(&["no differences"]);
    tug.await_status(0, &["current"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn over_a_diode_an_empty_table_is_loaded_and_a_filled_one_keeps_its_rows() {
    let mut rig = Rig::new(&[PLAIN, OTHER], EVERY_TABLE);
    link(&rig.hq, &rig.ship, &diode());
    rig.source.commit(&[OLD_ROWS, "INSERT INTO #.U VALUES (1, 'source')"]);
    rig.target.commit(&["INSERT INTO #.U VALUES (1, 'target')"]);
    rig.start();
    assert_eq!(rig.await_equal(&["T"]), 107);
    rig.ship.await_status(1, &[".U differs from the source"]);
    assert_eq!(rig.target.names("U"), "1 target");
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn neither_end_is_healthy_while_a_load_waits_for_a_carried_disk() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    let [at_hq, at_ship] = [&rig.hq, &rig.ship].map(|node| node.path("disk"));
    for folder in [&at_hq, &at_ship] {
        std::fs::create_dir(folder).unwrap();
    }
    link(&rig.hq, &rig.ship, "[[link]]\nbetween = ['hq', 'ship']\nkind = 'folder'\npath = 'disk'\ncarries = 'loads'");
    rig.ship.set_machine(TO_SQLITE);
    rig.source.commit(&[OLD_ROWS]);
    rig.start();
    for node in [&rig.hq, &rig.ship] {
        node.await_status(1, &["lacks rows until its load is complete"]);
    }
    rig.hq.run(&["wait", "--timeout", "8s"]).fails(1, &["timed out"]);
    for node in [&rig.hq, &rig.ship] {
        node.run(&["status"]).fails(1, &["lacks rows until its load is complete"]);
    }

    std::fs::remove_dir_all(&at_ship).unwrap();
    std::os::unix::fs::symlink(&at_hq, &at_ship).unwrap();
    rig.wait();
    await_count(&rig.ship, &rig.schema, "107");
    for node in [&rig.hq, &rig.ship] {
        node.await_status(0, &["current"]);
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn an_empty_child_waits_for_its_parents_first_load() {
    let mut rig = Rig::new(&[PLAIN, "C (ID NUMBER(9) PRIMARY KEY, PARENT NUMBER(9) REFERENCES #.T (ID))"], EVERY_TABLE);
    rig.source.commit(&[OLD_ROWS]);
    rig.hq.start(CAPTURE);
    rig.hq.await_status(1, &["; at SCN"]);
    rig.source.commit(&["INSERT INTO #.C VALUES (1, 7)"]);
    rig.hq.run(&["wait", "--timeout", "1s"]).fails(1, &["timed out"]);
    rig.hq.start(TRANSPORT);
    rig.ship.start(OPERATOR);
    rig.assert_equal_after_wait(&["T", "C"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_filled_table_that_cannot_be_compared_is_not_taken_for_equal() {
    let mut rig = Rig::new(&[PLAIN], &format!("{EVERY_TABLE}\nexclude_columns = ['name']"));
    let policy = std::fs::read_to_string(rig.hq.path("policies/p.toml")).unwrap();
    rig.hq.write("policies/p.toml", &policy.replace("exclude_columns", "# "));
    rig.source.commit(&[OLD_ROWS]);
    rig.target.commit(&["INSERT INTO #.T VALUES (999, 'stray')"]);
    rig.start();
    rig.hq.run(&["wait"]).fails(1, &["could not be compared", "redoferry reload"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn over_a_diode_a_missing_copy_is_reported_and_changes_still_arrive() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    link(&rig.hq, &rig.ship, &diode());
    rig.source.commit(&[OLD_ROWS]);
    rig.hq.set_machine(&format!("{}[capture]\nstart = {}", section(SOURCE), rig.source.scn()));
    rig.source.commit(&["INSERT INTO #.T VALUES (200, 'later')"]);
    rig.start();
    rig.ship.await_status(1, &[".T differs from the source", "redoferry reload"]);
    assert_eq!(rig.target.names("T"), "200 later");
}
