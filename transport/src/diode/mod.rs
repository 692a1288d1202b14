//! The `diode` link: bundles as RaptorQ packets over one-way UDP.
//!
//! Only `socket` has a socket or a clock. The rest is told the time, so that tests can simulate days.

mod carousel;
pub mod packet;
mod receiver;
mod sender;
mod socket;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use socket::{Listening, Sending};

#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) bits_per_second: u64,
    pub(crate) loss: f64,
    pub(crate) retain: Duration,
}

impl Terms {
    fn time_for(&self, bytes: usize) -> Duration {
        Duration::from_secs_f64(bytes as f64 * 8.0 / self.bits_per_second as f64)
    }

    /// Heartbeats take about a fiftieth of a slow line.
    fn heartbeat_every(&self) -> Duration {
        self.time_for(50 * 512 * packet::symbols_to_send(4, self.loss) as usize / 4).max(Duration::from_secs(5))
    }
}
