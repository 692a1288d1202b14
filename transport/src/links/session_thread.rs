//! The thread on which all QUIC, TCP and `command` links run.

use std::net::UdpSocket;
use std::thread::{Builder, Scope};

use redoferry_common::{Context, Result};

use super::{quic, stream};
use crate::connection::HubHandle;
use crate::traffic::Traffic;

/// Starts the thread, which ends when the hub is dropped.
pub(crate) fn spawn_session_links<'scope>(
    scope: &'scope Scope<'scope, '_>,
    hub: HubHandle,
    socket: Option<UdpSocket>,
    traffic: Traffic,
) -> Result<()> {
    let task = || "cannot start the network thread";
    let own_address = socket.as_ref().and_then(|socket| socket.local_addr().ok());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context(task)?;
    let listener = socket.map(|socket| {
        let _within_runtime = runtime.enter();
        quic::Listener::new(socket, &hub.current_setup(), &traffic)
    });
    let listener = listener.transpose()?;
    let serve = move || {
        let streams = stream::run(hub.clone(), own_address, traffic.clone());
        runtime.block_on(async { tokio::join!(streams, quic::run(hub, listener, traffic)) });
        // A name lookup can't be cancelled, and must not hold up the stop.
        runtime.shutdown_background();
    };
    Builder::new().name("network".to_owned()).spawn_scoped(scope, serve).map(drop).context(task)
}
