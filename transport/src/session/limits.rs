//! The limits that both ends of a session keep to.

use redoferry_common::{Batch, Receipt};

/// No batch is started while this many bytes are unsettled. A sender divides the window among its streams.
pub(super) const WINDOW_BYTES: usize = 4 << 20;
pub(super) const STREAM_WINDOW_BYTES_MIN: usize = 256 << 10;
/// Less room than this is not worth a slice's framing.
pub(super) const SLICE_BYTES_MIN: usize = 32;
/// The most orders of one stream that may be in flight.
pub(super) const ORDERS_MAX: usize = 64;

/// Returns how much of the window a batch uses. The minimum limits the number of tiny batches.
pub(super) fn window_cost(batch: &Batch) -> usize {
    batch.payload().len().max(1024)
}

/// Whether the numbers in a peer's receipt fit SQLite's signed integers.
pub(crate) fn is_in_range(receipt: &Receipt) -> bool {
    let spans_beyond = receipt.stored_beyond.iter().flat_map(|(first, last)| [*first, *last]);
    let numbers = [receipt.stored.entry, receipt.report.applied.entry, receipt.last_order];
    spans_beyond.chain(numbers).all(|number| number < i64::MAX as u64)
}
