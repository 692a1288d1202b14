//! Emptying some of a stream's tables at the destinations, and loading them again.

use std::collections::BTreeSet;

use redoferry_common::{ControlEvent, Error, Result, TableId};

use super::reset::reset_stuck;
use super::stream::{Context, Stream};
use super::table::Phase;
use crate::source::TableView;
use crate::sync::{Audience, ForeignKeys};

/// Loads tables again, with their descendants. If one has to wait, all are emptied now and loaded with it later.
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
    let waiting = tables.iter().find(|(id, _)| !stream.views.contains_key(id) || stream.sync.loads.owed().contains(id));
    if let (Some((_, schema)), Some(_)) = (waiting, to) {
        return Err(Error::failed(format!("{} still waits for open transactions to end", schema.name))
            .fix("try again once they have, or leave out --to"));
    }
    let (must_wait, is_of_all, store) = (waiting.is_some(), ids.len() == carried.len(), &mut *context.store);
    let queued = store.outbox.open_stream(&stream.policy.name)?;
    if let Some(to) = to.filter(|_| !is_of_all)
        && store.outbox.delivery(queued.id, to)?.is_detached()
    {
        let message = format!("{to} is detached from {}, and lacks changes to every table", queued.policy);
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
        stream.sync.empty_tables(tables, &mut stream.writer, store)?;
    } else if !tables.is_empty() {
        let is_sole = stream.routing.destinations.len() == 1;
        let audience = to.map_or(Audience::All, if is_sole { Audience::Sole } else { Audience::One });
        stream.sync.begin_load(tables, audience, &mut stream.writer, store)?;
    }
    // A destination that jumps learns the other tables' schemas from the load.
    for (table, schema) in left_out.into_iter().filter(|_| !resets.is_empty()) {
        stream.writer.add(ControlEvent::Schema { table, schema }, store)?;
    }
    Ok([notes, resets].concat())
}
