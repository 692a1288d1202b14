//! What every kind of link must do, shown through the public `Transport` on real queues.

mod nats;
mod nats_server;
mod pair;
mod relays;
mod trust;

use redoferry_common::{ApplyReport, Instruction};

use pair::{Kind, Pair};
use relays::*;
use trust::*;

use super::entries::{stock, stream_name};
use super::site::{Site, wait_until};

fn everything_arrives_in_order_and_unchanged(kind: Kind) {
    let pair = Pair::started(kind);
    pair.hq.capture("stock", 30, 200);
    pair.await_arrival(&pair.hq.capture("stock", 2, 300_000));
    pair.await_arrival(&pair.hq.capture("stock", 1, 10));
}

fn either_end_may_start_late_and_restart(kind: Kind) {
    let mut pair = Pair::new(kind);
    pair.hq.start();
    let early = pair.hq.capture("stock", 3, 1000);
    pair.ship.start();
    pair.await_arrival(&early);
    let sites: [fn(&mut Pair) -> &mut Site; 2] = [|pair| &mut pair.ship, |pair| &mut pair.hq];
    for site in sites {
        site(&mut pair).stop();
        let stream = pair.hq.capture("stock", 3, 1000);
        site(&mut pair).start();
        pair.await_arrival(&stream);
    }
}

fn orders_arrive_once(kind: Kind) {
    let pair = Pair::started(kind);
    let stream = pair.hq.capture("stock", 1, 10);
    pair.await_arrival(&stream);
    pair.hq.outbox.add_order(&stream, "ship", Instruction::Retry, "dba@hq").unwrap();
    wait_until(|| !pair.ship.inbox.orders(&stock()).unwrap().is_empty());
    pair.await_arrival(&pair.hq.capture("stock", 1, 10));
    assert_eq!(pair.ship.inbox.orders(&stock()).unwrap().len(), 1);
}

fn a_restored_target_is_refilled(kind: Kind) {
    let pair = Pair::started(kind);
    let stream = pair.hq.capture("stock", 5, 1000);
    pair.await_arrival(&stream);
    pair.ship.apply();
    if kind.has_way_back() {
        wait_until(|| pair.hq.heard(&stream).report.applied == stream.head);
    }
    pair.ship.inbox.report(&stock(), &ApplyReport::default()).unwrap();
    pair.await_arrival(&stream);
}

fn a_key_that_is_not_listed_is_refused_and_reported_until_it_is(kind: Kind) {
    let mut pair = Pair::new(kind);
    pair.introduce(Some(&Site::new("hq").key));
    pair.start();
    let stream = pair.hq.capture("stock", 1, 10);
    pair.ship.wait_for_alert("key");
    assert_eq!(pair.ship.inbox.receipt(&stock()).unwrap().stored.entry, 0);
    pair.introduce(None);
    pair.await_arrival(&stream);
}

fn a_stream_that_the_destination_does_not_route_is_not_stored(kind: Kind) {
    let mut pair = Pair::new(kind);
    pair.hq.route("secret");
    pair.hq.capture("secret", 1, 10);
    pair.start();
    pair.await_arrival(&pair.hq.capture("stock", 1, 10));
    pair.ship.wait_for_alert("hq/secret");
    let secret = stream_name("hq", "secret");
    assert_eq!(pair.ship.inbox.receipt(&secret).unwrap().stored.entry, 0);
}

type Case = (&'static str, fn(Kind));

macro_rules! cases {
    ($($case:ident),*) => { Vec::<Case>::from([$((stringify!($case), $case as _)),*]) };
}

fn conforms(kind: Kind) {
    let mut cases = cases![
        everything_arrives_in_order_and_unchanged,
        either_end_may_start_late_and_restart,
        orders_arrive_once,
        both_ends_change_their_keys_while_entries_flow,
        a_revoked_origin_is_refused_without_a_restart,
        a_revoked_destination_can_read_nothing_more,
        rows_for_another_destination_are_not_sent,
        a_restored_target_is_refilled,
        a_key_that_is_not_listed_is_refused_and_reported_until_it_is,
        a_stream_that_the_destination_does_not_route_is_not_stored
    ];
    // A relay frees nothing without receipts, so a one-way link cannot be a hop.
    if kind.has_way_back() {
        cases.extend(cases![
            entries_failures_and_orders_pass_through_relays,
            what_a_relay_or_the_destination_loses_is_refilled,
            a_fork_is_found_and_reset_through_relays,
            a_node_that_poses_as_a_relay_can_neither_send_nor_read
        ]);
    }
    // The cases run side by side, because they mostly wait. A failing case is named by its thread.
    std::thread::scope(|scope| {
        for (name, case) in cases {
            std::thread::Builder::new().name(name.into()).spawn_scoped(scope, move || case(kind)).unwrap();
        }
    });
}

#[test]
fn quic_conforms() {
    conforms(Kind::Quic);
}

#[test]
fn tcp_conforms() {
    conforms(Kind::Tcp);
}

#[test]
fn command_conforms() {
    conforms(Kind::Command);
}

#[test]
fn folder_conforms() {
    conforms(Kind::Folder);
}

#[test]
fn diode_conforms() {
    conforms(Kind::Diode);
}

#[test]
#[ignore = "needs nats-server and the nats feature"]
fn nats_conforms() {
    conforms(Kind::Nats);
}

#[test]
fn a_program_that_fails_is_reported_with_its_last_words() {
    let mut pair = Pair::new(Kind::Command);
    pair.link = "kind = 'command'\ncommand = ['sh', '-c', 'echo no carrier >&2; exit 3']".to_owned();
    pair.introduce(None);
    pair.hq.start();
    pair.hq.wait_for_alert("sh ended with exit status: 3: no carrier");
}
