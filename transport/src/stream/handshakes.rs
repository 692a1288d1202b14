//! A listener's places for callers that have yet to prove a key.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use redoferry_common::Error;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

pub(crate) const HANDSHAKES_MAX: usize = 256;
/// How long a caller may keep its place.
pub(crate) const CALLER_PATIENCE: Duration = Duration::from_secs(120);
/// Keeps a flood of callers from becoming a flood of log lines.
const WARN_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Handshakes {
    places: Arc<Semaphore>,
    warned_at: Option<Instant>,
}

impl Handshakes {
    pub(crate) fn new() -> Self {
        Self { places: Arc::new(Semaphore::new(HANDSHAKES_MAX)), warned_at: None }
    }

    pub(crate) fn is_crowded(&self) -> bool {
        self.places.available_permits() < HANDSHAKES_MAX / 2
    }

    pub(crate) fn admit(&mut self, caller: SocketAddr) -> Option<OwnedSemaphorePermit> {
        let place = self.places.clone().try_acquire_owned().ok();
        if place.is_none() && self.warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            self.warned_at = Some(Instant::now());
            let error = Error::transient(format!("turned {caller} away: {HANDSHAKES_MAX} handshakes are under way"));
            tracing::warn!(
                "{}",
                error.fix("peers dial again by themselves; if it recurs, keep strangers off this port")
            );
        }
        place
    }
}
