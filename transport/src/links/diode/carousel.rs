//! When each entry of one stream is due: at once, and then again at growing intervals for as long as it is retained.

use std::collections::VecDeque;
use std::time::Duration;

use redoferry_queue::SendProgress;
use serde::{Deserialize, Serialize};

use crate::bundle::Span;

/// Round `n` sends an entry this long after its first sending, times four to the power of `n`.
const FIRST_REPEAT_SECONDS: u64 = 10;
const ROUNDS: usize = 12;

/// The repeat schedule of one stream. Times are in Unix seconds. Its size grows only with the logarithm of `retain`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Carousel {
    sent: u64,
    released: u64,
    /// Older marks lie further apart.
    marks: VecDeque<Mark>,
    /// How far each round has come.
    rounds: [u64; ROUNDS],
    #[serde(skip)]
    next_round: usize,
    /// Where the newest receipt stood, if there is a way back for them.
    confirmed: u64,
}

/// Says that all entries up to `entry` were first sent by the time `at`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Mark {
    entry: u64,
    at: u64,
}

/// Why entries are sent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    New,
    Round(usize),
}

pub(super) type Due = Option<(Reason, Span)>;

impl Carousel {
    pub(super) fn progress(&self) -> SendProgress {
        SendProgress { sent: self.sent, released: self.released }
    }

    /// Releases the entries that have been retained for long enough.
    pub(super) fn release(&mut self, retain: Duration, now: u64) {
        while let Some(mark) = self.marks.pop_front_if(|mark| now.saturating_sub(mark.at) > retain.as_secs()) {
            self.released = mark.entry;
        }
    }

    /// Starts again from the receipt if the receipt went backwards, or lacks entries that no round will repeat.
    pub(super) fn follow_receipt(&mut self, stored: u64) {
        if stored < self.confirmed.max(self.released) {
            *self = Self { sent: stored, released: stored, ..Self::default() };
        }
        self.confirmed = stored;
    }

    pub(super) fn new_entries(&self, head: u64) -> Due {
        (self.sent < head).then_some((Reason::New, (self.sent + 1, head)))
    }

    /// Returns entries that are due again. The rounds take turns, or the first would starve the others on a busy link.
    pub(super) fn repeat(&self, now: u64) -> Due {
        (0..ROUNDS).map(|step| (self.next_round + step) % ROUNDS).find_map(|round| {
            // What a later round is due for as well is sent only once, by that round.
            let done = self.rounds[round].max(self.due_through(round + 1, now));
            let due = self.due_through(round, now);
            (done < due).then_some((Reason::Round(round), (done + 1, due)))
        })
    }

    fn due_through(&self, round: usize, now: u64) -> u64 {
        let delay = FIRST_REPEAT_SECONDS << (2 * round);
        let due = self.marks.iter().take_while(|mark| now.saturating_sub(mark.at) >= delay);
        due.last().map_or(self.released, |mark| mark.entry)
    }

    pub(super) fn note_sent(&mut self, reason: Reason, through: u64, now: u64) {
        match reason {
            Reason::Round(round) => (self.rounds[round], self.next_round) = (through, round + 1),
            Reason::New => {
                self.sent = through;
                self.marks.push_back(Mark { entry: through, at: now });
                self.thin_marks(now);
            }
        }
    }

    /// Drops marks that lie close together. Their entries then count as sent later, by at most an eighth of their age.
    fn thin_marks(&mut self, now: u64) {
        for at in (1..self.marks.len().saturating_sub(1)).rev() {
            let (before, after) = (self.marks[at - 1].at, self.marks[at + 1].at);
            if after.abs_diff(before) <= now.saturating_sub(after) / 8 {
                self.marks.remove(at);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_day_takes_few_marks_and_no_entry_is_released_early() {
        let (mut carousel, retain) = (Carousel::default(), 40_000);
        for second in 1..86_400 {
            carousel.note_sent(Reason::New, second, second);
            carousel.release(Duration::from_secs(retain), second);
            assert!(carousel.released <= second.saturating_sub(retain));
            assert!(carousel.released >= second.saturating_sub(retain + retain / 4));
            assert!(carousel.marks.len() < 200);
        }
    }

    #[test]
    fn later_rounds_get_their_turn_on_a_busy_line() {
        let mut carousel = Carousel::default();
        for second in 1..200 {
            carousel.note_sent(Reason::New, 10 * second, second);
            if let Some((reason, span)) = carousel.repeat(second) {
                carousel.note_sent(reason, span.0, second);
            }
        }
        assert!(carousel.rounds[2] > 0);
    }

    #[test]
    fn an_entry_is_repeated_at_growing_intervals_until_it_is_released() {
        let (mut carousel, mut times) = (Carousel::default(), Vec::new());
        carousel.note_sent(Reason::New, 1, 0);
        for second in 0..20_000 {
            carousel.release(Duration::from_secs(3600), second);
            if let Some((reason, span)) = carousel.repeat(second) {
                carousel.note_sent(reason, span.1, second);
                times.push(second);
            }
        }
        assert_eq!(times, [10, 40, 160, 640, 2560]);
    }
}
