//! A stream's destinations as its jobs see them: how each is reached, and what each has last reported.
//!
//! Where rows travel in bundles, receipts come late or never, so the room in the outbox sets the pace.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use redoferry_common::config::{Config, Link, LinkKind, OnDrift, Policy, TablePattern};
use redoferry_common::{Result, TableId, unix_millis};
use redoferry_queue::{Delivery, OutStream, Outbox};

use super::pace::Pace;
use crate::source::TableView;

/// A destination that has been silent for longer doesn't hold the others back.
const SILENCE_SECONDS_MAX: i64 = 300;

/// What a stream's links and policy mean for its jobs.
#[derive(Clone, Default)]
pub(crate) struct Routing {
    pub destinations: Vec<String>,
    /// The destinations whose loads travel in bundles.
    by_bundle: Vec<String>,
    one_way: Vec<String>,
    /// The destinations that only a carried disk reaches.
    by_disk: Vec<String>,
    /// The backlog at which a load pauses. It leaves the other half of the outbox to live changes.
    backlog_bytes_max: u64,
    pub verify_every: Option<Duration>,
    pub on_drift: OnDrift,
    /// The tables that other nodes' streams write here, each with that node.
    written_here: Vec<(String, TablePattern)>,
    /// Where a table is kept while it is being read whole.
    pub spool_folder: PathBuf,
}

