//! The thread on which all QUIC, TCP and `command` links run.

use std::net::UdpSocket;
use std::thread::{Builder, Scope};

use redoferry_common::{Context, Result};

use super::{quic, stream};
use crate::connection::HubHandle;

/// Starts the thread, which ends when the hub is dropped. `udp` is the socket that peers dial.
pub(crate) fn spawn_session_links<'a>(scope: &'a Scope<'a, '_>, hub: HubHandle, udp: Option<UdpSocket>) -> Result<()> {
    let task = || "cannot start the network thread";
    let own_address = udp.as_ref().and_then(|socket| socket.local_addr().ok());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context(task)?;
    let listener = udp.map(|socket| {
        let _within_runtime = runtime.enter();
        quic::Listener::new(socket, &hub)
    });
    let listener = listener.transpose()?;
    let serve = move || {
        runtime.block_on(async { tokio::join!(stream::run(hub.clone(), own_address), quic::run(hub, listener)) });
        // A name lookup can't be cancelled, and must not hold up the stop.
        runtime.shutdown_background();
    };
    Builder::new().name("network".to_owned()).spawn_scoped(scope, serve).map(drop).context(task)
}
