//! A database that drops its connection or hangs, and a damaged outbox.

use crate::database::{SOURCE, TARGET};
use crate::kills::rig_with_workload;
use crate::proxy::Fault::{self, *};
use crate::proxy::Proxy;
use crate::rig::Rig;
use crate::support::damage::{Damage, await_complaint_and_remove, fill_outbox};
use crate::support::workload::Workload;
use crate::support::*;

const CALL_TIMEOUT: &str = "call_timeout = '3s'";

fn outlasts(faults: &[Fault], proxy: &Proxy, node: &Node, workload: &Workload) {
    workload.during(|| {
        workload.await_flow();
        for &fault in faults {
            println!("{fault:?}");
            proxy.arm(fault);
            proxy.await_strike();
            if fault == HangAtCommit {
                node.await_status(1, &["gave no answer within 6s", "check that the database and its listener are up"]);
            }
            proxy.heal();
            workload.await_flow();
        }
    });
    workload.assert_all_arrives();
    node.await_status(0, &["healthy"]);
}

#[test]
#[ignore = "needs the lab"]
fn lab_target_that_drops_a_commit_or_hangs_gets_each_transaction_once() {
    let ((mut rig, workload), proxy) = (rig_with_workload(), Proxy::before(TARGET));
    rig.ship.set_machine(&format!("{}{CALL_TIMEOUT}", proxy.section));
    rig.start();
    outlasts(&[CutBeforeCommit, CutAfterCommit, LateCommit, HangAtCommit], &proxy, &rig.ship, &workload);
    assert_eq!(rig.sync_log("FAILED", "MESSAGE"), [""; 0]);
}

/// Capture commits only to its feedback table.
#[test]
#[ignore = "needs the lab"]
fn lab_source_that_drops_the_connection_or_hangs_loses_nothing() {
    let ((mut rig, workload), proxy) = (rig_with_workload(), Proxy::before(SOURCE));
    let feedback = format!("[capture]\nfeedback_table = '{}.REDOFERRY_FEEDBACK'", rig.schema);
    rig.hq.set_machine(&format!("{}{CALL_TIMEOUT}\n{feedback}", proxy.section));
    rig.start();
    outlasts(&[CutInLongAnswer, CutBeforeCommit, CutAfterCommit, HangAtCommit], &proxy, &rig.hq, &workload);
    assert!(!rig.hq.log().contains("let this user create it"), "a lost connection was blamed on a grant");
    proxy.arm(HangAtLogoff);
    rig.hq.stop(CAPTURE);
    proxy.await_strike();
}

fn mend_after(damage: Damage, rig: &mut Rig, workload: &Workload) {
    fill_outbox(&rig.hq, workload);
    damage.strike(&mut rig.hq, "outbox.db");
    workload.commit_open();
    rig.hq.start(CAPTURE);
    await_complaint_and_remove(&mut rig.hq, "outbox.db");
    workload.look().unwrap();

    rig.ship.end_all();
    rig.start();
    eventually(|| {
        let (outbox, unheard) = (rig.hq.outbox(), || "the ship has not been heard from".to_owned());
        let stream = outbox.stream(&rig.policy()).unwrap().ok_or_else(unheard)?;
        outbox.delivery(stream.id, "ship").unwrap().heard_at_unix_seconds.ok_or_else(unheard)
    });
    rig.hq.run(&["mend", "--to", "ship"]).says(&["mended;"]);
    workload.write(5);
    workload.assert_all_arrives();
    rig.hq.await_status(0, &["healthy"]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_damaged_outbox_is_named_and_mended_whether_or_not_the_destination_shows_a_fork() {
    let (mut rig, workload) = rig_with_workload();
    rig.hq.start(CAPTURE);
    rig.hq.await_status(1, &["; at SCN"]);
    mend_after(Damage::Halved, &mut rig, &workload);
    rig.hq.kill(TRANSPORT);
    rig.hq.write("log", "");
    mend_after(Damage::Flipped("journal", "content"), &mut rig, &workload);
}
