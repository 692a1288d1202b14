//! What reaches transport: callers, frames, bundles, packets and requests for the status page.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};

use redoferry_common::codec::frame;
use redoferry_common::packing::pack;
use redoferry_common::{Instruction, Order, StreamPosition};

use crate::capped::{Site, inflate, varints};
use crate::peer::{address_after, dial, in_records};
use crate::support::*;

const TCP: &str = "kind = 'tcp'";
const FOLDER: &str = "kind = 'folder'\npath = '.'";

fn frame(tag: u64, first_byte: u8, rest: &[u8]) -> Vec<u8> {
    [&varints(&[tag, rest.len() as u64 + 1]), &[first_byte][..], rest].concat()
}

/// Says whether the other end hung up before a gigabyte had gone.
fn is_cut_off(stream: &mut impl Write, start: &[u8], repeated: &[u8]) -> bool {
    let mut pieces = [start].into_iter().chain(std::iter::repeat_n(repeated, (1 << 30) / repeated.len()));
    pieces.any(|piece| stream.write_all(piece).is_err())
}

#[test]
fn a_session_ends_at_too_long_a_frame_or_batch_or_too_many_orders() {
    let hello = frame(1, 1, &pack(&(vec![("hq", "p")], Vec::<u8>::new())));
    let place = frame(3, 0, &pack(&(StreamPosition::default(), 1_u64)));
    let order = Order { id: 1, identity: 1, instruction: Instruction::Retry, given_by: String::new() };
    for (start, repeated, cause) in [
        (varints(&[5, 1 << 40]), vec![0; 1 << 16], "a frame is too long"),
        (place, frame(5, 0, &[0; 1 << 16]), "more was sent than the window allows"),
        (Vec::new(), frame(13, 0, &pack(&order)).repeat(1000), "too many orders"),
    ] {
        let mut site = Site::new(TCP);
        site.start(TRANSPORT);
        let start = in_records(&[hello.clone(), start].concat());
        assert!(is_cut_off(&mut dial(&site.hq, &site.ship), &start, &in_records(&repeated)));
        site.await_refusal(cause);
    }
}

/// Takes every place, and sees one more caller turned away.
fn crowd(site: &mut Site, address: SocketAddr, places: usize, cause: &str) {
    let _idle: Vec<_> = (0..places).map(|_| TcpStream::connect(address).unwrap()).collect();
    assert_eq!(TcpStream::connect(address).unwrap().read(&mut [0]).unwrap_or(0), 0);
    site.await_refusal(cause);
}

#[test]
fn strangers_get_a_few_places_and_one_handshakes_worth_of_bytes() {
    let mut site = Site::new(TCP);
    site.start(TRANSPORT);
    let address = address_after(&site.ship, "listening on TCP ");
    crowd(&mut site, address, 256, "256 handshakes are under way");
    // A ClientHello of 16 MiB, in full records.
    let record = |start: &[u8]| [&[22, 3, 1, 0x40, 0], start, &[0; 0x4000 - 4]].concat();
    assert!(is_cut_off(&mut TcpStream::connect(address).unwrap(), &record(&[1, 0xff, 0xff, 0xff]), &record(&[0; 4])));
    let mut peer = dial(&site.hq, &site.ship);
    eventually(|| peer.read_exact(&mut [0]).map_err(|cause| format!("no greeting: {cause}")));
}

#[test]
fn the_status_page_takes_a_few_short_requests_at_once() {
    let mut site = Site::new("");
    let machine = fs::read_to_string(site.ship.path("redoferry.toml")).unwrap();
    site.ship.write("redoferry.toml", &machine.replace("'off'", "'127.0.0.1:0'"));
    site.start(TRANSPORT);
    let address = address_after(&site.ship, "http://");
    let cause = "32 web connections are open";
    crowd(&mut site, address, 32, cause);
    assert!(is_cut_off(&mut TcpStream::connect(address).unwrap(), b"GET / HTTP/1.1\r\nCookie: ", &[b'a'; 1 << 16]));
    site.await_refusal(cause);
}

#[test]
fn a_huge_bundle_is_set_aside_unread() {
    let mut site = Site::new(FOLDER);
    let header = frame::encode_record(&("hq", "ship", [0_u8; 32], 1_u8));
    let bundle = site.ship.path("huge.bundle");
    fs::write(&bundle, [b"RFBUNDLE", &(header.len() as u16).to_le_bytes()[..], &header].concat()).unwrap();
    inflate(&bundle);
    site.start(TRANSPORT);
    site.await_refusal("rejected huge.bundle.rejected: it is larger than the limit of 204 MiB");
}

#[test]
fn no_bundle_is_written_for_a_peer_with_four_keys() {
    let mut site = Site::new(FOLDER);
    let key = |name| format!("'{}', ", redoferry_transport::generate_key(&site.hq.path(name)).unwrap());
    site.hq.block = site.hq.block.replace("keys = [", &format!("keys = [{}", ["a", "b", "c"].map(key).concat()));
    link(&site.hq, &site.ship, FOLDER);
    site.start(TRANSPORT);
    site.await_refusal("hq has more than 3 keys");
}

#[test]
fn a_packet_of_a_huge_bundle_starts_no_assembly() {
    let keys = diode();
    let (mut site, address) = (Site::new(&keys), keys.rsplit('\'').nth(1).unwrap());
    site.start(TRANSPORT);
    let place = u128::from(u32::MAX) << 64;
    let packet = frame::encode(1, &[(1, &place.to_le_bytes()), (3, &[0; 1200])]);
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    eventually(|| {
        socket.send_to(&packet, address).unwrap();
        site.refusal("of too large a bundle")
    });
}
