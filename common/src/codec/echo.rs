//! Lanes that only repeat another lane's latest value, as a foreign key repeats its parent's key.

use super::bytes::damaged;
use crate::{Result, Value};

/// How many lanes back an echo may reach.
pub(super) const DISTANCE_MAX: usize = 128;
/// Bounds the comparisons for each value where many lanes agree by chance.
const CANDIDATES_MAX: usize = 8;

/// Only values that own no memory are echoed, so a few bytes can't claim many copies of a long one.
fn can_echo(value: &Value) -> bool {
    matches!(value, Value::Null | Value::Number { .. } | Value::Timestamp(_) | Value::Float(_))
}

/// Gathers each lane's values, in change order, and notices echoes on the way.
#[derive(Default)]
pub(super) struct Gathered<'a> {
    values: Vec<Vec<&'a Value>>,
    /// For each lane, the earlier ones that it has echoed without fail, nearest first.
    candidates: Vec<Vec<usize>>,
}

impl<'a> Gathered<'a> {
    /// Lanes must get their first values in the order of their numbers.
    pub(super) fn push(&mut self, lane: usize, value: &'a Value, is_key: &[bool]) {
        let repeats = |source: &usize| can_echo(value) && self.values[*source].last() == Some(&value);
        if lane == self.values.len() {
            // Keys are decoded before all else, so they can echo only keys.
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

    /// How many lanes back the one lies that this lane echoes.
    pub(super) fn echo_distance(&self, lane: usize) -> Option<usize> {
        self.candidates[lane].first().map(|source| lane - source)
    }
}

/// A decoded lane.
#[derive(Clone)]
pub(super) enum Lane {
    Values(std::vec::IntoIter<Value>),
    Echo { distance: usize },
}

/// Deals each lane's values out again, in change order.
pub(super) struct Dealer {
    lanes: Vec<Lane>,
    is_echoed: Vec<bool>,
    latest: Vec<Option<Value>>,
}

impl Dealer {
    pub(super) fn new(lane_count: usize) -> Self {
        Self {
            lanes: vec![Lane::Values(Vec::new().into_iter()); lane_count],
            is_echoed: vec![false; lane_count],
            latest: vec![None; lane_count],
        }
    }

    pub(super) fn fill(&mut self, lane: usize, content: Lane) -> Result<()> {
        if let Lane::Echo { distance } = content {
            let source = lane.checked_sub(distance).ok_or_else(|| damaged("an echo of no column"))?;
            self.is_echoed[source] = true;
        }
        self.lanes[lane] = content;
        Ok(())
    }

    #[inline]
    pub(super) fn next(&mut self, lane: usize) -> Result<Value> {
        let value = match &mut self.lanes[lane] {
            Lane::Values(values) => values.next(),
            Lane::Echo { distance } => self.latest[lane - *distance].clone(),
        };
        let value = value.ok_or_else(|| damaged("an echo of no value"))?;
        self.remember(lane, &value);
        Ok(value)
    }

    /// Makes `value` the lane's latest.
    #[inline]
    pub(super) fn remember(&mut self, lane: usize, value: &Value) {
        if self.is_echoed[lane] {
            self.latest[lane] = can_echo(value).then(|| value.clone());
        }
    }
}
