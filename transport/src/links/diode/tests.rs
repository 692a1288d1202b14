//! A diode on a lossy path in simulated time, and on loopback.

use std::time::Duration;

use redoferry_common::codec::frame::encode_record;
use redoferry_queue::Severity;

use super::packet::{Packets, Reassembler, Received, SymbolId};
use super::receiver::Receiver;
use super::sender::Sender;
use super::{DiodeReceiveLink, DiodeSendLink, DiodeSettings};
use crate::bundle::tests::{Fleet, diode_link, plant_version_1, shows};
use crate::bundle::{BundleLink, Endpoint};
use crate::tests::entries::noise;
use crate::{Alerts, Traffic};

const HEADER_BYTES: usize = 28;
const SETTINGS: DiodeSettings = DiodeSettings { bits_per_second: 256_000, loss: 0.3, retain: Duration::from_secs(900) };

/// Both ends and a lossy line, in simulated time.
struct Rig {
    hq: Endpoint,
    ship: Endpoint,
    sender: Sender,
    receiver: Receiver,
    now: Duration,
    random: fastrand::Rng,
    sent: Vec<(Duration, Vec<u8>)>,
    _fleet: Fleet,
}

impl Rig {
    fn new(seed: u64) -> Self {
        Self::on(Fleet::new(), seed)
    }

    fn on(mut fleet: Fleet, seed: u64) -> Self {
        fleet.links = diode_link("hq", "ship");
        let ((hq, ship), now) = (fleet.pair(), Duration::ZERO);
        let (sender, receiver) = (Sender::new(SETTINGS, "", HEADER_BYTES).unwrap(), Receiver::new(SETTINGS));
        let random = fastrand::Rng::with_seed(seed);
        Self { hq, ship, sender, receiver, now, random, sent: Vec::new(), _fleet: fleet }
    }

    /// Returns the bytes that were sent.
    fn run(&mut self, seconds: u64, loss: f64) -> usize {
        let (end, mut bytes) = (self.now + Duration::from_secs(seconds), 0);
        while self.now < end {
            if let Some(packet) = self.sender.next_packet(&self.hq, self.now).unwrap() {
                if self.random.f64() >= loss {
                    self.receiver.receive(&self.ship, &packet, self.now).unwrap();
                }
                bytes += packet.len() + HEADER_BYTES;
                self.sent.push((self.now, packet));
            } else if self.sender.wake_at > self.now {
                // An idle sender reads its queues at each wake-up, which would take most of the test's time.
                self.now = end.min(self.now + Duration::from_millis(500));
            }
            self.now = self.now.max(self.sender.wake_at);
        }
        bytes
    }

    fn alerts(&mut self) -> String {
        self.receiver.alerts(&self.ship, self.now).unwrap().values().map(|(_, error)| error.to_string()).collect()
    }
}

#[test]
fn everything_arrives_at_30_percent_loss_and_across_a_blackout_within_the_rate() {
    for seed in 0..4 {
        let mut rig = Rig::new(seed);
        rig.hq.capture(500, 200);
        for second in 0..120 {
            rig.hq.capture(2, 200);
            rig.run(1, if (60..120).contains(&second) { 1.0 } else { 0.3 });
        }
        assert!(rig.alerts().contains("silence") && rig.ship.own_receipt().stored.entry < 740);
        rig.run(200, 0.3);
        assert_eq!((rig.ship.apply(200), rig.alerts()), (740, String::new()), "seed {seed}");

        for (index, (start, _)) in rig.sent.iter().enumerate() {
            let second = rig.sent[index..].iter().take_while(|(at, _)| *at < *start + Duration::from_secs(1));
            // The last packet is still leaving when the second ends.
            let bytes: usize = second.skip(1).map(|(_, packet)| packet.len() + HEADER_BYTES).sum();
            assert!(bytes as u64 * 8 <= SETTINGS.bits_per_second + 8 * 1280);
        }
        let all_bytes: usize = rig.sent.iter().map(|(_, packet)| packet.len() + HEADER_BYTES).sum();
        assert!(all_bytes as u64 * 8 <= SETTINGS.bits_per_second * rig.now.as_secs());
    }
}

#[test]
fn a_200_byte_transaction_costs_under_5_kb_and_cannot_be_read() {
    let mut rig = Rig::new(0);
    let heartbeat = rig.run(1, 0.0);
    rig.hq.capture(1, 200);
    let bytes = rig.run(1, 0.0);
    println!("a heartbeat takes {heartbeat} bytes, and the transaction {bytes}");
    assert!(bytes < 5000 && rig.ship.apply(200) == 1);
    assert!(rig.sent.iter().all(|(_, packet)| !shows(packet, &noise(1, 200))));
}

#[test]
fn the_receiver_names_holes_and_a_lost_tail_and_a_request_fills_them() {
    let mut rig = Rig::new(0);
    let mut stream = rig.hq.capture(1, 200);
    rig.run(1, 0.0);
    for (entries, loss) in [(1, 1.0), (2, 0.0), (3, 1.0)] {
        stream = rig.hq.capture(entries, 200);
        rig.run(1, loss);
    }
    rig.run(200, 1.0);
    rig.run(20, 0.0);
    assert!(rig.alerts().contains("`redoferry resend --policy stock --to ship 2 5-7` at hq"), "{}", rig.alerts());
    rig.hq.outbox.add_resends(stream.id, "ship", &[(2, 2), (5, 7)]).unwrap();
    rig.run(2, 0.0);
    assert_eq!((rig.ship.apply(200), rig.alerts()), (7, String::new()));
}