impl Routing {
    pub(crate) fn new(config: &Config, policy: &Policy) -> Self {
        let (Policy { verify_every, on_drift, .. }, backlog_bytes_max) = (policy, config.queue.outbox_limit_bytes / 2);
        let mut routing = Self {
            backlog_bytes_max,
            verify_every: *verify_every,
            on_drift: *on_drift,
            spool_folder: config.state_folder.clone(),
            ..Self::default()
        };
        for route in config.routes_out().filter(|route| route.stream.policy == policy.name) {
            routing.destinations.push(route.to.clone());
            let mut links = route.hops().flat_map(|(from, to)| config.links_between(from, to));
            if links.any(Link::is_for_loads) || config.uses_bundles(route) {
                routing.by_bundle.push(route.to.clone());
                // Otherwise the load itself would detach the destination.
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
        for route in config.routes_in().filter(|route| routing.destinations.contains(&route.stream.origin)) {
            let rules = config.policy_named(&route.stream.policy).into_iter().flat_map(|inbound| &inbound.tables);
            routing.written_here.extend(rules.map(|rule| (route.stream.origin.clone(), rule.target_pattern())));
        }
        routing
    }

    /// Whether the destination owns other rows of the table. One that it has and the source lacks may then be the only
    /// copy of a row that it has handed over, so no repair deletes it unasked.
    pub(crate) fn is_shared_with(&self, destination: &str, view: &TableView) -> bool {
        !view.filter.is_empty()
            && self.written_here.iter().any(|(node, it)| node == destination && it.matches(&view.schema.name))
    }

    pub(crate) fn is_one_way(&self, destination: &str) -> bool {
        self.one_way.iter().any(|name| name == destination)
    }

    pub(super) fn is_by_disk(&self, destination: &str) -> bool {
        self.by_disk.iter().any(|name| name == destination)
    }

    /// Whether an answer from the destination takes days, or never comes.
    pub(super) fn answers_late(&self, destination: &str) -> bool {
        self.by_disk.iter().chain(&self.one_way).any(|name| name == destination)
    }
}

/// The newest receipt of each of a stream's destinations.
pub(crate) struct Subscribers {
    pub stream: OutStream,
    pub deliveries: Vec<Delivery>,
    pub routing: Routing,
    /// The destinations by bundle for which the outbox already holds as much as a load may put there.
    backed_up: Vec<String>,
    pub has_waiting_table: bool,
    pub live: Rc<BTreeSet<TableId>>,
    /// The destinations that may have the only copy of a row which they handed over. Nothing is repaired there unasked.
    pub may_hold_handovers: BTreeSet<String>,
    pub now_unix_millis: i64,
}

impl Subscribers {
    pub(crate) fn read(outbox: &Outbox, policy: &str, routing: &Routing) -> Result<Self> {
        let stream = outbox.open_stream(policy)?;
        let deliveries =
            routing.destinations.iter().map(|name| outbox.delivery(stream.id, name)).collect::<Result<_>>()?;
        let (routing, now_unix_millis) = (routing.clone(), unix_millis());
        let (backed_up, has_waiting_table, live, may_hold_handovers) = Default::default();
        Ok(Self {
            stream,
            deliveries,
            routing,
            backed_up,
            has_waiting_table,
            live,
            may_hold_handovers,
            now_unix_millis,
        })
    }

    /// Finds the destinations whose backlog holds a load back. That is slow, so it is done only while tables are sent.
    pub(crate) fn measure_backlogs(&mut self, outbox: &Outbox) -> Result<()> {
        for delivery in self.deliveries.iter().filter(|it| self.routing.by_bundle.contains(&it.destination)) {
            let backlog =
                outbox.backlog(&self.stream, delivery.not_needed_through(&self.stream, delivery.applied()))?;
            if backlog.bytes >= self.routing.backlog_bytes_max.max(1) {
                self.backed_up.push(delivery.destination.clone());
            }
        }
        Ok(())
    }

    pub(super) fn attached(&self, audience: Option<&str>) -> impl Iterator<Item = &Delivery> + Clone {
        self.deliveries.iter().filter(move |it| !it.is_detached() && audience.is_none_or(|only| only == it.destination))
    }

    pub(super) fn allows_burst(&self, pace: &Pace, audience: Option<&str>) -> bool {
        let is_backed_up = self.backed_up.iter().any(|name| audience.is_none_or(|only| only == name));
        !is_backed_up && self.attached(audience).next().is_some() && pace.has_room(self.pacing_entry(audience))
    }

    /// Whether the destination has shown itself to run release 0.1.0.
    pub(super) fn is_of_first_release(&self, delivery: &Delivery) -> bool {
        delivery.applied() > 0 && !delivery.receipt.report.knows_doubts()
    }

    /// Whether these destinations can take a row before its parent. One whose answer comes late must have said so.
    pub(super) fn take_orphans(&self, audience: Option<&str>) -> bool {
        self.attached(audience).all(|it| {
            it.receipt.report.knows_doubts() || it.applied() == 0 && !self.routing.answers_late(&it.destination)
        })
    }

    /// The entry up to which no more answers are to be expected. On a one-way route none ever comes.
    pub(super) fn answered_entry(&self, delivery: &Delivery) -> u64 {
        if self.routing.is_one_way(&delivery.destination) { u64::MAX } else { delivery.applied() }
    }

    /// The entry up to which the stream counts as applied, for pacing rows to this audience.
    pub(super) fn pacing_entry(&self, audience: Option<&str>) -> u64 {
        let addressed = self.attached(audience).filter(|it| !self.routing.by_bundle.contains(&it.destination));
        let is_keeping_up = |delivery: &&Delivery| {
            let is_recent = |at: i64| self.now_unix_millis / 1000 - at <= SILENCE_SECONDS_MAX;
            delivery.receipt.report.failure.is_none()
                && delivery.obstacle(&self.stream).is_none()
                && delivery.heard_at_unix_seconds.is_some_and(is_recent)
        };
        let slowest = addressed.clone().filter(is_keeping_up).map(Delivery::applied).min();
        slowest.or_else(|| addressed.map(Delivery::applied).max()).unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use redoferry_common::Failure;

    use super::*;

    #[test]
    fn the_slowest_destination_that_keeps_up_sets_the_pace() {
        let delivery = |name: &str, entry, heard_at, is_held: bool| {
            let mut delivery =
                Delivery { destination: name.into(), heard_at_unix_seconds: Some(heard_at), ..Delivery::default() };
            delivery.receipt.report.applied.entry = entry;
            delivery.receipt.report.failure = is_held.then(Failure::default);
            delivery
        };
        let mut subscribers = Subscribers {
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
            live: Rc::default(),
            may_hold_handovers: BTreeSet::new(),
            now_unix_millis: 1_000_000,
        };
        assert_eq!([None, Some("fast"), Some("held")].map(|audience| subscribers.pacing_entry(audience)), [3, 4, 2]);
        subscribers.now_unix_millis *= 2;
        assert_eq!(subscribers.pacing_entry(None), 4);

        // By bundle, only the outbox's room holds a load back.
        let mut pace = Pace::default();
        (5..9).for_each(|entry| pace.note_burst(entry, 1, 0));
        assert!(!subscribers.allows_burst(&pace, Some("silent")));
        subscribers.routing.by_bundle.push("silent".into());
        assert!(subscribers.allows_burst(&pace, Some("silent")) && !subscribers.allows_burst(&pace, None));
        subscribers.backed_up.push("silent".into());
        assert!(!subscribers.allows_burst(&pace, Some("silent")));
    }
}
