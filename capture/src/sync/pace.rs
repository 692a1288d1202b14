//! Pacing rows by receipts, so that live changes never wait long behind a load or a repair.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const BURSTS_IN_FLIGHT_MAX: usize = 2;
const BURST_WEIGHT_MIN: usize = 32 << 10;
const BURST_WEIGHT_MAX: usize = 16 << 20;
const QUICK_MILLIS: i64 = 2_000;
const SLOW_MILLIS: i64 = 8_000;

#[derive(Serialize, Deserialize)]
struct Burst {
    last_entry: u64,
    weight: usize,
    sent_at_unix_millis: i64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Pace {
    weight: usize,
    in_flight: Vec<Burst>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { weight: BURST_WEIGHT_MIN, in_flight: Vec::new() }
    }
}

impl Pace {
    pub(super) fn has_room(&self, applied_entry: u64) -> bool {
        self.in_flight.iter().filter(|burst| burst.last_entry > applied_entry).count() < BURSTS_IN_FLIGHT_MAX
    }

    /// The weight of the next burst. It grows while bursts are applied quickly, and shrinks while they are slow.
    pub(super) fn next_weight(&mut self, applied_entry: u64, now_unix_millis: i64) -> usize {
        for burst in self.in_flight.extract_if(.., |burst| burst.last_entry <= applied_entry) {
            let weight = match now_unix_millis - burst.sent_at_unix_millis {
                // A burst that wasn't full proves no more than its own weight.
                ..=QUICK_MILLIS => burst.weight.saturating_mul(2).clamp(self.weight, self.weight * 2),
                SLOW_MILLIS.. => self.weight / 2,
                _ => self.weight,
            };
            self.weight = weight.clamp(BURST_WEIGHT_MIN, BURST_WEIGHT_MAX);
        }
        self.weight
    }

    /// Takes time that capture spent mining off the bursts' delay, which is to be the destination's alone.
    pub(crate) fn excuse(&mut self, time: Duration) {
        self.in_flight.iter_mut().for_each(|burst| burst.sent_at_unix_millis += time.as_millis() as i64);
    }

    pub(super) fn note_burst(&mut self, last_entry: u64, weight: usize, sent_at_unix_millis: i64) {
        self.in_flight.push(Burst { last_entry, weight, sent_at_unix_millis });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_grow_while_they_are_applied_quickly_and_shrink_when_not() {
        let (mut pace, mut weight) = (Pace::default(), BURST_WEIGHT_MIN);
        let mut round = |millis| {
            pace.note_burst(1, weight, 0);
            weight = pace.next_weight(1, millis);
            weight >> 10
        };
        assert_eq!([100, 100, 5_000, 9_000, 9_000, 9_000].map(&mut round), [64, 128, 128, 64, 32, 32]);
        assert_eq!([100; 12].map(&mut round)[11], 16 << 10);
    }
}
