//! One attempt at a connection, and the configured link that it uses.

use redoferry_common::config::{Link, LinkKind};

use crate::connection::HubHandle;
use crate::setup::Setup;
use crate::traffic::Traffic;

/// What one attempt at a connection needs.
pub(super) struct Attempt<'a> {
    pub(super) hub: &'a HubHandle,
    pub(super) traffic: &'a Traffic,
    pub(super) peer: &'a str,
    pub(super) link: &'a Link,
}

impl Attempt<'_> {
    /// Abandons `work` once another link has connected, because a slower link must not replace that connection.
    pub(super) async fn unless_connected<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut connected = self.hub.connected.clone();
        tokio::select! {
            outcome = work => Some(outcome),
            _ = connected.wait_for(|peers| peers.contains(self.peer)) => None,
        }
    }
}

pub(super) fn is_tcp(link: &Link) -> bool {
    link.kind == LinkKind::Tcp
}

pub(super) fn is_command(link: &Link) -> bool {
    matches!(link.kind, LinkKind::Command { .. })
}

pub(super) fn link_to(setup: &Setup, peer: &str, is_of_kind: fn(&Link) -> bool) -> Option<Link> {
    let is_wanted = setup.config.peers().contains(peer) && setup.has_key_of(peer);
    setup.config.links_to(peer).find(|link| is_wanted && is_of_kind(link)).cloned()
}
