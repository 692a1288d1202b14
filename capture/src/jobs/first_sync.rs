//! The rows that a table has when it comes into a stream, or when a destination does.
//!
//! With `initial_sync` unset, a probe goes ahead of the table's first change. A destination whose table is empty skips
//! the changes and asks for a load in its receipts. Any other is compared. Where an answer takes days or never comes,
//! the rows follow the probe unasked, and a destination that has rows passes them over.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::config::InitialSync;
use redoferry_common::{ChunkPurpose, ControlEvent, LogPosition, Result, TableId};
use redoferry_oracle::Session;
use redoferry_queue::Delivery;
use serde::{Deserialize, Serialize};

use super::catalog::is_known_empty;
use super::load::Load;
use super::verify::Verifier;
use super::{Jobs, Receipts, Relations, Routing, Snapshot, Views};
use crate::release::Writer;
use crate::requests::Unsynced;
use crate::store::Store;

/// No operator's request has this number.
const UNASKED: u64 = 0;
/// Lets `redoferry verify` read its outcome before another takes that place.
const OUTCOME_SECONDS_MIN: u64 = 5;

/// What a table needs next at one destination.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Step {
    /// Of a table that probably has its rows, so that none are sent unasked.
    ProbeCopy,
    Probe,
    Compare,
    AwaitComparison,
    /// `initial_sync` has become true.
    Load,
}

