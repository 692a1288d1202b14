//! How far capture is, as `redoferry status` reads it.

use redoferry_common::{LogPosition, Result, Xid};
use redoferry_queue::Outbox;
use serde::{Deserialize, Serialize};

use crate::source::Reach;

pub(super) const PROGRESS_STATE: &str = "progress";
pub(super) const OLDEST_OPEN_MAX: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Every transaction that committed up to here is in the outbox.
    pub scn: LogPosition,
    pub saved_at_unix_seconds: i64,
    /// So is every one that committed before this time, by this machine's clock.
    pub current_at_unix_seconds: i64,
    pub open_transactions: u64,
    /// The oldest of them, each with the time at which it joined this list.
    pub oldest_open: Vec<(Xid, i64)>,
    /// Each redo thread with the sequence of its oldest log that is still needed.
    pub needed_logs: Vec<(u32, u64)>,
    /// The highest commit released so far.
    pub(super) released_scn: LogPosition,
    /// An SCN that the source had at a known time, and that capture has yet to reach.
    pub(super) goal: Option<(LogPosition, i64)>,
}

/// `None` until capture has saved its first position.
pub fn progress(outbox: &Outbox) -> Result<Option<Progress>> {
    outbox.state(PROGRESS_STATE)
}

impl Progress {
    /// Passes that find nothing save no more often than this.
    pub const IDLE_SAVE_SECONDS: u64 = 5;

    /// A source that is never idle is measured by how long its SCNs take to be reached.
    /// On RAC, a pass that has read everything may still hold commits back for a quiet thread.
    pub(super) fn note_pass(&mut self, reach: &Reach, holds_commits: bool, began_at: i64) {
        if reach.is_current && !holds_commits {
            (self.current_at_unix_seconds, self.goal) = (began_at, None);
            return;
        }
        if let Some((_, at)) = self.goal.take_if(|(scn, _)| *scn <= reach.horizon_scn) {
            self.current_at_unix_seconds = at;
        }
        self.goal = self.goal.or(reach.current_scn.map(|scn| (scn, began_at)));
    }

    pub(super) fn note_save(&mut self, oldest_open: Vec<Xid>, now: i64) {
        let since = |xid| self.oldest_open.iter().find(|(known, _)| *known == xid).map_or(now, |(_, since)| *since);
        self.oldest_open = oldest_open.into_iter().map(|xid| (xid, since(xid))).collect();
        if self.current_at_unix_seconds == 0 {
            self.current_at_unix_seconds = now;
        }
        self.saved_at_unix_seconds = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commits_that_wait_for_a_quiet_thread_count_as_lag() {
        let mut progress = Progress::default();
        let reach = Reach {
            horizon_scn: LogPosition(5),
            current_scn: Some(LogPosition(9)),
            is_current: true,
            ..Reach::default()
        };
        progress.note_pass(&reach, false, 100);
        progress.note_pass(&reach, true, 900);
        assert_eq!(progress.current_at_unix_seconds, 100);
    }

    #[test]
    fn a_busy_source_lags_by_the_time_that_its_scns_take_to_be_reached() {
        let lag_at_the_end = |read_a_second: u64| {
            let mut progress = Progress::default();
            for second in 1..=1000 {
                let (horizon_scn, current_scn) = (second * read_a_second, Some(LogPosition(second * 10 + 5)));
                progress.note_pass(
                    &Reach { horizon_scn: LogPosition(horizon_scn), current_scn, ..Reach::default() },
                    false,
                    second as i64,
                );
            }
            1000 - progress.current_at_unix_seconds
        };
        assert_eq!(lag_at_the_end(10), 1);
        assert!(lag_at_the_end(5) >= 500);
    }

    #[test]
    fn an_open_transaction_keeps_its_time() {
        let (mut progress, [old, new]) = (Progress::default(), [1, 2].map(|slot| Xid { slot, ..Xid::default() }));
        progress.note_save(vec![old], 10);
        progress.note_save(vec![old, new], 20);
        assert_eq!(progress.oldest_open, [(old, 10), (new, 20)]);
    }
}
