//! One stream's sync state, and the events from outside that change it: routes, requests, and tables that come and go.
//!
//! Nothing here writes to the stream. A method that returns a [`ControlEvent`] leaves that to its caller.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::config::InitialSync;
use redoferry_common::{ControlEvent, Instant, LogPosition, Result, TableId, TableList, TableName, TableSchema};
use redoferry_queue::{Delivery, Outbox};
use serde::{Deserialize, Serialize};

use super::aborted_loads::NewestEntries;
use super::destination::Destination;
use super::heartbeats::Heartbeats;
use super::load::Load;
use super::load_queue::LoadQueue;
use super::mend::Mend;
use super::pace::Pace;
use super::{Mode, Subscribers, SyncState, TableEvent, Verifier};
use crate::reports::{
    LOADS, MENDINGS, MendStage, Purpose, UNSYNCED, Unsynced, VERIFICATIONS, policy_state, state_name,
};
use crate::source::{Store, TableView};

type Schemas = Vec<(TableId, TableSchema)>;

/// The destinations that a load is for.
#[derive(Clone, Copy)]
pub(crate) enum Audience<'a> {
    All,
    /// One that is named, where the stream has no other now. Older loads of the tables then serve nobody.
    Sole(&'a str),
    One(&'a str),
}

impl<'a> Audience<'a> {
    fn name(self) -> Option<&'a str> {
        match self {
            Self::All => None,
            Self::Sole(name) | Self::One(name) => Some(name),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TableSync {
    pub loads: LoadQueue,
    /// Also those that have lost their route.
    pub(super) destinations: BTreeMap<String, Destination>,
    /// The destinations as of the last configuration, once the stream has had one.
    routed: Option<Vec<String>>,
    /// As of the last configuration. Format version 1 didn't keep it.
    pub(super) initial_sync: Option<InitialSync>,
    /// The newest entries of probes and loads.
    pub(super) newest_entries: NewestEntries,
    pub heartbeats: Heartbeats,
    /// The position at which the newest digests were read.
    pub(super) newest_digests_at: LogPosition,
    #[serde(skip)]
    pub is_changed: bool,
}

const SYNC: &str = "sync";

impl TableSync {
    pub(crate) fn load(outbox: &Outbox, policy: &str) -> Result<Self> {
        policy_state(outbox, SYNC, policy)
    }

    /// Saves the state and its reports. `waiting` are the tables that wait for open transactions before their load.
    pub(crate) fn save(&mut self, policy: &str, waiting: &[&TableName], store: &mut Store) {
        let (pass, all, name) = (&mut store.pass, self.destinations.values(), |kind| state_name(kind, policy));
        pass.save(name(LOADS), &self.loads.progress(waiting));
        pass.save(name(VERIFICATIONS), &Vec::from_iter(all.clone().filter_map(Destination::verification)));
        pass.save(name(MENDINGS), &Vec::from_iter(all.filter_map(|it| Some(&it.mend.as_ref()?.summary))));
        pass.save(name(UNSYNCED), &self.unsynced());
        pass.save(name(SYNC), self);
        self.is_changed = false;
    }

    fn unsynced(&self) -> Vec<Unsynced> {
        let tables = self.destinations.iter().map(|(name, destination)| Unsynced {
            audience: Some(name.clone()),
            tables: destination.due_count() as u64,
            failing: destination.resyncs.failing(),
            ..Unsynced::default()
        });
        let entries = self.newest_entries.0.iter().map(|(audience, entry)| Unsynced {
            audience: audience.clone(),
            through_entry: *entry,
            ..Unsynced::default()
        });
        tables.chain(entries).collect()
    }

    /// The state of a table that no longer waits for open transactions. A job that has it comes before what is due.
    pub(crate) fn state(&self, table: TableId, to: &str) -> SyncState {
        let destination = self.destination(to);
        let due = destination.map(|it| it.state(table)).unwrap_or_default();
        if self.loads.owed.contains(&table) {
            SyncState::LoadDue
        } else if self.loads.running.iter().any(|load| load.reaches(to) && load.has(table)) {
            SyncState::Loading
        } else if self.is_mending(to) {
            SyncState::Mending
        } else {
            due
        }
    }

    pub(super) fn destination(&self, name: &str) -> Option<&Destination> {
        self.destinations.get(name)
    }

    pub(crate) fn destination_mut(&mut self, name: &str) -> &mut Destination {
        self.is_changed = true;
        self.destinations.entry(name.to_owned()).or_default()
    }

    pub(crate) fn apply(&mut self, to: &str, event: TableEvent, tables: impl IntoIterator<Item = TableId>) {
        self.destination_mut(to).apply(event, tables);
    }

    pub(crate) fn note_doubt(&mut self, to: &str, tables: &[TableId], cause: &str) {
        let destination = self.destination_mut(to);
        tables.iter().for_each(|table| destination.resyncs.note_doubt(*table, cause));
        destination.apply(TableEvent::Doubted, tables.iter().copied());
    }

    /// Why the origin doubts the table, in words that follow its name.
    pub(crate) fn doubt(&self, table: TableId, to: &str, now_unix_seconds: i64) -> Option<String> {
        self.destination(to)?.resyncs.describe(table, now_unix_seconds)
    }

    pub(crate) fn proved_at(&self, table: TableId, to: &str) -> Option<i64> {
        self.destination(to)?.proved_at.get(&table).copied()
    }

    /// Whether a load or a resync may be sending whole tables.
    pub(crate) fn is_sending_tables(&self) -> bool {
        let is_resyncing =
            |it: &Destination| it.verification().is_some_and(|it| it.purpose == Purpose::Resync && !it.is_finished);
        !self.loads.running.is_empty() || self.destinations.values().any(is_resyncing)
    }

    /// Whether a load or a comparison has yet to read the table.
    pub(crate) fn has_job_on(&self, table: TableId) -> bool {
        self.loads.running.iter().any(|load| load.has(table))
            || self.destinations.values().flat_map(|it| &it.verifier).any(|verifier| verifier.has_work_on(table))
    }

    pub(crate) fn is_mending(&self, to: &str) -> bool {
        self.destination(to).and_then(|it| it.mend.as_ref()).is_some_and(|it| it.summary.stage != MendStage::Done)
    }

    /// Whether a comparison is under way, or something is due that ends in one.
    pub(crate) fn awaits_comparison(&self, to: &str) -> bool {
        self.destination(to).is_some_and(|destination| destination.due_count() > 0 || destination.is_verifying())
    }

    /// Whether the destination has yet to pass a load that was aborted, and that may hold it.
    pub(crate) fn has_aborted_load_ahead(&self, delivery: &Delivery) -> bool {
        self.destination(&delivery.destination).is_some_and(|it| it.missed_abort_entry > delivery.applied())
    }

    /// Whether the destination has not answered a probe or a load yet, so that digests would be of no use to it.
    pub(super) fn may_await_first_load(&self, delivery: &Delivery, subscribers: &Subscribers) -> bool {
        delivery.receipt.report.tables(TableList::Empty).next().is_some()
            || subscribers.answered_entry(delivery) < self.newest_entries.of(&delivery.destination)
    }

    /// Whether the destination may be skipping changes because it waits for a load.
    fn may_await_load(&self, delivery: &Delivery, subscribers: &Subscribers) -> bool {
        self.loads.is_loading(&delivery.destination) || self.may_await_first_load(delivery, subscribers)
    }

    /// Whether some destination is not known to have all rows.
    pub(crate) fn may_anybody_lack_rows(&self, subscribers: &Subscribers) -> bool {
        subscribers.attached(None).any(|delivery| {
            self.may_await_load(delivery, subscribers)
                || self.awaits_comparison(&delivery.destination)
                || delivery.receipt.report.drifts().next().is_some()
        })
    }

    /// Whether this stream may have deleted a row at the destination while that row was being handed over to this node.
    pub(crate) fn may_have_removed(&self, delivery: &Delivery, subscribers: &Subscribers) -> bool {
        let newest_removing_entry = self.destination(&delivery.destination).map_or(0, |it| it.newest_removing_entry);
        self.may_await_load(delivery, subscribers)
            || subscribers.answered_entry(delivery) < newest_removing_entry
            || delivery.receipt.report.removals().is_some()
    }

    pub(crate) fn note_removing_entry(&mut self, to: &str, entry: u64) {
        self.destination_mut(to).newest_removing_entry = entry;
    }

    /// Ends the work for destinations that have lost their route, and returns those that are new to a running stream.
    pub(crate) fn follow_routes<'a>(&mut self, routed: &'a [String]) -> Vec<&'a String> {
        let known = self.routed.replace(routed.to_vec());
        let new = Vec::from_iter(routed.iter().filter(|name| known.as_ref().is_some_and(|it| !it.contains(name))));
        for name in &new {
            self.destination_mut(name).missed_abort_entry = self.loads.aborted.newest_entries.of(name);
        }
        let has_lost_route = |load: &&Load| load.audience.as_ref().is_some_and(|name| !routed.contains(name));
        self.loads.running.iter().filter(has_lost_route).for_each(|load| self.loads.aborted.add(load, |_| true));
        self.keep_destinations(|name| routed.iter().any(|it| it == name));
        new
    }

    pub(crate) fn keep_destinations(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.loads.running.retain(|load| load.audience.as_deref().is_none_or(&is_kept));
        self.destinations.iter_mut().filter(|(name, _)| !is_kept(name)).for_each(|(_, it)| it.dismiss());
        self.is_changed = true;
    }

    /// Returns the destinations that wait to be given their first rows, which the caller must now do.
    pub(crate) fn take_joining(&mut self) -> Vec<String> {
        let was_joining =
            |(name, it): (&String, &mut Destination)| std::mem::take(&mut it.is_joining).then(|| name.clone());
        let joining = Vec::from_iter(self.destinations.iter_mut().filter_map(was_joining));
        self.is_changed |= !joining.is_empty();
        joining
    }

    /// Notes that a destination jumps to the next entry, which leaves behind whatever held it.
    pub(crate) fn note_reset(&mut self, to: &str) {
        let destination = self.destination_mut(to);
        (destination.mend, destination.is_joining, destination.missed_abort_entry) = (None, false, 0);
    }

    /// Takes a table that is no longer captured out of every job.
    pub(crate) fn forget_table(&mut self, table: TableId) {
        self.loads.interrupt(table);
        self.stop_comparing(table, "it has left the source or the policy");
        self.destinations.values_mut().for_each(|destination| destination.supersede(|id| id == table));
    }

    fn stop_comparing(&mut self, table: TableId, reason: &str) {
        self.destinations.values_mut().flat_map(|it| &mut it.verifier).for_each(|it| it.skip_table(table, reason));
        self.is_changed = true;
    }

    /// Gives up the comparisons of a table whose key has changed, and returns the new beginnings of its loads.
    pub(crate) fn follow_new_key(&mut self, view: &TableView) -> Vec<ControlEvent> {
        self.stop_comparing(view.table, "its key changed meanwhile; run `redoferry verify` again");
        self.loads.follow_new_key(view)
    }

    /// Has every destination skip these tables' changes from `entry` on, until a later load replaces their rows.
    pub(crate) fn suspend_until_loaded(&mut self, entry: u64, tables: Schemas) -> ControlEvent {
        self.make_way_for_load(&tables, Audience::All);
        self.loads.owed.extend(tables.iter().map(|(table, _)| *table));
        ControlEvent::LoadBegins { id: entry, tables, audience: None }
    }

    /// The event must be written as `entry`. `tables` must have parents before their children.
    pub(crate) fn begin_load(&mut self, entry: u64, tables: Schemas, audience: Audience) -> ControlEvent {
        self.make_way_for_load(&tables, audience);
        self.newest_entries.set(audience.name(), entry);
        self.loads.running.push_mut(Load::new(entry, &tables, audience.name())).beginning(tables)
    }

    /// Ends the older work on these tables that the load makes needless.
    fn make_way_for_load(&mut self, tables: &Schemas, audience: Audience) {
        let ids = BTreeSet::from_iter(tables.iter().map(|(table, _)| *table));
        let is_taken = |table| ids.contains(&table);
        if let Audience::Sole(_) = audience {
            let shared = self.loads.running.iter().filter(|older| older.audience.is_none());
            shared.for_each(|older| self.loads.aborted.add(older, is_taken));
        }
        let reaches_all = !matches!(audience, Audience::One(_));
        self.loads.remove_tables(|older| reaches_all || older.audience.as_deref() == audience.name(), is_taken);
        self.loads.owed.retain(|table| !(reaches_all && is_taken(*table)));

        let names = BTreeSet::from_iter(tables.iter().map(|(_, schema)| schema.name.to_string()));
        let addressed =
            self.destinations.iter_mut().filter(|(name, _)| audience.name().is_none_or(|only| only == *name));
        for (_, destination) in addressed {
            destination.supersede(is_taken);
            destination.verifier.iter_mut().for_each(|verifier| verifier.make_way_for_load(&names));
            if let Some(mend) = &mut destination.mend {
                mend.summary.not_compared.retain(|(name, _)| !names.contains(name));
            }
        }
        self.is_changed = true;
    }

    /// Takes the place of the destination's last verification.
    pub(crate) fn begin_verifying(&mut self, request: u64, to: &str, tables: &[(TableId, TableName)], mode: Mode) {
        self.destination_mut(to).verifier = Some(Verifier::new(request, to, tables, mode));
        self.apply(to, TableEvent::VerificationBegan, tables.iter().map(|(table, _)| *table));
    }

    /// The caller must write the `MendBegins`, and order the destination to jump to that entry.
    pub(crate) fn begin_mend(&mut self, request: u64, to: &str) {
        let routed = self.routed.as_deref().unwrap_or_default();
        self.loads.running.iter_mut().for_each(|load| load.leave_out(to));
        let needless = self.loads.running.extract_if(.., |load| !routed.iter().any(|name| load.reaches(name)));
        needless.filter(|load| load.audience.is_none()).for_each(|load| self.loads.aborted.add(&load, |_| true));
        let destination = self.destination_mut(to);
        destination.dismiss();
        destination.supersede(|_| true);
        destination.mend = Some(Mend::new(request, to));
    }

    pub(crate) fn paces(&mut self) -> impl Iterator<Item = &mut Pace> {
        let repairs = self.destinations.values_mut().filter_map(|it| Some(&mut it.verifier.as_mut()?.pace));
        self.loads.running.iter_mut().map(|load| &mut load.pace).chain(repairs)
    }

    /// To follow a pass that read all the log there was when it `began`.
    pub(crate) fn take_heartbeat(&mut self, began: Instant, published: LogPosition) -> Option<ControlEvent> {
        let through = self.heartbeats.take_due(began, published)?;
        self.is_changed = true;
        Some(ControlEvent::Heartbeat { through })
    }

    /// Has tables compared again after a commit that digests showed before the stream had it, since those were wrong.
    pub(crate) fn note_commit(&mut self, tables: &[TableId], position: LogPosition) {
        if position > self.newest_digests_at {
            return;
        }
        for destination in self.destinations.values_mut() {
            let is_compared = |table: &TableId| destination.verifier.as_ref().is_some_and(|it| it.may_misjudge(*table));
            let misjudged = Vec::from_iter(tables.iter().copied().filter(is_compared));
            destination.apply(TableEvent::Suspected, misjudged);
        }
        self.is_changed = true;
    }

    /// Notes that rows were read at this position outside any job, so that a heartbeat follows them.
    pub(crate) fn note_rows_sent(&mut self, position: LogPosition) {
        self.heartbeats.owe(position);
        self.is_changed = true;
    }
}
