//! The fuzz target for bundles, which hq seals and ship takes into real queues. An input's first byte says how the
//! rest becomes a bundle.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use redoferry_common::codec::frame;
use redoferry_common::config::Config;
use redoferry_common::packing::{pack, unpack};
use redoferry_common::{
    Batch, ControlEvent, Failure, Instruction, Key, LogPosition, Order, Receipt, StreamName, StreamPosition, TableId,
    Value,
};
use redoferry_queue::PassCommit;
use redoferry_transport::bundle::seal::{self, Header, MAGIC, SIGNATURE_BYTES};
use redoferry_transport::bundle::{Content, Endpoint, StreamOffer, StreamReceipt, gaps};
use redoferry_transport::{LinkStatus, Setup, generate_key};

use crate::bytes::fix_checksum;

const RAW: u8 = 0;
/// These two are laid over a genuine bundle. The second is then signed, as by a node that has gone wrong.
const ALTERED: u8 = 1;
const ALTERED_AND_SIGNED: u8 = 2;
/// An envelope, given its checksum, encrypted and signed.
const ENVELOPE: u8 = 3;
/// Packed content, whose batches get their checksums too. All higher modes are this one.
const CONTENT: u8 = 4;

/// Stands for the identity of ship's stream or inbox, which is random.
const OWN: u64 = 1;
const RUN: u64 = 7;

thread_local!(static NODES: Nodes = Nodes::new());

struct Nodes {
    hq: Setup,
    ship: Arc<Setup>,
    genuine: Vec<u8>,
    /// Ship's queues as each input finds them.
    files: Vec<(PathBuf, Vec<u8>)>,
    stream_identity: u64,
    inbox_identity: u64,
    _folder: tempfile::TempDir,
}

fn name(origin: &str) -> StreamName {
    StreamName { origin: origin.into(), policy: format!("of-{origin}") }
}

fn heartbeats(after: StreamPosition, count: u64) -> Batch {
    let entries = Vec::from_iter((0..count).map(|scn| ControlEvent::Heartbeat { through: LogPosition(scn) }.into()));
    Batch::encode(after, RUN, &entries).unwrap()
}

/// Each node routes one stream to the other.
fn set_up(folder: &Path) -> [Setup; 2] {
    let listed = ["hq", "ship"].map(|node| {
        fs::create_dir_all(folder.join(node).join("policies")).unwrap();
        let key = generate_key(&folder.join(node).join("node.key")).unwrap();
        format!("[[node]]\nname = '{node}'\nkeys = ['{key}']\n")
    });
    let policy =
        |from, to| format!("name = 'of-{from}'\n[[table]]\nname = 'A.{from}'\n[[route]]\nfrom = '{from}'\nto = '{to}'");
    ["hq", "ship"].map(|node| {
        for (file, text) in [
            ("redoferry.toml", format!("node = '{node}'\nstate = 'state'")),
            ("policies/nodes.toml", listed.concat()),
            ("policies/of-hq.toml", policy("hq", "ship")),
            ("policies/of-ship.toml", policy("ship", "hq")),
        ] {
            fs::write(folder.join(node).join(file), text).unwrap();
        }
        Setup::load(Arc::new(Config::load(&folder.join(node)).unwrap())).unwrap()
    })
}

