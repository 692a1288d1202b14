//! The fuzz target for diode packets. An input is a list of steps, which mix genuine packets with made-up ones.
//!
//! What the packets add up to is unsealed as any bundle is, which has a target of its own.

use std::sync::LazyLock;

use redoferry_transport::links::diode::packet::{BlockLayout, Packets, Reassembler, Received, SymbolId};

use crate::bytes::{fix_checksum, noise};

/// These two are followed by a length and a packet.
const RAW: u8 = 0;
const CHECKSUMMED: u8 = 1;
/// A place, then how many well-formed packets start there, and how far their symbol numbers are apart.
const MADE_UP: u8 = 2;
/// Which bundle, its first packet, how many, and how far they are apart.
const GENUINE: u8 = 3;

const PACKETS_MAX: usize = 700;
/// The last has two blocks.
const GENUINE_BYTES: [usize; 6] = [1, 5, 600, 4801, 20_000, 307_300];
/// Packets aren't signed singly, so one that is made up under a genuine bundle's id may well spoil that bundle.
const GENUINE_ID: [u8; 7] = *b"genuine";

struct Genuine {
    bundle: Vec<u8>,
    packets: Vec<Vec<u8>>,
}

static GENUINES: LazyLock<Vec<Genuine>> = LazyLock::new(|| {
    let genuine = |(index, bytes): (u64, usize)| {
        let id = GENUINE_ID.iter().rev().fold(index, |id, byte| id << 8 | u64::from(*byte));
        Genuine { bundle: noise(bytes), packets: Packets::new(id, noise(bytes), 0.3).collect() }
    };
    (0..).zip(GENUINE_BYTES).map(genuine).collect()
});

#[derive(Default)]
struct Rig {
    reassembler: Reassembler,
    packets: usize,
    is_begun: [bool; GENUINE_BYTES.len()],
    has_arrived: [bool; GENUINE_BYTES.len()],
    has_invalid: bool,
}

fn number<const BYTES: usize>(input: &mut &[u8]) -> Option<usize> {
    Some(input.split_off(..BYTES)?.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
}

impl Rig {
    fn step(&mut self, input: &mut &[u8]) -> Option<()> {
        match input.split_off_first()? % 4 {
            kind @ (RAW | CHECKSUMMED) => {
                let length = number::<1>(input)?;
                let mut packet = input.split_off(..length)?.to_vec();
                if kind == CHECKSUMMED {
                    fix_checksum(&mut packet);
                }
                if !packet.windows(GENUINE_ID.len()).any(|bytes| bytes == GENUINE_ID) {
                    self.receive(&packet);
                }
            }
            MADE_UP => {
                let (bundle, bundle_bytes) = (number::<1>(input)? as u64, number::<4>(input)? as u32);
                let (block, first) = (number::<2>(input)? as u16, number::<2>(input)?);
                let (count, stride) = (number::<2>(input)? % 300, number::<1>(input)?);
                let content =
                    noise(BlockLayout::of(bundle_bytes as usize, block).map_or(0, |layout| layout.symbol_bytes));
                for symbol in (0..count).map(|index| (first + index * stride) as u16) {
                    let packet = SymbolId { bundle, bundle_bytes, block, symbol }.packet(&content);
                    if let Received::Bundle(bundle) = self.receive(&packet) {
                        assert_eq!(bundle.len(), bundle_bytes as usize);
                    }
                }
            }
            _ => {
                let (which, first) = (number::<1>(input)? % GENUINE_BYTES.len(), number::<2>(input)?);
                let (count, stride) = (number::<2>(input)? % 300, number::<1>(input)?);
                (0..count).for_each(|index| self.receive_genuine(which, first + index * stride));
            }
        }
        (self.packets < PACKETS_MAX).then_some(())
    }

    fn receive(&mut self, packet: &[u8]) -> Received {
        let received = self.reassembler.receive(packet);
        self.packets += 1;
        self.has_invalid |= received == Received::Invalid;
        received
    }

    fn receive_genuine(&mut self, which: usize, index: usize) {
        let Genuine { bundle, packets } = &GENUINES[which];
        self.is_begun[which] = true;
        match self.receive(&packets[index % packets.len()]) {
            Received::Invalid => panic!("a genuine packet was refused"),
            Received::Incomplete => {}
            Received::Bundle(whole) => {
                assert!(whole == *bundle);
                self.has_arrived[which] = true;
            }
        }
    }
}

pub fn diode(mut input: &[u8]) -> bool {
    let mut rig = Rig::default();
    while rig.step(&mut input).is_some() {}
    // Whatever came before, a bundle that is sent twice more without loss must arrive.
    for which in 0..GENUINE_BYTES.len() {
        let mut indexes = 0..2 * GENUINES[which].packets.len();
        while rig.is_begun[which] && !rig.has_arrived[which] {
            rig.receive_genuine(which, indexes.next().expect("a genuine bundle never arrives"));
        }
    }
    rig.packets > 0 && !rig.has_invalid
}

pub fn diode_seeds() -> Vec<(&'static str, Vec<u8>)> {
    let whole = |kind| Packets::new(9, noise(20), 0.1).flat_map(move |it| [vec![kind, it.len() as u8], it].concat());
    let made_up = |bundle_bytes: u32, block: u8, count: u8| {
        [[MADE_UP, 9].as_slice(), &bundle_bytes.to_le_bytes(), &[block, 0, 2, 0, count, 0, 3]].concat()
    };
    vec![
        ("raw", whole(RAW).collect()),
        ("checksummed", whole(CHECKSUMMED).collect()),
        ("made-up", made_up(900, 0, 6)),
        ("many-blocks", (0..6).flat_map(|block| made_up(10_000_000, block, 1)).collect()),
        ("repaired", vec![GENUINE, 3, 1, 0, 9, 0, 2, GENUINE, 2, 3, 0, 2, 0, 1]),
    ]
}
