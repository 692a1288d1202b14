//! Telling the destinations when a loaded or repaired table is whole.
//!
//! A snapshot can show a commit that has not reached the log on disk. Until that commit is in the stream, the last chunks
//! show it and the earlier ones don't. A heartbeat says that the stream has caught up with the chunks.

use std::time::Duration;

use redoferry_common::{Instant, LogPosition};
use serde::{Deserialize, Serialize};

/// A database writes its log buffer at least this often.
const LOG_DELAY_MAX: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Reading {
    position: LogPosition,
    #[serde(skip, default = "Instant::now")]
    at: Instant,
}

/// The readings that no heartbeat has covered yet.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Heartbeats(Vec<Reading>);

impl Heartbeats {
    /// Notes that a repair, or the last chunk of a load, has just been read at this position.
    pub(super) fn owe(&mut self, position: LogPosition) {
        // A source that was recovered has gone back, and may take long to reach a higher position again.
        self.0.retain(|reading| reading.position <= position);
        // The oldest stays, or a long repair of one destination would keep another's load from ending.
        self.0.truncate(1);
        self.0.push(Reading { position, at: Instant::now() });
    }

    pub(crate) fn are_owed(&self) -> bool {
        !self.0.is_empty()
    }

    /// The heartbeat that is due after a pass which read all the log there was when it `began`.
    pub(super) fn take_due(&mut self, began: Instant, published: LogPosition) -> Option<LogPosition> {
        let is_covered = |reading: &mut Reading| reading.at + LOG_DELAY_MAX <= began && reading.position <= published;
        self.0.extract_if(.., is_covered).map(|reading| reading.position).max()
    }
}
