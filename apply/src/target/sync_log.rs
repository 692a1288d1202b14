//! The rows of the sync log, `REDOFERRY_LOG`, which is the same in every target.

use redoferry_common::{Commit, Failure, LogPosition, TableName, Xid, printable};

/// The columns that [`LogLine::fields`] fills.
pub const LOG_COLUMNS: [&str; 11] = [
    "EVENT",
    "FIRST_ENTRY",
    "LAST_ENTRY",
    "TRANSACTIONS",
    "CHANGES",
    "XID",
    "SCN",
    "TABLE_NAME",
    "ROW_KEY",
    "ORA_CODE",
    "MESSAGE",
];

/// Half of a 4,000-byte column, since text may grow in the target's character set.
const TEXT_BYTES_MAX: usize = 2000;

/// The place of a transaction or chunk in the source's log and in the stream.
#[derive(Clone, Copy, Default)]
pub(crate) struct ChangeTime {
    pub log_position: LogPosition,
    /// Its first entry.
    pub entry: u64,
}

pub enum LogField {
    Number(Option<u64>),
    Text(Option<String>),
}

#[derive(Default)]
pub struct LogLine {
    pub event: &'static str,
    pub first_entry: u64,
    pub last_entry: Option<u64>,
    pub transactions: Option<u64>,
    pub changes: Option<u64>,
    pub xid: Option<Xid>,
    pub log_position: Option<LogPosition>,
    pub table: Option<String>,
    pub key: Option<String>,
    pub error_code: Option<u32>,
    pub message: Option<String>,
}

impl LogLine {
    pub(crate) fn new(event: &'static str, first_entry: u64) -> Self {
        Self { event, first_entry, ..Self::default() }
    }

    pub(crate) fn with_message(self, message: String) -> Self {
        Self { message: Some(message), ..self }
    }

    pub(crate) fn about_transaction(event: &'static str, [first, last]: [u64; 2], commit: Commit) -> Self {
        let (xid, log_position) = (Some(commit.xid), Some(commit.position));
        Self { event, first_entry: first, last_entry: Some(last), xid, log_position, ..Self::default() }
    }

    pub(crate) fn about_table(event: &'static str, time: ChangeTime, table: &TableName, range: Option<String>) -> Self {
        let (table, log_position) =
            (Some(table.to_string()), Some(time.log_position).filter(|at| *at > LogPosition::ZERO));
        Self { event, first_entry: time.entry, log_position, table, key: range, ..Self::default() }
    }

    pub(crate) fn about_failure(event: &'static str, failure: &Failure) -> Self {
        Self {
            xid: failure.commit.map(|commit| commit.xid),
            log_position: failure.commit.map(|commit| commit.position),
            table: failure.table.clone(),
            key: failure.key.clone(),
            error_code: failure.ora,
            message: Some(format!("{}; fix: {}", failure.message, failure.fix)),
            ..Self::new(event, failure.entry)
        }
    }

    pub(crate) fn skipped(failure: &Failure, by: &str) -> Self {
        Self::about_failure("SKIPPED", failure).with_message(format!("skipped by {by}: {}", failure.message))
    }

    pub(crate) fn overwritten(failure: &Failure, at: LogPosition) -> Self {
        let line = Self { log_position: Some(at), ..Self::about_failure("OVERWRITTEN", failure) };
        line.with_message(failure.message.clone())
    }

    pub fn fields(&self) -> [LogField; 11] {
        let text = |text: Option<&str>| {
            LogField::Text(text.map(printable).map(|mut text| {
                text.truncate(text.floor_char_boundary(TEXT_BYTES_MAX));
                text
            }))
        };
        [
            text(Some(self.event)),
            LogField::Number(Some(self.first_entry)),
            LogField::Number(self.last_entry),
            LogField::Number(self.transactions),
            LogField::Number(self.changes),
            text(self.xid.map(|xid| xid.to_string()).as_deref()),
            LogField::Number(self.log_position.map(|at| at.0)),
            text(self.table.as_deref()),
            text(self.key.as_deref()),
            LogField::Number(self.error_code.map(u64::from)),
            text(self.message.as_deref()),
        ]
    }
}
