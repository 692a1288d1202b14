//! What travels beside batches: receipts back to the origin, and orders from it.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::{Commit, Error, ErrorKind, Key, LogPosition, StreamPosition, TableId, TableName};

/// A destination's word on one stream. A newer receipt replaces an older one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// Every entry up to here is in the inbox or already applied. Lower than before means "send again".
    pub stored: StreamPosition,
    /// Entries in the inbox beyond a hole, as first and last numbers.
    pub stored_beyond: Vec<(u64, u64)>,
    /// The id of the last order that reached the inbox.
    pub last_order: u64,
    pub report: ApplyReport,
    /// Drawn at random when the inbox is created.
    pub inbox: u64,
    /// Counts every change but a rise of `stored`, `applied` or `applied_through`, so that mere progress stays small.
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

/// Tells one receipt from another, and orders those of one inbox with no clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReceiptVersion {
    pub inbox: u64,
    age: [u64; 4],
}

impl ReceiptVersion {
    /// Editions of different inboxes have no order.
    pub fn precedes(self, other: Self) -> bool {
        self.inbox == other.inbox && self.age < other.age
    }
}

/// The part of a receipt that apply writes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplyReport {
    /// The target's checkpoint.
    pub applied: StreamPosition,
    /// The position in the source's log that the target has reached.
    pub applied_through: LogPosition,
    /// What holds the stream.
    pub failure: Option<Failure>,
    /// How many transactions are set aside, and the failures of the oldest of them.
    pub parked_count: u64,
    pub parked: Vec<Failure>,
    /// How many tables wait for their load, or the rest of it.
    pub loading: u64,
    /// The newest entries of digests that didn't match. One that is applied and not listed matched.
    /// See also [`Self::drifts`] and [`Self::empty_tables`].
    pub findings: Vec<DigestResult>,
    /// How many rows the target is known to lack, and the first of them, for the origin to send as repairs.
    pub wanted_count: u64,
    pub wanted: Vec<(TableId, Key)>,
    /// The origin has said that it sends nothing more until a reset.
    pub is_detached: bool,
    /// Rows may differ from the source's, and changes that don't fit them are tolerated.
    pub is_mending: bool,
}

impl ApplyReport {
    /// An origin may have no more entries of digests than this unanswered.
    pub const FINDINGS_MAX: usize = 8;
    pub const PARKED_MAX: usize = 16;
    pub const WANTED_MAX: usize = 64;
}

/// What came of comparing one entry of [`crate::Digests`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DigestResult {
    pub entry: u64,
    /// The parts that differ, counted through all its runs.
    pub differing: Vec<u16>,
    /// Why nothing could be compared, with the next step.
    pub obstacle: Option<String>,
}

/// Why an entry could not be applied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The first entry of the transaction, or 0 if the trouble is with the target as a whole.
    pub entry: u64,
    pub commit: Option<Commit>,
    pub table: Option<String>,
    pub key: Option<String>,
    pub ora: Option<u32>,
    pub message: String,
    pub fix: String,
}

/// Users know a duplicate key as ORA-00001, whichever database or check found it.
impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        let (ora, message) = match (error.code(), error.kind()) {
            (None, ErrorKind::DuplicateKey) => (Some(1), format!("ORA-00001: {}", error.message())),
            _ => (error.ora(), error.message().to_owned()),
        };
        Self { ora, message, fix: error.next_step().unwrap_or_default().to_owned(), ..Self::default() }
    }
}

impl Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut place = Vec::new();
        place.extend((self.entry > 0).then(|| format!("entry {}", self.entry)));
        place.extend(self.commit.map(|commit| format!("transaction {} at SCN {}", commit.xid, commit.position)));
        place.extend(self.table.as_ref().map(|table| format!("table {table}")));
        place.extend(self.key.as_ref().map(|key| format!("row ({key})")));
        let separator = if place.is_empty() { "" } else { ": " };
        write!(out, "{}{separator}{}", place.join(", "), self.message)
    }
}

/// An instruction to one destination that overtakes the stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// Rises with each order of an origin.
    pub id: u64,
    /// The stream's [`StreamPosition::identity`], so that an order can't strike another history's entry.
    pub identity: u64,
    pub instruction: Instruction,
    /// `user@node`, for the sync log.
    pub given_by: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Instruction {
    /// Try what is held or parked again now.
    Retry,
    /// Set this held or parked transaction aside for good.
    Skip { entry: u64 },
    /// Move the checkpoint to just before a reload of every table or a mend, giving up whatever lies between.
    Reset {
        to: StreamPosition,
        /// The destination's history is not the origin's, so its table ids and entry numbers mean nothing.
        is_over_fork: bool,
    },
    /// Nothing more comes until a reset.
    Detach,
    /// Capture saw somebody else than apply write to this target table's rows. It never leaves its node.
    Suspect { table: TableName },
}

impl Instruction {
    /// Take the tables as they are, though they are known to differ. No transaction has entry 0.
    pub const ACCEPT: Self = Self::Skip { entry: 0 };
}
