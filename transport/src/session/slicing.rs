//! A batch that is being sent. Only a part of it is kept in memory, so that many peers do not need much memory.

use redoferry_common::{Batch, StreamPosition};

/// This is well above the size of a merged batch, because a merged batch cannot be read again from the queue.
const KEPT_BYTES_MIN: usize = 384 << 10;

pub(super) struct OutgoingBatch {
    pub(super) end: StreamPosition,
    payload_bytes: usize,
    sent_bytes: usize,
    /// The part of the payload that starts at `kept_from`.
    kept: Vec<u8>,
    kept_from: usize,
}

impl OutgoingBatch {
    pub(super) fn new(batch: &Batch, sent_bytes: usize, share_bytes: usize) -> Self {
        let rest = &batch.payload()[sent_bytes..];
        let kept = rest[..rest.len().min(share_bytes.max(KEPT_BYTES_MIN))].to_vec();
        Self { end: batch.end(), payload_bytes: batch.payload().len(), sent_bytes, kept, kept_from: sent_bytes }
    }

    /// Whether the batch must be read again before another slice can go.
    pub(super) fn needs_refill(&self) -> bool {
        self.sent_bytes == self.kept_from + self.kept.len() && self.sent_bytes < self.payload_bytes
    }

    /// Keeps the next part of `batch`, or returns `None` if the queue now holds another batch there.
    pub(super) fn refilled(&self, batch: &Batch, share_bytes: usize) -> Option<Self> {
        let is_same = batch.end() == self.end && batch.payload().len() == self.payload_bytes;
        is_same.then(|| Self::new(batch, self.sent_bytes, share_bytes))
    }

    pub(super) fn unsent_bytes(&self) -> usize {
        self.payload_bytes - self.sent_bytes
    }

    pub(super) fn next_slice(&mut self, most: usize) -> &[u8] {
        let rest = &self.kept[self.sent_bytes - self.kept_from..];
        let slice = &rest[..rest.len().min(most)];
        self.sent_bytes += slice.len();
        slice
    }
}
