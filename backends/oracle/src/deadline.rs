//! Time limits on logging in and off, because the thin driver would wait for a hung database for ever.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use redoferry_common::{Error, Result};

use crate::codes::RECONNECT_FIX;

const LOGIN_TIME_MAX: Duration = Duration::from_secs(60);
const LOGOFF_TIME_MAX: Duration = Duration::from_secs(5);
/// The most hung calls. Each keeps a thread and a socket until the database answers or hangs up.
const UNANSWERED_MAX: usize = 256;

static UNANSWERED: AtomicUsize = AtomicUsize::new(0);

/// A connection whose drop waits only briefly for the database.
pub(crate) struct Abandonable<T: Send + 'static>(Option<T>);

pub(crate) fn log_in<T: Send + 'static>(
    call_timeout: Duration,
    connect: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<Abandonable<T>> {
    if UNANSWERED.load(Relaxed) >= UNANSWERED_MAX {
        return Err(Error::transient(format!("the database has left {UNANSWERED_MAX} connections hanging"))
            .fix("get the database to answer; if this lasts once it does, restart Redoferry"));
    }
    // A login gets as long as a call and its interrupt get together.
    within(call_timeout.saturating_mul(2).min(LOGIN_TIME_MAX), connect)?.map(|connection| Abandonable(Some(connection)))
}

fn within<T: Send + 'static>(patience: Duration, call: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, answer) = mpsc::channel();
    let thread = std::thread::Builder::new().name("login".to_owned()).spawn(move || {
        UNANSWERED.fetch_add(1, Relaxed);
        let _nobody_waits_for_a_late_answer = sender.send(call());
        UNANSWERED.fetch_sub(1, Relaxed);
    });
    thread
        .map_err(|cause| Error::transient(format!("cannot start a thread: {cause}")).fix("raise the process limit"))?;
    answer.recv_timeout(patience).map_err(|cause| {
        let message = match cause {
            RecvTimeoutError::Timeout => format!("the database gave no answer within {patience:?}"),
            RecvTimeoutError::Disconnected => "the driver failed on the database's answer".to_owned(),
        };
        Error::transient(message).fix(RECONNECT_FIX)
    })
}

impl<T: Send> Deref for Abandonable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is taken only when dropped")
    }
}

impl<T: Send> Drop for Abandonable<T> {
    fn drop(&mut self) {
        let connection = self.0.take();
        if let Err(error) = within(LOGOFF_TIME_MAX, move || drop(connection)) {
            tracing::debug!("cannot log off: {error}");
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::sync::{Arc, Mutex, RwLock};

    use super::*;

    /// Keeps the tests from logging in at the same time, because the limit on hung calls is for the whole process.
    pub(crate) static LOGGING_IN: Mutex<()> = Mutex::new(());

    #[test]
    fn logins_that_hang_are_limited_until_they_end() {
        let _alone = LOGGING_IN.lock();
        let database = Arc::new(RwLock::new(()));
        let attempt = |patience| {
            let database = database.clone();
            log_in(patience, move || Ok(database.read().is_ok())).err().map(|error| error.message().to_owned())
        };
        let hang = database.write().unwrap();
        let is_limit = |message: &Option<String>| message.as_ref().is_some_and(|it| it.contains("256 connections"));
        let timeouts = (0..100_000).map(|_| attempt(Duration::from_micros(100))).position(|message| is_limit(&message));
        assert!(timeouts.is_some_and(|count| count >= UNANSWERED_MAX), "{timeouts:?}");
        drop(hang);
        while UNANSWERED.load(Relaxed) >= UNANSWERED_MAX {
            std::thread::yield_now();
        }
        assert_eq!(attempt(LOGIN_TIME_MAX), None);
    }
}
