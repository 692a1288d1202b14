//! Handing the events of one read to the streams.

use redoferry_common::config::InitialSync;
use redoferry_common::{Commit, LogPosition, Result, TableName};
use redoferry_queue::Severity;

use super::publisher::APPLY_WRITES_HERE_STATE;
use super::{Context, Occasion, Publisher, Stream, changes, schema_changes};
use crate::reports::show;
use crate::source::{Author, Event, LiveTables, RowChange, doubt};

/// Publishes every event. After an error, `open` is the transaction that it was in, if any.
pub(crate) fn publish_events(
    publisher: &mut Publisher,
    open: &mut Option<Commit>,
    context: &mut Context,
) -> Result<()> {
    loop {
        let streams = &mut publisher.streams;
        let live = LiveTables(streams.iter().map(|stream| &stream.views).collect());
        let Some(event) = context.source.next_event(&live, context.store)? else { return Ok(()) };
        match event {
            Event::Begin { commit, author } => {
                *open = Some(commit);
                if author == Author::Apply && !std::mem::replace(&mut publisher.apply_writes_here, true) {
                    context.store.pass.save(APPLY_WRITES_HERE_STATE, &true);
                }
                streams
                    .iter_mut()
                    .for_each(|stream| (stream.writer.commit, stream.handovers.author) = (commit, author));
            }
            Event::Changes(changes) => changes.into_iter().try_for_each(|it| publish_change(streams, it, context))?,
            Event::Commit { tables, schema_changes } => {
                streams.iter_mut().try_for_each(|stream| changes::commit(stream, &tables, context))?;
                schema_changes::publish_all(streams, &schema_changes, open.unwrap_or_default().position, context)?;
                *open = None;
            }
            Event::Rollback { tables } => {
                streams.iter_mut().try_for_each(|stream| changes::roll_back(stream, &tables, context))?;
                *open = None;
            }
            Event::SchemaChanges(changes) => {
                schema_changes::publish_all(streams, &changes, LogPosition::ZERO, context)?
            }
            Event::TablesAppeared(names) => take_in(&names, publisher, context)?,
            Event::Doubt(doubt) => return Err(doubt.into_error()),
            Event::Warning { subject, error } => show(&context.store.outbox, subject, Severity::Warning, Some(&error))?,
        }
    }
}

/// Gives a change to each stream that has its table, and copies it only if there are several.
fn publish_change(streams: &mut [Stream], change: RowChange, context: &mut Context) -> Result<()> {
    let table = change.table;
    let mut takers = streams.iter_mut().filter(|stream| stream.views.contains_key(&table));
    let Some(first) = takers.next() else { return Ok(()) };
    takers.try_for_each(|stream| changes::publish(stream, change.clone(), context))?;
    changes::publish(first, change, context)
}

/// Takes in tables that have appeared, like tables that are added to a policy.
fn take_in(names: &[TableName], publisher: &mut Publisher, context: &mut Context) -> Result<()> {
    let without_sync = || publisher.config.captured_policies().filter(|it| it.initial_sync == InitialSync::Never);
    match names.iter().find(|name| without_sync().any(|policy| policy.capturing_rule(name).is_some())) {
        Some(name) => Err(doubt(name, "its changes were not captured until now, and `initial_sync` is false")),
        None => publisher.follow_policies(Occasion::UnderWay, context),
    }
}
