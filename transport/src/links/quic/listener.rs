//! Accepts QUIC connections, and tells the peers of an earlier process that this node has restarted.

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use quinn::{AsyncUdpSocket, Endpoint, Incoming, Runtime, TokioRuntime};
use redoferry_common::{Context, Result};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::connection::{ConnectionParts, Outcome, STOPPING, is_own_key_refused, serve};
use super::profile::LinkProfile;
use super::settings;
use super::socket::Socket;
use super::window::WindowFactory;
use crate::PeerVerifier;
use crate::connection::{HubHandle, KeyRejection, LinkEvent};
use crate::links::handshakes::{ACCEPT_TIMEOUT, Handshakes};
use crate::peer_addresses::PeerAddresses;

pub(crate) struct Listener {
    socket: Arc<Socket>,
    endpoint: Endpoint,
    /// Where peers dialled from before this process started.
    earlier_addresses: BTreeMap<String, SocketAddr>,
}

impl Listener {
    /// Must be called within the runtime.
    pub(crate) fn new(socket: UdpSocket, hub: &HubHandle) -> Result<Self> {
        Self::over(TokioRuntime.wrap_udp_socket(socket).context(|| "cannot listen")?, hub)
    }

    pub(super) fn over(socket: Arc<dyn AsyncUdpSocket>, hub: &HubHandle) -> Result<Self> {
        let setup = hub.current_setup();
        // Each incoming connection gets settings of its own. These settings only switch listening on.
        let server = settings::server(&PeerVerifier::new(setup.clone(), None), Default::default())?;
        let (socket, endpoint) = settings::open_endpoint(socket, hub, Some(server)).context(|| "cannot listen")?;
        socket.stray_pacer.set_rate(LinkProfile::worst(&setup).bits_per_second);
        Ok(Self { socket, endpoint, earlier_addresses: PeerAddresses::read(&setup.config.state_folder).addresses })
    }

    pub(super) fn spawn(self, hub: &HubHandle, tasks: &mut JoinSet<()>) {
        tasks.spawn(knock(hub.clone(), self.socket.clone(), self.earlier_addresses));
        tasks.spawn(listen(hub.clone(), self.socket, self.endpoint));
    }
}

/// Sends knocks to the peers of the last process. A peer with nothing to send would otherwise not notice the restart
/// until its next keep-alive.
async fn knock(hub: HubHandle, socket: Arc<Socket>, mut peer_addresses: BTreeMap<String, SocketAddr>) {
    for pause_seconds in [0, 1, 2, 4] {
        sleep(Duration::from_secs(pause_seconds)).await;
        let setup = hub.current_setup();
        let peers = setup.config.peers();
        peer_addresses.retain(|peer, _| peers.contains(peer.as_str()) && !hub.connected.borrow().contains(peer));
        peer_addresses.retain(|peer, _| LinkProfile::to(&setup, peer).is_some());
        if peer_addresses.is_empty() {
            break;
        }
        for address in peer_addresses.values() {
            // Each address gets its own pacer, or knocks to other peers would crowd this knock out.
            let _pacer = socket.pacer_for(*address, None);
            if let Err(cause) = socket.knock(*address).await {
                tracing::debug!("cannot knock at {address}: {cause}");
            }
        }
    }
}

async fn listen(mut hub: HubHandle, socket: Arc<Socket>, endpoint: Endpoint) {
    let mut handshakes = Handshakes::new();
    loop {
        let incoming = tokio::select! {
            Some(incoming) = endpoint.accept() => incoming,
            Err(_) = hub.setup.wait_for(|_| false) => break,
        };
        if handshakes.is_crowded() && !incoming.remote_address_validated() {
            // The extra round trip keeps forged source addresses from using up every permit.
            drop(incoming.retry());
        } else if let Some(permit) = handshakes.admit(incoming.remote_address()) {
            tokio::spawn(answer(hub.clone(), socket.clone(), incoming, permit));
        } else {
            incoming.ignore();
        }
    }
    endpoint.close(STOPPING, b"");
    endpoint.wait_idle().await;
}

async fn answer(hub: HubHandle, socket: Arc<Socket>, incoming: Incoming, permit: OwnedSemaphorePermit) {
    let (setup, address) = (hub.current_setup(), incoming.remote_address());
    let verifier = PeerVerifier::new(setup.clone(), None);
    let (profile, window) = (LinkProfile::worst(&setup), Arc::<WindowFactory>::default());
    socket.stray_pacer.set_rate(profile.bits_per_second);
    let pacer = socket.pacer_for(address, profile.bits_per_second);
    let config = match settings::server(&verifier, settings::transport(profile, window.clone())) {
        Ok(config) => Arc::new(config),
        Err(error) => return tracing::error!("{error}"),
    };
    let Ok(handshake) = timeout(ACCEPT_TIMEOUT, async { incoming.accept_with(config)?.await }).await else { return };
    drop(permit);
    match (handshake, verifier.refused_key()) {
        (Ok(connection), _) => {
            let parts = ConnectionParts { verifier: &verifier, socket: &socket, pacer: &pacer, window: &window };
            if let (Outcome::Failure(error), Some((peer, _))) =
                (serve(&hub, connection, parts).await, verifier.accepted_peer())
            {
                hub.report(LinkEvent::Failed(peer.to_owned(), error));
            }
        }
        (Err(_), Some(key)) => hub.report(LinkEvent::UnknownPeer(KeyRejection::PeerKey(key), address)),
        (Err(cause), None) if is_own_key_refused(&cause) => {
            hub.report(LinkEvent::UnknownPeer(KeyRejection::OwnKey, address))
        }
        (Err(cause), None) => tracing::debug!("a handshake with {address} failed: {cause:?}"),
    }
}
