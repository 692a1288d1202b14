//! Keeps dialling one peer for as long as it has an address and no connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use quinn::{AsyncUdpSocket, Endpoint};
use redoferry_common::{Backoff, Context, Error, Result};
use tokio::time::{Instant, sleep};

use super::connection::{ConnectionParts, Outcome, explain, serve};
use super::pacer::Pacer;
use super::profile::LinkProfile;
use super::settings;
use super::socket::Socket;
use super::window::WindowFactory;
use crate::connection::{HubHandle, LinkEvent};
use crate::{PeerVerifier, Setup};

const REDIAL_PAUSE_MAX: Duration = Duration::from_secs(30);
/// A handshake may take this long, plus a few round trips.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// After a connection that lasted this long, the back-off starts again.
const STABLE_AFTER: Duration = Duration::from_secs(1);

/// Where diallers get their sockets, which tests simulate.
pub(super) type Bind = Arc<dyn Fn(SocketAddr) -> std::io::Result<Arc<dyn AsyncUdpSocket>> + Send + Sync>;

pub(super) struct Dialler {
    hub: HubHandle,
    peer: String,
    bind: Bind,
    /// The socket is kept between attempts, because the peer knocks at the address that it last heard from.
    dial_socket: Option<DialSocket>,
    /// Selects the next address when a host name has several.
    unanswered_attempts: usize,
    backoff: Backoff,
}

#[derive(Clone)]
struct DialSocket {
    target: SocketAddr,
    socket: Arc<Socket>,
    endpoint: Endpoint,
    pacer: Arc<Pacer>,
}

impl Dialler {
    pub(super) fn new(hub: HubHandle, peer: String, bind: Bind) -> Self {
        Self { hub, peer, bind, dial_socket: None, unanswered_attempts: 0, backoff: Backoff::up_to(REDIAL_PAUSE_MAX) }
    }

    /// Returns when the hub has stopped.
    pub(super) async fn run(mut self) {
        let mut is_first = true;
        while self.hub.connected.wait_for(|peers| !peers.contains(&self.peer)).await.is_ok() {
            // Once the hub is gone every wait ends at once, and dialling on would be a flood of handshakes.
            if self.hub.setup.has_changed().is_err() {
                break;
            }
            let setup = self.hub.setup.borrow_and_update().clone();
            let way = setup.address_of(&self.peer).zip(LinkProfile::to(&setup, &self.peer));
            let Some((address, profile)) = way.filter(|_| setup.is_known_peer(&self.peer)) else {
                self.dial_socket = None;
                let _ = self.hub.setup.changed().await;
                continue;
            };
            // When both nodes start together, this usually saves one of two handshakes.
            let gives_way = setup.config.node > self.peer && setup.address_of(&setup.config.node).is_some();
            if !(std::mem::take(&mut is_first) && gives_way)
                && let Outcome::Failure(error) =
                    self.attempt(&setup, address, profile).await.unwrap_or_else(Outcome::Failure)
            {
                self.hub.report(LinkEvent::Failed(self.peer.clone(), error));
            }
            self.pause().await;
        }
        if let Some(dial_socket) = self.dial_socket {
            dial_socket.endpoint.wait_idle().await;
        }
    }

    async fn pause(&mut self) {
        let knocked = async {
            match &self.dial_socket {
                Some(dial_socket) => dial_socket.socket.knocked.notified().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = sleep(self.backoff.delay()) => {}
            () = knocked => {}
            _ = self.hub.setup.changed() => self.backoff.reset(),
        }
    }

    async fn attempt(&mut self, setup: &Arc<Setup>, address: &str, profile: LinkProfile) -> Result<Outcome> {
        let DialSocket { target, socket, endpoint, pacer } = self.dial_socket_for(address).await?;
        pacer.set_rate(profile.bits_per_second);
        let window = Arc::<WindowFactory>::default();
        let (verifier, round_trip) = (PeerVerifier::new(setup.clone(), Some(&self.peer)), profile.round_trip);
        let config = settings::client(&verifier, settings::transport(profile, window.clone()))?;
        let connecting =
            endpoint.connect_with(config, target, "redoferry").context(|| format!("cannot dial {address}"));
        let connecting = connecting.map_err(|error| error.fix("correct its `address` in nodes.toml"))?;
        let knocked_late = async {
            // By now QUIC's own retries are far apart, so a new handshake is quicker.
            sleep(Duration::from_secs(2) + 4 * round_trip).await;
            socket.knocked.notified().await;
        };
        let mut edits = self.hub.setup.clone();
        let handshake = tokio::select! {
            handshake = connecting => Some(handshake),
            () = sleep(HANDSHAKE_TIMEOUT + 10 * round_trip) => {
                self.unanswered_attempts += 1;
                return Ok(Outcome::Ordinary);
            }
            () = knocked_late => None,
            _ = edits.changed() => None,
            _ = self.hub.connected.wait_for(|peers| peers.contains(&self.peer)) => None,
        };
        let connection = match (handshake, verifier.refused_key()) {
            (Some(Ok(connection)), _) => connection,
            (_, Some(key)) => {
                let peer = &self.peer;
                let message = format!("refused the node at {address}: its key {key} is not listed for {peer}");
                let fix = format!("correct the `address` of {peer} in nodes.toml, or add its public key to its `keys`");
                return Err(Error::failed(message).fix(fix));
            }
            (Some(Err(cause)), None) => return Ok(explain(&self.hub, &self.peer, &cause)),
            (None, None) => {
                self.backoff.reset();
                return Ok(Outcome::Ordinary);
            }
        };
        let connected_at = Instant::now();
        let parts = ConnectionParts { verifier: &verifier, socket: &socket, pacer: &pacer, window: &window };
        let outcome = serve(&self.hub, connection, parts).await;
        if matches!(outcome, Outcome::Ordinary) && connected_at.elapsed() >= STABLE_AFTER {
            self.backoff.reset();
        }
        Ok(outcome)
    }

    /// Looks the name up each time, since a site's address may change.
    async fn dial_socket_for(&mut self, address: &str) -> Result<DialSocket> {
        let unknown = |cause: &dyn std::fmt::Display| {
            Error::transient(format!("cannot look up {address}: {cause}"))
                .fix("check this machine's name service, or write an IP address in nodes.toml")
        };
        let mut targets: Vec<_> = tokio::net::lookup_host(address).await.map_err(|cause| unknown(&cause))?.collect();
        targets.sort();
        let index = self.unanswered_attempts.checked_rem(targets.len()).ok_or_else(|| unknown(&"no address"))?;
        let target = targets[index];
        if let Some(dial_socket) = self.dial_socket.as_ref().filter(|dial_socket| dial_socket.target == target) {
            return Ok(dial_socket.clone());
        }
        let opened = (self.bind)(target).and_then(|socket| settings::open_endpoint(socket, &self.hub, None));
        let (socket, endpoint) =
            opened.context(|| format!("cannot open a socket towards {target}")).map_err(|error| {
                self.unanswered_attempts += 1;
                error.fix("check this machine's network and its limit on open files")
            })?;
        let pacer = socket.pacer_for(target, None);
        Ok(self.dial_socket.insert(DialSocket { target, socket, endpoint, pacer }).clone())
    }
}
