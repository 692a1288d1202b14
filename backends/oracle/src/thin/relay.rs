//! A relay on loopback between the thin driver and the server, which catches an error in the middle of a reply.
//!
//! The server then sends a break marker, and the error in place of the rest. The driver would read that error as more
//! rows, and then fail or wait for `call_timeout`. The driver accepts no socket from its caller, so it connects to the
//! relay.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use redoferry_common::Error;

use crate::codes::{RECONNECT_FIX, ora_error_in};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Types of packet.
const ACCEPT: u8 = 2;
const REDIRECT: u8 = 5;
const DATA: u8 = 6;
const MARKER: u8 = 12;
const RESET_MARKER: [u8; 11] = [0, 0, 0, 11, MARKER, 0, 0, 0, 1, 0, 2];
const HEADER_BYTES: usize = 8;
/// A data packet has two bytes of flags behind its header.
const DATA_HEADER_BYTES: usize = 10;
/// The largest session data unit.
const PACKET_BYTES_MAX: usize = 2 << 20;
/// The answer to the driver's own interrupt, which it sends after `call_timeout`.
const ORA_INTERRUPTED: u32 = 1013;

/// Serves the login of one session, and then that session.
#[derive(Clone, Default)]
pub(super) struct Relay(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    ports: Vec<SocketAddr>,
    is_closed: bool,
    /// Why the relay hung up on the driver.
    fault: Option<Error>,
}

impl Relay {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn take_fault(&self) -> Option<Error> {
        self.state().fault.take()
    }

    /// Replaces each plain TCP address of a connect descriptor with a port of the relay.
    pub(super) fn divert(&self, descriptor: &str) -> io::Result<String> {
        let upper = descriptor.to_ascii_uppercase();
        // The descriptor stays unchanged, because Connection Manager reads the addresses to route the connection.
        if upper.contains("(SOURCE_ROUTE=ON)") {
            return Ok(descriptor.to_owned());
        }
        let (mut diverted, mut copied) = (String::new(), 0);
        for (start, _) in upper.match_indices("(ADDRESS=") {
            let end = upper[start..].find("))").map_or(start, |length| start + length + 2);
            let setting = |key: &str| {
                let at = start + upper[start..end].find(key)? + key.len();
                descriptor[at..end].split(')').next()
            };
            let is_plain = setting("(PROTOCOL=").is_none_or(|protocol| protocol.eq_ignore_ascii_case("tcp"));
            let port = setting("(PORT=").and_then(|port| port.parse().ok());
            if let (true, Some(host), Some(port)) = (is_plain && start >= copied, setting("(HOST="), port) {
                let own = self.listen(host.to_owned(), port)?;
                diverted += &descriptor[copied..start];
                diverted += &format!("(ADDRESS=(PROTOCOL=tcp)(HOST={})(PORT={}))", own.ip(), own.port());
                copied = end;
            }
        }
        Ok(diverted + &descriptor[copied..])
    }

    /// Closes the ports. Open connections continue.
    pub(super) fn close(&self) {
        let mut state = self.state();
        state.is_closed = true;
        // A connection wakes each listener, which then sees `is_closed`.
        state.ports.drain(..).for_each(|port| drop(TcpStream::connect_timeout(&port, CONNECT_TIMEOUT)));
    }

