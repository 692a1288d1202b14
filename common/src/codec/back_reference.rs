//! Back-references: lanes that only repeat another lane's latest value, as a foreign key repeats its parent's key.
//!
//! Such a lane is stored as one byte, which is its distance from the lane that it repeats.

use super::bytes::damaged;
use crate::{Result, Value};

/// How many lanes back a reference may reach.
pub(super) const DISTANCE_MAX: usize = 128;
/// Bounds the comparisons for each value where many lanes agree by chance.
const CANDIDATES_MAX: usize = 8;

/// Only values that own no memory can be referenced, so a few bytes can't claim many copies of a long one.
fn can_be_referenced(value: &Value) -> bool {
    matches!(value, Value::Null | Value::Number { .. } | Value::Timestamp(_) | Value::Float(_))
}

/// Collects each lane's values in change order, and notices which lanes can be back-references.
#[derive(Default)]
pub(super) struct LaneCollector<'a> {
    values: Vec<Vec<&'a Value>>,
    /// For each lane, the earlier lanes that it has always repeated so far, nearest first.
    candidates: Vec<Vec<usize>>,
}

impl<'a> LaneCollector<'a> {
    /// Lanes must get their first values in the order of their numbers.
    pub(super) fn push(&mut self, lane: usize, value: &'a Value, is_key: &[bool]) {
        let repeats = |source: &usize| can_be_referenced(value) && self.values[*source].last() == Some(&value);
        if lane == self.values.len() {
            // Keys are decoded before all else, so a key lane can refer only to a key lane.
            let in_reach = (0..lane).rev().take(DISTANCE_MAX).filter(|source| is_key[*source] || !is_key[lane]);
            self.candidates.push(in_reach.filter(repeats).take(CANDIDATES_MAX).collect());
            self.values.push(Vec::new());
        } else {
            self.candidates[lane].retain(repeats);
        }
        self.values[lane].push(value);
    }

    pub(super) fn values(&self, lane: usize) -> &[&'a Value] {
        &self.values[lane]
    }

    /// The distance back to the lane that this lane repeats, if there is one.
    pub(super) fn reference_distance(&self, lane: usize) -> Option<usize> {
        self.candidates[lane].first().map(|source| lane - source)
    }
}

/// A decoded lane.
#[derive(Clone)]
pub(super) enum Lane {
    Values(std::vec::IntoIter<Value>),
    BackReference { distance: usize },
}

/// Hands out each decoded lane's values in change order.
pub(super) struct LaneReader {
    lanes: Vec<Lane>,
    is_referenced: Vec<bool>,
    latest: Vec<Option<Value>>,
}

impl LaneReader {
    pub(super) fn new(lane_count: usize) -> Self {
        Self {
            lanes: vec![Lane::Values(Vec::new().into_iter()); lane_count],
            is_referenced: vec![false; lane_count],
            latest: vec![None; lane_count],
        }
    }

    pub(super) fn fill(&mut self, lane: usize, content: Lane) -> Result<()> {
        if let Lane::BackReference { distance } = content {
            let source = lane.checked_sub(distance).ok_or_else(|| damaged("a back-reference to no column"))?;
            self.is_referenced[source] = true;
        }
        self.lanes[lane] = content;
        Ok(())
    }

    #[inline]
    pub(super) fn next(&mut self, lane: usize) -> Result<Value> {
        let value = match &mut self.lanes[lane] {
            Lane::Values(values) => values.next(),
            Lane::BackReference { distance } => self.latest[lane - *distance].clone(),
        };
        let value = value.ok_or_else(|| damaged("a back-reference to no value"))?;
        self.remember(lane, &value);
        Ok(value)
    }

    /// Makes `value` the lane's latest.
    #[inline]
    pub(super) fn remember(&mut self, lane: usize, value: &Value) {
        if self.is_referenced[lane] {
            self.latest[lane] = can_be_referenced(value).then(|| value.clone());
        }
    }
}
