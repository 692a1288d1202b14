//! Encodes a bundle as packets, and decodes it again. RaptorQ panics on a symbol of the wrong size and decodes a
//! damaged symbol to wrong data, so every symbol is checked first.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use raptorq::{EncodingPacket, ObjectTransmissionInformation, PayloadId, SourceBlockDecoder, SourceBlockEncoder};
use redoferry_common::codec::frame;
use redoferry_common::{Error, ErrorKind};

use crate::bundle::seal::BUNDLE_BYTES_MAX;

const VERSION: u8 = 1;
const ID_SECTION: u64 = 1;
const SYMBOL_SECTION: u64 = 3;
/// With all headers, a packet fits IPv6's least MTU of 1280 bytes.
const SYMBOL_BYTES_MAX: usize = 1200;
const BLOCK_BYTES_MAX: usize = 256 * SYMBOL_BYTES_MAX;

const ASSEMBLIES_MAX: usize = 8;
const OPEN_BLOCKS_MAX: usize = 4;
/// Valid symbols decode a block long before this many extra symbols have arrived.
const SURPLUS_SYMBOLS_MAX: usize = 16;
const FINISHED_REMEMBERED: usize = 64;

/// Returns how many symbols to send so that `needed` of them almost certainly arrive.
pub fn symbols_to_send(needed: u32, loss: f64) -> u32 {
    // The margin is in standard deviations. It is wider for large blocks, because a bundle may need hundreds of them.
    let margin = if needed > 64 { 4.5 } else { 3.1 };
    let arriving = |sent: f64| sent * (1.0 - loss) - margin * (sent * loss * (1.0 - loss)).sqrt();
    (needed..).find(|sent| arriving(f64::from(*sent)) >= f64::from(needed)).unwrap_or(needed)
}

/// What `nodes.toml` says about a diode.
#[derive(Clone, Copy, Default)]
pub(crate) struct DiodeSettings {
    pub(crate) bits_per_second: u64,
    pub(crate) loss: f64,
    pub(crate) retain: Duration,
}

impl DiodeSettings {
    pub(super) fn time_for(&self, bytes: usize) -> Duration {
        Duration::from_secs_f64(bytes as f64 * 8.0 / self.bits_per_second as f64)
    }

    /// Heartbeats take about a fiftieth of a slow line.
    pub(super) fn heartbeat_every(&self) -> Duration {
        self.time_for(50 * 512 * symbols_to_send(4, self.loss) as usize / 4).max(Duration::from_secs(5))
    }
}

/// How one block is divided, which follows from the bundle's length alone.
pub struct BlockLayout {
    start: usize,
    bytes: usize,
    pub symbol_bytes: usize,
    symbols: usize,
}

impl BlockLayout {
    pub fn of(bundle_bytes: usize, block: u16) -> Option<Self> {
        let start = usize::from(block) * BLOCK_BYTES_MAX;
        let bytes = bundle_bytes.checked_sub(start).filter(|rest| *rest > 0)?.min(BLOCK_BYTES_MAX);
        // Repair comes in whole symbols, so a small block gets small ones.
        let symbol_bytes = bytes.div_ceil(bytes.div_ceil(SYMBOL_BYTES_MAX).max(4));
        Some(Self { start, bytes, symbol_bytes, symbols: bytes.div_ceil(symbol_bytes) })
    }

    fn padded_bytes(&self) -> usize {
        self.symbols * self.symbol_bytes
    }

    fn coding(&self) -> ObjectTransmissionInformation {
        ObjectTransmissionInformation::new(self.padded_bytes() as u64, self.symbol_bytes as u16, 1, 1, 1)
    }
}

#[derive(Clone, Copy)]
pub struct SymbolId {
    pub bundle: u64,
    pub bundle_bytes: u32,
    pub block: u16,
    pub symbol: u16,
}

impl SymbolId {
    pub fn packet(self, symbol: &[u8]) -> Vec<u8> {
        let numbers = u128::from(self.bundle)
            | u128::from(self.bundle_bytes) << 64
            | u128::from(self.block) << 96
            | u128::from(self.symbol) << 112;
        frame::encode(VERSION, &[(ID_SECTION, &numbers.to_le_bytes()), (SYMBOL_SECTION, symbol)])
    }

    fn read(packet: &[u8]) -> Option<(Self, BlockLayout, &[u8])> {
        let [id, symbol] = frame::decode(packet, VERSION, [ID_SECTION, SYMBOL_SECTION]).ok()?;
        let (numbers, symbol) = (u128::from_le_bytes(id?.try_into().ok()?), symbol?);
        let id = Self {
            bundle: numbers as u64,
            bundle_bytes: (numbers >> 64) as u32,
            block: (numbers >> 96) as u16,
            symbol: (numbers >> 112) as u16,
        };
        let layout = BlockLayout::of(id.bundle_bytes as usize, id.block)?;
        let is_valid = id.bundle_bytes as usize <= BUNDLE_BYTES_MAX && symbol.len() == layout.symbol_bytes;
        is_valid.then_some((id, layout, symbol))
    }
}

