//! Polling for what another process does.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(150);

/// Polls until `look` gives a value, and fails with its last complaint if it never does.
#[track_caller]
pub(crate) fn eventually<T>(mut look: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match look() {
            Ok(found) => return found,
            Err(complaint) => assert!(started.elapsed() < PATIENCE, "gave up waiting: {complaint}"),
        }
        std::thread::sleep(Duration::from_millis(50).max(started.elapsed() / 20));
    }
}

#[track_caller]
pub(crate) fn await_that(what: &str, mut is_so: impl FnMut() -> bool) {
    eventually(|| if is_so() { Ok(()) } else { Err(what.to_owned()) });
}

#[track_caller]
pub(crate) fn await_value<T: PartialEq<U> + Debug, U>(expected: U, mut look: impl FnMut() -> Result<T, String>) {
    eventually(|| look().and_then(|found| if found == expected { Ok(()) } else { Err(format!("found {found:?}")) }));
}
