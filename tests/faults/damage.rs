//! A damaged queue stops loudly, and the advice of docs/guides/runbook.md ends with equal tables.

use crate::support::damage::Damage::{Emptied, Flipped, Halved, HeaderOverwritten};
use crate::support::damage::{await_complaint_and_remove, fill_outbox, remove_starting_with};
use crate::support::workload::Workload;
use crate::support::*;

fn under_way() -> Pair<Workload> {
    let mut pair = Pair::with_workload();
    pair.source.write(20);
    pair.start_roles();
    pair.source.assert_all_arrives();
    pair
}

#[test]
fn a_damaged_inbox_is_named_and_refilled_once_it_is_deleted() {
    let mut pair = under_way();
    let columns = [("batches", "payload"), ("batches", "after"), ("streams", "stored"), ("streams", "whole")];
    for damage in [Emptied, Halved, HeaderOverwritten].into_iter().chain(columns.map(|it| Flipped(it.0, it.1))) {
        println!("{damage:?}");
        pair.ship.kill(APPLY);
        fill_outbox(&pair.hq, &pair.source);
        let outbox = pair.hq.outbox();
        let stream = outbox.stream("p").unwrap().unwrap();
        eventually(|| match outbox.delivery(stream.id, "ship").unwrap().receipt.stored {
            stored if stored.entry >= stream.head.entry => Ok(()),
            stored => Err(format!("only {stored:?} is stored")),
        });
        damage.strike(&mut pair.ship, "inbox.db");
        pair.ship.write("log", "");
        pair.start_roles();
        await_complaint_and_remove(&mut pair.ship, "inbox.db");
        eventually(|| pair.source.look());
        pair.start_roles();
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
        fill_outbox(&pair.hq, &pair.source);
        damage.strike(&mut pair.hq, "outbox.db");
        pair.hq.write("log", "");
        pair.source.commit_open();
        pair.start_roles();
        await_complaint_and_remove(&mut pair.hq, "outbox.db");
        pair.ship.end_all();
        eventually(|| pair.source.look());
        remove_starting_with(&pair.ship, "state", "inbox.db");
        remove_starting_with(&pair.ship, "target", "replica.db");
        pair.source.watch_from_the_start();
        pair.start_roles();
        pair.assert_equal_and_healthy();
    }
}
