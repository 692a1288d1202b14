//! The tolerant state of a destination whose rows are being mended.

use redoferry_common::Result;
use serde::{Deserialize, Serialize};

use crate::records;
use crate::target::RecordKind;
use crate::target::Target;

#[derive(Serialize, Deserialize)]
struct MendRecord {
    doubted_entry: u64,
}

pub(crate) struct Mend {
    /// While it lasts: the newest entry at which rows may have come to differ.
    doubted_entry: Option<u64>,
    pub has_changed: bool,
}

impl Mend {
    pub(crate) fn load(target: &mut dyn Target) -> Result<Self> {
        Ok(Self {
            doubted_entry: records::load(target, RecordKind::Mend)?
                .pop()
                .map(|(_, MendRecord { doubted_entry })| doubted_entry),
            has_changed: false,
        })
    }

    pub(crate) fn save(&self, target: &mut dyn Target) -> Result<()> {
        match self.doubted_entry {
            _ if !self.has_changed => Ok(()),
            Some(doubted_entry) => records::save(target, RecordKind::Mend, 0, Some(&MendRecord { doubted_entry })),
            None => target.save_record(RecordKind::Mend, 0, None),
        }
    }

    pub(crate) fn is_under_way(&self) -> bool {
        self.doubted_entry.is_some()
    }

    pub(crate) fn begin(&mut self, entry: u64) {
        (self.doubted_entry, self.has_changed) = (Some(entry), true);
    }

    /// A change that didn't fit may have spoilt rows that were already found equal.
    pub(crate) fn note_tolerated(&mut self, entry: u64) {
        if self.doubted_entry.is_some_and(|doubted| doubted < entry) {
            self.begin(entry);
        }
    }

    /// The load that a reset jumped to replaces every row. Says whether this is that load.
    pub(crate) fn end_by_load_at(&mut self, entry: u64) -> bool {
        self.doubted_entry == Some(entry) && self.end(entry + 1)
    }

    /// Says whether that ends it.
    pub(crate) fn end(&mut self, equal_since: u64) -> bool {
        let has_ended = self.doubted_entry.take_if(|doubted| *doubted < equal_since).is_some();
        self.has_changed |= has_ended;
        has_ended
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_during_which_something_was_tolerated_does_not_end_it() {
        let mut mend = Mend { doubted_entry: None, has_changed: false };
        mend.note_tolerated(3);
        assert!(!mend.is_under_way());
        mend.begin(5);
        mend.note_tolerated(9);
        assert!(!mend.end(6) && !mend.end(9) && mend.is_under_way());
        assert!(mend.end(10) && !mend.is_under_way());
    }
}