/// Why a packet is [`Received::Invalid`].
pub fn refusal(packet: &[u8]) -> Error {
    match frame::decode(packet, VERSION, [ID_SECTION, SYMBOL_SECTION]) {
        Err(error) if error.kind() == ErrorKind::NewerFormat => error.within("rejected packets"),
        _ => Error::failed("rejected packets that are damaged, or belong to a bundle that is too large")
            .fix("check the link, and what else sends to this port"),
    }
}

/// The packets of one bundle, coded a block at a time.
pub struct Packets {
    id: u64,
    bundle: Vec<u8>,
    loss: f64,
    next_block: u16,
    coded: VecDeque<Vec<u8>>,
}

impl Packets {
    pub fn new(id: u64, bundle: Vec<u8>, loss: f64) -> Self {
        Self { id, bundle, loss, next_block: 0, coded: VecDeque::new() }
    }
}

impl Iterator for Packets {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        if self.coded.is_empty() {
            let layout = BlockLayout::of(self.bundle.len(), self.next_block)?;
            let mut block = self.bundle[layout.start..][..layout.bytes].to_vec();
            block.resize(layout.padded_bytes(), 0);
            let encoder = SourceBlockEncoder::new(0, &layout.coding(), &block);
            let repair = symbols_to_send(layout.symbols as u32, self.loss) - layout.symbols as u32;
            let id =
                SymbolId { bundle: self.id, bundle_bytes: self.bundle.len() as u32, block: self.next_block, symbol: 0 };
            let symbols = encoder.source_packets().into_iter().chain(encoder.repair_packets(0, repair));
            let packet = |it: EncodingPacket| {
                SymbolId { symbol: it.payload_id().encoding_symbol_id() as u16, ..id }.packet(it.data())
            };
            self.coded = symbols.map(packet).collect();
            self.next_block += 1;
        }
        self.coded.pop_front()
    }
}

#[derive(Debug, PartialEq)]
pub enum Received {
    Invalid,
    Incomplete,
    Bundle(Vec<u8>),
}

/// Holds at most one bundle of the largest size, and a few blocks.
#[derive(Default)]
pub struct Reassembler {
    /// The assembly that has waited longest for a packet is first.
    assemblies: VecDeque<Assembly>,
    finished: VecDeque<u64>,
}

#[derive(Default)]
struct Assembly {
    key: (u64, u32),
    /// The undecoded blocks, each with the number of symbols that it has received.
    open: BTreeMap<u16, (SourceBlockDecoder, usize)>,
    decoded: BTreeMap<u16, Vec<u8>>,
    decoded_bytes: usize,
}

impl Reassembler {
    pub fn receive(&mut self, packet: &[u8]) -> Received {
        let Some((id, layout, symbol)) = SymbolId::read(packet) else { return Received::Invalid };
        if self.finished.contains(&id.bundle) {
            return Received::Incomplete;
        }
        let key = (id.bundle, id.bundle_bytes);
        let known = self.assemblies.iter().position(|it| it.key == key).and_then(|at| self.assemblies.remove(at));
        let mut assembly = known.unwrap_or(Assembly { key, ..Assembly::default() });
        assembly.add(id, &layout, symbol);
        if assembly.decoded_bytes == id.bundle_bytes as usize {
            self.finished.truncate(FINISHED_REMEMBERED - 1);
            self.finished.push_front(id.bundle);
            return Received::Bundle(assembly.decoded.into_values().flatten().collect());
        }
        self.assemblies.push_back(assembly);
        while self.assemblies.len() > ASSEMBLIES_MAX
            || self.assemblies.iter().map(|it| it.decoded_bytes).sum::<usize>() > BUNDLE_BYTES_MAX
        {
            self.assemblies.pop_front();
        }
        Received::Incomplete
    }

    #[cfg(test)]
    pub fn open_blocks(&self) -> usize {
        self.assemblies.iter().map(|assembly| assembly.open.len()).sum()
    }
}

impl Assembly {
    fn add(&mut self, id: SymbolId, layout: &BlockLayout, symbol: &[u8]) {
        if self.decoded.contains_key(&id.block) {
            return;
        }
        let fresh = || (SourceBlockDecoder::new(0, &layout.coding(), layout.padded_bytes() as u64), 0);
        let (mut decoder, given) = self.open.remove(&id.block).unwrap_or_else(fresh);
        let symbol = EncodingPacket::new(PayloadId::new(0, id.symbol.into()), symbol.to_vec());
        if let Some(mut block) = decoder.decode([symbol]) {
            block.truncate(layout.bytes);
            self.decoded_bytes += block.len();
            self.decoded.insert(id.block, block);
        // A network may deliver each packet twice.
        } else if given < 2 * (layout.symbols + SURPLUS_SYMBOLS_MAX) {
            if self.open.len() == OPEN_BLOCKS_MAX {
                self.open.pop_first();
            }
            self.open.insert(id.block, (decoder, given + 1));
        }
    }
}
