//! Loading some of a stream's tables again. Each range replaces the rows that a destination has in it.
//!
//! A destination that is stuck is *reset*: it is ordered to jump ahead to the load, past whatever holds it.

use std::collections::BTreeSet;

use redoferry_common::{ControlEvent, Error, Instruction, Result, TableId};
use redoferry_queue::{Delivery, OutStream};

use super::{Context, Phase, Stream};
use crate::source::{Store, TableView};
use crate::sync::{Audience, ForeignKeys};

/// Loads tables again, with their descendants. If one has to wait, all stand still until it can be loaded.
///
/// With `resets_by`, a reload of every table also gets destinations past what holds them. Returns notes for the operator.
pub(super) fn reload(
    stream: &mut Stream,
    mut ids: BTreeSet<TableId>,
    to: Option<&str>,
    resets_by: Option<&str>,
    context: &mut Context,
) -> Result<Vec<String>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let (carried, named) = (stream.carried(), ids.clone());
    let foreign_keys = ForeignKeys::read(&mut *context.source.snapshot(context.published)?, &carried)?;
    foreign_keys.add_descendants(&mut ids);
    let (mut notes, mut tables, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
    for id in foreign_keys.parents_first(&ids) {
        let Some(TableView { table, schema, operations, .. }) = stream.view_of(id)? else { continue };
        if schema.key.is_empty() && !operations.delete {
            notes.push(format!("{} is left out: with no key and no `delete`, its rows would double", schema.name));
            left_out.push((table, schema));
            continue;
        }
        if !named.contains(&table) {
            notes.push(format!("{} is reloaded too, because of its foreign key", schema.name));
        }
        tables.push((table, schema));
    }
    let waiting = tables.iter().find(|(id, _)| !stream.views.contains_key(id) || stream.sync.loads.owed.contains(id));
    if let (Some((_, schema)), Some(_)) = (waiting, to) {
        return Err(Error::failed(format!("{} still waits for open transactions to end", schema.name))
            .fix("try again once they have, or leave out --to"));
    }
    let (must_wait, is_of_all, store) = (waiting.is_some(), ids.len() == carried.len(), &mut *context.store);
    if let Some(to) = to.filter(|_| !is_of_all)
        && store.outbox.delivery(stream.writer.stream, to)?.is_detached()
    {
        let message = format!("{to} is detached from {}, and lacks changes to every table", stream.policy.name);
        return Err(Error::failed(message).fix("leave out --table"));
    }
    let resets = match resets_by.filter(|_| is_of_all) {
        Some(given_by) => reset_stuck(stream, to, given_by, store)?,
        None => Vec::new(),
    };
    if must_wait {
        for (table, _) in &tables {
            if let Some(point) = stream.tables[table].phase.join_point() {
                stream.set_phase(*table, Phase::WaitingForLoad(point));
            }
        }
        stream.writer.add(stream.sync.suspend_until_loaded(stream.writer.next_entry(), tables), store)?;
    } else if !tables.is_empty() {
        let is_sole = stream.routing.destinations.len() == 1;
        let audience = to.map_or(Audience::All, if is_sole { Audience::Sole } else { Audience::One });
        stream.writer.add(stream.sync.begin_load(stream.writer.next_entry(), tables, audience), store)?;
    }
    // A destination that jumps learns the other tables' schemas from the load.
    for (table, schema) in left_out.into_iter().filter(|_| !resets.is_empty()) {
        stream.writer.add(ControlEvent::Schema { table, schema }, store)?;
    }
    Ok([notes, resets].concat())
}

/// Whether the entries that follow would not, by themselves, leave the destination equal to the source.
pub(super) fn is_stuck(stream: &Stream, delivery: &Delivery, queued: &OutStream) -> bool {
    let report = &delivery.receipt.report;
    report.failure.as_ref().is_some_and(|failure| failure.entry > 0)
        || report.is_detached
        || report.is_mending
        || stream.sync.is_mending(&delivery.destination)
        || stream.sync.has_aborted_load_ahead(delivery)
        || delivery.obstacle(queued).is_some()
}

/// Orders a destination to jump to the next entry.
pub(super) fn reset(stream: &mut Stream, delivery: &Delivery, given_by: &str, store: &mut Store) -> Result<()> {
    let reset = Instruction::Reset { to: stream.writer.end_batch(store)?, is_over_fork: delivery.is_fork };
    store.pass.order(stream.writer.stream, &delivery.destination, reset, given_by);
    stream.sync.note_reset(&delivery.destination);
    Ok(())
}

/// Resets a destination that keeps its rows. It gets every schema, and each table may differ until it is compared or loaded.
pub(super) fn jump_to_head(stream: &mut Stream, delivery: &Delivery, given_by: &str, store: &mut Store) -> Result<()> {
    reset(stream, delivery, given_by, store)?;
    // This is a mend of no rounds.
    let audience = delivery.destination.clone();
    stream
        .writer
        .add(ControlEvent::MendBegins { tables: stream.carried_schemas()?, audience: audience.clone() }, store)?;
    stream.writer.add(ControlEvent::MendEnds { equal_since: stream.writer.next_entry(), audience }, store)
}

/// Resets the destinations that are stuck, ahead of a reload of every table. Returns a note on each.
fn reset_stuck(stream: &mut Stream, audience: Option<&str>, given_by: &str, store: &mut Store) -> Result<Vec<String>> {
    let (subscribers, mut notes) = (stream.subscribers(&store.outbox)?, Vec::new());
    for delivery in subscribers.deliveries.iter().filter(|it| audience.is_none_or(|only| only == it.destination)) {
        let (to, policy) = (&delivery.destination, &subscribers.stream.policy);
        if delivery.is_detached() && audience.is_none() {
            notes.push(format!("{to} stays detached from {policy}; name it with --to to bring it back"));
        } else if is_stuck(stream, delivery, &subscribers.stream) {
            reset(stream, delivery, given_by, store)?;
            notes.push(format!("{to} jumps to the start of this reload of {policy}"));
        }
    }
    Ok(notes)
}
