//! The kinds of link between two nodes.

use std::net::UdpSocket;
use std::path::Path;

use super::{Node, free_address};

pub(crate) const TCP: &str = "kind = 'tcp'";

/// Joins hq to ship by one link with these keys.
pub(crate) fn link(hq: &Node, ship: &Node, keys: &str) {
    let text = format!("{}{}[[link]]\nbetween = ['hq', 'ship']\n{keys}", hq.block, ship.block);
    [hq, ship].iter().for_each(|node| node.write("policies/nodes.toml", &text));
}

pub(crate) fn folder_at(path: &Path) -> String {
    format!("kind = 'folder'\npath = '{}'", path.display())
}

/// The keys of a diode to a free port of this machine.
pub(crate) fn diode() -> String {
    format!("kind = 'diode'\nrate = '10 Mbit/s'\naddress = '{}'", free_address())
}

/// Sends a packet to the receiver of a [`diode`] with these keys.
pub(crate) fn send_to_diode(keys: &str, packet: &[u8]) {
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(packet, keys.rsplit('\'').nth(1).unwrap()).unwrap();
}
