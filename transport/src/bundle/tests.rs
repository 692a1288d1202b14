//! Nodes with real keys and queues, for the tests of every kind of bundle link, and the tests of bundles themselves.

use std::sync::Arc;

use redoferry_common::config::Config;
use redoferry_common::{
    ApplyReport, Batch, Cell, Change, Chunk, ChunkPurpose, Commit, Entry, Instruction, LogPosition, Op, StreamName,
    StreamPosition, Transaction, Value,
};
use redoferry_queue::{OutStream, PassCommit};

use super::*;
use crate::generate_key;
use crate::setup::Setup;

pub(crate) fn stock() -> StreamName {
    StreamName { origin: "hq".into(), policy: "stock".into() }
}

/// hq routes `stock` to ship. A third node, other, is listed too.
pub(crate) struct Fleet {
    pub(crate) folder: tempfile::TempDir,
    /// By node, the `keys` as every node lists them.
    keys: Vec<(&'static str, Vec<String>)>,
    pub(crate) links: String,
    pub(crate) queue_settings: &'static str,
}

impl Fleet {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let keys = ["hq", "ship", "other"].map(|name| {
            std::fs::create_dir_all(folder.path().join(name).join("policies")).unwrap();
            (name, vec![generate_key(&folder.path().join(name).join("node.key")).unwrap()])
        });
        Self { folder, keys: keys.into(), links: String::new(), queue_settings: "" }
    }

    fn config(&self, node: &str, policy_keys: &str) -> Result<Config> {
        let folder = self.folder.path().join(node);
        let nodes = self.keys.iter().map(|(name, keys)| format!("[[node]]\nname = '{name}'\nkeys = {keys:?}\n"));
        let policy =
            format!("name = 'stock'\n{policy_keys}\n[[table]]\nname = 'A.B'\n[[route]]\nfrom = 'hq'\nto = 'ship'");
        for (name, text) in [
            ("redoferry.toml", format!("node = '{node}'\nstate = 'state'\n[queue]\n{}", self.queue_settings)),
            ("policies/nodes.toml", nodes.collect::<String>() + &self.links),
            ("policies/stock.toml", policy),
        ] {
            std::fs::write(folder.join(name), text).unwrap();
        }
        Config::load(&folder)
    }

    pub(crate) fn end(&self, node: &str, peer: &str) -> Exchange {
        let setup = Setup::load(Arc::new(self.config(node, "").unwrap())).unwrap();
        Exchange::open(Arc::new(setup), peer, Board::default()).unwrap()
    }

    pub(crate) fn pair(&self) -> (Exchange, Exchange) {
        (self.end("hq", "ship"), self.end("ship", "hq"))
    }

    /// The node's handles must be closed.
    pub(crate) fn lose_state(&self, node: &str) {
        std::fs::remove_dir_all(self.folder.path().join(node).join("state")).unwrap();
    }
}

/// The value of an entry's one row, which doesn't compress.
pub(crate) fn value(entry: u64, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(entry).fill(&mut noise);
    noise
}

fn changes(entry: u64, bytes: usize) -> Vec<Change> {
    let set = vec![Cell::new(0, Value::Bytes(value(entry, bytes).into()))];
    vec![Change { table: Default::default(), op: Op::Insert, key: vec![], set }]
}

pub(crate) fn transaction(entry: u64, bytes: usize) -> Entry {
    Entry::Transaction(Transaction { commit: Commit::default(), continues: false, changes: changes(entry, bytes) })
}

impl Exchange {
    /// Commits one batch.
    pub(crate) fn capture(&self, entries: u64, bytes: usize) -> OutStream {
        self.commit(|head| (head + 1..=head + entries).map(|entry| transaction(entry, bytes)).collect())
    }

    pub(crate) fn capture_load(&self, bytes: usize) -> OutStream {
        self.commit(|head| {
            vec![Entry::Chunk(Box::new(Chunk {
                table: Default::default(),
                range: Default::default(),
                purpose: ChunkPurpose::Load { id: 1 },
                audience: None,
                as_of: LogPosition::ZERO,
                continues: false,
                changes: changes(head + 1, bytes),
            }))]
        })
    }

