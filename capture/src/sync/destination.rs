//! All that table sync keeps about one destination of a stream.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::TableId;
use serde::{Deserialize, Serialize};

use super::mend::Mend;
use super::resync_log::ResyncLog;
use super::row_requests::AnsweredRequest;
use super::{Outcome, SyncState, TableEvent, Verifier};
use crate::reports::{Purpose, Verification};

/// An outcome stays this long, so that `redoferry verify` can read it before another comparison takes its place.
const OUTCOME_SECONDS_MIN: u64 = 5;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Destination {
    /// The tables whose state is not `Live`.
    states: BTreeMap<TableId, SyncState>,
    /// The tables that came in with rows and that no load has sent. A later `initial_sync` applies to these.
    pub(super) never_loaded: BTreeSet<TableId>,
    /// Its route is new to a running stream, and nothing has been done about its first rows yet.
    pub is_joining: bool,
    /// The newest verification. One that has finished stays, as the record of its outcome.
    pub(super) verifier: Option<Verifier>,
    pub(super) mend: Option<Mend>,
    pub(super) answered_request: Option<AnsweredRequest>,
    /// The newest entry that aborted a load before this destination's route came, or 0.
    pub(super) missed_abort_entry: u64,
    /// The newest entry that may delete rows there, which is a repair or a TRUNCATE.
    pub(super) newest_removing_entry: u64,
    pub(super) resyncs: ResyncLog,
    /// For each table, the Unix time as of which digests last showed it to be equal.
    pub(super) proved_at: BTreeMap<TableId, i64>,
    /// The tables that the background verification has yet to compare in this round, and when it last moved on.
    pub(super) unverified: BTreeSet<TableId>,
    pub(super) verified_at_unix_seconds: Option<i64>,
}

impl Destination {
    pub(super) fn state(&self, table: TableId) -> SyncState {
        self.states.get(&table).copied().unwrap_or_default()
    }

    /// The only way in which a table's state changes.
    pub(super) fn apply(&mut self, event: TableEvent, tables: impl IntoIterator<Item = TableId>) {
        for table in tables {
            match self.state(table).after(event) {
                SyncState::Live => {
                    self.resyncs.forget_cause(table);
                    self.states.remove(&table)
                }
                state => self.states.insert(table, state),
            };
        }
    }

    /// The tables that are not `Live`, as far as they pass the test.
    pub(super) fn due_tables(&self, is_meant: impl Fn(TableId, SyncState) -> bool) -> BTreeSet<TableId> {
        self.states.iter().filter(|(table, state)| is_meant(**table, **state)).map(|(table, _)| *table).collect()
    }

    pub(super) fn due_count(&self) -> usize {
        self.states.len()
    }

    /// Drops what is due for tables that a load or a mend brings up to date, or that leave the stream.
    pub(super) fn supersede(&mut self, is_meant: impl Fn(TableId) -> bool) {
        self.never_loaded.retain(|table| !is_meant(*table));
        self.apply(TableEvent::Superseded, self.due_tables(|table, _| is_meant(table)));
    }

    /// Ends all work for a destination that is detached or has lost its route.
    pub(super) fn dismiss(&mut self) {
        self.apply(TableEvent::Superseded, self.due_tables(|_, _| true));
        (self.answered_request, self.mend, self.is_joining) = (None, None, false);
        self.verifier.iter_mut().for_each(Verifier::cancel);
    }

    /// Notes that the verifier is done with a table.
    pub(super) fn conclude(&mut self, table: TableId, outcome: Outcome, now_unix_seconds: i64) {
        if let Outcome::Equal { as_of_unix_seconds } = outcome {
            self.proved_at.insert(table, as_of_unix_seconds);
        }
        if self.unverified.remove(&table) {
            self.verified_at_unix_seconds = Some(now_unix_seconds);
        }
        match self.verification().map(|verification| verification.purpose) {
            Some(Purpose::First) => self.apply(TableEvent::ComparisonEnded, [table]),
            Some(Purpose::Resync) => {
                self.resyncs.note_end(table, outcome, now_unix_seconds);
                self.apply(TableEvent::ResyncEnded, [table]);
            }
            Some(Purpose::Asked | Purpose::Background) | None => {}
        }
    }

    /// Whether a comparison that nobody asked for may take the place of the newest verification.
    pub(super) fn may_begin_unasked(&self, now_unix_millis: i64) -> bool {
        let is_old = |at: i64| (now_unix_millis / 1000).abs_diff(at) >= OUTCOME_SECONDS_MIN;
        self.verification().is_none_or(|last| match last.purpose {
            Purpose::Background => true,
            Purpose::First | Purpose::Resync => last.is_finished,
            Purpose::Asked => last.finished_at_unix_seconds.is_some_and(is_old),
        })
    }

    pub(super) fn verification(&self) -> Option<&Verification> {
        self.verifier.as_ref().map(|verifier| &verifier.summary)
    }

    pub(super) fn is_verifying(&self) -> bool {
        self.verification().is_some_and(|verification| !verification.is_finished)
    }
}
