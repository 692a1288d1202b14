//! How much QUIC may have in flight.
//!
//! With a `rate` the window is fixed by the line and loss doesn't shrink it. Without one it is Cubic's, which hears of
//! a loss only if that looks like congestion: a queue has built up, or more is lost than noise would explain.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use quinn::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::RttEstimator;

use super::profile::LinkProfile;

const DATAGRAM_BYTES: u64 = 1200;
pub(super) const PACED_ACK_DELAY: Duration = Duration::from_millis(100);
const NOISE_LOSS_MAX: f64 = 0.15;
/// Loss is averaged over this many bytes.
const LOSS_MEMORY_BYTES: f64 = 200.0 * DATAGRAM_BYTES as f64;

/// Builds one connection's controller, and tells it the line once the peer is known.
#[derive(Default)]
pub(super) struct WindowFactory(pub(super) OnceLock<LinkProfile>);

impl ControllerFactory for WindowFactory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        let cubic = Arc::new(CubicConfig::default()).build(now, mtu);
        Box::new(WindowController { window: self, cubic, loss: 0.0, round_trips: None })
    }
}

struct WindowController {
    window: Arc<WindowFactory>,
    cubic: Box<dyn Controller>,
    loss: f64,
    /// The shortest and the smoothed round trip.
    round_trips: Option<(Duration, Duration)>,
}

impl WindowController {
    /// Returns the window for a link with a `rate`. It is just enough to fill the link, because everything in flight is
    /// sent twice after an interruption.
    fn fixed(&self) -> Option<u64> {
        let profile = self.window.0.get()?;
        let (shortest, smoothed) = self.round_trips.unwrap_or((profile.round_trip, profile.round_trip));
        // A longer round trip means a queue, which a larger window would only make longer.
        let round_trip = smoothed.min(3 * shortest.max(profile.round_trip));
        let seconds = (round_trip.mul_f64(1.25) + PACED_ACK_DELAY).as_secs_f64();
        Some(((profile.bits_per_second? as f64 / 8.0 * seconds) as u64).saturating_add(3 * DATAGRAM_BYTES))
    }

    fn count(&mut self, bytes: u64, is_lost: bool) {
        let weight = (bytes as f64 / LOSS_MEMORY_BYTES).min(1.0);
        self.loss += weight * (f64::from(u8::from(is_lost)) - self.loss);
    }

    fn looks_congested(&self) -> bool {
        self.loss > NOISE_LOSS_MAX || self.round_trips.is_none_or(|(shortest, smoothed)| smoothed > shortest * 5 / 4)
    }
}

impl Controller for WindowController {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, app_limited: bool, rtt: &RttEstimator) {
        self.round_trips = Some((rtt.min(), rtt.get()));
        self.count(bytes, false);
        self.cubic.on_ack(now, sent, bytes, app_limited, rtt);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, is_persistent: bool, lost_bytes: u64) {
        self.count(lost_bytes, true);
        let is_ecn_mark = lost_bytes == 0;
        if is_persistent || is_ecn_mark || self.looks_congested() {
            self.cubic.on_congestion_event(now, sent, is_persistent, lost_bytes);
        }
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
    }

    fn window(&self) -> u64 {
        self.fixed().unwrap_or_else(|| self.cubic.window())
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { window: self.window.clone(), cubic: self.cubic.clone_box(), ..*self })
    }

    fn initial_window(&self) -> u64 {
        self.cubic.initial_window()
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
