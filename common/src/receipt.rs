//! Receipts, which travel from a destination back to the origin.

use serde::{Deserialize, Serialize};

use crate::{ApplyReport, StreamPosition};

/// What a destination has stored and applied of one stream. A newer receipt replaces an older one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// Every entry up to here is in the inbox or already applied. A lower position than before means "send again".
    pub stored: StreamPosition,
    /// Entries in the inbox beyond a gap, as first and last numbers.
    pub stored_beyond: Vec<(u64, u64)>,
    /// The id of the last order that reached the inbox.
    pub last_order: u64,
    pub report: ApplyReport,
    /// Drawn at random when the inbox is created.
    pub inbox: u64,
    /// Counts every change but a rise of `stored`, `applied` or `applied_through`, so that a receipt of progress alone stays small.
    pub revision: u64,
}

impl Receipt {
    /// Keeps a receipt small. One that lists this many spans in `stored_beyond` may have left out later ones.
    pub const SPANS_BEYOND_MAX: usize = 64;

    pub fn version(&self) -> ReceiptVersion {
        let ApplyReport { applied, applied_through, .. } = self.report;
        ReceiptVersion { inbox: self.inbox, age: [self.revision, self.stored.entry, applied.entry, applied_through.0] }
    }
}

/// Tells one receipt from another, and orders the receipts of one inbox without a clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReceiptVersion {
    pub inbox: u64,
    age: [u64; 4],
}

impl ReceiptVersion {
    /// Versions of different inboxes have no order.
    pub fn precedes(self, other: Self) -> bool {
        self.inbox == other.inbox && self.age < other.age
    }
}
