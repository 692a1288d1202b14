//! When a change happened.

use redoferry_common::LogPosition;

/// The place of a transaction or chunk in the source's log and in the stream.
#[derive(Clone, Copy, Default)]
pub(crate) struct ChangeTime {
    pub log_position: LogPosition,
    /// Its first entry.
    pub entry: u64,
}
