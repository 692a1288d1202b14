//! base, hq, ship and boat in a row. The middle hop is of the kind under test, and the others are QUIC.

use std::fs;

use redoferry_common::{ApplyReport, Failure, Instruction, Receipt, StreamName, StreamPosition};
use redoferry_queue::{Delivery, OutStream};

use super::pair::{Kind, Pair};
use crate::tests::entries::{stock, stream_name};
use crate::tests::site::{Site, free_address, wait_until};

struct Chain {
    base: Site,
    pair: Pair,
    boat: Site,
}

fn fuel() -> StreamName {
    stream_name("base", "fuel")
}

impl Chain {
    /// `fuel` goes from base to ship and to boat, and `stock` from hq to the same two.
    fn started(kind: Kind) -> Self {
        let mut chain = Self { base: Site::new("base"), pair: Pair::new(kind), boat: Site::new("boat") };
        let mut nodes = fs::read_to_string(chain.pair.hq.path("policies/nodes.toml")).unwrap();
        for site in [&mut chain.base, &mut chain.boat] {
            site.address = Some(free_address());
            nodes += &site.listed();
        }
        for site in [&mut chain.base, &mut chain.boat, &mut chain.pair.ship, &mut chain.pair.hq] {
            site.write("policies/nodes.toml", &nodes);
            for (policy, from) in [("fuel", "base"), ("stock", "hq")] {
                site.write_policy(policy, from, &["ship", "boat"], "via = ['hq', 'ship']");
            }
            site.start();
        }
        chain
    }

    fn at_boat(&self) -> Receipt {
        self.boat.inbox.receipt(&fuel()).unwrap()
    }

    fn heard_of_boat(&self, stream: &OutStream) -> Delivery {
        self.base.outbox.delivery(stream.id, "boat").unwrap()
    }

    /// Plays apply at the boat, and waits until base knows of it.
    #[track_caller]
    fn report(&self, stream: &OutStream, report: &ApplyReport) {
        self.boat.inbox.report(&fuel(), report).unwrap();
        wait_until(|| self.heard_of_boat(stream).receipt.report == *report);
    }
}

fn applied(applied: StreamPosition) -> ApplyReport {
    ApplyReport { applied, ..ApplyReport::default() }
}

/// Stops the site, removes one queue file, and starts it again.
fn lose(site: &mut Site, file: &str) {
    site.stop();
    site.change_state(|state| fs::remove_file(state.join(file)).unwrap());
    site.start();
}

pub(crate) fn entries_failures_and_orders_pass_through_relays(kind: Kind) {
    let chain = Chain::started(kind);
    let (first, own) = (chain.base.capture("fuel", 1, 100_000), chain.pair.hq.capture("stock", 3, 10));
    let stream = chain.base.capture("fuel", 20, 100);
    for site in [&chain.pair.ship, &chain.boat] {
        wait_until(|| site.inbox.receipt(&fuel()).unwrap().stored == stream.head);
        wait_until(|| site.inbox.receipt(&stock()).unwrap().stored == own.head);
    }
    let sent = chain.base.outbox.batch_holding(stream.id, 1).unwrap();
    assert_eq!(chain.boat.inbox.batch_holding(&fuel(), 1).unwrap(), sent);

    let failure = Some(Failure { entry: 2, ora: Some(1), ..Failure::default() });
    chain.report(&stream, &ApplyReport { failure, ..applied(first.head) });
    assert_eq!(chain.base.heard(&stream).report, ApplyReport::default(), "each destination has its own receipt");
    chain.base.outbox.add_order(&stream, "boat", Instruction::Skip { entry: 2 }, "dba@base").unwrap();
    wait_until(|| chain.base.outbox.orders(stream.id, "boat").unwrap().is_empty());
    assert_eq!(chain.boat.inbox.orders(&fuel()).unwrap().len(), 1);
    assert!(chain.pair.ship.inbox.orders(&fuel()).unwrap().is_empty());

    chain.report(&stream, &applied(stream.head));
    let lane = StreamName { policy: "fuel>boat".into(), ..fuel() };
    for relay in [&chain.pair.hq, &chain.pair.ship] {
        assert_eq!(relay.inbox.batch_holding(&lane, stream.head.entry).unwrap(), None);
        assert!(relay.inbox.orders(&lane).unwrap().is_empty());
    }
}

pub(crate) fn what_a_relay_or_the_destination_loses_is_refilled(kind: Kind) {
    let mut chain = Chain::started(kind);
    let first = chain.base.capture("fuel", 3, 100);
    wait_until(|| chain.at_boat().stored == first.head);
    chain.report(&first, &applied(first.head));
    chain.boat.inbox.report(&fuel(), &ApplyReport::default()).unwrap();
    wait_until(|| chain.at_boat().stored == first.head);
    chain.report(&first, &applied(first.head));

    chain.boat.stop();
    let stream = chain.base.capture("fuel", 3, 100);
    chain.base.outbox.add_order(&stream, "boat", Instruction::Retry, "dba@base").unwrap();
    let lane = StreamName { policy: "fuel>boat".into(), ..fuel() };
    wait_until(|| !chain.pair.ship.inbox.orders(&lane).unwrap().is_empty());
    chain.pair.hq.stop();
    lose(&mut chain.pair.ship, "inbox.db");
    lose(&mut chain.pair.hq, "inbox.db");
    chain.boat.start();
    wait_until(|| (chain.at_boat().stored, chain.at_boat().last_order) == (stream.head, 1));

    lose(&mut chain.boat, "inbox.db");
    chain.report(&stream, &applied(first.head));
    wait_until(|| chain.at_boat().stored == stream.head);
}

pub(crate) fn a_fork_is_found_and_reset_through_relays(kind: Kind) {
    let mut chain = Chain::started(kind);
    let first = chain.base.capture("fuel", 1, 100);
    let old = chain.base.capture("fuel", 4, 100);
    wait_until(|| chain.at_boat().stored == old.head);
    chain.report(&old, &applied(first.head));

    lose(&mut chain.base, "outbox.db");
    let to = chain.base.capture("fuel", 2, 100).head;
    let stream = chain.base.capture("fuel", 6, 100);
    wait_until(|| chain.heard_of_boat(&stream).is_fork);
    chain.base.outbox.add_order(&stream, "boat", Instruction::Reset { to, is_over_fork: true }, "dba@base").unwrap();
    wait_until(|| !chain.boat.inbox.orders(&fuel()).unwrap().is_empty());
    assert_eq!(chain.at_boat().stored, old.head);
    chain.report(&stream, &applied(to));
    wait_until(|| chain.at_boat().stored == stream.head);
    assert!(!chain.heard_of_boat(&stream).is_fork);
}
