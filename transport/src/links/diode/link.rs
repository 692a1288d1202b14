//! The two ends on real sockets and the real clock.

use std::io::ErrorKind;
use std::net::{SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use redoferry_common::{Context, Error, Result, Shutdown};

use super::DiodeSettings;
use super::receiver::Receiver;
use super::sender::Sender;
use crate::bundle::{BundleLink, Endpoint};
use crate::links::udp::{bind_towards, header_bytes};
use crate::{Alerts, Traffic};

const STEP: Duration = Duration::from_millis(100);
/// About 10 MB of packets can wait while the inbox is being synced. Further packets are lost, as on the link itself.
const WAITING_PACKETS_MAX: usize = 8192;

pub(crate) struct DiodeSendLink {
    sender: Sender,
    /// The socket is unconnected, so that not even an ICMP error comes back.
    socket: UdpSocket,
    target: SocketAddr,
    traffic: Traffic,
    /// The time of day is read once, so that setting the clock can't upset the pace.
    started: (Instant, Duration),
    unsent: Option<Vec<u8>>,
}

impl DiodeSendLink {
    pub(crate) fn open(settings: DiodeSettings, address: &str, traffic: Traffic) -> Result<Self> {
        let target = address.to_socket_addrs().ok().and_then(|mut found| found.next()).ok_or_else(|| {
            Error::transient(format!("cannot look up {address}")).fix("correct the link's `address` in nodes.toml")
        })?;
        let socket = bind_towards(target).context(|| "cannot open a UDP socket")?;
        let started = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let sender = Sender::new(settings, address, header_bytes(target))?;
        Ok(Self { sender, socket, target, traffic, started, unsent: None })
    }

    fn now(&self) -> Duration {
        self.started.1 + self.started.0.elapsed()
    }
}

impl BundleLink for DiodeSendLink {
    fn step(&mut self, endpoint: &Endpoint, _: &mut Alerts) -> Result<Duration> {
        let end = self.now() + STEP;
        loop {
            if let Some(packet) = &self.unsent {
                let fix = "check the interface and the route; behind a diode, the neighbour needs a static ARP entry";
                let unsendable = |cause| Error::transient(format!("cannot send: {cause}")).fix(fix);
                self.socket.send_to(packet, self.target).map_err(unsendable)?;
                self.traffic.count_sent(packet.len() + header_bytes(self.target));
                self.unsent = None;
            }
            let now = self.now();
            if now < self.sender.wake_at || now >= end {
                return Ok(self.sender.wake_at.saturating_sub(now));
            }
            self.unsent = self.sender.next_packet(endpoint, now)?;
        }
    }
}

pub(crate) struct DiodeReceiveLink {
    receiver: Receiver,
    packets: mpsc::Receiver<Vec<u8>>,
    started: Instant,
    stop: Shutdown,
    listener: Option<JoinHandle<()>>,
}

impl DiodeReceiveLink {
    pub(crate) fn open(settings: DiodeSettings, address: &str, traffic: Traffic) -> Result<Self> {
        let socket = UdpSocket::bind(address).and_then(|socket| socket.set_read_timeout(Some(STEP)).map(|()| socket));
        let fix =
            "give each diode a port of its own, and set the link's `listen` if its `address` is not this machine's";
        let socket = socket.context(|| format!("cannot listen on UDP {address}")).map_err(|error| error.fix(fix))?;
        let ((queue, packets), stop) = (mpsc::sync_channel(WAITING_PACKETS_MAX), Shutdown::default());
        let its_stop = stop.clone();
        let listener = std::thread::Builder::new().name("diode".to_owned());
        let listener = listener.spawn(move || listen(&socket, &queue, &traffic, &its_stop));
        let listener = Some(listener.context(|| "cannot start a thread")?);
        Ok(Self { receiver: Receiver::new(settings), packets, started: Instant::now(), stop, listener })
    }
}

fn listen(socket: &UdpSocket, queue: &mpsc::SyncSender<Vec<u8>>, traffic: &Traffic, stop: &Shutdown) {
    let mut buffer = [0; 1500];
    while !stop.is_requested() {
        match socket.recv_from(&mut buffer) {
            Ok((bytes, from)) => {
                traffic.count_received(bytes + header_bytes(from));
                let _ = queue.try_send(buffer[..bytes].to_vec());
            }
            Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            // If the error lasts, it shows as silence.
            Err(cause) => {
                tracing::debug!("cannot receive from a diode: {cause}");
                stop.wait(STEP);
            }
        }
    }
}

impl BundleLink for DiodeReceiveLink {
    fn step(&mut self, endpoint: &Endpoint, alerts: &mut Alerts) -> Result<Duration> {
        let end = Instant::now() + STEP;
        while let Some(packet) =
            end.checked_duration_since(Instant::now()).and_then(|it| self.packets.recv_timeout(it).ok())
        {
            self.receiver.receive(endpoint, &packet, self.started.elapsed())?;
        }
        alerts.extend(self.receiver.alerts(endpoint, self.started.elapsed())?);
        Ok(Duration::ZERO)
    }
}

impl Drop for DiodeReceiveLink {
    /// Frees the port before a successor asks for it.
    fn drop(&mut self) {
        self.stop.request();
        let _ = self.listener.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_that_nobody_reads_do_not_pile_up() {
        let [free, sender] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        let (address, traffic) = (free.local_addr().unwrap(), Traffic::default());
        drop(free);
        let settings = DiodeSettings { bits_per_second: 256_000, loss: 0.0, retain: Duration::ZERO };
        let mut listening = DiodeReceiveLink::open(settings, &address.to_string(), traffic.clone()).unwrap();
        while traffic.received_bytes() < ((WAITING_PACKETS_MAX + 100) * (1 + header_bytes(address))) as u64 {
            sender.send_to(&[0], address).unwrap();
            std::thread::yield_now();
        }
        listening.stop.request();
        listening.listener.take().unwrap().join().unwrap();
        assert_eq!(listening.packets.iter().count(), WAITING_PACKETS_MAX);
    }
}
