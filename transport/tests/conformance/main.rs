//! What every kind of link must do, shown through the public `Transport` on real queues.

mod nats_server;
mod relays;
#[path = "../quic/site.rs"]
#[allow(dead_code, reason = "each suite uses its own part")]
mod site;
mod through_nats;
mod trust;
mod two;

use redoferry_common::{ApplyReport, Instruction};

use relays::*;
use site::{stock, wait_until};
use trust::*;
use two::{Kind, Two};

fn everything_arrives_in_order_and_unchanged(kind: Kind) {
    let two = Two::started(kind);
    two.hq.capture("stock", 30, 200);
    two.await_arrival(&two.hq.capture("stock", 2, 300_000));
    two.await_arrival(&two.hq.capture("stock", 1, 10));
}

fn either_end_may_start_late_and_restart(kind: Kind) {
    let mut two = Two::new(kind);
    two.hq.start();
    let early = two.hq.capture("stock", 3, 1000);
    two.ship.start();
    two.await_arrival(&early);
    for is_origin in [false, true] {
        let site = if is_origin { &mut two.hq } else { &mut two.ship };
        site.stop();
        let stream = two.hq.capture("stock", 3, 1000);
        if is_origin {
            two.hq.start()
        } else {
            two.ship.start()
        }
        two.await_arrival(&stream);
    }
}

fn orders_arrive_once(kind: Kind) {
    let two = Two::started(kind);
    let stream = two.hq.capture("stock", 1, 10);
    two.await_arrival(&stream);
    two.hq.outbox.add_order(&stream, "ship", Instruction::Retry, "dba@hq").unwrap();
    wait_until(|| !two.ship.inbox.orders(&stock()).unwrap().is_empty());
    two.await_arrival(&two.hq.capture("stock", 1, 10));
    assert_eq!(two.ship.inbox.orders(&stock()).unwrap().len(), 1);
}

fn a_restored_target_is_refilled(kind: Kind) {
    let two = Two::started(kind);
    let stream = two.hq.capture("stock", 5, 1000);
    two.await_arrival(&stream);
    two.ship.apply();
    if kind.has_way_back() {
        wait_until(|| two.hq.heard(&stream).report.applied == stream.head);
    }
    two.ship.inbox.report(&stock(), &ApplyReport::default()).unwrap();
    two.await_arrival(&stream);
}

fn a_key_that_is_not_listed_is_refused_and_reported_until_it_is(kind: Kind) {
    let mut two = Two::new(kind);
    two.introduce(Some(&site::Site::new("hq").key));
    two.start();
    let stream = two.hq.capture("stock", 1, 10);
    two.ship.wait_for_condition("key");
    assert_eq!(two.ship.inbox.receipt(&stock()).unwrap().stored.entry, 0);
    two.introduce(None);
    two.await_arrival(&stream);
}

fn a_stream_that_the_destination_does_not_route_is_not_stored(kind: Kind) {
    let mut two = Two::new(kind);
    two.hq.route("secret");
    two.hq.capture("secret", 1, 10);
    two.start();
    two.await_arrival(&two.hq.capture("stock", 1, 10));
    two.ship.wait_for_condition("hq/secret");
    let secret = redoferry_common::StreamName { policy: "secret".into(), ..stock() };
    assert_eq!(two.ship.inbox.receipt(&secret).unwrap().stored.entry, 0);
}

macro_rules! conformance {
    ($($(#[$mark:meta])? $module:ident: $kind:expr),*) => {$(
        mod $module {
            use super::Kind;

            conformance!(@cases $kind, [$($mark)?];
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
            );
        }
    )*};
    (@cases $kind:expr, $marks:tt; $($case:ident),*) => {$(
        conformance!(@case $kind, $marks, $case);
    )*};
    (@case $kind:expr, [$($mark:meta)?], $case:ident) => {
        #[test]
        $(#[$mark])?
        fn $case() {
            super::$case($kind);
        }
    };
}

conformance!(quic: Kind::Quic, tcp: Kind::Tcp, command: Kind::Command, folder: Kind::Folder, diode: Kind::Diode);
conformance!(#[ignore = "needs nats-server and the nats feature"] nats: Kind::Nats);

/// A diode can't be a hop.
macro_rules! relaying {
    ($($(#[$mark:meta])? $module:ident: $kind:expr),*) => {$(
        mod $module {
            use super::Kind;

            conformance!(@cases $kind, [$($mark)?];
                entries_failures_and_orders_pass_through_relays,
                what_a_relay_or_the_destination_loses_is_refilled,
                a_fork_is_found_and_reset_through_relays,
                a_node_that_poses_as_a_relay_can_neither_send_nor_read
            );
        }
    )*};
}

relaying!(relayed_quic: Kind::Quic, relayed_tcp: Kind::Tcp, relayed_command: Kind::Command, relayed_folder: Kind::Folder);
relaying!(#[ignore = "needs nats-server and the nats feature"] relayed_nats: Kind::Nats);

#[test]
fn a_program_that_fails_is_reported_with_its_last_words() {
    let mut two = Two::new(Kind::Command);
    two.link = "kind = 'command'\ncommand = ['sh', '-c', 'echo no carrier >&2; exit 3']".to_owned();
    two.introduce(None);
    two.hq.start();
    two.hq.wait_for_condition("sh ended with exit status: 3: no carrier");
}
