//! When digests last showed each table to be equal, and whether an operator has accepted that it is not.

use redoferry_common::{KeyRange, TableId, unix_seconds};
use serde::{Deserialize, Serialize};

use super::range_set::RangeSet;
use super::records::RecordMap;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Proof {
    /// The keys that the comparison under way has yet to prove. Empty between comparisons.
    unproved: RangeSet,
    /// When that comparison began. A proof is only as new as its oldest digest.
    began_at_unix_seconds: i64,
    proved_at_unix_seconds: Option<i64>,
    is_accepted: bool,
}

pub(crate) struct Proofs(pub(super) RecordMap<TableId, Proof>);

impl Proofs {
    pub(crate) fn proved_at(&self, table: TableId) -> Option<i64> {
        self.0.get(table)?.proved_at_unix_seconds
    }

    pub(crate) fn is_accepted(&self, table: TableId) -> bool {
        self.0.get(table).is_some_and(|proof| proof.is_accepted)
    }

    pub(crate) fn accept(&mut self, table: TableId) {
        let proof = self.0.edit(table);
        (proof.is_accepted, proof.unproved) = (true, RangeSet::default());
    }

    /// For a table whose rows are all replaced.
    pub(super) fn forget_differences(&mut self, table: TableId) {
        if self.0.get(table).is_some() {
            let proof = self.0.edit(table);
            (proof.is_accepted, proof.unproved) = Default::default();
        }
    }

    /// Voids what the comparison under way has proved.
    pub(super) fn start_again(&mut self, table: TableId) {
        if self.0.get(table).is_some_and(|proof| !proof.unproved.is_empty()) {
            self.0.edit(table).unproved = RangeSet::default();
        }
    }

    pub(super) fn note_equal(&mut self, table: TableId, range: &KeyRange) {
        let proof = self.0.edit(table);
        if proof.unproved.is_empty() {
            (proof.unproved, proof.began_at_unix_seconds) = (RangeSet::whole(), unix_seconds());
        }
        proof.unproved.remove(range);
        if proof.unproved.is_empty() {
            (proof.proved_at_unix_seconds, proof.is_accepted) = (Some(proof.began_at_unix_seconds), false);
        }
    }
}
