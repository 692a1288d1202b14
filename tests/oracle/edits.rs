//! Policies are edited under running nodes.

use crate::rig::{OTHER, PLAIN, Rig};

const ONE_TABLE: &str = "initial_sync = true\n[[table]]\nname = '#.T'";

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_disabled_policy_captures_nothing_and_is_resynced_when_enabled_again() {
    let mut rig = Rig::new(&[PLAIN, OTHER], ONE_TABLE);
    rig.add_second_policy();
    rig.start();
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'before')"]);
    rig.wait();
    rig.edit_policy(&format!("enabled = false\n{ONE_TABLE}"));
    rig.wait();
    rig.source.commit(&["INSERT INTO #.T VALUES (2, 'meanwhile')", "INSERT INTO #.U VALUES (2, 'meanwhile')"]);
    rig.wait();
    assert_eq!([rig.target.names("T"), rig.target.names("U")], ["1 before", "2 meanwhile"]);
    assert!(rig.batches().iter().all(|batch| !format!("{:?}", batch.decode()).contains("meanwhile")));
    rig.edit_policy(ONE_TABLE);
    rig.assert_equal_after_wait(&["T"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_table_that_is_added_is_loaded_alone_once_open_transactions_end() {
    let mut rig = Rig::new(&[PLAIN, OTHER], ONE_TABLE);
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'old')", "INSERT INTO #.U VALUES (1, 'old')"]);
    rig.start();
    rig.assert_equal_after_wait(&["T"]);
    rig.target.commit(&["UPDATE #.T SET NAME = 'not loaded again'"]);
    let mut open = rig.another_writer();
    open.run("INSERT INTO #.U VALUES (2, 'open')");
    rig.source.switch_log();
    rig.wait();
    rig.edit_policy(&format!("{ONE_TABLE}\n[[table]]\nname = '#.U'"));
    rig.hq.await_status(1, &["loading       1 table, once the transactions open at the source end"]);
    open.commit(&[]);
    rig.wait();
    assert_eq!([rig.target.names("T"), rig.target.names("U")], ["1 not loaded again", "1 old, 2 open"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_broken_edit_leaves_the_old_policy_running_and_says_so() {
    let mut rig = Rig::new(&[PLAIN], ONE_TABLE);
    rig.start();
    rig.wait();
    rig.set_policy(&format!("operatons = ['insert']\n{ONE_TABLE}"));
    for node in [&rig.hq, &rig.ship] {
        node.await_log(&["the old policies stay in force"]);
        node.run(&["status"]).fails(2, &["p.toml:3", "did you mean `operations`"]);
    }
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'a')", "UPDATE #.T SET NAME = 'b'"]);
    assert_eq!(rig.await_equal(&["T"]), 1);

    rig.edit_policy(&format!("operations = ['insert']\n{ONE_TABLE}"));
    rig.wait();
    rig.source.commit(&["DELETE FROM #.T", "INSERT INTO #.T VALUES (2, 'c')"]);
    rig.wait();
    assert_eq!(rig.target.names("T"), "1 b, 2 c");
}
