//! The `tcp` and `command` links: a session in TLS over any reliable byte stream.

mod attempt;
mod command;
mod meter;
mod preamble;
mod tcp;

use std::net::SocketAddr;
use std::time::Duration;

use redoferry_common::Backoff;
use redoferry_common::config::{Link, LinkKind};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use self::attempt::{Attempt, is_command, is_tcp, link_to};
use crate::Setup;
use crate::connection::{HubHandle, LinkEvent};

const REDIAL_PAUSE_MAX: Duration = Duration::from_secs(30);
/// After a connection that lasted this long, the back-off starts again.
const STABLE_AFTER: Duration = Duration::from_secs(10);

/// Serves until the hub has stopped. TCP listens on the address that this node's UDP socket has.
pub(crate) async fn run(hub: HubHandle, own_address: Option<SocketAddr>) {
    let mut tasks = JoinSet::new();
    if let Some(address) = own_address {
        tasks.spawn(tcp::listen(hub.clone(), address));
    }
    let start = |tasks: &mut JoinSet<()>, peer: &str| {
        for kind in [is_tcp, is_command] {
            tasks.spawn(keep_connected(hub.clone(), peer.to_owned(), kind));
        }
    };
    hub.serve_peers(tasks, start).await;
}

/// Tries one kind of link whenever the peer has no connection of any kind.
async fn keep_connected(mut hub: HubHandle, peer: String, is_of_kind: fn(&Link) -> bool) {
    let mut backoff = Backoff::up_to(REDIAL_PAUSE_MAX);
    while hub.connected.wait_for(|peers| !peers.contains(&peer)).await.is_ok() {
        let setup = hub.setup.borrow_and_update().clone();
        let address = setup.address_of(&peer);
        let Some(link) = link_to(&setup, &peer, is_of_kind).filter(|link| !is_tcp(link) || address.is_some()) else {
            if hub.setup.changed().await.is_err() {
                break;
            }
            continue;
        };
        let attempt = Attempt { hub: &hub, peer: &peer, link: &link };
        let (started, mut edits) = (Instant::now(), hub.setup.clone());
        let connecting = async {
            match &link.kind {
                LinkKind::Command { program } => command::run(&attempt, program).await,
                _ => tcp::dial(&attempt, address.unwrap_or_default()).await,
            }
        };
        let is_outdated =
            |new: &std::sync::Arc<Setup>| !link_to(new, &peer, is_of_kind).is_some_and(|now| now.is_same_as(&link));
        tokio::select! {
            outcome = connecting => outcome.unwrap_or_else(|error| hub.report(LinkEvent::Failed(peer.clone(), error))),
            Ok(_) = edits.wait_for(is_outdated) => {}
        }
        if started.elapsed() >= STABLE_AFTER {
            backoff.reset();
        }
        tokio::select! {
            () = sleep(backoff.delay()) => {}
            edit = hub.setup.changed() => match edit {
                Ok(()) => backoff.reset(),
                Err(_) => break,
            },
        }
    }
}
