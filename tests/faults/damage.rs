//! A damaged queue stops loudly, and the advice of docs/guides/runbook.md ends with equal tables.

use redoferry_queue::Outbox;

use crate::pair::Pair;
use crate::support::damage::Damage::{Emptied, Flipped, Halved, HeaderOverwritten};
use crate::support::damage::{await_complaint_and_remove, fill_outbox, remove_starting_with};
use crate::support::*;

fn under_way() -> Pair {
    let mut pair = Pair::new();
    pair.workload.write(20);
    pair.start();
    pair.workload.assert_all_arrives();
    pair
}

#[test]
fn a_damaged_inbox_is_named_and_refilled_once_it_is_deleted() {
    let mut pair = under_way();
    let columns = [("batches", "payload"), ("batches", "after"), ("streams", "stored"), ("streams", "whole")];
    for damage in [Emptied, Halved, HeaderOverwritten].into_iter().chain(columns.map(|it| Flipped(it.0, it.1))) {
        println!("{damage:?}");
        pair.ship.kill(APPLY);
        fill_outbox(&pair.hq, &pair.workload);
        let outbox = Outbox::open(&pair.hq.path("state")).unwrap();
        let stream = outbox.stream("p").unwrap().unwrap();
        eventually(|| match outbox.delivery(stream.id, "ship").unwrap().receipt.stored {
            stored if stored.entry >= stream.head.entry => Ok(()),
            stored => Err(format!("only {stored:?} is stored")),
        });
        damage.strike(&mut pair.ship, "inbox.db");
        pair.ship.write("log", "");
        pair.start();
        await_complaint_and_remove(&mut pair.ship, "inbox.db");
        eventually(|| pair.workload.look());
        pair.start();
        pair.assert_equal_and_healthy();
    }
}

#[test]
fn a_damaged_outbox_is_named_and_an_export_is_then_sent_anew() {
    let mut pair = under_way();
    let columns = [
        ("batches", "payload"),
        ("batches", "after"),
        ("journal", "content"),
        ("journal_head", "last_id"),
        ("streams", "head"),
        ("state", "name"),
    ];
    for damage in [Emptied, Halved, HeaderOverwritten].into_iter().chain(columns.map(|it| Flipped(it.0, it.1))) {
        println!("{damage:?}");
        pair.hq.kill(TRANSPORT);
        fill_outbox(&pair.hq, &pair.workload);
        damage.strike(&mut pair.hq, "outbox.db");
        pair.hq.write("log", "");
        pair.workload.commit_open();
        pair.start();
        await_complaint_and_remove(&mut pair.hq, "outbox.db");
        pair.ship.end_all();
        eventually(|| pair.workload.look());
        remove_starting_with(&pair.ship, "state", "inbox.db");
        remove_starting_with(&pair.ship, "target", "replica.db");
        pair.workload.watch_from_the_start();
        pair.start();
        pair.assert_equal_and_healthy();
    }
}
