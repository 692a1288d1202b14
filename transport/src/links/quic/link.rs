//! Starts the listener, and a dialler for each peer.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::dial::{Dialler, Network};
use super::listener::Listener;
use super::socket::wrap;
use crate::connection::HubHandle;
use crate::links::udp::bind_towards;
use crate::traffic::Traffic;

/// Serves until the hub has stopped.
pub(crate) async fn run(hub: HubHandle, listener: Option<Listener>, traffic: Traffic) {
    let bind_towards = Arc::new(|target| wrap(bind_towards(target)?));
    run_on(hub, listener, Network { bind_towards, traffic }).await;
}

pub(super) async fn run_on(hub: HubHandle, listener: Option<Listener>, network: Network) {
    let mut tasks = JoinSet::new();
    if let Some(listener) = listener {
        listener.spawn(&hub, &mut tasks);
    }
    let dial = |peer: &str| Dialler::new(hub.clone(), peer.to_owned(), network.clone()).run();
    hub.serve_peers(tasks, |tasks, peer| drop(tasks.spawn(dial(peer)))).await;
}
