//! Pacing rows by receipts, so that live changes never wait long behind them.
//!
//! Where rows travel in bundles, receipts come late or never, and the outbox's room sets the pace.

use redoferry_common::Result;
use redoferry_common::config::{Config, Link, LinkKind};
use redoferry_queue::{Delivery, OutStream, Outbox};
use serde::{Deserialize, Serialize};

const BURSTS_IN_FLIGHT_MAX: usize = 2;
const BURST_WEIGHT_MIN: usize = 32 << 10;
const BURST_WEIGHT_MAX: usize = 16 << 20;
const QUICK_MILLIS: i64 = 2_000;
const SLOW_MILLIS: i64 = 8_000;
/// A destination that has been silent for longer doesn't hold the others back.
const SILENCE_SECONDS_MAX: i64 = 300;

/// What a stream's links mean for its jobs.
#[derive(Clone, Default)]
pub(crate) struct Routing {
    /// The destinations whose loads travel in bundles.
    by_bundle: Vec<String>,
    pub(super) one_way: Vec<String>,
    /// Those to which all goes by a carried disk.
    by_disk: Vec<String>,
    /// Leaves the other half of the outbox to live changes.
    backlog_bytes_max: u64,
}

impl Routing {
    pub(crate) fn new(config: &Config, policy: &str) -> Self {
        let mut routing = Self { backlog_bytes_max: config.queue.outbox_limit_bytes / 2, ..Self::default() };
        for route in config.routes_out().filter(|route| route.stream.policy == policy) {
            let mut links = route.hops().flat_map(|(from, to)| config.links_between(from, to));
            if links.any(Link::is_for_loads) || config.uses_bundles(route) {
                routing.by_bundle.push(route.to.clone());
                // Or else the load itself would detach it.
                routing.backlog_bytes_max =
                    routing.backlog_bytes_max.min(route.backlog_limit_bytes.unwrap_or(u64::MAX) / 2);
            }
            let is_carried = |(from, to)| {
                config.links_between(from, to).map(|link| matches!(link.kind, LinkKind::Folder { .. })).min()
                    == Some(true)
            };
            routing.by_disk.extend(route.hops().any(is_carried).then(|| route.to.clone()));
            routing.one_way.extend(config.is_one_way(route).then(|| route.to.clone()));
        }
        routing
    }

    pub(crate) fn is_one_way(&self, destination: &str) -> bool {
        self.one_way.iter().any(|name| name == destination)
    }

    /// Whether an answer from the destination takes days, or never comes.
    pub(super) fn answers_late(&self, destination: &str) -> bool {
        self.by_disk.iter().chain(&self.one_way).any(|name| name == destination)
    }

    /// The destinations by bundle for which the outbox already holds as much as a load may put there.
    pub(crate) fn backed_up(
        &self,
        outbox: &Outbox,
        stream: &OutStream,
        deliveries: &[Delivery],
    ) -> Result<Vec<String>> {
        let mut backed_up = Vec::new();
        for delivery in deliveries.iter().filter(|it| self.by_bundle.contains(&it.destination)) {
            if outbox.backlog(stream, delivery.not_needed_through(stream, delivery.applied()))?.bytes
                >= self.backlog_bytes_max.max(1)
            {
                backed_up.push(delivery.destination.clone());
            }
        }
        Ok(backed_up)
    }
}

/// The newest word of each of a stream's destinations.
pub(crate) struct Receipts {
    pub stream: OutStream,
    pub deliveries: Vec<Delivery>,
    pub routing: Routing,
    /// See [`Routing::backed_up`].
    pub backed_up: Vec<String>,
    pub has_waiting_table: bool,
    pub now_unix_millis: i64,
}

impl Receipts {
    pub(super) fn attached(&self, audience: Option<&str>) -> impl Iterator<Item = &Delivery> + Clone {
        self.deliveries.iter().filter(move |it| !it.is_detached() && audience.is_none_or(|only| only == it.destination))
    }

    pub(super) fn allows_burst(&self, pace: &Pace, audience: Option<&str>) -> bool {
        let is_backed_up = self.backed_up.iter().any(|name| audience.is_none_or(|only| only == name));
        !is_backed_up && self.attached(audience).next().is_some() && pace.has_room(self.pacing_entry(audience))
    }

    /// Digests up to here need no more waiting for. On a one-way route no answer ever comes.
    pub(super) fn answered_entry(&self, delivery: &Delivery) -> u64 {
        if self.routing.one_way.contains(&delivery.destination) { u64::MAX } else { delivery.applied() }
    }

