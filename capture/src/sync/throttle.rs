//! Keeps the steps of the background verification short and far apart, since live changes wait during each.

use std::time::Duration;

use redoferry_common::Instant;

/// The rows of a step double while it takes under half of this, and halve while it takes longer.
const STEP_TIME: Duration = Duration::from_millis(100);
const ROWS_MIN: u64 = 4096;
const DOUBLINGS_MAX: u32 = 4;
/// So the verification takes a tenth of the time at most.
const REST_PER_STEP: u32 = 9;

#[derive(Default)]
pub(super) struct Throttle {
    doublings: u32,
    rests_until: Option<Instant>,
}

impl Throttle {
    pub(super) fn rows(&self) -> u64 {
        ROWS_MIN << self.doublings
    }

    pub(super) fn has_rested(&self) -> bool {
        self.rests_until.is_none_or(|until| until <= Instant::now())
    }

    pub(super) fn note_step(&mut self, took: Duration) {
        self.rests_until = Some(Instant::now() + took * REST_PER_STEP);
        if took > STEP_TIME {
            self.doublings = self.doublings.saturating_sub(1);
        } else if took < STEP_TIME / 2 {
            self.doublings = DOUBLINGS_MAX.min(self.doublings + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_grow_while_they_are_quick_and_a_slow_one_earns_a_long_rest() {
        let mut throttle = Throttle::default();
        let rows = [10, 10, 70, 1, 1, 1, 3_600_000].map(|millis| {
            throttle.note_step(Duration::from_millis(millis));
            throttle.rows() >> 10
        });
        assert_eq!(rows, [8, 16, 16, 32, 64, 64, 32]);
        assert!(!throttle.has_rested());
    }
}
