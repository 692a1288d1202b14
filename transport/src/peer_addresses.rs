//! The address that each peer last dialled this node from, kept across restarts.
//!
//! A restarted node knocks at these addresses. Without them, a peer redials only at its next keep-alive.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use redoferry_common::config::read_text;

pub(crate) struct PeerAddresses {
    path: PathBuf,
    pub(crate) addresses: BTreeMap<String, SocketAddr>,
}

impl PeerAddresses {
    pub(crate) fn read(state_folder: &Path) -> Self {
        let path = state_folder.join("callers.txt");
        let text = read_text(&path).unwrap_or_default();
        let lines = text.lines().filter_map(|line| line.split_once(' '));
        let addresses = lines.filter_map(|(address, peer)| Some((peer.to_owned(), address.parse().ok()?))).collect();
        Self { path, addresses }
    }

    pub(crate) fn note(&mut self, peer: &str, address: SocketAddr) {
        if self.addresses.insert(peer.to_owned(), address) != Some(address) {
            let text: String = self.addresses.iter().map(|(peer, address)| format!("{address} {peer}\n")).collect();
            if let Err(cause) = std::fs::write(&self.path, text) {
                tracing::debug!("cannot write {}: {cause}", self.path.display());
            }
        }
    }
}