    fn commit(&self, entries: impl Fn(u64) -> Vec<Entry>) -> OutStream {
        let (mut stream, mut pass) = (self.outbox.open_stream("stock").unwrap(), PassCommit::default());
        let batch = Batch::encode(stream.head, 7, &entries(stream.head.entry)).unwrap();
        stream.head = batch.end();
        pass.batches.push((stream.id, batch));
        pass.heads.push((stream.id, stream.head));
        self.outbox.commit_pass(&pass).unwrap();
        stream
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
        let mut content = Content { answers: self.answers().unwrap(), ..Content::default() };
        for outgoing in self.outgoing().unwrap() {
            let haul = self.haul(&outgoing.stream, (1, outgoing.stream.head.entry), 1 << 20, false).unwrap();
            let batches = haul.batches.into_iter().map(Into::into).collect();
            content.offers.push(Offer { batches, ..self.offer(&outgoing).unwrap() });
        }
        self.seal(&content).unwrap()
    }

    fn hear(&self, bundle: &[u8]) -> Taken {
        self.take(&mut self.unseal(bundle).unwrap()).unwrap()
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
    assert!(shows(hq.outbox.batch_holding(stream.id, 1).unwrap().unwrap().payload(), &value(1, 200)));
    assert!(!shows(&bundle, &value(1, 200)));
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
    let key_file = fleet.folder.path().join("ship/node.key");
    let (hq_before, old_ship) = fleet.pair();
    std::fs::remove_file(&key_file).unwrap();
    fleet.keys[1].1.push(generate_key(&key_file).unwrap());
    let (hq, new_ship) = fleet.pair();
    assert!(old_ship.unseal(&hq.everything()).is_ok() && new_ship.unseal(&hq.everything()).is_ok());
    assert!(new_ship.unseal(&hq_before.everything()).unwrap_err().message().contains("not encrypted to"));

    fleet.keys[1].1.remove(0);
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
        |revision| Answer { name: stock(), receipt: Receipt { revision, ..ship.own_receipt() }, follows: None };
    let taken = hq.take(&mut Content { answers: (1..=100).map(answer).collect(), ..Content::default() }).unwrap();
    assert_eq!((hq.heard().revision, taken.refusals.len()), (1, 16));

    let outgoing = hq.outgoing().unwrap().remove(0);
    let order = |id| Order { id, identity: 1, instruction: Instruction::Retry, given_by: "me".into() };
    let offer = |id| Offer { orders: vec![order(id)], heard: None, ..hq.offer(&outgoing).unwrap() };
    let taken = ship.take(&mut Content { offers: (1..=100).map(offer).collect(), ..Content::default() }).unwrap();
    assert_eq!((ship.own_receipt().last_order, taken.refusals.len()), (1, 16));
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
    let fleet = Fleet::new();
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
    fleet.lose_state("ship");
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
    let fleet = Fleet::new();
    let [file, backup] = ["ship/state/inbox.db", "backup"].map(|name| fleet.folder.path().join(name));
    drop(fleet.end("ship", "hq"));
    std::fs::copy(&file, &backup).unwrap();
    let (hq, ship) = fleet.pair();
    hq.capture(3, 10);
    ship.hear(&hq.everything());
    hq.hear(&ship.everything());
    drop(ship);
    std::fs::copy(&backup, &file).unwrap();

    let ship = fleet.end("ship", "hq");
    let offers = vec![hq.offer(&hq.outgoing().unwrap()[0]).unwrap()];
    ship.hear(&hq.seal(&Content { offers, ..Content::default() }).unwrap());
    hq.hear(&ship.everything());
    assert_eq!(hq.heard().stored.entry, 0);
}

#[test]
fn a_relayed_route_is_refused_if_a_diode_is_one_of_its_hops() {
    let mut fleet = Fleet::new();
    fleet.links =
        "[[link]]\nbetween = ['other', 'ship']\nkind = 'diode'\nrate = '1 Mbit/s'\naddress = '127.0.0.1:9'".into();
    let policy = "name = 'pay'\n[[table]]\nname = 'A.PAY'\n[[route]]\nfrom = 'hq'\nto = 'ship'\nvia = 'other'";
    std::fs::write(fleet.folder.path().join("hq/policies/pay.toml"), policy).unwrap();
    assert!(fleet.config("hq", "").unwrap_err().message().contains("a diode joins other to ship"));
}

#[test]
fn sync_mode_is_refused_until_a_link_leads_back() {
    let mut fleet = Fleet::new();
    let diode =
        |ends| format!("[[link]]\nbetween = {ends}\nkind = 'diode'\nrate = '1 Mbit/s'\naddress = '127.0.0.1:9'\n");
    fleet.links = diode("['hq', 'ship']");
    assert!(fleet.config("hq", "mode = 'sync'").unwrap_err().message().contains("no receipt back"));
    fleet.links += &diode("['ship', 'hq']");
    assert!(fleet.config("hq", "mode = 'sync'").is_ok());
}
