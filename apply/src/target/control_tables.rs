//! The tables that apply keeps in the target: `REDOFERRY_CHECKPOINT`, `REDOFERRY_RECORDS` and `REDOFERRY_LOG`.

use std::time::Duration;

use redoferry_common::{Error, LogPosition, Result, StreamPosition};

use super::sync_log::LogLine;

/// The version of the control tables, of their records, and of the forms in which a target holds values.
pub const FORMAT_VERSION: u32 = 2;

/// Every method is about the rows of the connection's own stream.
pub trait ControlTables {
    /// Reads the checkpoint, between transactions. A new stream has the default one.
    ///
    /// Waits for a lost session whose commit may still be under way, and runs the [`crate::migration`] of an older
    /// format. Commands that only read never call this, so they leave the format as it is.
    fn checkpoint(&mut self) -> Result<Checkpoint>;

    /// Reads the records of one kind in rising order of id, or only the record with this id.
    fn records(&mut self, kind: RecordKind, id: Option<u64>) -> Result<Vec<(u64, Vec<u8>)>>;

    /// Inserts or replaces a record, which can be many megabytes long. `None` deletes it.
    fn save_record(&mut self, kind: RecordKind, id: u64, record: Option<&[u8]>) -> Result<()>;

    /// Adds lines to the sync log, each with the time in UTC.
    fn log(&mut self, lines: &[LogLine]) -> Result<()>;

    /// Deletes old lines of the sync log, in a transaction of its own.
    fn prune_log(&mut self, older_than: Duration) -> Result<()>;
}

/// How far a stream has got, as the target itself records it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    pub position: StreamPosition,
    /// The column `SCN`.
    pub log_position: LogPosition,
}

/// What a row of `REDOFERRY_RECORDS` holds, and so what its id means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordKind {
    /// These six go by table id.
    Table,
    Watermarks,
    Drift,
    History,
    Proof,
    Deferred,
    /// These three have the id 0. The last two exist only while that state lasts.
    Findings,
    Mend,
    Detached,
    /// These two go by the transaction's first entry.
    Parked,
    Skipped,
    /// One part of a parked or skipped transaction, as a batch's payload. It goes by entry number.
    Entry,
}

impl RecordKind {
    /// The text in the column `KIND`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Table => "TABLE",
            Self::Watermarks => "COVERAGE",
            Self::Drift => "DRIFT",
            Self::History => "HISTORY",
            Self::Proof => "PROOF",
            Self::Deferred => "DEFERRED",
            Self::Findings => "FINDINGS",
            Self::Mend => "MEND",
            Self::Detached => "DETACHED",
            Self::Parked => "PARKED",
            Self::Skipped => "SKIPPED",
            Self::Entry => "ENTRY",
        }
    }

    pub(crate) fn unreadable(self, id: u64, error: Error) -> Error {
        error.within(format!("REDOFERRY_RECORDS, {} {id}", self.name())).fix("restore the target from a backup")
    }
}

/// Refuses a target that a later release has written to. Takes the highest `FORMAT_VERSION` of all its streams.
pub fn check_format_version(highest: Option<u64>) -> Result<()> {
    match highest {
        Some(newer) if newer > FORMAT_VERSION.into() => {
            Err(Error::newer(format!("format version {newer}")).within("REDOFERRY_CHECKPOINT"))
        }
        _ => Ok(()),
    }
}
