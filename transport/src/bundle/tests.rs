//! Nodes with real keys and queues, for the tests of every kind of bundle link, and the tests of bundles themselves.

use std::sync::Arc;

use redoferry_common::codec::frame::encode_record;
use redoferry_common::{ApplyReport, Entry, Instruction, Order, Receipt, StreamPosition};
use redoferry_queue::OutStream;

use super::sent_log::{SentBundle, StreamSpan};
use super::{Content, Endpoint, Ingested, SentLog, StreamOffer, StreamReceipt};
use crate::tests::entries::{changes, commit, load_chunk, noise, stock, transaction};
use crate::tests::site::Site;
use crate::{LinkStatus, generate_key};

/// hq routes `stock` to ship. A third node, other, is listed too.
pub(crate) struct Fleet {
    pub(crate) hq: Site,
    pub(crate) ship: Site,
    pub(crate) other: Site,
    pub(crate) links: String,
}

impl Fleet {
    pub(crate) fn new() -> Self {
        Self { hq: Site::new("hq"), ship: Site::new("ship"), other: Site::new("other"), links: String::new() }
    }

    /// Writes the node's `nodes.toml` as the fleet is now.
    pub(crate) fn site(&self, node: &str) -> &Site {
        let sites = [&self.hq, &self.ship, &self.other];
        let site = sites.into_iter().find(|site| site.name == node).unwrap();
        site.write("policies/nodes.toml", &(sites.map(Site::listed).concat() + &self.links));
        site.route("stock");
        site
    }

    pub(crate) fn end(&self, node: &str, peer: &str) -> Endpoint {
        Endpoint::open(Arc::new(self.site(node).setup()), peer, LinkStatus::default()).unwrap()
    }

    pub(crate) fn pair(&self) -> (Endpoint, Endpoint) {
        (self.end("hq", "ship"), self.end("ship", "hq"))
    }
}

pub(crate) fn diode_link(from: &str, to: &str) -> String {
    format!("[[link]]\nbetween = ['{from}', '{to}']\nkind = 'diode'\nrate = '1 Mbit/s'\naddress = '127.0.0.1:9'\n")
}

impl Endpoint {
    /// Commits one batch.
    pub(crate) fn capture(&self, entries: u64, bytes: usize) -> OutStream {
        commit(&self.outbox, "stock", 1, |first| {
            (first..first + entries).map(|it| transaction(it, bytes, false)).collect()
        })
    }

    pub(crate) fn capture_load(&self, bytes: usize) -> OutStream {
        commit(&self.outbox, "stock", 1, |entry| vec![Entry::Chunk(Box::new(load_chunk(changes(entry, bytes))))])
    }

    pub(crate) fn own_receipt(&self) -> Receipt {
        self.inbox.receipt(&stock()).unwrap()
    }

    pub(crate) fn heard(&self) -> Receipt {
        self.outgoing().unwrap().remove(0).delivery.receipt
    }

    pub(crate) fn report(&self, applied: StreamPosition) {
        self.inbox.report(&stock(), &ApplyReport { applied, ..ApplyReport::default() }).unwrap();
    }

    /// Applies what is ready, and checks that each entry is the one that was captured.
    pub(crate) fn apply(&self, bytes: usize) -> u64 {
        let Receipt { stored, report, .. } = self.own_receipt();
        let mut entry = report.applied.entry;
        while entry < stored.entry {
            let batch = self.inbox.batch_holding(&stock(), entry + 1).unwrap().unwrap();
            for (number, found) in (batch.after.entry + 1..).zip(batch.decode().unwrap()) {
                assert!(found.changes() == changes(number, bytes), "entry {number} differs");
            }
            entry = batch.end().entry;
        }
        self.report(stored);
        stored.entry
    }

    /// All that this end has to say.
    fn everything(&self) -> Vec<u8> {
        let mut content = Content { receipts: self.receipts().unwrap(), ..Content::default() };
        for outgoing in self.outgoing().unwrap() {
            let read = self.read_batches(&outgoing.stream, (1, outgoing.stream.head.entry), 1 << 20).unwrap();
            let batches = read.batches.into_iter().map(Into::into).collect();
            content.offers.push(StreamOffer { batches, ..self.offer(&outgoing).unwrap() });
        }
        self.seal(&content).unwrap()
    }

    fn hear(&self, bundle: &[u8]) -> Ingested {
        self.ingest(&mut self.unseal(bundle).unwrap()).unwrap()
    }
}

pub(crate) fn shows(bytes: &[u8], secret: &[u8]) -> bool {
    bytes.windows(8).any(|window| secret.chunks(8).any(|piece| piece == window))
}

