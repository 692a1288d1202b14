//! Apply's report on one stream: its checkpoint, its failures, and the state of its tables.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::{Commit, Error, ErrorKind, Key, LogPosition, StreamPosition, TableId};

/// Format version 1 has no fields for drifts, empty tables and removals. So these travel among the findings under
/// entry 0, which no digest has. Nodes and relays of version 1 pass them on and ignore them.
const TABLE_STATUS_ENTRY: u64 = 0;

/// The part of a receipt that apply writes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplyReport {
    /// The target's checkpoint.
    pub applied: StreamPosition,
    /// The position in the source's log that the target has reached.
    pub applied_through: LogPosition,
    /// What holds the stream.
    pub failure: Option<Failure>,
    /// How many transactions are set aside, and the failures of the oldest of them.
    pub parked_count: u64,
    pub parked: Vec<Failure>,
    /// How many tables wait for their load, or the rest of it.
    pub loading: u64,
    /// The newest entries of digests that did not match. An entry that is applied and not listed here matched.
    /// See also [`Self::drifts`] and [`Self::empty_tables`].
    pub findings: Vec<DigestResult>,
    /// How many rows the target is known to lack, and the first of them, for the origin to send as repairs.
    pub wanted_count: u64,
    pub wanted: Vec<(TableId, Key)>,
    /// The origin has said that it sends nothing more until a reset.
    pub is_detached: bool,
    /// Rows may differ from the source's, and changes that don't fit them are tolerated.
    pub is_mending: bool,
}

impl ApplyReport {
    /// The most entries of digests that an origin may have sent and not yet seen answered.
    pub const FINDINGS_MAX: usize = 8;
    pub const PARKED_MAX: usize = 16;
    pub const WANTED_MAX: usize = 64;

    pub fn add_drift(&mut self, Drift { message, remedy }: Drift) {
        self.add_table_status(vec![remedy as u16], Some(message));
    }

    pub fn drifts(&self) -> impl Iterator<Item = Drift> {
        self.table_statuses().filter_map(|status| {
            let remedy = match status.differing.first() {
                Some(0) => DriftRemedy::Comparison,
                Some(1) => DriftRemedy::Repair,
                Some(3) => DriftRemedy::SamePolicy,
                _ => DriftRemedy::Reload,
            };
            Some(Drift { message: status.obstacle.clone()?, remedy })
        })
    }

    /// Each id is sent as two numbers: its high half, then its low half.
    pub fn add_empty_tables(&mut self, tables: impl Iterator<Item = TableId>) {
        let differing: Vec<_> = tables.flat_map(|TableId(id)| [(id >> 16) as u16, id as u16]).collect();
        if !differing.is_empty() {
            self.add_table_status(differing, None);
        }
    }

    /// The tables that a probe found empty, and that wait for their first load.
    pub fn empty_tables(&self) -> impl Iterator<Item = TableId> {
        let halves =
            self.table_statuses().filter(|it| it.obstacle.is_none()).flat_map(|it| it.differing.chunks_exact(2));
        halves.map(|halves| TableId(u32::from(halves[0]) << 16 | u32::from(halves[1])))
    }

    pub fn add_removals(&mut self, count: u16) {
        self.add_table_status(vec![count], None);
    }

    /// A count that changes whenever the destination deletes rows for a load or repair, or skips changes, in a
    /// table that it owns other rows of. A row on its way to another owner may be among them. `None` if none was recent.
    pub fn removals(&self) -> Option<u16> {
        let status = self.table_statuses().find(|status| status.differing.len() == 1 && status.obstacle.is_none());
        status.map(|status| status.differing[0])
    }

    fn add_table_status(&mut self, differing: Vec<u16>, obstacle: Option<String>) {
        self.findings.push(DigestResult { entry: TABLE_STATUS_ENTRY, differing, obstacle });
    }

    fn table_statuses(&self) -> impl Iterator<Item = &DigestResult> {
        self.findings.iter().filter(|finding| finding.entry == TABLE_STATUS_ENTRY)
    }
}

/// The result of comparing one entry of [`crate::Digests`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DigestResult {
    pub entry: u64,
    /// The parts that differ, counted through all its runs.
    pub differing: Vec<u16>,
    /// Why nothing could be compared, with the next step.
    pub obstacle: Option<String>,
}

/// Why an entry could not be applied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The first entry of the transaction, or 0 if the problem is with the target as a whole.
    pub entry: u64,
    pub commit: Option<Commit>,
    pub table: Option<String>,
    pub key: Option<String>,
    pub ora: Option<u32>,
    pub message: String,
    pub fix: String,
}

/// Users know a duplicate key as ORA-00001, whichever database or check found it.
impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        let (ora, message) = match (error.ora(), error.kind()) {
            (None, ErrorKind::DuplicateKey) => (Some(1), format!("ORA-00001: {}", error.message())),
            _ => (error.ora(), error.message().to_owned()),
        };
        Self { ora, message, fix: error.next_step().unwrap_or_default().to_owned(), ..Self::default() }
    }
}

impl Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut place = Vec::new();
        place.extend((self.entry > 0).then(|| format!("entry {}", self.entry)));
        place.extend(self.commit.map(|commit| format!("transaction {} at SCN {}", commit.xid, commit.position)));
        place.extend(self.table.as_ref().map(|table| format!("table {table}")));
        place.extend(self.key.as_ref().map(|key| format!("row ({key})")));
        let separator = if place.is_empty() { "" } else { ": " };
        write!(out, "{}{separator}{}", place.join(", "), self.message)
    }
}

/// A table that is known to differ from the source's, or is not known to be equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drift {
    /// Names the table and the cause.
    pub message: String,
    pub remedy: DriftRemedy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriftRemedy {
    /// The origin compares the table by itself.
    Comparison = 0,
    Repair = 1,
    Reload = 2,
    /// The destination's policy has an edit that the origin's lacks.
    SamePolicy = 3,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_statuses_are_told_apart_from_findings_and_from_each_other() {
        let findings = vec![DigestResult { entry: 7, differing: vec![1, 2], obstacle: Some("x".into()) }];
        let mut report = ApplyReport { findings, ..ApplyReport::default() };
        let drift = Drift { message: "T".into(), remedy: DriftRemedy::Repair };
        report.add_drift(drift.clone());
        report.add_empty_tables([0, 70_000].map(TableId).into_iter());
        assert_eq!(report.removals(), None);
        report.add_removals(9);
        assert_eq!(report.removals(), Some(9));
        assert_eq!(Vec::from_iter(report.drifts()), [drift]);
        assert_eq!(Vec::from_iter(report.empty_tables()), [0, 70_000].map(TableId));
    }
}
