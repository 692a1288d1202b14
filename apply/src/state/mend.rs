//! Whether a mend is under way. While it is, apply tolerates changes that don't fit the target's rows.

use serde::{Deserialize, Serialize};

use super::records::{ONLY, RecordMap};

#[derive(Serialize, Deserialize)]
pub(super) struct MendRecord {
    /// The newest entry at which rows may have come to differ.
    doubted_entry: u64,
}

pub(crate) struct Mend(pub(super) RecordMap<u64, MendRecord>);

impl Mend {
    /// `None` unless a mend is under way.
    pub(crate) fn doubted_entry(&self) -> Option<u64> {
        self.0.get(ONLY).map(|record| record.doubted_entry)
    }

    pub(crate) fn is_under_way(&self) -> bool {
        self.doubted_entry().is_some()
    }

    pub(crate) fn begin(&mut self, doubted_entry: u64) {
        self.0.insert(ONLY, MendRecord { doubted_entry });
    }

    /// A change that didn't fit may have spoilt rows that were already found equal.
    pub(crate) fn note_tolerated(&mut self, entry: u64) {
        if self.may_end(entry) {
            self.begin(entry);
        }
    }

    /// Whether a mend is under way, and no row has come to differ at or after this entry.
    pub(crate) fn may_end(&self, equal_since: u64) -> bool {
        self.doubted_entry().is_some_and(|doubted| doubted < equal_since)
    }

    pub(crate) fn end(&mut self) {
        self.0.remove(ONLY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::RecordKind;

    #[test]
    fn a_round_during_which_something_was_tolerated_does_not_end_the_mend() {
        let mut mend = Mend(RecordMap::empty(RecordKind::Mend));
        mend.note_tolerated(3);
        assert!(!mend.is_under_way());
        mend.begin(5);
        mend.note_tolerated(9);
        assert_eq!([6, 9, 10].map(|equal_since| mend.may_end(equal_since)), [false, false, true]);
    }
}
