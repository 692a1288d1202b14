//! What a node has cost its links.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Running totals for all links, with IP and UDP headers. Clones show the same totals.
#[derive(Clone, Debug, Default)]
pub struct Traffic(Arc<Totals>);

#[derive(Debug, Default)]
struct Totals {
    sent: AtomicU64,
    received: AtomicU64,
}

impl Traffic {
    pub fn sent_bytes(&self) -> u64 {
        self.0.sent.load(Relaxed)
    }

    pub fn received_bytes(&self) -> u64 {
        self.0.received.load(Relaxed)
    }

    pub(crate) fn count_sent(&self, bytes: usize) {
        self.0.sent.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn count_received(&self, bytes: usize) {
        self.0.received.fetch_add(bytes as u64, Relaxed);
    }
}

/// What IP and UDP add to each datagram.
pub(crate) fn header_bytes(other_end: SocketAddr) -> usize {
    if other_end.ip().to_canonical().is_ipv4() { 28 } else { 48 }
}
