//! The batch that a sender is sending: how small batches are merged into it, and how it is handed out in slices.

use redoferry_common::codec::BATCH_WEIGHT_USUAL;
use redoferry_common::{Batch, Result, StreamPosition};
use redoferry_queue::OutStream;

use super::SessionStore;

/// Larger batches gain too little from merging to pay for decoding them.
const SMALL_BYTES_MAX: usize = 32 << 10;
const SMALL_WEIGHT_KIB_MAX: u64 = BATCH_WEIGHT_USUAL as u64 / 4096;
/// Nothing of a merged batch is applied until all of it has arrived.
const MERGED_BYTES_MAX: usize = 256 << 10;
const MERGED_BATCHES_MAX: usize = 4096;
/// This is well above the size of a merged batch, because a merged batch cannot be read again from the queue.
const KEPT_BYTES_MIN: usize = 384 << 10;

fn is_small(batch: &Batch) -> bool {
    batch.payload().len() <= SMALL_BYTES_MAX && batch.summary().weight_kib <= SMALL_WEIGHT_KIB_MAX
}

/// Merges `first` with the small batches that follow it, up to entry `last` at most. They compress far better
/// together.
///
/// A second call with the last entry of the result gives the same bytes, which lets an interrupted batch be resumed.
pub(super) fn merge_backlog(store: &impl SessionStore, stream: &OutStream, first: Batch, last: u64) -> Result<Batch> {
    if !is_small(&first) {
        return Ok(first);
    }
    let (run, is_load, mut end) = (first.run, first.summary().is_load, first.end());
    let (mut bytes, mut weight_kib) = (first.payload().len(), first.summary().weight_kib);
    let mut batches = vec![first];
    while end.entry < last && batches.len() < MERGED_BATCHES_MAX {
        let Some(next) = store.batch_holding(stream, end.entry + 1)? else { break };
        bytes += next.payload().len();
        weight_kib += next.summary().weight_kib;
        let is_alike = next.after == end && next.run == run && next.summary().is_load == is_load && is_small(&next);
        let fits = bytes <= MERGED_BYTES_MAX && weight_kib * 1024 <= BATCH_WEIGHT_USUAL as u64;
        if !is_alike || !fits || next.end().entry > last {
            break;
        }
        end = next.end();
        batches.push(next);
    }
    // A batch that can't be decoded travels as it is, and apply says what is wrong with it.
    Ok(Batch::merge(&batches).unwrap_or_else(|_| batches.swap_remove(0)))
}

/// A batch that is being sent. Only a part of it is kept in memory, so that many peers do not need much memory.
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
