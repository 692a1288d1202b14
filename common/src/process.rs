//! What a long-running role needs from its process: a stop signal and retry delays.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::environment::simulated;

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

/// Delays that double from a quarter of a second up to a ceiling.
#[derive(Clone, Debug)]
pub struct Backoff {
    next: Duration,
    ceiling: Duration,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(250);

    pub fn up_to(ceiling: Duration) -> Self {
        Self { next: Self::FIRST, ceiling }
    }

    pub fn delay(&mut self) -> Duration {
        let delay = self.next.min(self.ceiling);
        self.next = delay * 2;
        delay
    }

    pub fn reset(&mut self) {
        self.next = Self::FIRST;
    }
}
