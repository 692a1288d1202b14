//! One destination's recent resyncs, by which repeated ones are spaced out.

use std::collections::BTreeMap;

use redoferry_common::TableId;
use serde::{Deserialize, Serialize};

use super::Outcome;

/// The first resyncs follow each other at once, since one release brings several doubts. Then the pause doubles.
const UNSPACED: u32 = 2;
/// The longest pause is 2^14 seconds, or about four and a half hours.
const DOUBLINGS_MAX: u32 = 14;
/// A table that has needed no resync for this long, and for four of its pauses, starts afresh.
const QUIET_SECONDS: u64 = 600;
/// After this many resyncs that left a difference, `redoferry wait` no longer waits for the next.
const FAILURES_MAX: u32 = 3;

/// What a resync costs the link, in doublings of the pause after it.
#[derive(Clone, Copy)]
pub(super) enum Cost {
    Digests = 1,
    WholeTable = 4,
}

#[derive(Default, Serialize, Deserialize)]
struct Resyncs {
    /// Why the origin doubts the table. `None` if only the destination does.
    cause: Option<String>,
    count: u32,
    spacing: u32,
    failures: u32,
    ended_at_unix_seconds: i64,
}

impl Resyncs {
    fn pause_seconds(&self) -> u64 {
        self.spacing.checked_sub(UNSPACED).map_or(0, |doublings| 1 << doublings.min(DOUBLINGS_MAX))
    }

    /// A clock that was set back ends a pause, and doesn't prolong it.
    fn seconds_since(&self, now_unix_seconds: i64) -> u64 {
        now_unix_seconds.abs_diff(self.ended_at_unix_seconds)
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct ResyncLog(BTreeMap<TableId, Resyncs>);

impl ResyncLog {
    pub(super) fn note_doubt(&mut self, table: TableId, cause: &str) {
        self.0.entry(table).or_default().cause = Some(cause.to_owned());
    }

    pub(super) fn seconds_to_wait(&self, table: TableId, now_unix_seconds: i64) -> u64 {
        self.0.get(&table).map_or(0, |it| it.pause_seconds().saturating_sub(it.seconds_since(now_unix_seconds)))
    }

    pub(super) fn note_beginning(&mut self, table: TableId, cost: Cost, now_unix_seconds: i64) {
        let resyncs = self.0.entry(table).or_default();
        if resyncs.seconds_since(now_unix_seconds) >= QUIET_SECONDS.max(4 * resyncs.pause_seconds()) {
            (resyncs.count, resyncs.spacing) = (0, 0);
        }
        resyncs.count = resyncs.count.saturating_add(1);
        resyncs.spacing = (resyncs.spacing + cost as u32).min(UNSPACED + DOUBLINGS_MAX);
        resyncs.ended_at_unix_seconds = now_unix_seconds;
    }

    pub(super) fn note_end(&mut self, table: TableId, outcome: Outcome, now_unix_seconds: i64) {
        let resyncs = self.0.entry(table).or_default();
        resyncs.ended_at_unix_seconds = now_unix_seconds;
        match outcome {
            Outcome::Unproved => (resyncs.failures, resyncs.spacing) = (resyncs.failures + 1, resyncs.spacing + 1),
            Outcome::Equal { .. } | Outcome::Unanswered => resyncs.failures = 0,
        }
    }

    pub(super) fn forget_cause(&mut self, table: TableId) {
        self.0.entry(table).and_modify(|resyncs| resyncs.cause = None);
    }

    /// The tables whose resyncs keep leaving differences.
    pub(super) fn failing(&self) -> Vec<TableId> {
        self.0.iter().filter(|(_, it)| it.failures >= FAILURES_MAX).map(|(table, _)| *table).collect()
    }

    /// Follows the table's name in a sentence. `None` unless the origin has a cause, or has something to add to one.
    pub(super) fn describe(&self, table: TableId, now_unix_seconds: i64) -> Option<String> {
        let resyncs = self.0.get(&table)?;
        let mut text = format!("is in doubt: {}", resyncs.cause.as_ref()?);
        if let seconds @ 1.. = self.seconds_to_wait(table, now_unix_seconds) {
            text += &format!("; it has had {} resyncs in a row, so the next waits {seconds} s", resyncs.count);
        }
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_resyncs_are_spaced_out_until_the_table_has_been_quiet() {
        let (mut log, table, mut now) = (ResyncLog::default(), TableId(0), 1_000_000);
        let mut resync_after = |quiet_seconds: u64| {
            now += log.seconds_to_wait(table, now).max(quiet_seconds) as i64;
            log.note_beginning(table, Cost::Digests, now);
            log.note_end(table, Outcome::Equal { as_of_unix_seconds: now }, now);
            log.seconds_to_wait(table, now)
        };
        assert_eq!([0; 6].map(&mut resync_after), [0, 1, 2, 4, 8, 16]);
        assert_eq!([0; 20].map(&mut resync_after)[19], 16_384);
        assert_eq!(resync_after(86_400), 0);
    }
}
