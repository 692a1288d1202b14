//! The rows that a table already has when it comes into a stream, or when a destination does.
//!
//! With `initial_sync` unset, a probe goes ahead of the table's first change. A destination whose table is empty skips
//! the changes and asks for a load in its receipts. Any other is compared. Where an answer takes days or never comes,
//! the rows follow the probe unasked, and a destination that has rows passes them over.

use std::collections::BTreeSet;

use redoferry_common::config::InitialSync;
use redoferry_common::{ChunkPurpose, Class, ControlEvent, Result, TableId, TableList, unix_millis};
use redoferry_queue::Delivery;

use super::destination::Destination;
use super::load::Load;
use super::{
    Audience, ForeignKeys, Mode, Routing, SnapshotSender, Subscribers, SyncState, TableEvent, TableSync, Verifier,
};
use crate::reports::Purpose;

/// Tables with the one destination that they are due at, or with `None` for all.
type Group = (Option<String>, BTreeSet<TableId>);

/// Makes a changed `initial_sync` take effect. `carried` are the tables that the stream has already.
pub(crate) fn follow_setting(sync: &mut TableSync, setting: InitialSync, carried: &[TableId], routed: &[String]) {
    let before = sync.initial_sync.replace(setting);
    let never_loaded = Vec::from_iter(carried.iter().filter(|table| before.is_none() && !sync.loads.knows(**table)));
    let event = match (before, setting) {
        (_, InitialSync::Never) => None,
        (None, _) => Some(TableEvent::JoinedCopied),
        (Some(InitialSync::Never), InitialSync::IfEmpty) => Some(TableEvent::JoinedUnloaded),
        (Some(InitialSync::Never | InitialSync::IfEmpty), InitialSync::Always) => Some(TableEvent::LoadWanted),
        _ => None,
    };
    for to in routed {
        let destination = sync.destination_mut(to);
        destination.never_loaded.extend(never_loaded.iter().copied());
        event.into_iter().for_each(|event| destination.apply(event, destination.never_loaded.clone()));
    }
    sync.is_changed = true;
}

/// Notes tables that come in with rows and with no load. `event` is `JoinedUnloaded` or `JoinedCopied`.
pub(crate) fn note_unloaded(sync: &mut TableSync, tables: BTreeSet<TableId>, event: TableEvent, to: &str) {
    sync.destination_mut(to).never_loaded.extend(&tables);
    if sync.initial_sync == Some(InitialSync::IfEmpty) {
        sync.apply(to, event, tables);
    }
}

/// A new table needs no load, but it is compared, because the destination may have had one of that name.
pub(crate) fn note_created(sync: &mut TableSync, table: TableId, to: &str) {
    if sync.initial_sync != Some(InitialSync::Never) {
        sync.apply(to, TableEvent::JoinedWhole, [table]);
    }
}

/// Has the tables compared once the destination has applied `entry`.
pub(crate) fn compare_after(sync: &mut TableSync, tables: &BTreeSet<TableId>, to: &str, entry: u64) {
    sync.apply(to, TableEvent::JoinedWhole, tables.iter().copied());
    sync.newest_entries.set(Some(to), entry);
}

pub(crate) fn is_anything_due(sync: &TableSync) -> bool {
    sync.destinations.values().any(|destination| !destination.due_tables(is_first).is_empty())
}

/// Drops the probes of tables that have no rows at the source. They need no load, so their changes travel as they are.
pub(crate) fn skip_empty_tables(sync: &mut TableSync, sender: &mut SnapshotSender) -> Result<()> {
    let is_due = |table, state: SyncState| state.is_probe_due() && sender.views.contains_key(&table);
    let due = BTreeSet::from_iter(sync.destinations.values().flat_map(|it| it.due_tables(is_due)));
    let mut filled = BTreeSet::new();
    for table in &due {
        match sender.reader.has_rows(&sender.views[table]) {
            Err(error) if error.class() == Class::Transient => return Err(error),
            // A table that can't be read may have rows.
            has_rows => filled.extend(has_rows.unwrap_or(true).then_some(*table)),
        }
    }
    // A child's changes would fail at a destination that still waits for the parent's rows.
    if !filled.is_empty() && filled.len() < due.len() {
        let names = sender.names_of(&due);
        ForeignKeys::read(&mut *sender.reader, &names)?.add_descendants(&mut filled);
    }
    sync.is_changed |= filled.len() < due.len();
    sync.destinations.values_mut().for_each(|destination| destination.apply(TableEvent::Probed, &due - &filled));
    Ok(())
}

