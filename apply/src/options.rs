//! What the threads of all streams share.

use std::sync::Arc;
use std::time::Duration;

use redoferry_common::Shutdown;
use redoferry_common::config::LiveConfig;

use crate::target::Connector;

const CHECK_GATE_EVERY: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub struct ApplyOptions {
    pub config: LiveConfig,
    pub connector: Arc<dyn Connector>,
    /// What is applied while the gate is closed is rolled back if a stop comes first.
    pub gate: CommitGate,
    /// The longest wait before a failure is tried again.
    pub retry_delay_max: Duration,
    /// How soon an idle stream notices that its target was restored, or is gone.
    pub reread_every: Duration,
    /// The origin is an export that is read once, so no failure advises a command for a running node.
    pub is_replay: bool,
}

impl ApplyOptions {
    pub fn new(config: LiveConfig, connector: Arc<dyn Connector>) -> Self {
        let (retry_delay_max, reread_every) = (Duration::from_secs(5), Duration::from_secs(5));
        Self { config, connector, gate: CommitGate::opened(), retry_delay_max, reread_every, is_replay: false }
    }
}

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
        self.0.wait(CHECK_GATE_EVERY)
    }
}
