//! Ranges of entries, and the ranges that a receipt does not cover.

use redoferry_common::Receipt;

/// The first and the last entry.
pub type Span = (u64, u64);

/// Returns the parts of `within` that neither the receipt nor `others` cover, in order.
pub fn gaps(within: Span, receipt: &Receipt, others: impl IntoIterator<Item = Span>) -> Vec<Span> {
    let mut covered: Vec<_> = receipt.stored_beyond.iter().copied().chain(others).collect();
    covered.sort_unstable();
    let (mut next, mut gaps) = (within.0.max(receipt.stored.entry.saturating_add(1)), Vec::new());
    for (first, last) in covered {
        if first > next && next <= within.1 {
            gaps.push((next, within.1.min(first - 1)));
        }
        next = next.max(last.saturating_add(1));
    }
    gaps.extend((next <= within.1).then_some((next, within.1)));
    gaps
}