    /// The entry up to which the stream counts as applied, for pacing rows to this audience.
    pub(super) fn pacing_entry(&self, audience: Option<&str>) -> u64 {
        let addressed = self.attached(audience).filter(|it| !self.routing.by_bundle.contains(&it.destination));
        let is_keeping_up = |delivery: &&Delivery| {
            delivery.receipt.report.failure.is_none()
                && delivery.obstacle(&self.stream).is_none()
                && delivery
                    .heard_at_unix_seconds
                    .is_some_and(|at| self.now_unix_millis / 1000 - at <= SILENCE_SECONDS_MAX)
        };
        let slowest = addressed.clone().filter(is_keeping_up).map(Delivery::applied).min();
        slowest.or_else(|| addressed.map(Delivery::applied).max()).unwrap_or(u64::MAX)
    }
}

#[derive(Serialize, Deserialize)]
struct Burst {
    last_entry: u64,
    weight: usize,
    sent_at_unix_millis: i64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Pace {
    weight: usize,
    in_flight: Vec<Burst>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { weight: BURST_WEIGHT_MIN, in_flight: Vec::new() }
    }
}

impl Pace {
    pub(super) fn has_room(&self, applied_entry: u64) -> bool {
        self.in_flight.iter().filter(|burst| burst.last_entry > applied_entry).count() < BURSTS_IN_FLIGHT_MAX
    }

    /// Learns from the bursts that have been applied.
    pub(super) fn next_weight(&mut self, applied_entry: u64, now_unix_millis: i64) -> usize {
        for burst in self.in_flight.extract_if(.., |burst| burst.last_entry <= applied_entry) {
            let weight = match now_unix_millis - burst.sent_at_unix_millis {
                // A burst that wasn't full proves no more than its own weight.
                ..=QUICK_MILLIS => burst.weight.saturating_mul(2).clamp(self.weight, self.weight * 2),
                SLOW_MILLIS.. => self.weight / 2,
                _ => self.weight,
            };
            self.weight = weight.clamp(BURST_WEIGHT_MIN, BURST_WEIGHT_MAX);
        }
        self.weight
    }

    pub(super) fn note_burst(&mut self, last_entry: u64, weight: usize, sent_at_unix_millis: i64) {
        self.in_flight.push(Burst { last_entry, weight, sent_at_unix_millis });
    }
}

#[cfg(test)]
mod tests {
    use redoferry_common::Failure;

    use super::*;

    #[test]
    fn bursts_grow_while_they_are_applied_quickly_and_shrink_when_not() {
        let (mut pace, mut weight) = (Pace::default(), BURST_WEIGHT_MIN);
        let mut round = |millis| {
            pace.note_burst(1, weight, 0);
            weight = pace.next_weight(1, millis);
            weight >> 10
        };
        assert_eq!([100, 100, 5_000, 9_000, 9_000, 9_000].map(&mut round), [64, 128, 128, 64, 32, 32]);
        assert_eq!([100; 12].map(&mut round)[11], 16 << 10);
    }

    #[test]
    fn the_slowest_destination_that_keeps_up_sets_the_pace() {
        let delivery = |name: &str, entry, heard_at, is_held: bool| {
            let mut delivery =
                Delivery { destination: name.into(), heard_at_unix_seconds: Some(heard_at), ..Delivery::default() };
            delivery.receipt.report.applied.entry = entry;
            delivery.receipt.report.failure = is_held.then(Failure::default);
            delivery
        };
        let mut receipts = Receipts {
            stream: OutStream { id: 1, policy: "p".into(), head: Default::default(), purged: 0 },
            deliveries: vec![
                delivery("silent", 1, 0, false),
                delivery("held", 2, 1000, true),
                delivery("slow", 3, 1000, false),
                delivery("fast", 4, 1000, false),
            ],
            routing: Routing::default(),
            backed_up: Vec::new(),
            has_waiting_table: false,
            now_unix_millis: 1_000_000,
        };
        assert_eq!([None, Some("fast"), Some("held")].map(|audience| receipts.pacing_entry(audience)), [3, 4, 2]);
        receipts.now_unix_millis *= 2;
        assert_eq!(receipts.pacing_entry(None), 4);

        // By bundle, only the outbox's room holds a load back.
        let mut pace = Pace::default();
        (5..9).for_each(|entry| pace.note_burst(entry, 1, 0));
        assert!(!receipts.allows_burst(&pace, Some("silent")));
        receipts.routing.by_bundle.push("silent".into());
        assert!(receipts.allows_burst(&pace, Some("silent")) && !receipts.allows_burst(&pace, None));
        receipts.backed_up.push("silent".into());
        assert!(!receipts.allows_burst(&pace, Some("silent")));
    }
}
