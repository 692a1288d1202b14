//! Detaching the destinations whose backlog has passed their route's limit.

use std::time::Duration;

use redoferry_common::config::Config;
use redoferry_common::{Instant, Result};
use redoferry_queue::Outbox;

const PAUSE_MIN: Duration = Duration::from_secs(1);
/// The pause is this many times as long as the check took, since adding up a long backlog is slow.
const PAUSE_PER_CHECK: u32 = 100;

#[derive(Default)]
pub(crate) struct BacklogWatch {
    next_check: Option<Instant>,
}

impl BacklogWatch {
    pub(crate) fn check(&mut self, config: &Config, outbox: &Outbox) -> Result<()> {
        let started = Instant::now();
        if self.next_check.is_some_and(|at| started < at) {
            return Ok(());
        }
        for route in config.routes_out() {
            let Some(limit) = route.backlog_limit_bytes else { continue };
            let Some(stream) = outbox.stream(&route.stream.policy)? else { continue };
            let delivery = outbox.delivery(stream.id, &route.to)?;
            let reached = match config.is_one_way(route) {
                true => outbox.send_progress(stream.id, &route.to)?.sent,
                false => delivery.applied(),
            };
            if outbox.backlog(&stream, delivery.not_needed_through(&stream, reached))?.bytes > limit
                && outbox.detach(&stream, &route.to, &format!("its `backlog_limit` of {limit} bytes"))?.is_changed()
                && let Some(error) = outbox.delivery(stream.id, &route.to)?.obstacle(&stream)
            {
                tracing::error!("{} to {}: {error}", route.stream, route.to);
            }
        }
        self.next_check = Some(Instant::now() + PAUSE_MIN.max(started.elapsed() * PAUSE_PER_CHECK));
        Ok(())
    }
}
