//! Resyncing the tables that the origin or a destination has in doubt.
//!
//! A table is compared, and the ranges that differ are sent. Where an answer takes days or never comes, every range is
//! sent at once. No table is emptied.

use std::collections::BTreeSet;

use redoferry_common::{ControlEvent, DriftRemedy, Result, TableId, TableList};
use redoferry_queue::{Attachment, Delivery};

use super::destination::Destination;
use super::resync_log::Cost;
use super::{Audience, ForeignKeys, Mode, SnapshotSender, Subscribers, TableEvent, TableSync, Verifier};
use crate::reports::Purpose;

/// The live tables that are in doubt, and whose pause is over.
fn due_tables(destination: &Destination, delivery: &Delivery, subscribers: &Subscribers) -> BTreeSet<TableId> {
    let mut tables = destination.due_tables(|_, state| state.is_in_doubt());
    tables
        .extend(delivery.receipt.report.tables(TableList::Doubted).filter(|it| !destination.state(*it).is_probe_due()));
    let now = subscribers.now_unix_millis / 1000;
    tables.retain(|it| subscribers.live.contains(it) && destination.resyncs.seconds_to_wait(*it, now) == 0);
    tables
}

/// The tables that the destination has in doubt, and that left the stream without its hearing of it.
fn departed_tables(delivery: &Delivery, subscribers: &Subscribers) -> Vec<TableId> {
    let has_heard_all = !subscribers.has_waiting_table && delivery.applied() == subscribers.stream.head.entry;
    let doubted = delivery.receipt.report.tables(TableList::Doubted);
    doubted.filter(|table| has_heard_all && !subscribers.live.contains(table)).collect()
}

pub(super) fn is_due(sync: &TableSync, delivery: &Delivery, subscribers: &Subscribers) -> bool {
    let to = &delivery.destination;
    let is_ready = |destination: &Destination| {
        destination.may_begin_unasked(subscribers.now_unix_millis)
            && !due_tables(destination, delivery, subscribers).is_empty()
    };
    (sync.destination(to).is_some_and(is_ready) || !departed_tables(delivery, subscribers).is_empty())
        && !sync.is_mending(to)
        && !sync.may_await_first_load(delivery, subscribers)
        && (delivery.attachment == Attachment::Attached || subscribers.routing.is_one_way(to))
}

pub(super) fn begin(
    sync: &mut TableSync,
    delivery: &Delivery,
    subscribers: &Subscribers,
    sender: &mut SnapshotSender,
) -> Result<()> {
    let departed = departed_tables(delivery, subscribers);
    if !departed.is_empty() {
        return departed.into_iter().try_for_each(|table| sender.write(ControlEvent::LoadCancelled { table }));
    }
    let (to, views, report) = (delivery.destination.as_str(), sender.views, &delivery.receipt.report);
    let (destination, now) = (sync.destination_mut(to), subscribers.now_unix_millis / 1000);
    let (mirrors, others): (BTreeSet<_>, BTreeSet<_>) =
        due_tables(destination, delivery, subscribers).into_iter().partition(|table| views[table].operations.mirrors());
    if !others.is_empty() {
        let kept = BTreeSet::from_iter(report.tables(TableList::Accepted).chain(report.tables(TableList::Kept)));
        let is_kept = |table: &TableId| kept.contains(table) || subscribers.may_hold_handovers.contains(to);
        return load_again(sync, others, is_kept, to, now, sender);
    }
    let is_old = subscribers.is_of_first_release(delivery);
    // Release 0.1.0 doesn't say which rows it had before, so the origin goes by what it has not sent or proved itself.
    let is_unknown =
        |table: &TableId| destination.never_loaded.contains(table) && !destination.proved_at.contains_key(table);
    let kept = BTreeSet::from_iter(mirrors.iter().copied().filter(|table| is_old && is_unknown(table)));
    let may_keep_rows = !kept.is_empty()
        || mirrors.iter().any(|table| subscribers.routing.is_shared_with(to, &views[table]))
        || report.drifts().any(|drift| drift.remedy != DriftRemedy::Resync)
        || report.tables(TableList::Accepted).any(|table| mirrors.contains(&table));
    let mode = match () {
        () if subscribers.may_hold_handovers.contains(to) => Mode::Compare,
        () if subscribers.routing.answers_late(to) && !may_keep_rows => Mode::Replace,
        () => Mode::Repair,
    };
    let tables =
        Vec::from_iter(sender.parents_first(&mirrors)?.into_iter().map(|(table, schema)| (table, schema.name)));
    if !report.knows_doubts() && destination.verification().is_some_and(|last| last.unrepaired_count > 0) {
        // The last comparison is the only record of those differences, so they are looked for again afterwards.
        destination.apply(TableEvent::Suspected, views.keys().copied().filter(|table| !mirrors.contains(table)));
    }
    if subscribers.routing.is_one_way(to) {
        // The destination can't ask for the tables that it has come to doubt through a foreign key.
        let names = sender.names_of(&views.keys().copied().collect());
        destination.apply(TableEvent::Suspected, ForeignKeys::read(&mut *sender.reader, &names)?.neighbours(&mirrors));
    }
    let cost = if mode == Mode::Replace { Cost::WholeTable } else { Cost::Digests };
    mirrors.iter().for_each(|table| destination.resyncs.note_beginning(*table, cost, now));
    destination.apply(TableEvent::ResyncBegan, mirrors);
    destination.verifier = Some(Verifier::unasked(Purpose::Resync, to, &tables, mode).keeping(kept));
    Ok(())
}

/// A table whose `operations` leave out a kind of change can't be compared, so all its rows are sent again.
fn load_again(
    sync: &mut TableSync,
    tables: BTreeSet<TableId>,
    is_kept: impl Fn(&TableId) -> bool,
    to: &str,
    now: i64,
    sender: &mut SnapshotSender,
) -> Result<()> {
    let mut schemas = sender.parents_first(&tables)?;
    // With no key and no `delete`, the rows would double. The destination goes on reporting such a table.
    schemas.retain(|(table, schema)| !schema.key.is_empty() || sender.views[table].operations.delete);
    schemas.retain(|(table, _)| !is_kept(table));
    let destination = sync.destination_mut(to);
    tables.iter().for_each(|table| destination.resyncs.note_beginning(*table, Cost::WholeTable, now));
    destination.apply(TableEvent::Superseded, tables);
    match schemas.is_empty() {
        true => Ok(()),
        false => sender.write(sync.begin_load(sender.writer.next_entry(), schemas, Audience::One(to))),
    }
}
