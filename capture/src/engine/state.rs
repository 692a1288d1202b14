//! What the engine keeps in the outbox besides the streams and the source's own state.

use std::sync::Arc;

use redoferry_common::config::Config;
use redoferry_common::{Error, ErrorKind, Result};
use redoferry_queue::{Outbox, Role, Severity};
use serde::{Deserialize, Serialize};

use crate::progress::{Progress, progress};
use crate::publish::Publisher;
use crate::source::Source;

pub(super) const STOP_STATE: &str = "stop";
pub(super) const APPLY_WRITES_HERE_STATE: &str = "apply writes here";

/// All that a failed pass throws away and reads again from the outbox.
pub(super) struct State {
    pub config: Arc<Config>,
    pub publisher: Publisher,
    pub progress: Progress,
    /// Capture and apply may have two databases with tables of the same names. The log shows when it is one.
    pub apply_writes_here: bool,
}

impl State {
    pub(super) fn load(config: &Arc<Config>, run: u64, source: &dyn Source, outbox: &Outbox) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            publisher: Publisher::load(config, run, source, outbox)?,
            progress: progress(outbox)?.unwrap_or_default(),
            apply_writes_here: outbox.state(APPLY_WRITES_HERE_STATE)?.unwrap_or(false),
        })
    }
}

/// The error that ended the last pass. It is saved, so that a reload after a restart still knows what it must get past.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Stop {
    message: String,
    fix: String,
    /// Only a new position gets capture going again.
    pub is_log_lost: bool,
}

impl Stop {
    pub(super) fn of(error: &Error) -> Self {
        let (message, fix) = (error.message().to_owned(), error.next_step().unwrap_or_default().to_owned());
        Self { message, fix, is_log_lost: error.kind() == ErrorKind::LogLost }
    }

    /// Refuses a request because of the stop.
    pub(super) fn refusal(&self, reason: &str) -> Error {
        Error::failed(format!("{reason}: {}", self.message)).fix(&self.fix)
    }
}

/// Shows trouble in `redoferry status`, or takes it back.
pub(super) fn show(outbox: &Outbox, subject: &str, severity: Severity, trouble: Option<&Error>) -> Result<()> {
    let Some(trouble) = trouble else { return outbox.clear(Role::Capture, subject).map(drop) };
    if outbox.raise(Role::Capture, subject, severity, trouble)?.is_changed() {
        tracing::warn!("{trouble}");
    }
    Ok(())
}
