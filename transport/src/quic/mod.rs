//! The `quic` kind of link: a listener if this node has an address, and a dialler for each peer that has one.

mod connection;
mod dial;
mod lanes;
mod line;
mod pacer;
mod settings;
mod socket;
#[cfg(test)]
mod tests;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use quinn::{AsyncUdpSocket, Endpoint, Incoming, ServerConfig, TokioRuntime};
use redoferry_common::{Context, Result};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Traffic;
use crate::callers::Callers;
use crate::link::{Dispute, Event, HubHandle};
use crate::setup::Setup;
use crate::stream::handshakes::{CALLER_PATIENCE, Handshakes};
use crate::tls::Gate;
use connection::{Ending, Fittings, STOPPING, is_own_key_refused, serve};
use dial::Dialler;
use line::Line;
use socket::Socket;
pub(crate) use socket::bind_listener;
use window::Window;

/// Long enough for farewells to leave. Waiting for them to be answered would hold up a stop on a slow line.
const FAREWELL_PATIENCE: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    socket: Arc<Socket>,
    endpoint: Endpoint,
    /// Where peers dialled from before this process started.
    earlier_callers: BTreeMap<String, SocketAddr>,
}

/// Where diallers get their sockets, which tests simulate.
#[derive(Clone)]
struct Network {
    bind_towards: Arc<dyn Fn(SocketAddr) -> std::io::Result<Arc<dyn AsyncUdpSocket>> + Send + Sync>,
    traffic: Traffic,
}

fn open_endpoint(
    socket: Arc<dyn AsyncUdpSocket>,
    setup: &Setup,
    server: Option<ServerConfig>,
    traffic: &Traffic,
) -> std::io::Result<(Arc<Socket>, Endpoint)> {
    let socket = Socket::new(socket, traffic.clone());
    let config = settings::endpoint(setup);
    Ok((socket.clone(), Endpoint::new_with_abstract_socket(config, server, socket, Arc::new(TokioRuntime))?))
}

/// Serves until the hub has stopped.
pub(crate) async fn run(hub: HubHandle, listener: Option<Listener>, traffic: Traffic) {
    let bind_towards = Arc::new(|target| socket::wrap(socket::bind_towards(target)?));
    run_on(hub, listener, Network { bind_towards, traffic }).await;
}

async fn run_on(mut hub: HubHandle, listener: Option<Listener>, network: Network) {
    let mut tasks = JoinSet::new();
    if let Some(listener) = listener {
        tasks.spawn(knock(hub.clone(), listener.socket.clone(), listener.earlier_callers));
        tasks.spawn(listen(hub.clone(), listener.socket, listener.endpoint));
    }
    let mut dialled = BTreeSet::new();
    loop {
        let setup = hub.setup.borrow_and_update().clone();
        for peer in setup.config.peers().into_iter().filter(|peer| dialled.insert(peer.to_string())) {
            tasks.spawn(Dialler::new(hub.clone(), peer.to_owned(), network.clone()).run());
        }
        if hub.setup.changed().await.is_err() {
            break;
        }
    }
    let _ = timeout(FAREWELL_PATIENCE, tasks.join_all()).await;
}

impl Listener {
    /// Must be called within the runtime.
    pub(crate) fn new(socket: UdpSocket, setup: &Arc<Setup>, traffic: &Traffic) -> Result<Self> {
        Self::over(socket::wrap(socket).context(|| "cannot listen")?, setup, traffic)
    }

    fn over(socket: Arc<dyn AsyncUdpSocket>, setup: &Arc<Setup>, traffic: &Traffic) -> Result<Self> {
        // Each caller gets settings of its own. These only switch listening on.
        let server = settings::server(&Gate::new(setup.clone(), None), Line::worst(setup), Arc::default())?;
        let (socket, endpoint) = open_endpoint(socket, setup, Some(server), traffic).context(|| "cannot listen")?;
        socket.stray_pacer.set_rate(Line::worst(setup).bits_per_second);
        Ok(Self { socket, endpoint, earlier_callers: Callers::read(&setup.config.state_folder).addresses })
    }
}

/// A peer with nothing to send would not notice that this node restarted until its next keep-alive.
async fn knock(hub: HubHandle, socket: Arc<Socket>, mut callers: BTreeMap<String, SocketAddr>) {
    for pause_seconds in [0, 1, 2, 4] {
        sleep(Duration::from_secs(pause_seconds)).await;
        let setup = hub.current_setup();
        let peers = setup.config.peers();
        callers.retain(|peer, _| peers.contains(peer.as_str()) && !hub.connected.borrow().contains(peer));
        callers.retain(|peer, _| Line::to(&setup, peer).is_some());
        if callers.is_empty() {
            break;
        }
        for address in callers.values() {
            // A pacer of its own, or knocks at other peers would crowd it out.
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
            // A round trip more keeps forged sender addresses from taking every place.
            drop(incoming.retry());
        } else if let Some(place) = handshakes.admit(incoming.remote_address()) {
            tokio::spawn(answer(hub.clone(), socket.clone(), incoming, place));
        } else {
            incoming.ignore();
        }
    }
    endpoint.close(STOPPING, b"");
    endpoint.wait_idle().await;
}

async fn answer(hub: HubHandle, socket: Arc<Socket>, incoming: Incoming, place: OwnedSemaphorePermit) {
    let (setup, address) = (hub.current_setup(), incoming.remote_address());
    let gate = Gate::new(setup.clone(), None);
    let (line, window) = (Line::worst(&setup), Arc::<Window>::default());
    socket.stray_pacer.set_rate(line.bits_per_second);
    let pacer = socket.pacer_for(address, line.bits_per_second);
    let config = match settings::server(&gate, line, window.clone()) {
        Ok(config) => Arc::new(config),
        Err(error) => return tracing::error!("{error}"),
    };
    let Ok(handshake) = timeout(CALLER_PATIENCE, async { incoming.accept_with(config)?.await }).await else { return };
    drop(place);
    match (handshake, gate.refused()) {
        (Ok(connection), _) => {
            let fittings = Fittings { gate: &gate, socket: &socket, pacer: &pacer, window: &window };
            if let (Ending::Failure(error), Some((peer, _))) =
                (serve(&hub, connection, fittings).await, gate.admitted())
            {
                hub.tell(Event::Failed(peer.to_owned(), error));
            }
        }
        (Err(_), Some(key)) => hub.tell(Event::Stranger(Dispute::ItsKey(key), address)),
        (Err(cause), None) if is_own_key_refused(&cause) => hub.tell(Event::Stranger(Dispute::OwnKey, address)),
        (Err(cause), None) => tracing::debug!("a handshake with {address} failed: {cause:?}"),
    }
}
