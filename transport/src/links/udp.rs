//! Opens UDP sockets, for QUIC and for diodes.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use redoferry_common::config::Config;
use redoferry_common::{Error, Result};

/// Returns the bytes that IP and UDP add to each datagram.
pub(crate) fn header_bytes(other_end: SocketAddr) -> usize {
    if other_end.ip().to_canonical().is_ipv4() { 28 } else { 48 }
}

/// Binds the socket that peers dial, unless this node only dials out.
pub(crate) fn bind_listener(config: &Config) -> Result<Option<UdpSocket>> {
    let own_address = config.node_named(&config.node).and_then(|node| node.address.as_ref());
    let (address, bound) = match (&config.listen, own_address) {
        (Some(listen), _) => (listen, UdpSocket::bind(listen)),
        (None, Some(address)) => (address, UdpSocket::bind(local_choices(address).as_slice())),
        (None, None) => return Ok(None),
    };
    bound.map(Some).map_err(|cause| {
        let fix = match cause.kind() {
            io::ErrorKind::AddrInUse => "stop the program that has this UDP port, or give this node another",
            _ => "set `listen` in redoferry.toml to an address of this machine, like \"0.0.0.0:7840\"",
        };
        Error::usage(format!("cannot listen on {address}: {cause}")).fix(fix)
    })
}

/// The address that peers dial may be a firewall's, so only its port counts, unless it is a loopback address.
fn local_choices(address: &str) -> Vec<SocketAddr> {
    let Some((host, Ok(port))) = address.rsplit_once(':').map(|(host, port)| (host, port.parse())) else {
        return Vec::new();
    };
    let hosts: Vec<IpAddr> = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) if ip.is_loopback() => vec![ip],
        Ok(ip) => vec![every_interface(ip)],
        Err(_) if host.eq_ignore_ascii_case("localhost") => vec![Ipv4Addr::LOCALHOST.into()],
        Err(_) => vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()],
    };
    hosts.into_iter().map(|ip| SocketAddr::new(ip, port)).collect()
}

/// Binds a socket for sending to `target`.
pub(super) fn bind_towards(target: SocketAddr) -> io::Result<UdpSocket> {
    let ip = target.ip();
    UdpSocket::bind((if ip.is_loopback() { ip } else { every_interface(ip) }, 0))
}

fn every_interface(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loopback_address_is_listened_on_as_written() {
        let first_choice = |address| local_choices(address)[0].to_string();
        assert_eq!(first_choice("127.0.0.2:7"), "127.0.0.2:7");
        assert_eq!(first_choice("[::1]:7"), "[::1]:7");
        assert_eq!(first_choice("localhost:7"), "127.0.0.1:7");
        assert_eq!(first_choice("192.0.2.1:7"), "0.0.0.0:7");
        assert_eq!(first_choice("hq.example:7"), "[::]:7");
    }
}
