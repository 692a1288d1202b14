//! The transport role: opens everything, then runs the hub and the threads of the links.

use std::net::{SocketAddr, UdpSocket};

use redoferry_common::config::LiveConfig;
use redoferry_common::{Context, Result, Shutdown};

use crate::connection::HubHandle;
use crate::hub::Hub;
use crate::links::{WorkerContext, bind_listener, run_bundle_links, spawn_session_links};
use crate::{Setup, Traffic};

/// One node's end of all its links. The caller holds the role's lock.
pub struct Transport {
    hub: Hub,
    handle: HubHandle,
    listener: Option<UdpSocket>,
}

impl Transport {
    /// Checks the keys, opens the queues and takes the port. Nothing is sent until [`Self::run`].
    pub fn bind(config: LiveConfig) -> Result<Self> {
        let setup = Setup::load(config.current())?;
        let listener = bind_listener(&setup.config)?;
        let (hub, handle) = Hub::open(config, setup)?;
        Ok(Self { hub, handle, listener })
    }

    /// Where this node listens, unless it only dials out.
    pub fn local_address(&self) -> Option<SocketAddr> {
        self.listener.as_ref()?.local_addr().ok()
    }

    pub fn traffic(&self) -> Traffic {
        self.handle.status.traffic.clone()
    }

    /// Works until a stop is requested. Trouble with a link or a queue is raised as an alert and retried.
    pub fn run(self, shutdown: &Shutdown) -> Result<()> {
        if let Some(address) = self.local_address() {
            tracing::info!("listening on UDP {address}");
        }
        let Self { hub, handle, listener } = self;
        let context = WorkerContext::of(&handle);
        // The links stop when the hub is dropped, so they also stop after an error or a panic.
        std::thread::scope(|scope| {
            spawn_session_links(scope, handle, listener)?;
            let bundles = std::thread::Builder::new().name("bundles".to_owned());
            let bundles = bundles.spawn_scoped(scope, || run_bundle_links(&context));
            let bundles = bundles.context(|| "cannot start a thread")?;
            hub.run(shutdown).inspect(|()| bundles.thread().unpark())
        })
    }
}
