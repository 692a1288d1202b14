//! The key ranges of a table that may differ from the source's, until digests prove them equal or a load replaces them.
//!
//! A table that is also *in doubt* waits for a resync, and until then apply tolerates changes that don't fit its rows.

use std::collections::BTreeSet;

use redoferry_common::{Key, KeyRange, TableId};
use serde::{Deserialize, Serialize};

use super::range_set::RangeSet;
use super::records::RecordMap;

/// With more rows than this to follow, the whole table is in question again.
const MOVED_MAX: usize = 4096;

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
    /// `rows` now takes in rows that were deleted when it was narrowed.
    Widened,
    LocalWrite,
    /// The doubt is the only reason.
    Doubted,
    /// One digest didn't match, which a commit that reaches the log late can also cause. The origin asks again.
    FoundOnce,
}

impl DriftCause {
    fn describe(self) -> String {
        match self {
            Self::Found | Self::FoundOnce | Self::Doubted => "differs from the source".to_owned(),
            Self::Uncompared => "has not been compared yet".to_owned(),
            Self::Incomparable => "had rows already, and could not be compared; `redoferry verify` says why".to_owned(),
            Self::Skipped { entry } => format!("lacks the changes of entry {entry}, which was skipped"),
            Self::Gap | Self::Widened => "has missed changes".to_owned(),
            Self::LocalWrite => "has rows that were changed at the destination, which doesn't own them".to_owned(),
        }
    }

    /// Whether the rows that differ may be the site's own, and not just ones that the stream has got wrong.
    pub(crate) fn is_unexplained(self) -> bool {
        !matches!(self, Self::Doubted | Self::FoundOnce | Self::Skipped { .. } | Self::Widened)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Doubt {
    pub cause: String,
    /// The origin knows the cause then, so no receipt needs to carry it.
    pub is_from_origin: bool,
    /// Why the target last refused a row, which may be what keeps the resync from ending.
    pub refusal: Option<String>,
    /// Whether digests have differed since. A repair that an operator asks for comes only after that.
    pub has_differed: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TableDrift {
    pub cause: DriftCause,
    ranges: RangeSet,
    /// The keys outside those ranges to which a row from within them has moved.
    #[serde(default)]
    moved: BTreeSet<Key>,
    #[serde(default)]
    pub doubt: Option<Doubt>,
}

impl TableDrift {
    /// Follows the table's name in a sentence.
    pub(crate) fn describe(&self) -> String {
        let Some(Doubt { cause, refusal, .. }) = &self.doubt else { return self.cause.describe() };
        let earlier = self.cause.is_unexplained().then(|| format!("{}, and ", self.cause.describe()));
        let refusal = refusal.as_ref().map(|refusal| format!("; the target refused {refusal}"));
        format!("{}is in doubt: {cause}{}", earlier.unwrap_or_default(), refusal.unwrap_or_default())
    }
}

pub(crate) struct Drifts(pub(super) RecordMap<TableId, TableDrift>);

impl Drifts {
    /// `None` unless the table may differ.
    pub(crate) fn cause(&self, table: TableId) -> Option<DriftCause> {
        self.0.get(table).map(|drift| drift.cause)
    }

    pub(crate) fn is_doubted(&self, table: TableId) -> bool {
        self.0.get(table).is_some_and(|drift| drift.doubt.is_some())
    }

    pub(crate) fn is_any_doubted(&self) -> bool {
        self.0.all().values().any(|drift| drift.doubt.is_some())
    }

    pub(crate) fn clear(&mut self, table: TableId) {
        self.0.remove(table);
    }

    pub(crate) fn note_incomparable(&mut self, table: TableId) {
        if self.cause(table) == Some(DriftCause::Uncompared) {
            self.0.edit(table).cause = DriftCause::Incomparable;
        }
    }

    /// Any row of the table may differ. An earlier cause stays if it keeps the rows from being overwritten unasked.
    pub(crate) fn suspect(&mut self, table: TableId, cause: DriftCause) {
        let earlier = self.cause(table).filter(|earlier| earlier.is_unexplained() && !cause.is_unexplained());
        let drift = self.0.edit(table);
        (drift.cause, drift.ranges) = (earlier.unwrap_or(cause), RangeSet::whole());
    }

    pub(super) fn doubt(&mut self, table: TableId, doubt: Doubt) {
        self.suspect(table, DriftCause::Doubted);
        self.0.edit(table).doubt = Some(doubt);
    }

    /// Doubts a table whose differences the origin is repairing already. Its ranges stay as they are.
    pub(crate) fn doubt_in_repair(&mut self, table: TableId, cause: &str) {
        let drift = self.0.edit(table);
        drift.cause = DriftCause::Doubted;
        drift.doubt.get_or_insert_with(|| Doubt {
            cause: cause.to_owned(),
            is_from_origin: false,
            refusal: None,
            has_differed: true,
        });
    }

    /// Makes sure that a later digest must prove this row. One that was already proved puts the whole table in question.
    pub(crate) fn suspect_row(&mut self, table: TableId, key: &Key) {
        if self.0.get(table).is_none_or(|drift| !drift.ranges.contains(key)) {
            self.0.edit(table).ranges = RangeSet::whole();
        }
    }

    /// A row that may be wrong stays in question under its new key, even where that range is proved already.
    pub(crate) fn follow_move(&mut self, table: TableId, from: &Key, to: Key) {
        let is_followed = |it: &TableDrift| {
            (it.doubt.is_some() || it.cause != DriftCause::Uncompared)
                && (it.ranges.contains(from) || it.moved.contains(from))
                && !it.ranges.contains(&to)
        };
        if self.0.get(table).is_some_and(is_followed) {
            let drift = self.0.edit(table);
            drift.moved.insert(to);
            if drift.moved.len() > MOVED_MAX {
                (drift.ranges, drift.moved) = (RangeSet::whole(), BTreeSet::new());
            }
        }
    }

    /// Whether rows that come now were sent unasked, in place of a comparison.
    pub(crate) fn awaits_digests(&self, table: TableId) -> bool {
        self.0.get(table).and_then(|drift| drift.doubt.as_ref()).is_some_and(|doubt| !doubt.has_differed)
    }

    pub(crate) fn note_refusal(&mut self, table: TableId, refusal: String) {
        self.0.edit(table).doubt.iter_mut().for_each(|doubt| doubt.refusal = Some(refusal.clone()));
    }

    pub(super) fn note_equal(&mut self, table: TableId, range: &KeyRange) {
        if self.0.get(table).is_some() {
            let TableDrift { ranges, moved, .. } = self.0.edit(table);
            ranges.remove(range);
            moved.retain(|key| !range.contains(key));
            if ranges.is_empty() && moved.is_empty() {
                self.clear(table);
            }
        }
    }

    pub(crate) fn note_differing(&mut self, table: TableId, range: KeyRange, found: DriftCause) {
        let is_new = self.0.get(table).is_none();
        let drift = self.0.edit(table);
        if is_new || matches!(drift.cause, DriftCause::Uncompared | DriftCause::Incomparable | DriftCause::FoundOnce) {
            drift.cause = found;
        }
        drift.doubt.iter_mut().for_each(|doubt| doubt.has_differed = true);
        drift.ranges.add(range);
    }
}
