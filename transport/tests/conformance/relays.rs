//! base, hq, ship and boat in a row. The middle hop is of the kind under test, and the others are QUIC.

use std::fs;
use std::net::UdpSocket;

use redoferry_common::{ApplyReport, Failure, Instruction, Receipt, StreamName, StreamPosition};
use redoferry_queue::{Delivery, Inbox, OutStream, Outbox};

use crate::site::{Site, stock, wait_until};
use crate::two::{Kind, Two};

struct Row {
    base: Site,
    two: Two,
    boat: Site,
}

fn fuel() -> StreamName {
    StreamName { origin: "base".into(), policy: "fuel".into() }
}

impl Row {
    /// `fuel` goes from base to ship and to boat, and `stock` from hq to the same two.
    fn started(kind: Kind) -> Self {
        let mut row = Self { base: Site::new("base"), two: Two::new(kind), boat: Site::new("boat") };
        let mut nodes = fs::read_to_string(row.two.hq.path("policies/nodes.toml")).unwrap();
        for (name, site) in [("base", &row.base), ("boat", &row.boat)] {
            let address = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
            nodes += &format!("[[node]]\nname = '{name}'\naddress = '{address}'\nkeys = ['{}']\n", site.key);
        }
        for site in [&mut row.base, &mut row.boat, &mut row.two.ship, &mut row.two.hq] {
            fs::write(site.path("policies/nodes.toml"), &nodes).unwrap();
            for (name, from) in [("fuel", "base"), ("stock", "hq")] {
                let route = |to| format!("[[route]]\nfrom = '{from}'\nto = '{to}'\nvia = ['hq', 'ship']\n");
                let text = format!("name = '{name}'\n[[table]]\nname = 'A.{name}'\n{}{}", route("ship"), route("boat"));
                fs::write(site.path(&format!("policies/{name}.toml")), text).unwrap();
            }
            site.start();
        }
        row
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
    let (elsewhere, state) = (tempfile::tempdir().unwrap(), site.path("state"));
    (site.inbox, site.outbox) = (Inbox::open(elsewhere.path()).unwrap(), Outbox::open(elsewhere.path()).unwrap());
    fs::remove_file(state.join(file)).unwrap();
    (site.inbox, site.outbox) = (Inbox::open(&state).unwrap(), Outbox::open(&state).unwrap());
    site.start();
}

pub(crate) fn entries_failures_and_orders_pass_through_relays(kind: Kind) {
    let row = Row::started(kind);
    let (first, own) = (row.base.capture("fuel", 1, 100_000), row.two.hq.capture("stock", 3, 10));
    let stream = row.base.capture("fuel", 20, 100);
    for site in [&row.two.ship, &row.boat] {
        wait_until(|| site.inbox.receipt(&fuel()).unwrap().stored == stream.head);
        wait_until(|| site.inbox.receipt(&stock()).unwrap().stored == own.head);
    }
    let sent = row.base.outbox.batch_holding(stream.id, 1).unwrap();
    assert_eq!(row.boat.inbox.batch_holding(&fuel(), 1).unwrap(), sent);

    let failure = Some(Failure { entry: 2, ora: Some(1), ..Failure::default() });
    row.report(&stream, &ApplyReport { failure, ..applied(first.head) });
    assert_eq!(row.base.heard(&stream).report, ApplyReport::default(), "each destination has its own receipt");
    row.base.outbox.add_order(&stream, "boat", Instruction::Skip { entry: 2 }, "dba@base").unwrap();
    wait_until(|| row.base.outbox.orders(stream.id, "boat").unwrap().is_empty());
    assert_eq!(row.boat.inbox.orders(&fuel()).unwrap().len(), 1);
    assert!(row.two.ship.inbox.orders(&fuel()).unwrap().is_empty());

    row.report(&stream, &applied(stream.head));
    let lane = StreamName { policy: "fuel>boat".into(), ..fuel() };
    for relay in [&row.two.hq, &row.two.ship] {
        assert_eq!(relay.inbox.batch_holding(&lane, stream.head.entry).unwrap(), None);
        assert!(relay.inbox.orders(&lane).unwrap().is_empty());
    }
}

pub(crate) fn what_a_relay_or_the_destination_loses_is_refilled(kind: Kind) {
    let mut row = Row::started(kind);
    let first = row.base.capture("fuel", 3, 100);
    wait_until(|| row.at_boat().stored == first.head);
    row.report(&first, &applied(first.head));
    row.boat.inbox.report(&fuel(), &ApplyReport::default()).unwrap();
    wait_until(|| row.at_boat().stored == first.head);
    row.report(&first, &applied(first.head));

    row.boat.stop();
    let stream = row.base.capture("fuel", 3, 100);
    row.base.outbox.add_order(&stream, "boat", Instruction::Retry, "dba@base").unwrap();
    let lane = StreamName { policy: "fuel>boat".into(), ..fuel() };
    wait_until(|| !row.two.ship.inbox.orders(&lane).unwrap().is_empty());
    row.two.hq.stop();
    lose(&mut row.two.ship, "inbox.db");
    lose(&mut row.two.hq, "inbox.db");
    row.boat.start();
    wait_until(|| (row.at_boat().stored, row.at_boat().last_order) == (stream.head, 1));

    lose(&mut row.boat, "inbox.db");
    row.report(&stream, &applied(first.head));
    wait_until(|| row.at_boat().stored == stream.head);
}

pub(crate) fn a_fork_is_found_and_reset_through_relays(kind: Kind) {
    let mut row = Row::started(kind);
    let first = row.base.capture("fuel", 1, 100);
    let old = row.base.capture("fuel", 4, 100);
    wait_until(|| row.at_boat().stored == old.head);
    row.report(&old, &applied(first.head));

    lose(&mut row.base, "outbox.db");
    let to = row.base.capture("fuel", 2, 100).head;
    let stream = row.base.capture("fuel", 6, 100);
    wait_until(|| row.heard_of_boat(&stream).is_fork);
    row.base.outbox.add_order(&stream, "boat", Instruction::Reset { to, is_over_fork: true }, "dba@base").unwrap();
    wait_until(|| !row.boat.inbox.orders(&fuel()).unwrap().is_empty());
    assert_eq!(row.at_boat().stored, old.head);
    row.report(&stream, &applied(to));
    wait_until(|| row.at_boat().stored == stream.head);
    assert!(!row.heard_of_boat(&stream).is_fork);
}
