//! From the parts of a digest that differ to the smaller parts to ask about next.

use redoferry_common::{KeyRange, TableSchema};
use serde::{Deserialize, Serialize};

const ROWS_PER_PART: [u64; 4] = [4096, 256, 16, 1];
/// With more parts wrong than this, sending them again costs less than a digest of each of their rows.
const PARTS_FOR_SINGLE_ROWS_MAX: usize = 4;

/// A key range, with the number of rows that the source had in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct RangeCount {
    pub range: KeyRange,
    pub rows: u64,
}

/// How closely ranges are compared.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Granularity {
    pub rows_per_part: u64,
    pub is_first: bool,
}

impl Granularity {
    pub(super) const FIRST: Self = Self { rows_per_part: ROWS_PER_PART[0], is_first: true };

    /// The granularity at which to compare these parts of one entry again, or `None` once they count as differences.
    ///
    /// A first comparison never counts, because a commit may reach the stream just after a digest that shows it.
    pub(super) fn next(self, differing: &[RangeCount], schema: &TableSchema) -> Option<Self> {
        let rows_max = differing.iter().map(|part| part.rows).max().unwrap_or(0).min(self.rows_per_part);
        let is_worthwhile = |rows: &u64| *rows > 1 || differing.len() <= PARTS_FOR_SINGLE_ROWS_MAX;
        let finer = ROWS_PER_PART.into_iter().find(|rows| schema.is_ranged() && *rows < rows_max).filter(is_worthwhile);
        let rows_per_part = finer.or(self.is_first.then_some(self.rows_per_part))?;
        Some(Self { rows_per_part, is_first: false })
    }
}

/// Joins parts, given in key order, that touch.
pub(super) fn merged(parts: Vec<RangeCount>) -> Vec<RangeCount> {
    let mut joined: Vec<RangeCount> = Vec::new();
    for part in parts {
        match joined.last_mut() {
            Some(last) if last.range.through.is_some() && last.range.through == part.range.after => {
                (last.range.through, last.rows) = (part.range.through, last.rows + part.rows);
            }
            _ => joined.push(part),
        }
    }
    joined
}
