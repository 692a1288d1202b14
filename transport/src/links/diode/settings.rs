//! What `nodes.toml` says about a diode.

use std::time::Duration;

use super::packet::symbols_to_send;

#[derive(Clone, Copy)]
pub(crate) struct DiodeSettings {
    pub(crate) bits_per_second: u64,
    pub(crate) loss: f64,
    pub(crate) retain: Duration,
}

impl DiodeSettings {
    pub(super) fn time_for(&self, bytes: usize) -> Duration {
        Duration::from_secs_f64(bytes as f64 * 8.0 / self.bits_per_second as f64)
    }

    /// Heartbeats take about a fiftieth of a slow line.
    pub(super) fn heartbeat_every(&self) -> Duration {
        self.time_for(50 * 512 * symbols_to_send(4, self.loss) as usize / 4).max(Duration::from_secs(5))
    }
}
