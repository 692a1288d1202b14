//! Counts the bytes that a node has sent and received on its links.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Running totals for all links, with IP and UDP headers. Clones show the same totals.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    sent: Arc<AtomicU64>,
    received: Arc<AtomicU64>,
}

impl Traffic {
    pub fn sent_bytes(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    pub fn received_bytes(&self) -> u64 {
        self.received.load(Relaxed)
    }

    pub(crate) fn count_sent(&self, bytes: usize) {
        self.sent.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn count_received(&self, bytes: usize) {
        self.received.fetch_add(bytes as u64, Relaxed);
    }
}
