//! A second copy of apply on a target that already has one.

use std::fs;

use redoferry_common::StreamName;

use super::workload::Workload;
use super::{APPLY, Node, TRANSPORT, await_that, eventually};

const COMPLAINT: [&str; 2] = ["the checkpoint in the target is not where this node left it", "stop the other node"];

/// All four processes must be running. `database` is the section that leads to the ship's target.
pub(crate) fn race_two_applies(hq: &Node, ship: &mut Node, database: &str, policy: &str, workload: &Workload) {
    let root = tempfile::tempdir().unwrap();
    let mut twin = Node::init(root.path(), "ship", false, database);
    for file in ["policies/nodes.toml", "policies/p.toml"] {
        fs::copy(ship.path(file), twin.path(file)).unwrap();
    }
    workload.during(|| {
        workload.await_flow();
        race_from_two_folders(hq, ship, &mut twin, policy, workload);
        twin.end_all();

        twin.write("log", "");
        twin.set_machine(&format!("state = '{}'\n{database}", ship.path("state").display()));
        twin.run_program(APPLY, &[]).fails(1, &["apply is already running", "stop the other instance"]);
        // As an operator might, who takes it for stale.
        fs::remove_file(ship.path("state/apply.lock")).unwrap();
        ship.write("log", "");
        twin.start(APPLY);
        await_that("the two copies clash", || (twin.log() + &ship.log()).contains(COMPLAINT[0]));
        (0..5).for_each(|_| workload.await_flow());
        ship.kill(APPLY);
        workload.await_flow();
    });
    workload.assert_all_arrives();
    hq.await_status(0, &["healthy"]);
}

/// The test is the twin's transport. Each inbox is starved in turn, so that both copies win and lose.
fn race_from_two_folders(hq: &Node, ship: &mut Node, twin: &mut Node, policy: &str, workload: &Workload) {
    let (outbox, inbox) = (hq.outbox(), twin.inbox());
    let name = StreamName { origin: "hq".to_owned(), policy: policy.to_owned() };
    let stream = outbox.stream(policy).unwrap().unwrap().id;
    let feed_twin_until_it_flows = || {
        let goal = workload.look().unwrap_or(0) + workload.lead();
        eventually(|| {
            let next = || outbox.batch_holding(stream, inbox.receipt(&name).unwrap().stored.entry + 1).unwrap();
            while let Some(batch) = next() {
                inbox.store(&name, &[batch], u64::MAX).unwrap();
            }
            (workload.look()? > goal).then_some(()).ok_or("neither copy applies".to_owned())
        });
    };
    twin.start(APPLY);
    eventually(|| {
        (0..5).for_each(|_| feed_twin_until_it_flows());
        ship.kill(TRANSPORT);
        feed_twin_until_it_flows();
        ship.start(TRANSPORT);
        workload.await_flow();
        let have_lost = [twin.log(), ship.log()].iter().all(|log| COMPLAINT.iter().all(|part| log.contains(part)));
        have_lost.then_some(()).ok_or("one copy has not noticed the other".to_owned())
    });
}