impl Nodes {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [hq, ship] = set_up(folder.path());
        let ship = Arc::new(ship);
        let endpoint = Endpoint::open(ship.clone(), "hq", LinkStatus::default()).unwrap();
        let (stream, mut pass) = (endpoint.outbox.open_stream("of-ship").unwrap(), PassCommit::default());
        let batch = heartbeats(stream.head, 9);
        pass.heads.push((stream.id, batch.end()));
        pass.batches.push((stream.id, batch));
        endpoint.outbox.commit_pass(&pass).unwrap();
        let (stream_identity, inbox_identity) = (stream.head.identity, endpoint.receipts().unwrap()[0].receipt.inbox);
        drop(endpoint);
        let paths = ship.config.state_folder.read_dir().unwrap().map(|file| file.unwrap().path());
        let files = paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
        let genuine = seal::seal(&hq, "ship", &Content::default()).unwrap();
        Self { hq, ship, genuine, files, stream_identity, inbox_identity, _folder: folder }
    }

    /// The first byte says how many bytes to cut off the end, and the others which bits to flip.
    fn altered(&self, flips: &[u8], is_signed: bool) -> Vec<u8> {
        let (cut, flips) = flips.split_first().unwrap_or((&0, &[]));
        let kept = self.genuine.len() - if is_signed { SIGNATURE_BYTES } else { 0 };
        let mut bundle = self.genuine[..kept.saturating_sub(usize::from(*cut))].to_vec();
        bundle.resize(bundle.len().max(flips.len()), 0);
        bundle.iter_mut().zip(flips).for_each(|(byte, flip)| *byte ^= flip);
        let (_, header_end) = Header::read(&self.genuine).unwrap();
        bundle.get_mut(MAGIC.len() + 2..header_end).into_iter().for_each(fix_checksum);
        if is_signed {
            bundle.extend_from_slice(self.hq.key.signer.sign(&bundle).as_ref());
        }
        bundle
    }

    fn plain(&self, packed: &[u8]) -> Option<Vec<u8>> {
        let mut content: Content = unpack(packed).ok()?;
        for offer in &mut content.offers {
            offer.batches.iter_mut().for_each(|batch| fix_checksum(&mut batch.payload));
            offer.heard.iter_mut().filter(|it| it.inbox == OWN).for_each(|it| it.inbox = self.inbox_identity);
        }
        for StreamReceipt { receipt, .. } in &mut content.receipts {
            let positions = [&mut receipt.stored, &mut receipt.report.applied].into_iter();
            positions.filter(|it| it.identity == OWN).for_each(|it| it.identity = self.stream_identity);
        }
        Some(frame::encode_record(&content))
    }

    fn hear(&self, mode: u8, rest: &[u8]) -> Option<bool> {
        let plain = match mode {
            RAW | ALTERED | ALTERED_AND_SIGNED => {
                let bundle = if mode == RAW { rest.to_vec() } else { self.altered(rest, mode == ALTERED_AND_SIGNED) };
                let is_opened = seal::open(&self.ship, "hq", &bundle).is_ok();
                assert_eq!(is_opened, bundle == self.genuine);
                return Some(is_opened);
            }
            ENVELOPE => {
                let mut plain = rest.to_vec();
                fix_checksum(&mut plain);
                plain
            }
            _ => self.plain(rest)?,
        };
        let mut content = seal::open(&self.ship, "hq", &seal::seal_bytes(&self.hq, "ship", &plain).unwrap()).ok()?;
        let record = frame::encode_record(&content);
        assert!(mode == ENVELOPE || record == plain);
        assert_eq!(frame::encode_record(&frame::decode_record::<Content>(&record).unwrap()), record);
        Some(self.ingest(&mut content))
    }

    fn ingest(&self, content: &mut Content) -> bool {
        self.files.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        let ship = Endpoint::open(self.ship.clone(), "hq", LinkStatus::default()).unwrap();
        let sent: Vec<_> = content.offers.iter().flat_map(|it| &it.batches).map(|it| it.payload.clone()).collect();
        let ingested = ship.ingest(content).expect("an error would be the queues', and they are sound");

        assert!(ship.inbox.streams().unwrap().iter().all(|(_, stream)| *stream == name("hq")));
        let (receipt, mut entry) = (ship.receipts().unwrap().remove(0).receipt, 0);
        while entry < receipt.stored.entry {
            let batch = ship.inbox.batch_holding(&name("hq"), entry + 1).unwrap().expect("the receipt covers it");
            assert!(sent.iter().any(|payload| payload == batch.payload()));
            entry = batch.end().entry;
        }
        for (first, last) in content.offers.iter().flat_map(|offer| gaps((1, offer.head), &receipt, [])) {
            assert!(receipt.stored.entry < first && first <= last);
        }
        for outgoing in ship.outgoing().unwrap() {
            ship.offer(&outgoing).unwrap();
            for span in gaps((1, outgoing.stream.head.entry), &outgoing.delivery.receipt, []) {
                assert!(ship.read_batches(&outgoing.stream, span, 1000).unwrap().through >= span.1);
            }
        }
        ingested.refusals.is_empty()
    }
}

pub fn bundle(input: &[u8]) -> bool {
    input.split_first().and_then(|(mode, rest)| NODES.with(|nodes| nodes.hear(mode % 8, rest))).unwrap_or(false)
}

pub fn bundle_seeds() -> Vec<(&'static str, Vec<u8>)> {
    let at = |entry| StreamPosition { identity: OWN, run: RUN, entry };
    let mut receipt = Receipt { stored: at(3), stored_beyond: vec![(6, 7)], inbox: OWN, ..Receipt::default() };
    receipt.report.applied = at(2);
    receipt.report.failure = Some(Failure { entry: 3, message: "no such row".into(), ..Failure::default() });
    receipt.report.wanted = vec![(TableId(1), Key(vec![Value::integer(5), Value::text("é")]))];
    let order = |id, instruction| Order { id, identity: OWN, instruction, given_by: "me@hq".into() };
    let offer = StreamOffer {
        name: name("hq"),
        head: 12,
        purged: 0,
        heard: Some(Receipt { inbox: OWN, ..Receipt::default() }.version()),
        orders: vec![order(1, Instruction::Retry), order(2, Instruction::Reset { to: at(4), is_over_fork: true })],
        batches: [(4, 2), (0, 3), (2, 2), (9, 1)].map(|(after, count)| heartbeats(at(after), count).into()).into(),
    };
    let offered = Content { offers: vec![offer], ..Content::default() };
    let receipts = vec![StreamReceipt { name: name("ship"), follows: Some(receipt.version()), receipt }];
    vec![
        ("altered", vec![ALTERED, 0, 0, 0, 0]),
        ("signed", [[ALTERED_AND_SIGNED].as_slice(), &[0; 100]].concat()),
        ("envelope", [vec![ENVELOPE], frame::encode_record(&Content::default())].concat()),
        ("offer", [vec![CONTENT], pack(&offered)].concat()),
        ("answer", [vec![CONTENT], pack(&Content { receipts, ..Content::default() })].concat()),
    ]
}
