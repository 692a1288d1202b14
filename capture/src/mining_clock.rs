//! When the source was last mined, and when it may be again.

use std::time::Duration;

use redoferry_common::Instant;

use crate::progress::Mining;
use crate::source::ReadCost;

#[derive(Default)]
pub(crate) struct MiningClock {
    ended_at: Option<Instant>,
    rest: Duration,
}

impl MiningClock {
    pub(crate) fn note_pass(&mut self, ReadCost { time, rest }: ReadCost, is_current: bool) -> Mining {
        let period = self.ended_at.replace(Instant::now()).map_or(time, Instant::elapsed).max(time);
        self.rest = if is_current { rest } else { Duration::ZERO };
        let share_percent = (time.as_micros() * 100).checked_div(period.as_micros()).unwrap_or(0) as u64;
        Mining { pass_millis: time.as_millis() as u64, share_percent, rest_seconds: self.rest.as_secs() }
    }

    pub(crate) fn rest_left(&self) -> Duration {
        self.ended_at.map_or(Duration::ZERO, |at| self.rest.saturating_sub(at.elapsed()))
    }

    pub(crate) fn end_rest(&mut self) {
        self.rest = Duration::ZERO;
    }
}
