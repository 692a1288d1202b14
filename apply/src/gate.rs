//! Lets apply start work before it is known whether that work may be committed.

use std::time::Duration;

use redoferry_common::Shutdown;

const LOOK_EVERY: Duration = Duration::from_millis(2);

/// Closed by default. Until it opens, apply commits nothing, and its first transaction takes in whatever arrives.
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

    /// Whether the gate is open after a short wait.
    pub(crate) fn opens_soon(&self) -> bool {
        self.0.wait(LOOK_EVERY)
    }
}
