//! The file is missing, or disappears.

use std::fs;

use redoferry_common::Class;

use crate::rig::*;

#[test]
fn an_idle_stream_notices_that_its_target_was_deleted() {
    let node = Node::<Sqlite>::after(&[stock(), transaction(1, [insert(1, "a")])]);
    for file in ["target.db-wal", "target.db-shm", "target.db"] {
        fs::remove_file(node.path(file)).unwrap();
    }
    node.wait_until(|report| report.applied.entry == 0);
    node.send_all_again();
    node.settle();
    assert_eq!(node.target.stored("SELECT * FROM APP.STOCK"), ["1 'a'"]);
}

#[test]
fn a_target_that_cannot_be_opened_is_reported_and_tried_again() {
    let mut node = Node::<Sqlite>::start_with(EVERY_TABLE, |target| target.file = "later/target.db");
    node.send(&[stock()]);
    let failure = node.wait_until(|report| report.failure.is_some()).failure.unwrap();
    assert!(failure.entry == 0 && failure.fix.contains("create the folder"), "{failure:?}");
    fs::create_dir(node.path("later")).unwrap();
    node.settle();
}

#[test]
fn a_node_without_a_target_is_bad_configuration() {
    let mut node = Node::<Sqlite>::start(EVERY_TABLE);
    fs::write(node.path("redoferry.toml"), "node = 'ship'\n[database]\nexport = 'redo'").unwrap();
    node.restart();
    assert_eq!(node.outcome().unwrap_err().class(), Class::Usage);
}
