//! All that table sync keeps about one destination of a stream.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::TableId;
use serde::{Deserialize, Serialize};

use super::mend::Mend;
use super::row_requests::AnsweredRequest;
use super::{TableEvent, TableState, Verifier};
use crate::reports::Verification;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Destination {
    /// The tables whose state is not `Live`.
    states: BTreeMap<TableId, TableState>,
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
    /// Its receipts say which tables differ. Those of format version 1 don't.
    pub(super) reports_drifts: bool,
}

impl Destination {
    pub(super) fn state(&self, table: TableId) -> TableState {
        self.states.get(&table).copied().unwrap_or_default()
    }

    /// The only way in which a table's state changes.
    pub(super) fn apply(&mut self, event: TableEvent, tables: impl IntoIterator<Item = TableId>) {
        for table in tables {
            match self.state(table).after(event) {
                TableState::Live => self.states.remove(&table),
                state => self.states.insert(table, state),
            };
        }
    }

    /// The tables that are not `Live`, as far as they pass the test.
    pub(super) fn due_tables(&self, is_meant: impl Fn(TableId, TableState) -> bool) -> BTreeSet<TableId> {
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

    pub(super) fn verification(&self) -> Option<&Verification> {
        self.verifier.as_ref().map(|verifier| &verifier.summary)
    }

    pub(super) fn is_verifying(&self) -> bool {
        self.verification().is_some_and(|verification| !verification.is_finished)
    }
}