#[test]
fn a_bundle_shows_no_value_and_is_refused_if_any_byte_is_changed_or_missing() {
    let fleet = Fleet::new();
    let (hq, ship) = fleet.pair();
    let stream = hq.capture(1, 200);
    let bundle = hq.everything();
    assert!(shows(hq.outbox.batch_holding(stream.id, 1).unwrap().unwrap().payload(), &noise(1, 200)));
    assert!(!shows(&bundle, &noise(1, 200)));
    for at in 0..bundle.len() {
        let mut altered = bundle.clone();
        altered[at] ^= 1;
        assert!(ship.unseal(&altered).is_err() && ship.unseal(&bundle[..at]).is_err(), "byte {at}");
    }
    assert!(fleet.end("other", "hq").unseal(&bundle).unwrap_err().message().contains("meant for ship"));
    ship.hear(&bundle);
    assert_eq!(ship.apply(200), 1);
}

#[test]
fn either_key_of_a_rotation_opens_a_bundle_and_a_revoked_key_signs_none() {
    let mut fleet = Fleet::new();
    let key_file = fleet.ship.path("node.key");
    let (hq_before, old_ship) = fleet.pair();
    std::fs::remove_file(&key_file).unwrap();
    let new_key = generate_key(&key_file).unwrap();
    fleet.ship.key += &format!("\", \"{new_key}");
    let (hq, new_ship) = fleet.pair();
    assert!(old_ship.unseal(&hq.everything()).is_ok() && new_ship.unseal(&hq.everything()).is_ok());
    assert!(new_ship.unseal(&hq_before.everything()).unwrap_err().message().contains("not encrypted to"));

    fleet.ship.key = new_key;
    let hq = fleet.end("hq", "ship");
    assert!(hq.unseal(&old_ship.everything()).unwrap_err().message().contains("not listed"));
    assert!(hq.unseal(&new_ship.everything()).is_ok());
}

#[test]
fn a_listed_node_can_send_neither_a_stream_nor_a_receipt_that_is_not_its_own() {
    let fleet = Fleet::new();
    let (hq, ship) = fleet.pair();
    hq.capture(1, 10);
    let forged = fleet.end("other", "ship").seal(&ship.unseal(&hq.everything()).unwrap()).unwrap();
    assert_eq!(fleet.end("ship", "other").hear(&forged).refusals.len(), 1);
    assert_eq!(ship.own_receipt().stored.entry, 0);

    ship.hear(&hq.everything());
    let forged = fleet.end("other", "hq").seal(&hq.unseal(&ship.everything()).unwrap()).unwrap();
    assert_eq!(fleet.end("hq", "other").hear(&forged).refusals.len(), 1);
    assert_eq!(hq.heard().stored.entry, 0);
}

#[test]
fn a_bundle_that_names_streams_over_and_over_costs_one_write_for_each_and_few_refusals() {
    let fleet = Fleet::new();
    let (hq, ship) = fleet.pair();
    hq.capture(1, 10);
    let answer =
        |revision| StreamReceipt { name: stock(), receipt: Receipt { revision, ..ship.own_receipt() }, follows: None };
    let ingested = hq.ingest(&mut Content { receipts: (1..=100).map(answer).collect(), ..Content::default() }).unwrap();
    assert_eq!((hq.heard().revision, ingested.refusals.len()), (1, 16));

    let outgoing = hq.outgoing().unwrap().remove(0);
    let order = |id| Order { id, identity: 1, instruction: Instruction::Retry, given_by: "me".into() };
    let offer = |id| StreamOffer { orders: vec![order(id)], heard: None, ..hq.offer(&outgoing).unwrap() };
    let ingested = ship.ingest(&mut Content { offers: (1..=100).map(offer).collect(), ..Content::default() }).unwrap();
    assert_eq!((ship.own_receipt().last_order, ingested.refusals.len()), (1, 16));
}

#[test]
fn a_lower_receipt_counts_only_if_it_is_the_later_one() {
    let fleet = Fleet::new();
    let (hq, ship) = fleet.pair();
    let (first, second) = (hq.capture(1, 10), hq.capture(1, 10));
    let (empty, empty_receipt) = (ship.everything(), ship.own_receipt());
    ship.hear(&hq.everything());
    ship.apply(10);
    let full = ship.everything();
    hq.hear(&full);
    assert!(hq.hear(&empty).had_stale_receipt);
    // A slow session is overtaken too.
    assert_eq!(hq.outbox.record_receipt(first.id, "ship", &empty_receipt).unwrap().receipt.stored, second.head);

    ship.report(first.head);
    hq.hear(&ship.everything());
    hq.hear(&full);
    assert_eq!(hq.heard().stored, first.head);
}