    fn listen(&self, host: String, port: u16) -> io::Result<SocketAddr> {
        let mut state = self.state();
        if state.is_closed {
            return Err(io::Error::other("the login was given up"));
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (own, relay) = (listener.local_addr()?, self.clone());
        thread::Builder::new().name("relay".to_owned()).spawn(move || {
            while let Ok((driver, _)) = listener.accept()
                && !relay.state().is_closed
            {
                let (relay, host) = (relay.clone(), host.clone());
                let serve = move || relay.serve(&driver, &host, port);
                let _the_driver_sees_a_hang_up = thread::Builder::new().name("relay".to_owned()).spawn(serve);
            }
        })?;
        state.ports.push(own);
        Ok(own)
    }

    fn serve(&self, driver: &TcpStream, host: &str, port: u16) {
        let server = match connect_to(host, port) {
            Ok(server) => server,
            Err(cause) => {
                let cause = match cause.kind() {
                    ErrorKind::TimedOut => "the host doesn't answer".to_owned(),
                    _ => cause.to_string(),
                };
                self.state().fault = Some(Error::transient(format!("cannot reach {host}: {cause}")).fix(RECONNECT_FIX));
                return;
            }
        };
        let is_in_reply = AtomicBool::new(false);
        let hang_up = || [driver, &server].into_iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
        thread::scope(|scope| {
            let calls = thread::Builder::new().name("relay".to_owned()).spawn_scoped(scope, || {
                let _either_end_is_gone = forward_calls(driver, &server, &is_in_reply);
                hang_up();
            });
            if let Ok(error) = calls.and_then(|_| self.forward_replies(&server, driver, &is_in_reply)) {
                self.state().fault = Some(error);
            }
            hang_up();
        });
    }

    /// Forwards replies until the server breaks one off, and returns the server's error.
    fn forward_replies(
        &self,
        server: &TcpStream,
        mut driver: &TcpStream,
        is_in_reply: &AtomicBool,
    ) -> io::Result<Error> {
        driver.set_nodelay(true)?;
        let mut packets = Packets { from: BufReader::with_capacity(64 << 10, server), is_accepted: false };
        loop {
            let packet = packets.next()?;
            match packet[4] {
                MARKER if is_in_reply.load(SeqCst) => return packets.error_after_break(),
                REDIRECT => driver.write_all(&self.redirect(&packet, &packets.next()?)?)?,
                kind => {
                    is_in_reply.fetch_or(kind == DATA, SeqCst);
                    driver.write_all(&packet)?;
                }
            }
        }
    }

    /// Diverts a listener's redirect. The first packet gives the length of the text in the second packet. That text is
    /// an address, a zero byte, and the connect data.
    fn redirect(&self, first: &[u8], second: &[u8]) -> io::Result<Vec<u8>> {
        let (header, text) = second.split_at_checked(DATA_HEADER_BYTES).ok_or(ErrorKind::InvalidData)?;
        let text = String::from_utf8_lossy(text);
        let (address, rest) = text.split_once('\0').ok_or(ErrorKind::InvalidData)?;
        let text = format!("{}\0{rest}", self.divert(address)?);
        let length = |bytes: usize| u16::try_from(bytes).map(u16::to_be_bytes).map_err(io::Error::other);
        let first = [&length(HEADER_BYTES + 2)?, &first[2..HEADER_BYTES], &length(text.len())?].concat();
        Ok([&first[..], &length(DATA_HEADER_BYTES + text.len())?, &header[2..], text.as_bytes()].concat())
    }
}

fn connect_to(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("it has no address"));
    for address in (host, port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    outcome.and_then(|server| server.set_nodelay(true).map(|()| server))
}

fn forward_calls(mut driver: &TcpStream, mut server: &TcpStream, is_in_reply: &AtomicBool) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match driver.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(bytes) => {
                is_in_reply.store(false, SeqCst);
                server.write_all(&buffer[..bytes])?;
            }
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
}

struct Packets<'a> {
    from: BufReader<&'a TcpStream>,
    /// Whether the server has sent ACCEPT. From then on, a packet's length has four bytes instead of two.
    is_accepted: bool,
}

impl Packets<'_> {
    fn next(&mut self) -> io::Result<Vec<u8>> {
        let mut packet = vec![0; HEADER_BYTES];
        self.from.read_exact(&mut packet)?;
        let digits = &packet[..if self.is_accepted { 4 } else { 2 }];
        let length = digits.iter().fold(0, |length, digit| length << 8 | usize::from(*digit));
        if !(HEADER_BYTES..=PACKET_BYTES_MAX).contains(&length) {
            return Err(ErrorKind::InvalidData.into());
        }
        packet.resize(length, 0);
        self.from.read_exact(&mut packet[HEADER_BYTES..])?;
        self.is_accepted |= packet[4] == ACCEPT;
        Ok(packet)
    }

    /// Reads the error that the server sends once both sides have sent a reset marker.
    fn error_after_break(&mut self) -> io::Result<Error> {
        self.from.get_mut().write_all(&RESET_MARKER)?;
        let mut is_reset = false;
        loop {
            let packet = self.next()?;
            is_reset |= packet[4] == MARKER && packet.last() == RESET_MARKER.last();
            if is_reset && packet[4] == DATA {
                let unnamed = || Error::transient("the database stopped in the middle of its reply").fix(RECONNECT_FIX);
                let text = String::from_utf8_lossy(&packet).replace(|it: char| it.is_control() && it != '\n', "");
                return Ok(ora_error_in(&text).filter(|it| it.ora() != Some(ORA_INTERRUPTED)).unwrap_or_else(unnamed));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_addresses_are_diverted_and_only_until_the_login_ends() {
        let secure = "(ADDRESS=(PROTOCOL=tcps)(HOST=b)(PORT=2484))";
        let descriptor =
            format!("(DESCRIPTION=(address=(host=a)(port=1521)(protocol=TCP)){secure}(CONNECT_DATA=(SID=x)))");
        let relay = Relay::default();
        let diverted = relay.divert(&descriptor).unwrap();
        let own = format!("(ADDRESS=(PROTOCOL=tcp)(HOST=127.0.0.1)(PORT={}))", relay.state().ports[0].port());
        assert_eq!(diverted, format!("(DESCRIPTION={own}{secure}(CONNECT_DATA=(SID=x)))"));
        let routed = descriptor.replace("(CONNECT_DATA", "(SOURCE_ROUTE=ON)(CONNECT_DATA");
        assert_eq!(relay.divert(&routed).unwrap(), routed);
        relay.close();
        assert!(relay.divert(&descriptor).is_err());
    }
}
