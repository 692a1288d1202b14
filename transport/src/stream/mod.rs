//! The `tcp` and `command` kinds of link: a session in TLS over any reliable stream of bytes.

mod command;
mod hail;
pub(crate) mod handshakes;
mod meter;
mod secured;
mod tcp;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use redoferry_common::Backoff;
use redoferry_common::config::{Link, LinkKind};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::Traffic;
use crate::link::{Event, HubHandle};
use crate::setup::Setup;

const REDIAL_PAUSE_MAX: Duration = Duration::from_secs(30);
/// A connection that lasted this long was sound, so the next redial is prompt again.
const SOUND_AFTER: Duration = Duration::from_secs(10);
const FAREWELL_PATIENCE: Duration = Duration::from_millis(100);

/// What one attempt at a connection needs.
struct Line<'a> {
    hub: &'a HubHandle,
    traffic: &'a Traffic,
    peer: &'a str,
    link: &'a Link,
}

impl Line<'_> {
    /// Gives `work` up once another link has connected, which a slower one must not replace.
    async fn unless_connected<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut connected = self.hub.connected.clone();
        tokio::select! {
            outcome = work => Some(outcome),
            _ = connected.wait_for(|peers| peers.contains(self.peer)) => None,
        }
    }
}

fn is_tcp(link: &Link) -> bool {
    link.kind == LinkKind::Tcp
}

fn is_command(link: &Link) -> bool {
    matches!(link.kind, LinkKind::Command { .. })
}

fn link_to(setup: &Setup, peer: &str, is_of_kind: fn(&Link) -> bool) -> Option<Link> {
    let is_wanted = setup.config.peers().contains(peer) && setup.has_key_of(peer);
    setup.config.links_to(peer).find(|link| is_wanted && is_of_kind(link)).cloned()
}

/// Serves until the hub has stopped. TCP listens on the address that this node's UDP socket has.
pub(crate) async fn run(mut hub: HubHandle, own_address: Option<SocketAddr>, traffic: Traffic) {
    let (mut tasks, mut served) = (JoinSet::new(), BTreeSet::new());
    if let Some(address) = own_address {
        tasks.spawn(tcp::listen(hub.clone(), address, traffic.clone()));
    }
    loop {
        let setup = hub.setup.borrow_and_update().clone();
        for peer in setup.config.peers().into_iter().filter(|peer| served.insert(peer.to_string())) {
            for kind in [is_tcp, is_command] {
                tasks.spawn(keep_connected(hub.clone(), peer.to_owned(), kind, traffic.clone()));
            }
        }
        if hub.setup.changed().await.is_err() {
            break;
        }
    }
    let _ = timeout(FAREWELL_PATIENCE, tasks.join_all()).await;
}

/// Tries one kind of link whenever the peer has no connection of any kind.
async fn keep_connected(mut hub: HubHandle, peer: String, is_of_kind: fn(&Link) -> bool, traffic: Traffic) {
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
        let (line, started, mut edits) =
            (Line { hub: &hub, traffic: &traffic, peer: &peer, link: &link }, Instant::now(), hub.setup.clone());
        let attempt = async {
            match &link.kind {
                LinkKind::Command { program } => command::run(&line, program).await,
                _ => tcp::dial(&line, address.unwrap_or_default()).await,
            }
        };
        let is_outdated =
            |new: &std::sync::Arc<Setup>| !link_to(new, &peer, is_of_kind).is_some_and(|now| now.is_same_as(&link));
        tokio::select! {
            outcome = attempt => outcome.unwrap_or_else(|error| hub.tell(Event::Failed(peer.clone(), error))),
            Ok(_) = edits.wait_for(is_outdated) => {}
        }
        if started.elapsed() >= SOUND_AFTER {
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
