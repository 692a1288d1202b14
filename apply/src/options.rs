//! What the threads of all streams share.

use std::sync::Arc;
use std::time::Duration;

use redoferry_common::config::LiveConfig;

use crate::gate::CommitGate;
use crate::target::Connector;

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
}

impl ApplyOptions {
    pub fn new(config: LiveConfig, connector: Arc<dyn Connector>) -> Self {
        let (retry_delay_max, reread_every) = (Duration::from_secs(5), Duration::from_secs(5));
        Self { config, connector, gate: CommitGate::opened(), retry_delay_max, reread_every }
    }
}
