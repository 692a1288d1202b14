//! Orders, which travel from an origin to one destination beside the batches.

use serde::{Deserialize, Serialize};

use crate::{StreamPosition, TableName};

/// An instruction to one destination that overtakes the stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// Rises with each order of an origin.
    pub id: u64,
    /// The stream's [`StreamPosition::identity`], so that an order can't affect another history's entry.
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
    /// Capture saw somebody other than apply write to this target table. This instruction never leaves its node.
    Suspect { table: TableName },
}

impl Instruction {
    /// Accept the tables as they are, although they are known to differ. No transaction has entry 0, so this is no skip.
    pub const ACCEPT: Self = Self::Skip { entry: 0 };
}
