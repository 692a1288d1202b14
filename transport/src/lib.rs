//! Moves batches and orders from the outbox to peers' inboxes, and receipts back. `docs/internals/link-protocols.md` is
//! the manual.
//!
//! A `session` is the protocol and nothing else. The `hub` drives all sessions on the thread that holds the queues. A
//! kind of link, such as `quic`, runs on the network thread and meets the hub only through `link`.
//! `folder`, `diode` and `nats` hold no session: each runs on a thread of its own, and carries what `bundle` seals.

pub mod bundle;
mod callers;
pub mod diode;
mod folder;
pub mod hub;
pub mod keys;
pub mod link;
#[cfg_attr(not(feature = "nats"), path = "nats/absent.rs")]
mod nats;
mod network;
mod quic;
pub mod session;
mod setup;
mod stream;
mod supply;
pub mod tls;
mod traffic;

use std::net::{SocketAddr, UdpSocket};

use redoferry_common::config::LiveConfig;
use redoferry_common::{Context, Result, Shutdown};

use hub::Hub;
pub use hub::greet_peers;
pub use keys::{generate_key, next_key_file, public_key};
use link::HubHandle;
pub use setup::Setup;
pub use traffic::Traffic;

/// One node's end of all its links. The caller holds the role's lock.
pub struct Transport {
    config: LiveConfig,
    hub: Hub,
    handle: HubHandle,
    listener: Option<UdpSocket>,
    traffic: Traffic,
}

impl Transport {
    /// Checks the keys, opens the queues and takes the port. Nothing is sent until [`Self::run`].
    pub fn bind(config: LiveConfig) -> Result<Self> {
        let setup = Setup::load(config.current())?;
        let listener = quic::bind_listener(&setup.config)?;
        let (hub, handle) = Hub::open(config.clone(), setup)?;
        Ok(Self { config, hub, handle, listener, traffic: Traffic::default() })
    }

    /// Where this node listens, unless it only dials out.
    pub fn local_address(&self) -> Option<SocketAddr> {
        self.listener.as_ref()?.local_addr().ok()
    }

    pub fn traffic(&self) -> Traffic {
        self.traffic.clone()
    }

    /// Works until a stop is requested. Trouble with a link or a queue is raised as a condition and retried.
    pub fn run(self, shutdown: &Shutdown) -> Result<()> {
        if let Some(address) = self.local_address() {
            tracing::info!("listening on UDP {address}");
        }
        let Self { config, hub, handle, listener, traffic } = self;
        let (setup, board) = (handle.current_setup(), hub.board());
        let (bundle_traffic, hub_ended) = (traffic.clone(), Shutdown::default());

        std::thread::scope(|scope| {
            network::spawn(scope, handle, listener, traffic)?;
            let bundles = || bundle::run(&config, setup, &board, &bundle_traffic, &hub_ended);
            let bundles = std::thread::Builder::new().name("bundles".to_owned()).spawn_scoped(scope, bundles);
            bundles.context(|| "cannot start a thread")?;
            let _stops_bundles = bundle::StopOnDrop(&hub_ended);
            hub.run(shutdown)
        })
    }
}
