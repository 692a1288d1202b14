//! A batch on its way out, of which only a stretch is kept in memory, so that many peers don't mean many batches.

use redoferry_common::{Batch, StreamPosition};

/// Well above any merged batch, which could not be read again.
const KEPT_BYTES_MIN: usize = 384 << 10;

pub(super) struct Slicing {
    pub(super) end: StreamPosition,
    payload_bytes: usize,
    sent_bytes: usize,
    /// The stretch of the payload that starts at `kept_from`.
    kept: Vec<u8>,
    kept_from: usize,
}

impl Slicing {
    pub(super) fn new(batch: &Batch, sent_bytes: usize, share_bytes: usize) -> Self {
        let rest = &batch.payload()[sent_bytes..];
        let kept = rest[..rest.len().min(share_bytes.max(KEPT_BYTES_MIN))].to_vec();
        Self { end: batch.end(), payload_bytes: batch.payload().len(), sent_bytes, kept, kept_from: sent_bytes }
    }

    /// Whether the batch must be read again before another slice can go.
    pub(super) fn is_dry(&self) -> bool {
        self.sent_bytes == self.kept_from + self.kept.len() && self.sent_bytes < self.payload_bytes
    }

    /// The next stretch, unless `batch` is no longer the one that was begun.
    pub(super) fn refilled(&self, batch: &Batch, share_bytes: usize) -> Option<Self> {
        let is_same = batch.end() == self.end && batch.payload().len() == self.payload_bytes;
        is_same.then(|| Self::new(batch, self.sent_bytes, share_bytes))
    }

    /// Up to `most` bytes, and whether they are the batch's last.
    pub(super) fn next_slice(&mut self, most: usize) -> (&[u8], bool) {
        let rest = &self.kept[self.sent_bytes - self.kept_from..];
        let slice = &rest[..rest.len().min(most)];
        self.sent_bytes += slice.len();
        (slice, self.sent_bytes == self.payload_bytes)
    }
}
