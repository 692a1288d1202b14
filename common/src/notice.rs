//! What a destination keeps saying about its tables: which may differ from the source's, and which are empty.
//!
//! These travel among a report's findings, under entry 0, which no digest has. So nodes and relays of format version 1
//! pass them on, and pay them no heed.

use crate::{ApplyReport, DigestResult, TableId};

const NOTICE: u64 = 0;

/// A table that is known to differ from the source's, or is not known to be equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drift {
    /// Names the table and the cause.
    pub message: String,
    pub remedy: DriftRemedy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriftRemedy {
    /// The origin compares it unasked.
    Comparison = 0,
    Repair = 1,
    Reload = 2,
    /// The destination's policy has an edit that the origin's lacks.
    SamePolicy = 3,
}

impl ApplyReport {
    pub fn add_drift(&mut self, Drift { message, remedy }: Drift) {
        self.findings.push(DigestResult { entry: NOTICE, differing: vec![remedy as u16], obstacle: Some(message) });
    }

    pub fn drifts(&self) -> impl Iterator<Item = Drift> {
        self.notices().filter_map(|notice| {
            let remedy = match notice.differing.first() {
                Some(0) => DriftRemedy::Comparison,
                Some(1) => DriftRemedy::Repair,
                Some(3) => DriftRemedy::SamePolicy,
                _ => DriftRemedy::Reload,
            };
            Some(Drift { message: notice.obstacle.clone()?, remedy })
        })
    }

    /// Each id goes as its high half and its low half.
    pub fn add_empty_tables(&mut self, tables: impl Iterator<Item = TableId>) {
        let differing: Vec<_> = tables.flat_map(|TableId(id)| [(id >> 16) as u16, id as u16]).collect();
        self.findings.extend((!differing.is_empty()).then_some(DigestResult {
            entry: NOTICE,
            differing,
            obstacle: None,
        }));
    }

    /// The tables that a probe found empty, and that wait for their first load.
    pub fn empty_tables(&self) -> impl Iterator<Item = TableId> {
        let halves = self.notices().filter(|it| it.obstacle.is_none()).flat_map(|it| it.differing.chunks_exact(2));
        halves.map(|halves| TableId(u32::from(halves[0]) << 16 | u32::from(halves[1])))
    }

    pub fn add_removals(&mut self, count: u16) {
        self.findings.push(DigestResult { entry: NOTICE, differing: vec![count], obstacle: None });
    }

    /// A count that changes whenever the destination deletes rows for a load or repair, or passes over changes, in a
    /// table that it owns other rows of. A row on its way to another owner may be among them. `None` if that is long ago.
    pub fn removals(&self) -> Option<u16> {
        let notice = self.notices().find(|notice| notice.differing.len() == 1 && notice.obstacle.is_none());
        notice.map(|notice| notice.differing[0])
    }

    fn notices(&self) -> impl Iterator<Item = &DigestResult> {
        self.findings.iter().filter(|finding| finding.entry == NOTICE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notices_are_told_apart_from_findings_and_from_each_other() {
        let findings = vec![DigestResult { entry: 7, differing: vec![1, 2], obstacle: Some("x".into()) }];
        let (mut report, drift) = (
            ApplyReport { findings, ..ApplyReport::default() },
            Drift { message: "T".into(), remedy: DriftRemedy::Repair },
        );
        report.add_drift(drift.clone());
        report.add_empty_tables([0, 70_000].map(TableId).into_iter());
        assert_eq!(report.removals(), None);
        report.add_removals(9);
        assert_eq!(report.removals(), Some(9));
        assert_eq!(Vec::from_iter(report.drifts()), [drift]);
        assert_eq!(Vec::from_iter(report.empty_tables()), [0, 70_000].map(TableId));
    }
}