#[test]
fn a_new_inbox_proves_itself_and_then_takes_no_old_order_nor_gives_way_to_an_old_receipt() {
    let mut fleet = Fleet::new();
    let (hq, ship) = fleet.pair();
    let stream = hq.capture(1, 10);
    hq.hear(&ship.everything());
    hq.outbox.add_order(&stream, "ship", Instruction::Reset { to: stream.head, is_over_fork: true }, "me").unwrap();
    let with_order = hq.everything();
    (0..2).for_each(|_| drop(ship.hear(&with_order)));
    assert_eq!(ship.inbox.orders(&stock()).unwrap().len(), 1);
    let old_receipt = ship.everything();
    hq.hear(&old_receipt);

    drop(ship);
    fleet.ship.change_state(|state| std::fs::remove_dir_all(state).unwrap());
    let ship = fleet.end("ship", "hq");
    assert!(hq.hear(&ship.everything()).had_stale_receipt);
    ship.hear(&with_order);
    assert!(ship.inbox.orders(&stock()).unwrap().is_empty());
    ship.hear(&hq.everything());
    hq.hear(&ship.everything());
    assert!(hq.hear(&old_receipt).had_stale_receipt);
    assert_eq!(hq.heard(), ship.own_receipt());
}

#[test]
fn a_restored_inbox_is_heard_although_its_count_went_back() {
    let mut fleet = Fleet::new();
    let [file, backup] = ["state/inbox.db", "backup"].map(|name| fleet.ship.path(name));
    fleet.ship.change_state(|_| _ = std::fs::copy(&file, &backup).unwrap());
    let (hq, ship) = fleet.pair();
    hq.capture(3, 10);
    ship.hear(&hq.everything());
    hq.hear(&ship.everything());
    drop(ship);
    fleet.ship.change_state(|_| _ = std::fs::copy(&backup, &file).unwrap());

    let ship = fleet.end("ship", "hq");
    let offers = vec![hq.offer(&hq.outgoing().unwrap()[0]).unwrap()];
    ship.hear(&hq.seal(&Content { offers, ..Content::default() }).unwrap());
    hq.hear(&ship.everything());
    assert_eq!(hq.heard().stored.entry, 0);
}

#[test]
fn a_relayed_route_is_refused_if_a_diode_is_one_of_its_hops() {
    let mut fleet = Fleet::new();
    fleet.links = diode_link("other", "ship");
    fleet.hq.write_policy("pay", "hq", &["ship"], "via = 'other'");
    assert!(fleet.site("hq").config().err().unwrap().message().contains("a diode joins other to ship"));
}

#[test]
fn sync_mode_is_refused_until_a_link_leads_back() {
    let mut fleet = Fleet::new();
    let policy = "name = 'pay'\nmode = 'sync'\n[[table]]\nname = 'A.B'\n[[route]]\nfrom = 'hq'\nto = 'ship'";
    fleet.hq.write("policies/pay.toml", policy);
    fleet.links = diode_link("hq", "ship");
    assert!(fleet.site("hq").config().err().unwrap().message().contains("no receipt back"));
    fleet.links += &diode_link("ship", "hq");
    assert!(fleet.site("hq").config().is_ok());
}

/// Gives a site an outbox of format version 1 that holds these link states.
pub(crate) fn plant_version_1(site: &mut Site, states: &[(&str, Vec<u8>)]) {
    let tables = concat!(
        include_str!("../../../queue/src/migration/outbox_v1.sql"),
        include_str!("../../../queue/src/migration/shared_v1.sql")
    );
    site.change_state(|state| {
        std::fs::remove_file(state.join("outbox.db")).unwrap();
        let old = rusqlite::Connection::open(state.join("outbox.db")).unwrap();
        old.execute_batch(&format!("{tables} PRAGMA user_version = 1")).unwrap();
        for (name, state) in states {
            old.execute("INSERT INTO link_states VALUES (?, ?)", (name, state)).unwrap();
        }
    });
}

#[test]
fn the_link_states_of_version_1_are_migrated_and_a_damaged_one_stops_only_its_link() {
    let (mut fleet, heard) = (Fleet::new(), Receipt { inbox: 7, revision: 3, ..Receipt::default() }.version());
    let bundle = (4_u64, -5_i64, 600_u64, vec![(-1_i64, (2_u64, 3_u64))], true, false);
    let log =
        ("folder/hq/a", "ship-", (8_u64, 4_u64), (9_u64, 1_u64), vec![bundle], vec![(1_i64, (6_u64, 7_u64))], 2_u64);
    let states = [("heard/hq/hq/stock", encode_record(&heard)), (log.0, encode_record(&log)), ("nats/hq/b", vec![1])];
    plant_version_1(&mut fleet.ship, &states);

    let ship = fleet.end("ship", "hq");
    assert_eq!(ship.receipts().unwrap()[0].follows, Some(heard));
    assert!(SentLog::load(&ship, "nats/hq/b".into()).is_err());
    let SentLog { file_prefix, newest, seen, written, requested, last_request, .. } =
        SentLog::load(&ship, log.0.into()).unwrap();
    assert_eq!((&*file_prefix, newest.author, newest.serial, seen.author, seen.serial), ("ship-", 8, 4, 9, 1));
    assert!(requested == Some(StreamSpan { stream: 1, first: 6, last: 7 }) && last_request == 2);
    let spans = vec![StreamSpan { stream: -1, first: 2, last: 3 }];
    let sent = SentBundle { serial: 4, at_unix_seconds: -5, bytes: 600, spans, is_requested: true, is_full: false };
    assert!(written == [sent]);
}
