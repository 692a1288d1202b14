//! A set of keys, held as ranges.

use redoferry_common::{Key, KeyRange};
use serde::{Deserialize, Serialize};

/// Twice what a verification can have under way. Beyond this the last ranges are joined, so the set has more keys.
const RANGES_MAX: usize = 4096;

/// In rising order, with no overlap.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct RangeSet(Vec<KeyRange>);

impl RangeSet {
    pub(super) fn whole() -> Self {
        Self(vec![KeyRange::default()])
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn contains(&self, key: &Key) -> bool {
        let place = self.0.partition_point(|range| range.through.as_ref().is_some_and(|through| through < key));
        self.0.get(place).is_some_and(|range| range.contains(key))
    }

    pub(super) fn add(&mut self, range: KeyRange) {
        let place = self.cut_out(&range);
        self.0.insert(place, range);
        self.join_last_ranges();
    }

    pub(super) fn remove(&mut self, range: &KeyRange) {
        self.cut_out(range);
        self.join_last_ranges();
    }

    /// Removes these keys from the ranges, and returns the index at which they would lie.
    fn cut_out(&mut self, cut: &KeyRange) -> usize {
        // Whether some key can lie above `after` and up to `through`.
        let has_room = |after: &Option<Key>, through: &Option<Key>| {
            after.as_ref().zip(through.as_ref()).is_none_or(|(after, through)| after < through)
        };
        let first = self.0.partition_point(|range| !has_room(&cut.after, &range.through));
        let end = self.0.partition_point(|range| has_room(&range.after, &cut.through)).max(first);
        let met = &self.0[first..end];
        let below = met.first().filter(|range| cut.after.is_some() && has_room(&range.after, &cut.after));
        let above = met.last().filter(|range| cut.through.is_some() && has_room(&cut.through, &range.through));
        let below = below.map(|range| KeyRange::new(range.after.clone(), cut.after.clone()));
        let above = above.map(|range| KeyRange::new(cut.through.clone(), range.through.clone()));
        let place = first + usize::from(below.is_some());
        self.0.splice(first..end, below.into_iter().chain(above));
        place
    }

    fn join_last_ranges(&mut self) {
        let last = self.0.drain(self.0.len().min(RANGES_MAX)..).next_back();
        if let Some(last) = last {
            self.0[RANGES_MAX - 1].through = last.through;
        }
    }
}

#[cfg(test)]
mod tests {
    use redoferry_common::Value;

    use super::*;

    #[test]
    fn ranges_agree_with_a_plain_set_of_keys() {
        let key = |number: i64| Key(vec![Value::integer(number)]);
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut set, mut model) = (RangeSet::default(), [false; 14]);
            for _ in 0..30 {
                let after = random.i64(-1..12);
                let (through, is_added) = (random.i64(after + 1..14), random.bool());
                let range = KeyRange::new((after >= 0).then(|| key(after)), (through < 13).then(|| key(through)));
                if is_added {
                    set.add(range)
                } else {
                    set.remove(&range)
                }
                model[(after + 1) as usize..=through as usize].fill(is_added);
                for (number, is_held) in (0..).zip(model) {
                    let holding = set.0.iter().filter(|range| range.contains(&key(number))).count();
                    assert_eq!((holding, set.contains(&key(number))), (is_held.into(), is_held), "seed {seed}");
                }
                assert_eq!(set.is_empty(), model == [false; 14], "seed {seed}");
            }
        }
    }
}
