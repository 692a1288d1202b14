//! What a bundle holds once it is decrypted, and which entries a receipt in it leaves unconfirmed.
//!
//! The order of the fields is part of the wire format.

use redoferry_common::{Batch, Order, Receipt, ReceiptVersion, Result, StreamName, StreamPosition};
use serde::{Deserialize, Serialize};

/// The content of a bundle.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Content {
    pub id: BundleId,
    /// Whether the recipient must reply with its receipts, even if they have not changed.
    pub wants_reply: bool,
    /// The newest bundle from the recipient that wanted a reply and has been read.
    pub seen: BundleId,
    /// The serial of the oldest bundle from the recipient that is deferred until the inbox has room.
    pub oldest_waiting: Option<u64>,
    pub offers: Vec<StreamOffer>,
    pub receipts: Vec<StreamReceipt>,
}

/// Orders the bundles that one end of one link has written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BundleId {
    /// A random number that changes whenever the serials start again.
    pub author: u64,
    pub serial: u64,
}

impl BundleId {
    /// Ids of different authors have no order, so another author's id counts as newer.
    pub(crate) fn is_superseded_by(self, other: Self) -> bool {
        other.author != self.author || other.serial > self.serial
    }
}

/// The state, orders and batches of a stream that goes to the recipient.
#[derive(Debug, Serialize, Deserialize)]
pub struct StreamOffer {
    pub name: StreamName,
    /// The last entry that the recipient should expect.
    pub head: u64,
    /// Entries up to here can't be sent again.
    pub purged: u64,
    /// The version of the receipt that the sender has recorded.
    pub heard: Option<ReceiptVersion>,
    /// The oldest unconfirmed orders, so that no order is skipped when a bundle is lost.
    pub orders: Vec<Order>,
    pub batches: Vec<WireBatch>,
}

/// The receipt for a stream that comes from the recipient.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamReceipt {
    pub name: StreamName,
    pub receipt: Receipt,
    /// Repeats the last [`StreamOffer::heard`], to prove that this receipt is the later one.
    pub follows: Option<ReceiptVersion>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WireBatch {
    after: StreamPosition,
    run: u64,
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
}

impl From<Batch> for WireBatch {
    fn from(batch: Batch) -> Self {
        Self { after: batch.after, run: batch.run, payload: batch.payload().to_vec() }
    }
}

impl WireBatch {
    pub(super) fn into_batch(self) -> Result<Batch> {
        Batch::from_payload(self.after, self.run, self.payload)
    }
}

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