#[test]
fn entries_outlive_a_restart_and_are_purged_once_retained_for_long_enough() {
    let mut rig = Rig::new(0);
    let stream = rig.hq.capture(20, 1000);
    assert!(rig.run(3, 1.0) > 20_000);
    rig.sender = Sender::new(SETTINGS, "", HEADER_BYTES).unwrap();
    assert!(rig.run(3, 1.0) < 5000);
    let purge = |rig: &Rig| rig.hq.outbox.purge(stream.id, &[], &["ship"], Duration::ZERO).unwrap().is_changed();
    rig.run(880, 1.0);
    assert!(!purge(&rig));
    rig.run(30, 1.0);
    assert!(purge(&rig));
    rig.run(20, 0.0);
    let alerts = rig.receiver.alerts(&rig.ship, rig.now).unwrap();
    let (severity, error) = &alerts["hq/stock"];
    assert!(*severity == Severity::Error && error.to_string().contains("redoferry reload"));
}

#[test]
fn the_state_of_version_1_still_says_what_was_sent_and_which_request_was_served() {
    let (mut fleet, carousel) = (Fleet::new(), (20_u64, 0_u64, vec![(20_u64, 0_u64)], [0_u64; 12], 0_u64));
    let states = [("diode/ship//1", encode_record(&carousel)), ("diode/ship//requests", encode_record(&1_u64))];
    plant_version_1(&mut fleet.hq, &states);
    let mut rig = Rig::on(fleet, 0);
    let stream = rig.hq.capture(20, 1000);
    rig.hq.outbox.add_resends(stream.id, "ship", &[(1, 20)]).unwrap();
    assert!(rig.run(9, 0.0) < 5000);
    rig.run(3, 0.0);
    assert_eq!(rig.ship.apply(1000), 20, "the first repeat is due ten seconds after the mark");
}

#[test]
fn a_new_order_gets_past_any_number_of_unconfirmed_ones() {
    let mut rig = Rig::new(0);
    let stream = rig.hq.capture(1, 200);
    for _ in 0..70 {
        rig.hq.outbox.add_order(&stream, "ship", redoferry_common::Instruction::Retry, "me").unwrap();
    }
    rig.run(2, 0.0);
    assert_eq!(rig.ship.own_receipt().last_order, 70);
}

#[test]
fn bundles_of_every_shape_survive_the_stated_loss() {
    let mut random = fastrand::Rng::with_seed(1);
    for bytes in [1, 5, 4799, 4801, 307_200, 307_201, 700_000] {
        let (bundle, mut reassembler) = (noise(1, bytes), Reassembler::default());
        let arriving = Packets::new(1, bundle.clone(), 0.3).filter(|_| random.f64() >= 0.3);
        let whole: Vec<_> =
            arriving.map(|it| reassembler.receive(&it)).filter(|it| *it != Received::Incomplete).collect();
        assert!(whole == [Received::Bundle(bundle)], "{bytes} bytes");
    }
}

#[test]
fn damaged_and_made_up_packets_are_reported_and_take_bounded_memory() {
    let (mut reassembler, mut random) = (Reassembler::default(), fastrand::Rng::with_seed(1));
    let packet = Packets::new(1, noise(1, 600), 0.0).next().unwrap();
    for at in 0..packet.len() {
        let mut altered = packet.clone();
        altered[at] ^= 4;
        assert_eq!(reassembler.receive(&altered), Received::Invalid);
        assert_eq!(reassembler.receive(&packet[..at]), Received::Invalid);
    }
    for _ in 0..20_000 {
        let bundle_bytes = random.choice([0, 1, 600, 10_000_000, u32::MAX]).unwrap();
        let id =
            SymbolId { bundle: random.u64(..500), bundle_bytes, block: random.u16(..40) / 2, symbol: random.u16(..) };
        reassembler.receive(&id.packet(&noise(2, random.choice([0, 1, 150, 1200]).unwrap())));
        assert!(reassembler.open_blocks() <= 32);
    }

    let mut rig = Rig::new(0);
    for packet in Packets::new(1, noise(1, 600), 0.0).chain([vec![0; 9]]) {
        rig.receiver.receive(&rig.ship, &packet, rig.now).unwrap();
    }
    assert!(rig.alerts().contains("rejected a bundle") && rig.alerts().contains("rejected packets"));
}

#[test]
fn over_loopback_the_receiver_sends_nothing() {
    let (rig, heard) = (Rig::new(0), Traffic::default());
    let settings = DiodeSettings { bits_per_second: 10_000_000, ..SETTINGS };
    let bind = || std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    // All packets pass this socket, so it is where any reply would go.
    let (relay, address) = (bind(), bind().local_addr().unwrap());
    relay.set_nonblocking(true).unwrap();
    let mut listening = DiodeReceiveLink::open(settings, &address.to_string(), heard.clone()).unwrap();
    let mut sending =
        DiodeSendLink::open(settings, &relay.local_addr().unwrap().to_string(), Traffic::default()).unwrap();
    rig.hq.capture(10, 200);
    let mut buffer = [0; 1500];
    for _ in 0..300 {
        sending.step(&rig.hq, &mut Alerts::new()).unwrap();
        while let Ok((bytes, from)) = relay.recv_from(&mut buffer) {
            assert_ne!(from, address);
            relay.send_to(&buffer[..bytes], address).unwrap();
        }
        if rig.ship.apply(200) == 10 {
            return assert!(heard.received_bytes() > 2000 && heard.sent_bytes() == 0);
        }
        listening.step(&rig.ship, &mut Alerts::new()).unwrap();
    }
    panic!("nothing arrived");
}
