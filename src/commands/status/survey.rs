//! The facts about a node, before any judgement or wording.

use std::collections::BTreeMap;
use std::path::Path;

use redoferry_capture::{LoadProgress, Mending, Progress, Unsynced, Verification};
use redoferry_common::config::{QueueSettings, Route};
use redoferry_common::{DriftRemedy, Error, Receipt, Result, unix_seconds};
use redoferry_queue::{Alert, Backlog, Inbox, OutStream, Outbox, Pause, Role, RoleLock};

use super::report::Direction;
use crate::roles::ROLES;
use crate::wording::known_differences;

#[derive(Default)]
pub(super) struct Survey {
    pub(super) node: String,
    pub(super) now_unix_seconds: i64,
    /// With this, the survey knows only what the queues tell: no limits, neighbours or needed roles.
    pub(super) broken_files: Option<Error>,
    pub(super) needed_roles: Vec<Role>,
    pub(super) running_roles: Vec<Role>,
    pub(super) capture: Option<Progress>,
    pub(super) capture_started_at_unix_seconds: Option<i64>,
    pub(super) cycle_seconds: u64,
    pub(super) limits: Option<QueueSettings>,
    pub(super) outbox_bytes: u64,
    /// What every destination has applied, and the outbox gives up when it runs short.
    pub(super) outbox_spare_bytes: u64,
    pub(super) inbox_bytes: u64,
    pub(super) legs: Vec<Leg>,
    pub(super) neighbours: Vec<Neighbour>,
    pub(super) conditions: Vec<Alert>,
}

pub(super) struct Neighbour {
    pub(super) name: String,
    pub(super) link_kinds: Vec<&'static str>,
    pub(super) has_session: bool,
}

/// This node's part in one route.
pub(super) struct Leg {
    pub(super) route: Route,
    pub(super) direction: Direction,
    pub(super) is_enabled: bool,
    pub(super) is_one_way: bool,
    /// Whether some hop holds no session, so that word may take days.
    pub(super) uses_bundles: bool,
    /// The lowest `rate` among the links on its way.
    pub(super) bits_per_second: Option<u64>,
    pub(super) captured: u64,
    /// The last entry that has left on a one-way route, or that a relay has passed on.
    pub(super) sent: Option<u64>,
    pub(super) receipt: Receipt,
    pub(super) heard_at_unix_seconds: Option<i64>,
    /// What the destination has not confirmed applied, or on a one-way route what has not left.
    pub(super) backlog: Backlog,
    pub(super) pace: redoferry_queue::Progress,
    pub(super) inflow_bytes_per_second: f64,
    pub(super) pause: Option<Pause>,
    pub(super) is_detached: bool,
    pub(super) obstacle: Option<Error>,
    pub(super) loads: Vec<LoadProgress>,
    pub(super) unsynced: Unsynced,
    pub(super) verification: Option<Verification>,
    pub(super) mending: Option<Mending>,
}

impl Survey {
    pub(super) fn filled(mut self, state: &Path, outbox: Option<&Outbox>, inbox: Option<&Inbox>) -> Result<Self> {
        self.now_unix_seconds = unix_seconds();
        self.running_roles = ROLES.into_iter().filter(|role| RoleLock::is_held(state, *role)).collect();
        self.capture_started_at_unix_seconds = RoleLock::taken_at_unix_seconds(state, Role::Capture);
        if let Some(outbox) = outbox {
            self.capture = redoferry_capture::progress(outbox)?;
            self.conditions.extend(outbox.alerts()?);
            self.outbox_bytes = outbox.used_bytes()?;
            for leg in self.legs.iter_mut().filter(|leg| leg.direction == Direction::Out) {
                leg.pause = outbox.pause_of(&leg.route.stream, &leg.route.to)?;
            }
            outbox.streams()?.iter().try_for_each(|stream| self.read_outgoing(outbox, stream))?;
        }
        if let Some(inbox) = inbox {
            self.conditions.extend(inbox.alerts()?);
            self.inbox_bytes = inbox.used_bytes()?;
            self.read_incoming(inbox)?;
        }
        Ok(self)
    }

