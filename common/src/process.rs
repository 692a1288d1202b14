//! What a long-running role needs from its process: a stop signal and retry delays.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::environment::{random_id, simulated};

/// A request to stop, shared by every thread of a process.
#[derive(Clone, Default)]
pub struct Shutdown(Arc<(Mutex<bool>, Condvar)>);

impl Shutdown {
    pub fn request(&self) {
        *self.0.0.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.0.1.notify_all();
    }

    pub fn is_requested(&self) -> bool {
        *self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sleeps for `time` or until a stop is requested, and says whether one is.
    pub fn wait(&self, time: Duration) -> bool {
        let time = simulated(|it| it.sleep(time)).map_or(time, |()| Duration::ZERO);
        let requested = self.0.0.lock().unwrap_or_else(PoisonError::into_inner);
        *self.0.1.wait_timeout_while(requested, time, |requested| !*requested).unwrap_or_else(PoisonError::into_inner).0
    }
}

/// Delays that double up to a ceiling. Jitter takes up to a quarter off each, so that nodes do not retry in step.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    next: Duration,
    ceiling: Duration,
}

impl Backoff {
    pub fn between(first: Duration, ceiling: Duration) -> Self {
        Self { first, next: first, ceiling }
    }

    pub fn up_to(ceiling: Duration) -> Self {
        Self::between(Duration::from_millis(250), ceiling)
    }

    pub fn delay(&mut self) -> Duration {
        let delay = self.next.min(self.ceiling);
        self.next = delay * 2;
        // The randomness comes from the environment, so a simulation still follows from its seed.
        delay - delay / 1000 * (random_id().unwrap_or(0) % 250) as u32
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_ceiling_with_jitter() {
        let mut backoff = Backoff::up_to(Duration::from_secs(1));
        for millis in [250, 500, 1000, 1000] {
            assert!((millis * 3 / 4..=millis).contains(&backoff.delay().as_millis()));
        }
        assert!((0..100).any(|_| backoff.delay() != backoff.delay()));
        backoff.reset();
        assert!(backoff.delay() <= Duration::from_millis(250));
    }
}
