//! Moves batches and orders from the outbox to peers' inboxes, and receipts back. `docs/links.md` is the manual.
//!
//! A `session` is the protocol and nothing else. The `hub` drives all sessions on the thread that holds the queues. A
//! kind of link, such as `quic`, runs on the network thread and meets the hub only through `link`.
//! `folder`, `diode` and `nats` hold no session: each runs on a thread of its own, and carries what `bundle` seals.

mod bundle;
mod callers;
mod diode;
mod folder;
#[cfg(feature = "harness")]
pub mod fuzzing;
#[cfg(feature = "harness")]
pub mod harness;
mod hub;
mod keys;
mod link;
#[cfg_attr(not(feature = "nats"), path = "nats/absent.rs")]
mod nats;
mod network;
mod quic;
mod session;
mod setup;
mod stream;
mod supply;
mod tls;
mod traffic;

use std::net::{SocketAddr, UdpSocket};

use redoferry_common::config::LiveConfig;
use redoferry_common::{Context, Result, Shutdown};

use callers::Callers;
pub use hub::greet_peers;
use hub::{Hub, Queues};
pub use keys::{generate_key, next_key_file, public_key};
use setup::Setup;
pub use traffic::Traffic;

/// One node's end of all its links. The caller holds the role's lock.
pub struct Transport {
    config: LiveConfig,
    setup: Setup,
    queues: Queues,
    listener: Option<UdpSocket>,
    traffic: Traffic,
}

impl Transport {
    /// Checks the keys, opens the queues and takes the port. Nothing is sent until [`Self::run`].
    pub fn bind(config: LiveConfig) -> Result<Self> {
        let setup = Setup::load(config.current())?;
        let listener = quic::bind_listener(&setup.config)?;
        let queues = Queues::open(&setup.config)?;
        Ok(Self { config, setup, queues, listener, traffic: Traffic::default() })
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
        let Self { config, setup, queues, listener, traffic } = self;
        let callers = Callers::read(&setup.config.state_folder);
        let earlier_callers = callers.addresses.clone();
        let (live, own_setup) = (config.clone(), setup.edited(setup.config.clone()));
        let (board, bundle_traffic, hub_ended) = (queues.board.clone(), traffic.clone(), Shutdown::default());
        let (hub, handle) = Hub::new(config, setup, queues, callers);

        std::thread::scope(|scope| {
            network::spawn(scope, handle, listener, earlier_callers, traffic)?;
            let bundles = || bundle::run(&live, own_setup, &board, &bundle_traffic, &hub_ended);
            let bundles = std::thread::Builder::new().name("bundles".to_owned()).spawn_scoped(scope, bundles);
            bundles.context(|| "cannot start a thread")?;
            let _stops_bundles = bundle::StopOnDrop(&hub_ended);
            hub.run(shutdown)
        })
    }
}
