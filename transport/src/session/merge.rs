//! Joins a backlog of small batches, which compress far better together.

use redoferry_common::codec::BATCH_WEIGHT_USUAL;
use redoferry_common::{Batch, Result};
use redoferry_queue::OutStream;

use super::store::SessionStore;

/// Larger batches gain too little from merging to pay for decoding them.
const SMALL_BYTES_MAX: usize = 32 << 10;
const SMALL_WEIGHT_KIB_MAX: u64 = BATCH_WEIGHT_USUAL as u64 / 4096;
/// Nothing of a merged batch is applied until all of it has arrived.
const MERGED_BYTES_MAX: usize = 256 << 10;
const MERGED_BATCHES_MAX: usize = 4096;

fn is_small(batch: &Batch) -> bool {
    batch.payload().len() <= SMALL_BYTES_MAX && batch.summary().weight_kib <= SMALL_WEIGHT_KIB_MAX
}

/// Merges `first` with the small batches that follow it, up to entry `last` at most.
///
/// A second call with the last entry of the result gives the same bytes, which lets an interrupted batch be resumed.
pub(super) fn with_followers(store: &impl SessionStore, stream: &OutStream, first: Batch, last: u64) -> Result<Batch> {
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