impl Step {
    fn is_probe(self) -> bool {
        matches!(self, Self::Probe | Self::ProbeCopy)
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Destination {
    /// Tables that came in with rows, and that no load has cleared and filled.
    unloaded: BTreeSet<TableId>,
    steps: BTreeMap<TableId, Step>,
    reports_drifts: bool,
    /// The newest entry that may delete rows there: of a repair, or a TRUNCATE.
    newest_removing_entry: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct FirstSync {
    /// As of the last configuration. Format version 1 kept none.
    setting: Option<InitialSync>,
    destinations: BTreeMap<String, Destination>,
    /// By audience, the newest entry of a probe or a load.
    newest_entries: BTreeMap<Option<String>, u64>,
}

type Group = (Option<String>, BTreeSet<TableId>);

impl FirstSync {
    pub(super) fn note_entry(&mut self, audience: Option<&str>, entry: u64) {
        self.newest_entries.insert(audience.map(str::to_owned), entry);
    }

    fn newest_entry(&self, to: &str) -> u64 {
        *self.newest_entries.get(&None).max(self.newest_entries.get(&Some(to.to_owned()))).unwrap_or(&0)
    }

    /// For tables that something else brings up to date, or that leave the stream.
    pub(super) fn forget(&mut self, audience: Option<&str>, is_meant: impl Fn(TableId) -> bool) {
        for (_, own) in self.destinations.iter_mut().filter(|(name, _)| audience.is_none_or(|only| only == *name)) {
            own.unloaded.retain(|table| !is_meant(*table));
            own.steps.retain(|table, _| !is_meant(*table));
        }
    }

    pub(super) fn keep_destinations(&mut self, is_kept: &dyn Fn(&str) -> bool) {
        self.destinations.iter_mut().filter(|(name, _)| !is_kept(name)).for_each(|(_, own)| own.steps.clear());
    }

    /// An operator's verification takes the place of the first comparison.
    pub(super) fn note_verified(&mut self, to: &str, is_meant: impl Fn(TableId) -> bool) {
        if let Some(own) = self.destinations.get_mut(to) {
            own.steps
                .retain(|table, step| !(matches!(step, Step::Compare | Step::AwaitComparison) && is_meant(*table)));
        }
    }

    pub(super) fn summary(&self) -> Vec<Unsynced> {
        let own = self.destinations.iter().map(|(name, own)| Unsynced {
            audience: Some(name.clone()),
            tables: own.steps.len() as u64,
            reports_drifts: own.reports_drifts,
            ..Unsynced::default()
        });
        let entries = self.newest_entries.iter().map(|(audience, entry)| Unsynced {
            audience: audience.clone(),
            through_entry: *entry,
            ..Unsynced::default()
        });
        own.chain(entries).collect()
    }

    pub(super) fn note_report(&mut self, delivery: &Delivery) {
        let own = self.destinations.entry(delivery.destination.clone()).or_default();
        own.reports_drifts |= delivery.receipt.report.drifts().next().is_some();
    }

    fn set_step(&mut self, to: &str, table: TableId, step: Step) {
        self.destinations.entry(to.to_owned()).or_default().steps.insert(table, step);
    }

    fn tables_at(&self, to: &str, is_meant: impl Fn(TableId, Step) -> bool) -> BTreeSet<TableId> {
        let steps = self.destinations.get(to).into_iter().flat_map(|own| &own.steps);
        steps.filter(|(table, step)| is_meant(**table, **step)).map(|(table, _)| *table).collect()
    }

    /// The tables that are meant at every destination come first, for all at once, and then the rest for each.
    fn grouped(&self, destinations: &[String], is_meant: impl Fn(TableId, Step) -> bool) -> Vec<Group> {
        let each = Vec::from_iter(destinations.iter().map(|to| (to, self.tables_at(to, &is_meant))));
        let shared = each.iter().map(|(_, tables)| tables.clone()).reduce(|all, more| &all & &more).unwrap_or_default();
        let rest = Vec::from_iter(each.into_iter().map(|(to, tables)| (Some(to.clone()), &tables - &shared)));
        [(None, shared)].into_iter().chain(rest).filter(|(_, tables)| !tables.is_empty()).collect()
    }
}

impl Jobs {
    /// `tables` are those that the stream carries already.
    pub(crate) fn follow_initial_sync(
        &mut self,
        setting: InitialSync,
        tables: &BTreeSet<TableId>,
        destinations: &[String],
    ) {
        let before = self.first_sync.setting.replace(setting);
        let is_loading = |table: &TableId| {
            self.owed.contains(table) || self.loads.iter().any(|load| load.tables().any(|it| it == *table))
        };
        let never_loaded =
            tables.iter().filter(|table| !self.newest_chunk_scns.contains_key(table) && !is_loading(table));
        let never_loaded = BTreeSet::from_iter(never_loaded.copied().filter(|_| before.is_none()));
        for to in destinations {
            let own = self.first_sync.destinations.entry(to.clone()).or_default();
            own.unloaded.extend(&never_loaded);
            let step = match (before, setting) {
                (_, InitialSync::Never) => continue,
                (None, _) => Step::ProbeCopy,
                (Some(InitialSync::Never), InitialSync::IfEmpty) => Step::Probe,
                (Some(InitialSync::Never | InitialSync::IfEmpty), InitialSync::Always) => Step::Load,
                _ => continue,
            };
            own.steps.extend(own.unloaded.iter().map(|table| (*table, step)));
        }
        self.is_changed = true;
    }

    /// For a table that comes in with no load. `is_copied` says that the destinations begin with a copy of it.
    pub(crate) fn note_unloaded(&mut self, table: TableId, is_copied: bool, destinations: &[String]) {
        for to in destinations {
            self.first_sync.destinations.entry(to.clone()).or_default().unloaded.insert(table);
            if self.first_sync.setting == Some(InitialSync::IfEmpty) {
                self.first_sync.set_step(to, table, if is_copied { Step::ProbeCopy } else { Step::Probe });
            }
        }
        self.is_changed = true;
    }

    /// A new table needs no load, but a destination may have had one of its name.
    pub(crate) fn note_created(&mut self, table: TableId, destinations: &[String]) {
        if self.first_sync.setting != Some(InitialSync::Never) {
            destinations.iter().for_each(|to| self.first_sync.set_step(to, table, Step::Compare));
            self.is_changed = true;
        }
    }

    /// Compares the tables once the destination has applied `entry`.
    pub(crate) fn compare_later(&mut self, tables: &BTreeSet<TableId>, to: &str, entry: u64) {
        tables.iter().for_each(|table| self.first_sync.set_step(to, *table, Step::Compare));
        self.first_sync.note_entry(Some(to), entry);
    }

    pub(crate) fn awaits_comparison(&self, to: &str) -> bool {
        self.first_sync.destinations.get(to).is_some_and(|own| !own.steps.is_empty())
            || self.verifiers.get(to).is_some_and(|verifier| !verifier.summary().is_finished)
    }

    /// Has the tables compared, apart from those that a probe or load is due for.
    pub(crate) fn compare_again(&mut self, tables: impl Iterator<Item = TableId>, to: &str) {
        let steps = &mut self.first_sync.destinations.entry(to.to_owned()).or_default().steps;
        for table in tables {
            let step = steps.entry(table).or_insert(Step::Compare);
            *step = if *step == Step::AwaitComparison { Step::Compare } else { *step };
        }
        self.is_changed = true;
    }

    pub(crate) fn has_first_syncs(&self) -> bool {
        self.first_sync.destinations.values().any(|own| !own.steps.is_empty())
    }

    /// A table with no rows as of the stream's SCN needs no load, so all of its changes travel as they are.
    pub(crate) fn pass_over_empty_tables(
        &mut self,
        views: &Views,
        scn: LogPosition,
        session: &mut dyn Session,
    ) -> Result<()> {
        let steps = self.first_sync.destinations.values().flat_map(|own| &own.steps);
        let due = steps.filter(|(_, step)| step.is_probe()).filter_map(|(table, _)| views.get_key_value(table));
        let (mut names, mut filled) = (Vec::new(), BTreeSet::new());
        for (table, view) in BTreeMap::from_iter(due) {
            names.push((*table, view.schema.name.clone()));
            filled.extend((!is_known_empty(view, scn, session)?).then_some(*table));
        }
        // A child's changes would fail at a destination that still waits for the parent's rows.
        if !filled.is_empty() && filled.len() < names.len() {
            Relations::read(session, &names)?.add_descendants(&mut filled);
        }
        for (table, _) in names.iter().filter(|(table, _)| !filled.contains(table)) {
            let steps = self.first_sync.destinations.values_mut().filter_map(|own| own.steps.get_mut(table));
            steps.filter(|step| step.is_probe()).for_each(|step| *step = Step::Compare);
            self.is_changed = true;
        }
        Ok(())
    }

    pub(crate) fn write_probes(
        &mut self,
        views: &Views,
        routing: &Routing,
        destinations: &[String],
        session: &mut dyn Session,
        writer: &mut Writer,
        store: &mut Store,
    ) -> Result<()> {
        let is_due = |table, step: Step| step.is_probe() && views.contains_key(&table);
        for to in destinations.iter().filter(|to| routing.answers_late(to)) {
            let unasked = self.first_sync.tables_at(to, |table, step| is_due(table, step) && step == Step::Probe);
            if !unasked.is_empty() {
                let schemas = Relations::schemas_in_order(session, views, &unasked)?;
                self.loads.push(Load::new(ChunkPurpose::FIRST_LOAD, &schemas, Some(to)));
            }
            // It could never ask for the load that a probe would make it wait for.
            for table in self.first_sync.tables_at(to, |_, step| step == Step::ProbeCopy && routing.is_one_way(to)) {
                self.first_sync.set_step(to, table, Step::Compare);
                self.is_changed = true;
            }
        }
        for (audience, tables) in self.first_sync.grouped(destinations, is_due) {
            for table in tables {
                writer.add(ControlEvent::probe(table, audience.as_deref()).into(), store)?;
                let addressed = destinations.iter().filter(|to| audience.as_ref().is_none_or(|only| only == *to));
                addressed.for_each(|to| self.first_sync.set_step(to, table, Step::Compare));
            }
            self.first_sync.note_entry(audience.as_deref(), writer.newest_entry());
            self.is_changed = true;
        }
        Ok(())
    }

    pub(crate) fn take_due_first_loads(&mut self, destinations: &[String]) -> Vec<Group> {
        let due = self.first_sync.grouped(destinations, |_, step| step == Step::Load);
        self.first_sync.destinations.values_mut().for_each(|own| own.steps.retain(|_, step| *step != Step::Load));
        self.is_changed |= !due.is_empty();
        due
    }

    /// Whether the destination has answered all that was asked, and a table waits for what follows from that.
    pub(super) fn is_first_sync_due(&self, delivery: &Delivery, receipts: &Receipts) -> bool {
        let to = &delivery.destination;
        let is_free = |verifier: &Verifier| {
            let summary = verifier.summary();
            let is_old = |at: i64| (receipts.now_unix_millis / 1000).abs_diff(at) >= OUTCOME_SECONDS_MIN;
            summary.finished_at_unix_seconds.is_some_and(|at| summary.request == UNASKED || is_old(at))
        };
        let has_steps = self.first_sync.destinations.get(to).is_some_and(|own| !own.steps.is_empty());
        let is_wanted = delivery.receipt.report.empty_tables().next().is_some();
        (is_wanted || has_steps && self.verifiers.get(to).is_none_or(is_free))
            && !receipts.has_waiting_table
            && !self.is_mending(to)
            && receipts.answered_entry(delivery) >= self.first_sync.newest_entry(to)
    }

    pub(super) fn advance_first_sync(&mut self, delivery: &Delivery, snapshot: &mut Snapshot) -> Result<()> {
        let (to, views) = (delivery.destination.as_str(), snapshot.views);
        let (empty, departed): (BTreeSet<_>, BTreeSet<_>) =
            delivery.receipt.report.empty_tables().partition(|table| views.contains_key(table));
        for table in departed {
            snapshot.writer.add(ControlEvent::LoadCancelled { table }.into(), snapshot.store)?;
            self.first_sync.note_entry(Some(to), snapshot.writer.newest_entry());
        }
        if !empty.is_empty() {
            let schemas = Relations::schemas_in_order(snapshot.session, views, &empty)?;
            // An operator's verification that waits for this load is not given up for it.
            let waiting = self.verifiers.remove(to);
            self.begin_load(schemas, Some(to), false, snapshot.writer, snapshot.store)?;
            self.verifiers.extend(waiting.map(|verifier| (to.to_owned(), verifier)));
            return Ok(());
        }
        let last = self.verifiers.get(to).map(Verifier::summary);
        if last.is_some_and(|last| !last.is_finished) {
            return Ok(());
        }
        let has_run = last.is_some_and(|last| last.request == UNASKED && !last.was_cancelled);
        let own = self.first_sync.destinations.entry(to.to_owned()).or_default();
        own.steps.retain(|table, step| {
            !(has_run && *step == Step::AwaitComparison) && views.get(table).is_some_and(|it| it.operations.mirrors())
        });
        // Of a destination that reports no differences itself, the last comparison is the only record.
        if !own.steps.is_empty() && !own.reports_drifts && last.is_some_and(|last| last.unrepaired_count > 0) {
            own.steps.extend(views.keys().map(|table| (*table, Step::Compare)));
        }
        own.steps.values_mut().for_each(|step| *step = Step::AwaitComparison);
        let tables = Relations::schemas_in_order(snapshot.session, views, &own.steps.keys().copied().collect())?;
        if !tables.is_empty() {
            let names = Vec::from_iter(tables.into_iter().map(|(table, schema)| (table, schema.name)));
            self.verifiers.insert(to.to_owned(), Verifier::new(UNASKED, to, &names, false));
        }
        Ok(())
    }

    /// Digests would be of no use to it yet.
    pub(super) fn may_await_first_load(&self, delivery: &Delivery, receipts: &Receipts) -> bool {
        delivery.receipt.report.empty_tables().next().is_some()
            || receipts.answered_entry(delivery) < self.first_sync.newest_entry(&delivery.destination)
    }

    fn is_unsynced(&self, delivery: &Delivery, receipts: &Receipts) -> bool {
        self.is_loading(&delivery.destination) || self.may_await_first_load(delivery, receipts)
    }

    /// Whether some destination may be skipping changes because it waits for a load.
    fn is_anybody_unsynced(&self, receipts: &Receipts) -> bool {
        receipts.attached(None).any(|delivery| self.is_unsynced(delivery, receipts))
    }

    /// Whether some destination is not known to have all rows.
    pub(crate) fn may_anybody_lack_rows(&self, receipts: &Receipts) -> bool {
        let is_in_doubt =
            |it: &Delivery| self.awaits_comparison(&it.destination) || it.receipt.report.drifts().next().is_some();
        self.is_anybody_unsynced(receipts) || receipts.attached(None).any(is_in_doubt)
    }

    pub(crate) fn note_removing_entry(&mut self, to: &str, entry: u64) {
        self.first_sync.destinations.entry(to.to_owned()).or_default().newest_removing_entry = entry;
        self.is_changed = true;
    }

    /// Whether this stream may have deleted a row at the destination while that row was on its way here.
    pub(crate) fn may_have_removed(&self, delivery: &Delivery, receipts: &Receipts) -> bool {
        let own = self.first_sync.destinations.get(&delivery.destination);
        self.is_unsynced(delivery, receipts)
            || own.is_some_and(|own| receipts.answered_entry(delivery) < own.newest_removing_entry)
            || delivery.receipt.report.removals().is_some()
    }
}
