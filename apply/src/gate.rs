//! Letting apply work ahead of a decision whether any of its work is wanted.

use std::time::Duration;

use redoferry_common::Shutdown;

const LOOK_EVERY: Duration = Duration::from_millis(2);

/// While it is closed, apply commits nothing: its first transaction takes in whatever arrives. The default is closed.
#[derive(Clone, Default)]
pub struct CommitGate(Shutdown);

impl CommitGate {
    pub fn open(&self) {
        self.0.request();
    }

    pub(crate) fn opened() -> Self {
        let gate = Self::default();
        gate.open();
        gate
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.is_requested()
    }

    /// Waits a moment, and says whether it is open.
    pub(crate) fn opens_soon(&self) -> bool {
        self.0.wait(LOOK_EVERY)
    }
}
