//! What a destination keeps saying about its tables: which may differ from the source's, and which are empty.
//!
//! These travel among a report's findings, under entry 0, which no digest has. So nodes and relays of format version 1
//! pass them on, and pay them no heed.

use crate::{Finding, Report, TableId};

const NOTICE: u64 = 0;

/// A table that is known to differ from the source's, or is not known to be equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drift {
    /// Names the table and the cause.
    pub message: String,
    pub cure: Cure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cure {
    /// The origin compares it unasked.
    Comparison = 0,
    Repair = 1,
    Reload = 2,
}

impl Report {
    pub fn add_drift(&mut self, Drift { message, cure }: Drift) {
        self.findings.push(Finding { entry: NOTICE, differing: vec![cure as u16], obstacle: Some(message) });
    }

    pub fn drifts(&self) -> impl Iterator<Item = Drift> {
        self.notices().filter_map(|notice| {
            let cure = match notice.differing.first() {
                Some(0) => Cure::Comparison,
                Some(1) => Cure::Repair,
                _ => Cure::Reload,
            };
            Some(Drift { message: notice.obstacle.clone()?, cure })
        })
    }

    /// Each id goes as its high half and its low half.
    pub fn add_empty_tables(&mut self, tables: impl Iterator<Item = TableId>) {
        let differing: Vec<_> = tables.flat_map(|id| [(id >> 16) as u16, id as u16]).collect();
        self.findings.extend((!differing.is_empty()).then_some(Finding { entry: NOTICE, differing, obstacle: None }));
    }

    /// The tables that a probe found empty, and that wait for their first load.
    pub fn empty_tables(&self) -> impl Iterator<Item = TableId> {
        let halves = self.notices().filter(|it| it.obstacle.is_none()).flat_map(|it| it.differing.chunks_exact(2));
        halves.map(|halves| TableId::from(halves[0]) << 16 | TableId::from(halves[1]))
    }

    pub fn add_removal(&mut self) {
        self.findings.push(Finding { entry: NOTICE, differing: Vec::new(), obstacle: None });
    }

    /// Whether a load or repair has lately deleted rows of a table that the destination owns other rows of. It may have
    /// handed one of those over, which the origin didn't have yet.
    pub fn has_removal(&self) -> bool {
        self.notices().any(|notice| notice.differing.is_empty() && notice.obstacle.is_none())
    }

    fn notices(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.entry == NOTICE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notices_are_told_apart_from_findings_and_from_each_other() {
        let findings = vec![Finding { entry: 7, differing: vec![1, 2], obstacle: Some("x".into()) }];
        let (mut report, drift) =
            (Report { findings, ..Report::default() }, Drift { message: "T".into(), cure: Cure::Repair });
        report.add_drift(drift.clone());
        report.add_empty_tables([0, 70_000].into_iter());
        assert!(!report.has_removal());
        report.add_removal();
        assert!(report.has_removal());
        assert_eq!(Vec::from_iter(report.drifts()), [drift]);
        assert_eq!(Vec::from_iter(report.empty_tables()), [0, 70_000]);
    }
}
