//! The key ranges of a table that may differ from the source's, until digests prove them equal or a load replaces them.
//! Also the findings of those digests, for the origin.

use redoferry_common::{ApplyReport, DigestResult, Key, KeyRange, TableId};
use serde::{Deserialize, Serialize};

use super::records::{ONLY, RecordMap};

/// Twice what a verification can have under way. Beyond this the last ranges are joined, so more rows are in doubt.
const RANGES_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum DriftCause {
    /// A digest didn't match.
    #[default]
    Found,
    /// The table had rows before the stream began to write to it.
    Uncompared,
    /// The table was `Uncompared`, and its first comparison failed.
    Incomparable,
    Skipped {
        entry: u64,
    },
    /// The stream was reset past changes to the table, or never had them.
    Gap,
    LocalWrite,
}

impl DriftCause {
    pub(crate) fn describe(self) -> String {
        match self {
            Self::Found => "differs from the source".to_owned(),
            Self::Uncompared => "has not been compared yet".to_owned(),
            Self::Incomparable => "had rows already, and could not be compared; `redoferry verify` says why".to_owned(),
            Self::Skipped { entry } => format!("lacks the changes of entry {entry}, which was skipped"),
            Self::Gap => "has missed changes".to_owned(),
            Self::LocalWrite => "has rows that were changed at the destination, which doesn't own them".to_owned(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct SuspectRanges {
    pub cause: DriftCause,
    /// In rising order, with no overlap.
    ranges: Vec<KeyRange>,
}

pub(crate) struct Drifts(pub(super) RecordMap<TableId, SuspectRanges>);

impl Drifts {
    /// `None` unless the table may differ.
    pub(crate) fn cause(&self, table: TableId) -> Option<DriftCause> {
        self.0.get(table).map(|drift| drift.cause)
    }

    pub(crate) fn clear(&mut self, table: TableId) {
        self.0.remove(table);
    }

    pub(crate) fn note_incomparable(&mut self, table: TableId) {
        if self.cause(table) == Some(DriftCause::Uncompared) {
            self.0.edit(table).cause = DriftCause::Incomparable;
        }
    }

    /// Any row of the table may differ.
    pub(crate) fn suspect(&mut self, table: TableId, cause: DriftCause) {
        *self.0.edit(table) = SuspectRanges { cause, ranges: vec![KeyRange::default()] };
    }

    pub(crate) fn note_equal(&mut self, table: TableId, range: &KeyRange) {
        if self.0.get(table).is_some() {
            let drift = self.0.edit(table);
            drift.cut_out(range);
            drift.join_last_ranges();
            if drift.ranges.is_empty() {
                self.clear(table);
            }
        }
    }

    pub(crate) fn note_differing(&mut self, table: TableId, range: KeyRange) {
        let drift = self.0.edit(table);
        if matches!(drift.cause, DriftCause::Uncompared | DriftCause::Incomparable) {
            drift.cause = DriftCause::Found;
        }
        let place = drift.cut_out(&range);
        drift.ranges.insert(place, range);
        drift.join_last_ranges();
    }
}

impl SuspectRanges {
    /// Removes these keys from the ranges, and returns the index at which they would lie.
    fn cut_out(&mut self, cut: &KeyRange) -> usize {
        // Whether some key can lie above `after` and up to `through`.
        let has_room = |after: &Option<Key>, through: &Option<Key>| {
            after.as_ref().zip(through.as_ref()).is_none_or(|(after, through)| after < through)
        };
        let first = self.ranges.partition_point(|range| !has_room(&cut.after, &range.through));
        let end = self.ranges.partition_point(|range| has_room(&range.after, &cut.through)).max(first);
        let met = &self.ranges[first..end];
        let below = met.first().filter(|range| cut.after.is_some() && has_room(&range.after, &cut.after));
        let above = met.last().filter(|range| cut.through.is_some() && has_room(&cut.through, &range.through));
        let below = below.map(|range| KeyRange::new(range.after.clone(), cut.after.clone()));
        let above = above.map(|range| KeyRange::new(cut.through.clone(), range.through.clone()));
        let place = first + usize::from(below.is_some());
        self.ranges.splice(first..end, below.into_iter().chain(above));
        place
    }

    fn join_last_ranges(&mut self) {
        let last = self.ranges.drain(self.ranges.len().min(RANGES_MAX)..).next_back();
        if let Some(last) = last {
            self.ranges[RANGES_MAX - 1].through = last.through;
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct FindingsRecord {
    newest: Vec<DigestResult>,
}

/// The digests that did not match, kept until the origin has read them.
pub(crate) struct Findings(pub(super) RecordMap<u64, FindingsRecord>);

impl Findings {
    pub(super) fn newest(&self) -> &[DigestResult] {
        self.0.get(ONLY).map_or(&[], |record| &record.newest)
    }

    pub(crate) fn update(&mut self, answered_through: u64, new: Option<DigestResult>) {
        if new.is_some() || !self.newest().is_empty() {
            let newest = &mut self.0.edit(ONLY).newest;
            newest.retain(|finding| finding.entry > answered_through);
            newest.extend(new);
            newest.drain(..newest.len().saturating_sub(ApplyReport::FINDINGS_MAX));
        }
    }
}

#[cfg(test)]
mod tests {
    use redoferry_common::Value;

    use super::*;

    #[test]
    fn ranges_agree_with_a_plain_set_of_keys() {
        let key = |number: i64| Key(vec![Value::integer(number)]);
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut drift, mut model) = (SuspectRanges::default(), [false; 14]);
            for _ in 0..30 {
                let after = random.i64(-1..12);
                let (through, differs) = (random.i64(after + 1..14), random.bool());
                let range = KeyRange::new((after >= 0).then(|| key(after)), (through < 13).then(|| key(through)));
                let place = drift.cut_out(&range);
                drift.ranges.splice(place..place, differs.then_some(range));
                model[(after + 1) as usize..=through as usize].fill(differs);
                for (number, is_held) in (0..).zip(model) {
                    let holding = drift.ranges.iter().filter(|range| range.contains(&key(number))).count();
                    assert_eq!(holding, usize::from(is_held), "seed {seed}, key {number}");
                }
                assert_eq!(drift.ranges.is_empty(), model == [false; 14], "seed {seed}");
            }
        }
    }
}
