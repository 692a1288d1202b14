//! A connection to the server, plain or in TLS, cut into the protocol's messages.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::message::frontend;
use redoferry_common::config::{PostgresLogin, Tls};
use redoferry_common::{Context, Error, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::errors::malformed;
use crate::socket::Socket;

const CONNECT_TIME_MAX: Duration = Duration::from_secs(60);
const KEEPALIVE: Duration = Duration::from_secs(30);
const READ_BYTES: usize = 128 << 10;
/// A tag, and a length that counts itself.
const HEADER_BYTES: usize = 5;

trait Channel: Read + Write + Send {}

impl<T: Read + Write + Send> Channel for T {}

pub(crate) struct Wire {
    socket: TcpStream,
    channel: Box<dyn Channel>,
    received: BytesMut,
    scratch: Vec<u8>,
    call_timeout: Duration,
    /// The socket's present limit on a read.
    patience: Duration,
}

fn lost(error: io::Error) -> Error {
    Error::transient(format!("the connection failed: {error}"))
        .fix("it is tried again by itself; check that the server runs, and the `postgres` URL")
}

impl Wire {
    pub(crate) fn open(login: &PostgresLogin, is_for_log: bool) -> Result<Self> {
        let patience = login.call_timeout.min(CONNECT_TIME_MAX);
        let mut outcome = Err(io::Error::other("its host has no address"));
        for address in (login.host.as_str(), login.port).to_socket_addrs().map_err(lost)? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, patience));
        }
        let socket = outcome.map_err(lost)?;
        let prepare = || {
            socket2::SockRef::from(&socket).set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(KEEPALIVE))?;
            socket.set_nodelay(true)?;
            socket.set_read_timeout(Some(patience))?;
            socket.set_write_timeout(Some(login.call_timeout))?;
            if is_for_log { Socket::gathering(socket.try_clone()?) } else { socket.try_clone().map(Socket::plain) }
        };
        let plain = prepare().map_err(lost)?;
        let channel: Box<dyn Channel> = match &login.tls {
            Tls::Off => Box::new(plain),
            Tls::Verified { authority } => Box::new(start_tls(plain, &login.host, authority.as_deref())?),
        };
        let (received, scratch) = (BytesMut::new(), vec![0; READ_BYTES]);
        Ok(Self { socket, channel, received, scratch, call_timeout: login.call_timeout, patience })
    }

    /// Sends the messages that `write` makes.
    pub(crate) fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut messages = BytesMut::new();
        write(&mut messages).context(|| "cannot make a message for the server")?;
        self.channel.write_all(&messages).and_then(|()| self.channel.flush()).map_err(lost)
    }

    /// The next message's tag and body.
    pub(crate) fn receive(&mut self) -> Result<(u8, Bytes)> {
        self.receive_within(self.call_timeout)?.ok_or_else(|| {
            Error::transient(format!("the server has not answered for {:?}", self.call_timeout))
                .fix("it is tried again by itself; if the server is only slow, raise `call_timeout`")
        })
    }

    /// `None` if the server stays silent for this long.
    pub(crate) fn receive_within(&mut self, patience: Duration) -> Result<Option<(u8, Bytes)>> {
        loop {
            if let Some([tag, length @ ..]) = self.received.first_chunk::<HEADER_BYTES>().copied() {
                let length = usize::try_from(i32::from_be_bytes(length).saturating_sub(4)).map_err(|_| malformed())?;
                if self.received.len() >= HEADER_BYTES + length {
                    self.received.advance(HEADER_BYTES);
                    return Ok(Some((tag, self.received.split_to(length).freeze())));
                }
            }
            if std::mem::replace(&mut self.patience, patience) != patience {
                self.socket.set_read_timeout(Some(patience)).map_err(lost)?;
            }
            match self.channel.read(&mut self.scratch) {
                Ok(0) => return Err(lost(io::Error::other("the server closed it"))),
                Ok(count) => self.received.extend_from_slice(&self.scratch[..count]),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => return Ok(None),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(lost(error)),
            }
        }
    }
}

impl Drop for Wire {
    /// Keeps a complaint about a lost client out of the server's log.
    fn drop(&mut self) {
        if self.socket.set_nonblocking(true).is_ok() {
            let _the_server_may_be_gone = self.send(|out| {
                frontend::terminate(out);
                Ok(())
            });
        }
    }
}

fn start_tls(mut socket: Socket, host: &str, authority: Option<&Path>) -> Result<impl Channel + use<>> {
    let (mut request, mut answer) = (BytesMut::new(), [0]);
    frontend::ssl_request(&mut request);
    socket.write_all(&request).and_then(|()| socket.read_exact(&mut answer)).map_err(lost)?;
    if answer != *b"S" {
        return Err(Error::failed("the server does not offer TLS").fix(
            "set `ssl = on` there; or add `?sslmode=disable` to the URL, and the rows cross the network in clear",
        ));
    }
    let mut roots = RootCertStore::empty();
    match authority {
        None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
        Some(file) => {
            let certificates = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let certificates = certificates.context(|| format!("cannot read {}", file.display()));
            roots.add_parsable_certificates(certificates.map_err(|it| it.fix("correct `sslrootcert` in the URL"))?);
        }
    }
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().context(|| "cannot begin TLS")?;
    let config = builder.with_root_certificates(roots).with_no_client_auth();
    let name = ServerName::try_from(host.to_owned()).context(|| format!("{host} is no name for TLS"))?;
    let mut tls = ClientConnection::new(Arc::new(config), name).context(|| "cannot begin TLS")?;
    tls.complete_io(&mut socket).map_err(|error| match error.kind() {
        ErrorKind::InvalidData => Error::failed(format!("TLS failed: {error}")).fix(
            "give the PEM file of the server's CA as `?sslrootcert=FILE` in the URL, and a host that its certificate \
             lists as an alternative name",
        ),
        _ => lost(error),
    })?;
    Ok(StreamOwned::new(tls, socket))
}

/// Reads the fields of a message's body in turn.
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub(crate) fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N)?.try_into().map_err(|_| malformed())
    }

    pub(crate) fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub(crate) fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub(crate) fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub(crate) fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Bytes that follow their length. `None` for the length -1.
    pub(crate) fn sized(&mut self) -> Result<Option<&'a [u8]>> {
        usize::try_from(self.u32()?.cast_signed()).ok().map(|length| self.bytes(length)).transpose()
    }

    /// Text that ends with a zero byte.
    pub(crate) fn name(&mut self) -> Result<String> {
        let length = self.0.iter().position(|byte| *byte == 0).ok_or_else(malformed)?;
        Ok(String::from_utf8_lossy(&self.bytes(length + 1)?[..length]).into_owned())
    }
}

pub(crate) fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| malformed())
}