    /// Reads what a stream's destinations share only once, so that a hundred cost little more than one.
    fn read_outgoing(&mut self, outbox: &Outbox, stream: &OutStream) -> Result<()> {
        let policy = &stream.policy;
        let loads = redoferry_capture::loads(outbox, policy)?;
        let unsynced = redoferry_capture::unsynced(outbox, policy)?;
        let verifications = redoferry_capture::verifications(outbox, policy)?;
        let mendings = redoferry_capture::mendings(outbox, policy)?;
        let inflow = outbox.inflow_bytes_per_second(stream.id, self.now_unix_seconds)?;
        let mut by_reach = BTreeMap::<_, Vec<_>>::new();
        let is_its_own = |leg: &&mut Leg| leg.direction == Direction::Out && leg.route.stream.policy == *policy;
        for leg in self.legs.iter_mut().filter(is_its_own) {
            let to = &leg.route.to;
            let delivery = outbox.delivery(stream.id, to)?;
            leg.sent = leg.is_one_way.then(|| outbox.send_progress(stream.id, to)).transpose()?.map(|it| it.sent);
            let reached = delivery.not_needed_through(stream, leg.sent.unwrap_or(delivery.applied()));
            leg.is_detached = delivery.is_detached();
            leg.obstacle = delivery.obstacle(stream).filter(|_| !leg.is_one_way || leg.is_detached);
            (leg.receipt, leg.heard_at_unix_seconds) = (delivery.receipt, delivery.heard_at_unix_seconds);
            (leg.captured, leg.inflow_bytes_per_second) = (stream.head.entry, inflow);
            leg.pace = outbox.progress(stream.id, to)?;
            leg.loads = loads.iter().filter(|it| it.audience.as_ref().is_none_or(|only| only == to)).cloned().collect();
            leg.unsynced = Unsynced::of(&unsynced, to);
            leg.verification = verifications.iter().find(|it| it.destination == *to).cloned();
            leg.mending = mendings.iter().find(|it| it.destination == *to).cloned();
            by_reach.entry(reached.min(stream.head.entry)).or_default().push(leg);
        }
        let has_two_way_only = !by_reach.is_empty() && by_reach.values().flatten().all(|leg| !leg.is_one_way);
        let (mut backlog, mut through) = (Backlog::default(), stream.head.entry);
        for (reached, legs) in by_reach.into_iter().rev() {
            let older = outbox.backlog_between(stream.id, reached, through)?;
            backlog = Backlog {
                changes: backlog.changes + older.changes,
                bytes: backlog.bytes + older.bytes,
                oldest_unix_seconds: older.oldest_unix_seconds.or(backlog.oldest_unix_seconds),
            };
            legs.into_iter().for_each(|leg| leg.backlog = backlog);
            through = reached;
        }
        // Adding up all that is kept takes a while, and matters only while a backlog grows.
        let is_lasting = backlog.oldest_unix_seconds.is_some_and(|at| self.seconds_since(at) >= LASTING_SECONDS);
        if has_two_way_only && is_lasting {
            self.outbox_spare_bytes += outbox.backlog_between(stream.id, 0, through)?.bytes;
        }
        Ok(())
    }

    fn read_incoming(&mut self, inbox: &Inbox) -> Result<()> {
        let ids: BTreeMap<_, _> = inbox.streams()?.into_iter().map(|(id, name)| (name, id)).collect();
        for leg in self.legs.iter_mut().filter(|leg| leg.direction != Direction::Out) {
            let name = leg.route.name_at(&self.node);
            leg.receipt = inbox.receipt(&name)?;
            leg.pause = inbox.pause_of(&name, &self.node)?;
            leg.is_detached = leg.receipt.report.is_detached;
            if let Some(&id) = ids.get(&name) {
                leg.backlog = inbox.backlog_between(id, leg.receipt.report.applied.entry, i64::MAX as u64)?;
                leg.pace = inbox.progress(id, "")?;
                leg.inflow_bytes_per_second = inbox.inflow_bytes_per_second(id, self.now_unix_seconds)?;
            }
            leg.heard_at_unix_seconds = leg.pace.stored_at_unix_seconds;
            if leg.direction == Direction::Through {
                let onward = inbox.onward(&name)?;
                (leg.sent, leg.heard_at_unix_seconds) =
                    (Some(onward.receipt.stored.entry), onward.heard_at_unix_seconds);
            }
        }
        Ok(())
    }

    /// 0 for a time that lies ahead.
    pub(super) fn seconds_since(&self, unix_seconds: i64) -> u64 {
        self.now_unix_seconds.saturating_sub(unix_seconds).max(0).unsigned_abs()
    }

    pub(super) fn is_missing(&self, role: Role) -> bool {
        self.needed_roles.contains(&role) && !self.running_roles.contains(&role)
    }

    /// Whether there is a session with it, where there can be one.
    pub(super) fn is_up(&self, peer: &str) -> Option<bool> {
        self.neighbours.iter().find(|it| it.name == peer && it.has_session)?;
        let subject = format!("link to {peer}");
        Some(self.running_roles.contains(&Role::Transport) && self.conditions.iter().all(|it| it.subject != subject))
    }
}

/// A younger backlog is only what is on its way.
pub(super) const LASTING_SECONDS: u64 = 10;

impl Leg {
    pub(super) fn unstarted(route: Route, direction: Direction) -> Self {
        Self {
            route,
            direction,
            is_enabled: true,
            is_one_way: false,
            uses_bundles: false,
            bits_per_second: None,
            captured: 0,
            sent: None,
            receipt: Receipt::default(),
            heard_at_unix_seconds: None,
            backlog: Backlog::default(),
            pace: redoferry_queue::Progress::default(),
            inflow_bytes_per_second: 0.0,
            pause: None,
            is_detached: false,
            obstacle: None,
            loads: Vec::new(),
            unsynced: Unsynced::default(),
            verification: None,
            mending: None,
        }
    }

    /// The node that this one sends to or, at the destination, hears from.
    pub(super) fn peer(&self, node: &str) -> &str {
        self.route.hop_after(node).or(self.route.hop_before(node)).unwrap_or(&self.route.to)
    }

    /// Whether the destination is known to lack rows that a load will bring, or may.
    pub(super) fn is_incomplete(&self) -> bool {
        let reached = self.sent.filter(|_| self.is_blind()).unwrap_or(self.receipt.report.applied.entry);
        let awaits_comparison = self.receipt.report.drifts().any(|drift| drift.remedy == DriftRemedy::Comparison);
        self.receipt.report.loading > 0
            || !self.loads.is_empty()
            || self.unsynced.tables > 0
            || reached < self.unsynced.through_entry
            || awaits_comparison
    }

    /// What is known to differ, with the next steps.
    pub(super) fn differences(&self) -> Vec<Error> {
        known_differences(
            &self.route,
            &self.receipt.report,
            self.verification.as_ref(),
            &self.unsynced,
            self.is_one_way,
        )
    }

    /// Whether no word of the destination's positions reaches this node.
    pub(super) fn is_blind(&self) -> bool {
        self.is_one_way && self.direction == Direction::Out
    }
}
