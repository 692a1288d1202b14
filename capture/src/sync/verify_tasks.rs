//! What a verification has yet to send, and what it has asked a destination.

use std::collections::VecDeque;

use redoferry_common::{KeyRange, TableId};
use serde::{Deserialize, Serialize};

use super::bisect::{Granularity, RangeCount, merged};

/// A range that differs, and its place in the summary's list.
#[derive(Serialize, Deserialize)]
pub(super) struct BadRange {
    pub range: KeyRange,
    pub listed_at: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    Compare {
        ranges: VecDeque<KeyRange>,
        granularity: Granularity,
    },
    /// With no `bad_ranges`, it replaces a table that has not been compared.
    Repair {
        unsent: VecDeque<KeyRange>,
        bad_ranges: Vec<BadRange>,
        attempt: u8,
    },
    Confirm {
        bad_ranges: Vec<BadRange>,
        attempt: u8,
    },
}

impl Task {
    pub(super) fn repair(bad_ranges: Vec<BadRange>, attempt: u8) -> Self {
        let unsent = bad_ranges.iter().map(|bad_range| bad_range.range.clone()).collect();
        Self::Repair { unsent, bad_ranges, attempt }
    }
}

/// What the parts of an entry of digests stand for.
#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    Compared { parts: Vec<RangeCount>, granularity: Granularity },
    Repaired { bad_ranges: Vec<BadRange>, attempt: u8 },
}

impl Question {
    /// The task that asks it again.
    pub(super) fn into_task(self) -> Task {
        match self {
            Self::Compared { parts, granularity } => {
                Task::Compare { ranges: merged(parts).into_iter().map(|part| part.range).collect(), granularity }
            }
            Self::Repaired { bad_ranges, attempt } => Task::Confirm { bad_ranges, attempt },
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct SentDigests {
    pub entry: u64,
    pub table: TableId,
    pub question: Question,
}