pub(crate) fn write_probes(sync: &mut TableSync, routing: &Routing, sender: &mut SnapshotSender) -> Result<()> {
    let views = sender.views;
    for to in routing.destinations.iter().filter(|to| routing.answers_late(to)) {
        let unasked = due_at(sync, to, |table, state| state == SyncState::ProbeDue && views.contains_key(&table));
        if !unasked.is_empty() {
            sync.loads.running.push(Load::new(ChunkPurpose::FIRST_LOAD, &sender.parents_first(&unasked)?, Some(to)));
        }
        // Over a one-way route the destination could never ask for the load that a probe would make it wait for.
        let copies = due_at(sync, to, |_, state| state == SyncState::CopyProbeDue && routing.is_one_way(to));
        if !copies.is_empty() {
            sync.apply(to, TableEvent::Probed, copies);
        }
    }
    let is_due = |table, state: SyncState| state.is_probe_due() && views.contains_key(&table);
    for (audience, tables) in grouped(sync, &routing.destinations, is_due) {
        tables.iter().try_for_each(|table| sender.write(ControlEvent::probe(*table, audience.as_deref())))?;
        for to in routing.destinations.iter().filter(|to| audience.as_ref().is_none_or(|only| only == *to)) {
            sync.apply(to, TableEvent::Probed, tables.iter().copied());
        }
        sync.newest_entries.set(audience.as_deref(), sender.writer.newest_entry());
    }
    Ok(())
}

/// Returns the loads that a changed `initial_sync` asks for, which the caller must now begin.
pub(crate) fn take_due_loads(sync: &mut TableSync, routed: &[String]) -> Vec<Group> {
    let is_due = |_, state| state == SyncState::LoadDue;
    let due = grouped(sync, routed, is_due);
    sync.destinations.values_mut().for_each(|it| it.apply(TableEvent::Superseded, it.due_tables(is_due)));
    sync.is_changed |= !due.is_empty();
    due
}

fn due_at(sync: &TableSync, to: &str, is_meant: impl Fn(TableId, SyncState) -> bool) -> BTreeSet<TableId> {
    sync.destination(to).map(|destination| destination.due_tables(is_meant)).unwrap_or_default()
}

/// The tables that are due at every destination come first, for all at once, and then the rest for each.
fn grouped(sync: &TableSync, routed: &[String], is_meant: impl Fn(TableId, SyncState) -> bool) -> Vec<Group> {
    let each = Vec::from_iter(routed.iter().map(|to| (to, due_at(sync, to, &is_meant))));
    let shared = each.iter().map(|(_, tables)| tables.clone()).reduce(|all, more| &all & &more).unwrap_or_default();
    let rest = Vec::from_iter(each.into_iter().map(|(to, tables)| (Some(to.clone()), &tables - &shared)));
    [(None, shared)].into_iter().chain(rest).filter(|(_, tables)| !tables.is_empty()).collect()
}

/// Whether the destination has answered all that was asked, and a table waits for what follows from the answer.
pub(super) fn is_due(sync: &TableSync, delivery: &Delivery, subscribers: &Subscribers) -> bool {
    let to = &delivery.destination;
    let may_compare = |destination: &Destination| {
        !destination.due_tables(is_first).is_empty()
            && destination.may_begin_unasked(subscribers.now_unix_millis)
            && !sync.is_mending(to)
    };
    (sync.destination(to).is_some_and(may_compare) || delivery.receipt.report.tables(TableList::Empty).next().is_some())
        && !subscribers.has_waiting_table
        && subscribers.answered_entry(delivery) >= sync.newest_entries.of(to)
}

/// Loads the tables that the destination found empty. If there are none, compares those that are due.
pub(super) fn advance(sync: &mut TableSync, delivery: &Delivery, sender: &mut SnapshotSender) -> Result<()> {
    let (to, views) = (delivery.destination.as_str(), sender.views);
    let (empty, departed): (BTreeSet<_>, BTreeSet<_>) =
        delivery.receipt.report.tables(TableList::Empty).partition(|table| views.contains_key(table));
    for table in departed {
        sender.write(ControlEvent::LoadCancelled { table })?;
        sync.newest_entries.set(Some(to), sender.writer.newest_entry());
    }
    if !empty.is_empty() {
        // An operator's verification that waits for this load is not cancelled by it.
        let waiting = sync.destination_mut(to).verifier.take();
        let begins = sync.begin_load(sender.writer.next_entry(), sender.parents_first(&empty)?, Audience::One(to));
        sync.destination_mut(to).verifier = waiting;
        return sender.write(begins);
    }
    let (is_mending, destination) = (sync.is_mending(to), sync.destination_mut(to));
    if is_mending || !destination.may_begin_unasked(unix_millis()) {
        return Ok(());
    }
    let last = destination.verification().cloned();
    let is_no_mirror =
        |table, state| is_first(table, state) && views.get(&table).is_none_or(|it| !it.operations.mirrors());
    destination.apply(TableEvent::Superseded, destination.due_tables(is_no_mirror));
    if destination.due_tables(is_first).is_empty() {
        return Ok(());
    }
    // If the destination reports no differences itself, the last comparison is their only record, so none is left out.
    if !delivery.receipt.report.knows_doubts() && last.is_some_and(|last| last.unrepaired_count > 0) {
        destination.apply(TableEvent::Suspected, views.keys().copied());
    }
    let due = destination.due_tables(is_first);
    let names = Vec::from_iter(sender.parents_first(&due)?.into_iter().map(|(table, schema)| (table, schema.name)));
    destination.apply(TableEvent::ComparisonBegan, due);
    destination.verifier = Some(Verifier::unasked(Purpose::First, to, &names, Mode::Compare));
    Ok(())
}

/// Whether this job, and not a resync, is to take the table on.
fn is_first(_: TableId, state: SyncState) -> bool {
    !state.is_in_doubt()
}
