//! The mends that `on_drift = "repair"` allows without an operator: after lost redo, and of a destination left behind.
//!
//! A fork, a detached destination and a source that went back in time always wait for a person.

use std::collections::BTreeMap;
use std::time::Duration;

use redoferry_common::config::{Config, Database, OnDrift};
use redoferry_common::{Error, ErrorKind, Instant, Result};
use redoferry_queue::{Attachment, Outbox};

use crate::reports::{MendStage, mendings};
use crate::requests::Request;

/// Stands in the sync log where an operator's name would.
const GIVEN_BY: &str = "on_drift";
/// A mend that is needed again this soon waits, and each further one waits twice as long.
const PAUSE_MIN: Duration = Duration::from_secs(10);
const PAUSE_MAX: Duration = Duration::from_secs(4 * 3600);

/// By policy and destination, or by neither for lost redo: when a mend was last asked for, and the pause after it.
#[derive(Default)]
pub(crate) struct UnaskedMends(BTreeMap<Option<(String, String)>, (Instant, Duration)>);

impl UnaskedMends {
    /// Starts capture again from now, if `error` says that redo is lost and every policy allows that.
    pub(crate) fn mend_after(&mut self, error: &Error, config: &Config, outbox: &Outbox) -> Result<()> {
        let is_allowed = config.captured_policies().all(|policy| policy.on_drift == OnDrift::Repair);
        if error.kind() == ErrorKind::LogLost && is_allowed { self.ask(None, config, outbox) } else { Ok(()) }
    }

    /// Mends the destinations that need entries which are cleaned up, or that are in a mend which the origin has forgotten.
    pub(crate) fn mend_stranded(&mut self, config: &Config, outbox: &Outbox) -> Result<()> {
        for route in config.routes_out().filter(|route| !config.is_one_way(route)) {
            let policy =
                config.policy_named(&route.stream.policy).filter(|it| it.enabled && it.on_drift == OnDrift::Repair);
            let Some(stream) = policy.map(|policy| outbox.stream(&policy.name)).transpose()?.flatten() else {
                continue;
            };
            let delivery = outbox.delivery(stream.id, &route.to)?;
            let is_forgotten = delivery.receipt.report.is_mending
                && delivery.applied() == stream.head.entry
                && mendings(outbox, &stream.policy)?
                    .iter()
                    .all(|it| it.destination != route.to || it.stage == MendStage::Done);
            let is_behind = delivery.heard_at_unix_seconds.is_some() && delivery.receipt.stored.entry < stream.purged;
            let is_stranded = match delivery.attachment {
                Attachment::Attached => is_behind || is_forgotten,
                // It has had the order to jump, and a restored target has taken it back.
                Attachment::Resetting { .. } => is_behind && outbox.orders(stream.id, &route.to)?.is_empty(),
                Attachment::Detached { .. } => false,
            };
            if is_stranded && !delivery.is_fork {
                self.ask(Some((stream.policy, route.to.clone())), config, outbox)?;
            }
        }
        Ok(())
    }

    fn ask(&mut self, route: Option<(String, String)>, config: &Config, outbox: &Outbox) -> Result<()> {
        let pause = match self.0.get(&route) {
            _ if matches!(config.capture.database, Some(Database::Export(_))) => return Ok(()),
            Some((at, pause)) if at.elapsed() < *pause => return Ok(()),
            Some((at, pause)) if at.elapsed() < *pause * 4 => PAUSE_MAX.min(*pause * 2),
            _ => PAUSE_MIN,
        };
        self.0.insert(route.clone(), (Instant::now(), pause));
        let (from_now, (policy, to)) = (route.is_none(), route.unzip());
        tracing::warn!(
            "mending {} unasked, as `on_drift` allows",
            to.as_deref().unwrap_or("every destination from now")
        );
        outbox.add_request(&Request::Mend { policy, to, from_now, given_by: GIVEN_BY.to_owned() }).map(drop)
    }
}
