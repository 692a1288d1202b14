//! Nodes that are joined only by a folder or a diode.

use redoferry_sim::SimulatedSource;

use crate::support::*;

#[test]
fn a_folder_is_awaited_and_then_carries_rows_one_way_and_receipts_the_other() {
    let mut pair = Pair::simulated();
    let disk = pair.root.path().join("disk");
    pair.link(&folder_at(&disk));
    pair.start();
    pair.hq.await_status(0, &["the folder is absent, and entries of hq/p are waiting"]);
    std::fs::create_dir(&disk).unwrap();
    pair.await_all_rows();
    pair.hq.await_status(0, &["backlog       none"]);
}

#[test]
fn a_diode_replicates_resends_on_request_and_refuses_what_needs_an_answer() {
    let mut pair = Pair::simulated();
    let resend =
        |pair: &Pair<SimulatedSource>, entries| pair.hq.run(&["resend", "--policy", "p", "--to", "ship", entries]);
    resend(&pair, "1").fails(2, &["no folder or diode leads to ship"]);
    pair.link(&diode());
    pair.start();
    pair.await_all_rows();
    pair.hq.await_status(0, &["backlog       none", "one-way route"]);
    pair.ship.await_status(0, &["healthy"]);
    resend(&pair, "1-2").says(&["1 range of entries will be sent again"]);
    resend(&pair, "1-999999").fails(2, &["there is no entry 999999"]);
    pair.hq.run(&["wait"]).fails(2, &["no receipt comes back"]);
    pair.hq.run(&["verify", "--repair"]).fails(2, &["can't report differences over a diode"]);
}
