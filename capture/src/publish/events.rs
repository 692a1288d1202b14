//! Handing the events of one read to the streams.

use redoferry_common::{Commit, LogPosition, Result};
use redoferry_queue::Severity;

use super::publisher::APPLY_WRITES_HERE_STATE;
use super::{Context, Occasion, Publisher, Stream, admission, changes, doubts, schema_changes};
use crate::reports::show;
use crate::source::{Author, Event, LiveTables, RowChange};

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
            Event::Truncate(tables) => {
                streams.iter_mut().try_for_each(|stream| changes::truncate(stream, &tables, context))?;
            }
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
            Event::TablesAppeared => publisher.follow_policies(Occasion::Appearance, context)?,
            Event::TablesVanished(tables) => {
                for stream in streams {
                    let carried = stream.carried().into_iter().filter(|(id, _)| tables.contains(id));
                    carried.into_iter().try_for_each(|(id, _)| admission::withdraw(stream, id, context.store))?;
                }
            }
            Event::Doubt(doubt) => {
                doubts::follow(streams, doubt, context.source)?;
                if open.is_none() {
                    streams.iter_mut().try_for_each(|stream| stream.writer.write_doubts(context.store))?;
                }
            }
            Event::Warning { subject, error } => show(&context.store.outbox, subject, Severity::Warning, Some(&error))?,
        }
    }
}

/// Gives a change to each stream that has its table, and copies it only if there are several.
fn publish_change(streams: &mut [Stream], change: RowChange, context: &mut Context) -> Result<()> {
    let table = change.table;
    let mut takers = streams.iter_mut().filter(|stream| stream.views.contains_key(&table));
    let Some(first) = takers.next() else { return Ok(()) };
    takers.try_for_each(|stream| publish_to(stream, change.clone(), context))?;
    publish_to(first, change, context)
}

fn publish_to(stream: &mut Stream, change: RowChange, context: &mut Context) -> Result<()> {
    let (table, outcome) = (change.table, changes::publish(stream, change, context));
    doubts::absorb(stream, table, outcome, context.source)
}
