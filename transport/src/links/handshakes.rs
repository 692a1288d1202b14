//! Limits the handshakes that a listener has in progress.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use redoferry_common::Error;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

pub(crate) const HANDSHAKES_MAX: usize = 256;
/// The longest time that an incoming handshake may take.
pub(crate) const ACCEPT_TIMEOUT: Duration = Duration::from_secs(120);
/// Keeps a flood of handshakes from becoming a flood of log lines.
const WARN_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Handshakes {
    permits: Arc<Semaphore>,
    warned_at: Option<Instant>,
}

impl Handshakes {
    pub(crate) fn new() -> Self {
        Self { permits: Arc::new(Semaphore::new(HANDSHAKES_MAX)), warned_at: None }
    }

    pub(crate) fn is_crowded(&self) -> bool {
        self.permits.available_permits() < HANDSHAKES_MAX / 2
    }

    pub(crate) fn admit(&mut self, caller: SocketAddr) -> Option<OwnedSemaphorePermit> {
        let permit = self.permits.clone().try_acquire_owned().ok();
        if permit.is_none() && self.warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            self.warned_at = Some(Instant::now());
            let message = format!("refused a connection from {caller}: {HANDSHAKES_MAX} handshakes are in progress");
            let fix = "peers dial again automatically; if this happens often, block unknown hosts from this port";
            tracing::warn!("{}", Error::transient(message).fix(fix));
        }
        permit
    }
}
