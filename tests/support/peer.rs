//! A test in the place of a node's peer, on a `tcp` link.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use redoferry_common::config::LiveConfig;
use redoferry_transport::{PeerVerifier, Setup};
use rustls::{ClientConnection, StreamOwned};

use super::Node;

/// Connects with the key of `caller`. A read gives up quickly.
pub(crate) fn dial(caller: &Node, listener: &Node) -> impl Read + Write + use<> {
    let config = LiveConfig::load(&caller.path("")).unwrap();
    let tls = PeerVerifier::new(Arc::new(Setup::load(config.current()).unwrap()), None).client_config().unwrap();
    let address = listener.await_address("listening on TCP ");
    let mut connection = ClientConnection::new(Arc::new(tls), address.ip().into()).unwrap();
    let mut socket = TcpStream::connect(address).unwrap();
    connection.complete_io(&mut socket).unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(10))).unwrap();
    StreamOwned::new(connection, socket)
}

/// A session's bytes as they go into TLS.
pub(crate) fn in_records(bytes: &[u8]) -> Vec<u8> {
    let record = |piece: &[u8]| [&(piece.len() as u16).to_be_bytes(), piece].concat();
    Vec::from_iter(bytes.chunks(16_000).map(record)).concat()
}
