//! What a node of version 1 sent arrives at today's.

use std::fs;
use std::io::Write;
use std::net::UdpSocket;

use redoferry_common::codec::{self, frame};

use crate::fixture::*;
use crate::peer::dial;
use crate::samples;
use crate::support::*;

#[test]
fn batches_and_messages_mean_what_they_did() {
    for (name, entries) in samples::batches() {
        assert_eq!(codec::decode(&generated(name)).unwrap(), entries, "{name}");
        let summary = codec::summarise(&generated(name)).unwrap();
        assert_eq!((summary.is_load, summary.is_addressed), (name.contains("load"), !name.contains("series")));
    }
    assert_eq!(frame::decode_record::<samples::Messages>(&generated("messages.record")).unwrap(), samples::messages());
}

/// Waits for the rows, and the order that came with them.
#[track_caller]
fn await_arrival(sites: &Sites, mut send: impl FnMut()) {
    eventually(|| {
        send();
        sites.has_rows(&ALL_ROWS)
    });
    assert_eq!(sites.inbox().receipt(&stream()).unwrap().last_order, 1);
}

#[test]
fn a_bundle_brings_its_rows_and_the_answer_its_receipt() {
    let mut sites = Sites::new(FOLDER);
    fs::write(sites.root.path().join("disk/1.bundle"), generated("hq-to-ship.bundle")).unwrap();
    sites.ship.start(OPERATOR);
    await_arrival(&sites, || ());

    let mut sites = Sites::new(FOLDER);
    sites.restore_file("sending", "outbox");
    // The link's books are kept under the folder's path.
    let name = format!("folder/ship/{}", sites.hq.path("../disk").display());
    assert_eq!(
        sites.edit("outbox").execute("UPDATE link_states SET name = ? WHERE name LIKE 'folder/%'", [name]),
        Ok(1)
    );
    fs::write(sites.root.path().join("disk/2.bundle"), generated("ship-to-hq.bundle")).unwrap();
    sites.hq.start(TRANSPORT);
    sites.await_delivery(|stream, it| it.receipt.stored == stream.head && it.receipt.last_order == 1);
}

#[test]
fn a_diodes_packets_bring_their_rows_although_a_third_are_lost() {
    let (keys, recorded, mut packets) = (diode(), generated("hq-to-ship.packets"), Vec::new());
    let mut rest = recorded.as_slice();
    while let Some((length, after)) = rest.split_first_chunk() {
        let packet;
        (packet, rest) = after.split_at(u16::from_be_bytes(*length).into());
        packets.push(packet);
    }
    let (mut sites, socket) = (Sites::new(&keys), UdpSocket::bind("127.0.0.1:0").unwrap());
    sites.ship.start(OPERATOR);
    await_arrival(&sites, || {
        for packet in packets.chunks(3).flat_map(|three| &three[1..]) {
            socket.send_to(packet, keys.rsplit('\'').nth(1).unwrap()).unwrap();
        }
    });
}

#[test]
fn a_sessions_bytes_bring_rows_one_way_and_receipts_the_other() {
    let mut sites = Sites::new(TCP);
    sites.restore_file("sending", "outbox");
    sites.ship.start(OPERATOR);
    sites.hq.start(TRANSPORT);
    let (mut to_ship, mut to_hq) = (dial(&sites.hq, &sites.ship), dial(&sites.ship, &sites.hq));
    to_ship.write_all(&generated("hq-to-ship.session")).unwrap();
    await_arrival(&sites, || ());
    to_hq.write_all(&generated("ship-to-hq.session")).unwrap();
    sites.await_delivery(|stream, it| it.applied() == stream.head.entry && it.receipt.last_order == 1);
}
