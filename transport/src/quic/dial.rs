//! Keeps dialling one peer for as long as it has an address and no connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use quinn::Endpoint;
use redoferry_common::{Backoff, Context, Error, Result};
use tokio::time::{Instant, sleep};

use super::connection::{Ending, Fittings, explain, serve};
use super::line::Line;
use super::pacer::Pacer;
use super::socket::Socket;
use super::window::Window;
use super::{Network, open_endpoint, settings};
use crate::link::{Event, HubHandle};
use crate::setup::Setup;
use crate::tls::Gate;

const REDIAL_PAUSE_MAX: Duration = Duration::from_secs(30);
/// With a few round trips more, how long a handshake may take.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(30);
/// A connection that lasted this long was sound, so the next redial is prompt again.
const SOUND_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Dialler {
    hub: HubHandle,
    peer: String,
    network: Network,
    /// Kept between attempts, since the peer knocks where it last heard from this node.
    outlet: Option<Outlet>,
    /// Turns through the addresses of a name that has several.
    unanswered_attempts: usize,
    backoff: Backoff,
}

#[derive(Clone)]
struct Outlet {
    target: SocketAddr,
    socket: Arc<Socket>,
    endpoint: Endpoint,
    pacer: Arc<Pacer>,
}

impl Dialler {
    pub(super) fn new(hub: HubHandle, peer: String, network: Network) -> Self {
        Self { hub, peer, network, outlet: None, unanswered_attempts: 0, backoff: Backoff::up_to(REDIAL_PAUSE_MAX) }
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
            let is_wanted = setup.config.peers().contains(self.peer.as_str()) && setup.has_key_of(&self.peer);
            let way = setup.address_of(&self.peer).zip(Line::to(&setup, &self.peer));
            let Some((address, line)) = way.filter(|_| is_wanted) else {
                self.outlet = None;
                let _ = self.hub.setup.changed().await;
                continue;
            };
            // When both nodes start together, this usually saves one of two handshakes.
            let gives_way = setup.config.node > self.peer && setup.address_of(&setup.config.node).is_some();
            if !(std::mem::take(&mut is_first) && gives_way)
                && let Ending::Failure(error) =
                    self.attempt(&setup, address, line).await.unwrap_or_else(Ending::Failure)
            {
                self.hub.tell(Event::Failed(self.peer.clone(), error));
            }
            self.pause().await;
        }
        if let Some(outlet) = self.outlet {
            outlet.endpoint.wait_idle().await;
        }
    }

    async fn pause(&mut self) {
        let knocked = async {
            match &self.outlet {
                Some(outlet) => outlet.socket.knocked.notified().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = sleep(self.backoff.delay()) => {}
            () = knocked => {}
            _ = self.hub.setup.changed() => self.backoff.reset(),
        }
    }

    async fn attempt(&mut self, setup: &Arc<Setup>, address: &str, line: Line) -> Result<Ending> {
        let Outlet { target, socket, endpoint, pacer } = self.outlet_to(setup, address).await?;
        pacer.set_rate(line.bits_per_second);
        let window = Arc::<Window>::default();
        let (gate, round_trip) = (Gate::new(setup.clone(), Some(&self.peer)), line.round_trip);
        let connecting = endpoint
            .connect_with(settings::client(&gate, line, window.clone())?, target, "redoferry")
            .context(|| format!("cannot dial {address}"))
            .map_err(|error| error.fix("correct its `address` in nodes.toml"))?;
        let knocked_late = async {
            // By now QUIC's own tries are far apart, so a new handshake is quicker.
            sleep(Duration::from_secs(2) + 4 * round_trip).await;
            socket.knocked.notified().await;
        };
        let mut edits = self.hub.setup.clone();
        let handshake = tokio::select! {
            handshake = connecting => Some(handshake),
            () = sleep(HANDSHAKE_PATIENCE + 10 * round_trip) => {
                self.unanswered_attempts += 1;
                return Ok(Ending::Ordinary);
            }
            () = knocked_late => None,
            _ = edits.changed() => None,
            _ = self.hub.connected.wait_for(|peers| peers.contains(&self.peer)) => None,
        };
        let connection = match (handshake, gate.refused()) {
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
                return Ok(Ending::Ordinary);
            }
        };
        let connected_at = Instant::now();
        let fittings = Fittings { gate: &gate, socket: &socket, pacer: &pacer, window: &window };
        let ending = serve(&self.hub, connection, fittings).await;
        if matches!(ending, Ending::Ordinary) && connected_at.elapsed() >= SOUND_AFTER {
            self.backoff.reset();
        }
        Ok(ending)
    }

    /// Looks the name up each time, since a site's address may change.
    async fn outlet_to(&mut self, setup: &Setup, address: &str) -> Result<Outlet> {
        let unknown = |cause: &dyn std::fmt::Display| {
            Error::transient(format!("cannot look up {address}: {cause}"))
                .fix("check this machine's name service, or write an IP address in nodes.toml")
        };
        let mut targets: Vec<_> = tokio::net::lookup_host(address).await.map_err(|cause| unknown(&cause))?.collect();
        targets.sort();
        let index = self.unanswered_attempts.checked_rem(targets.len()).ok_or_else(|| unknown(&"no address"))?;
        let target = targets[index];
        if let Some(outlet) = self.outlet.as_ref().filter(|outlet| outlet.target == target) {
            return Ok(outlet.clone());
        }
        let opened = (self.network.bind_towards)(target)
            .and_then(|socket| open_endpoint(socket, setup, None, &self.network.traffic));
        let (socket, endpoint) =
            opened.context(|| format!("cannot open a socket towards {target}")).map_err(|error| {
                self.unanswered_attempts += 1;
                error.fix("check this machine's network and its limit on open files")
            })?;
        let pacer = socket.pacer_for(target, None);
        Ok(self.outlet.insert(Outlet { target, socket, endpoint, pacer }).clone())
    }
}
