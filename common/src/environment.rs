//! The clocks, random numbers and disk writes, behind one interface so that a simulation can replace them.
//!
//! No program installs a stand-in, so outside the simulation these are the system's own.

use std::ops::Add;
use std::path::Path;
use std::time::Duration;

use crate::{Context, Result};

/// What a simulated thread has in place of the system.
pub trait Environment {
    fn now(&self) -> std::time::Instant;
    fn unix_millis(&self) -> i64;
    fn random(&self) -> u64;
    fn sleep(&self, time: Duration);
    fn before_write(&self, file: &Path) -> Result<()>;
    fn after_write(&self, file: &Path) -> Result<()>;
}

thread_local!(static STAND_IN: std::cell::RefCell<Option<Box<dyn Environment>>> = const { std::cell::RefCell::new(None) });

/// Installs a stand-in for the calling thread only.
pub fn install(environment: impl Environment + 'static) {
    STAND_IN.set(Some(Box::new(environment)));
}

pub(crate) fn simulated<T>(ask: impl FnOnce(&dyn Environment) -> T) -> Option<T> {
    STAND_IN.with_borrow(|stand_in| stand_in.as_deref().map(ask))
}

/// A reading of the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(std::time::Instant);

impl Instant {
    pub fn now() -> Self {
        Self(simulated(|it| it.now()).unwrap_or_else(std::time::Instant::now))
    }

    pub fn elapsed(self) -> Duration {
        Self::now().0 - self.0
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0 + time)
    }
}

pub fn unix_millis() -> i64 {
    simulated(|it| it.unix_millis()).unwrap_or_else(|| jiff::Timestamp::now().as_millisecond())
}

pub fn unix_seconds() -> i64 {
    unix_millis().div_euclid(1000)
}

/// A positive id that fits SQLite's INTEGER. Zero is kept for "none".
pub fn random_id() -> Result<u64> {
    let bits = simulated(|it| Ok(it.random())).unwrap_or_else(getrandom::u64);
    Ok((bits.context(|| "cannot get random bytes from the system")? >> 1).max(1))
}

/// Every commit to a queue or to a SQLite target goes through here.
pub fn durable_write<T>(file: &Path, write: impl FnOnce() -> Result<T>) -> Result<T> {
    simulated(|it| it.before_write(file)).transpose()?;
    let written = write()?;
    simulated(|it| it.after_write(file)).transpose()?;
    Ok(written)
}
