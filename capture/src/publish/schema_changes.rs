//! What one policy makes of each schema change.

use redoferry_common::{Chunk, ChunkPurpose, ControlEvent, Entry, Error, LogPosition, Result, TableId, TableSchema};
use redoferry_queue::Severity;

use super::admission::{take_in_tables, withdraw};
use super::{Context, Occasion, Phase, Projection, Stream};
use crate::reports::show;
use crate::source::{Catalog, Doubt, SchemaChange, SourceTable, Store};
use crate::sync::first_sync;

/// `position` is that of the changes' commit.
pub(super) fn publish_all(
    streams: &mut [Stream],
    changes: &[SchemaChange],
    position: LogPosition,
    context: &mut Context,
) -> Result<()> {
    for change in changes {
        streams.iter_mut().try_for_each(|stream| publish(stream, change, position, context))?;
    }
    Ok(())
}

fn publish(stream: &mut Stream, change: &SchemaChange, position: LogPosition, context: &mut Context) -> Result<()> {
    match change {
        SchemaChange::Created(_, schema) if stream.policy.capturing_rule(&schema.name).is_none() => {}
        SchemaChange::Created(table, schema) => {
            let had_rows = stream.tables.contains_key(table) || stream.has_had(&schema.name);
            stream.announce(*table, schema, context)?;
            stream.routing.destinations.iter().for_each(|to| first_sync::note_created(&mut stream.sync, *table, to));
            if had_rows {
                truncate(stream, *table, position, context.store)?;
            }
        }
        SchemaChange::Altered(table, schema) => alter(stream, *table, schema, context)?,
        SchemaChange::DefaultFilled(table, cells) => {
            let set = stream.views.get(table).map(|view| view.project(cells.clone())).unwrap_or_default();
            if !set.is_empty() {
                stream.writer.add(ControlEvent::DefaultFilled { table: *table, set }, context.store)?;
            }
        }
        SchemaChange::Truncated(table) => truncate(stream, *table, position, context.store)?,
        SchemaChange::Dropped(table) => {
            if stream.views.contains_key(table) {
                stream.writer.add(ControlEvent::TableDropped { table: *table }, context.store)?;
            }
            stream.suspend(*table);
        }
    }
    Ok(())
}

fn alter(stream: &mut Stream, table: TableId, schema: &TableSchema, context: &mut Context) -> Result<()> {
    refuse_revealing_rename(stream, table, schema, context.source)?;
    let (known, can_load) = (stream.tables.get(&table).cloned(), context.source.can_read_tables());
    let phase = known.as_ref().map(|known| known.phase).filter(|phase| *phase != Phase::Suspended);
    let Some(rule) = stream.policy.capturing_rule(&schema.name) else {
        // The record keeps the old name, so that a table which takes that name is known to find rows there.
        return match known.filter(|_| phase.is_some()) {
            Some(known) if can_load => {
                let (old, new, policy) = (&known.schema.name, &schema.name, &stream.policy.name);
                let message = format!(
                    "{old} was renamed to {new}, which policy {policy} doesn't name, so it is no longer replicated"
                );
                let warning = Error::failed(message)
                    .fix("if you want its changes, add the new name to the policy, here and at the destinations");
                show(&context.store.outbox, &format!("rename in {policy}"), Severity::Warning, Some(&warning))?;
                withdraw(stream, table, context.store)
            }
            Some(_) => stream.announce(table, schema, context),
            None => Ok(()),
        };
    };
    match phase {
        Some(Phase::Live) => stream.announce(table, schema, context),
        Some(phase) => {
            stream.put(table, schema, Projection::of(rule, table, schema, context.source), phase);
            Ok(())
        }
        None if can_load => {
            let table = SourceTable { id: table, schema: schema.clone(), known_from: LogPosition::ZERO };
            take_in_tables(stream, vec![table], Occasion::Renaming, context)
        }
        None => {
            let cause =
                format!("a table was renamed to that, with rows that never travelled in policy {}", stream.policy.name);
            Err(Doubt::of(&schema.name, cause).into_error())
        }
    }
}

/// Refuses a new name that puts a table under a block of the policy that holds less back, such as a wildcard.
pub(super) fn refuse_revealing_rename(
    stream: &Stream,
    table: TableId,
    schema: &TableSchema,
    catalog: &dyn Catalog,
) -> Result<()> {
    let Some(old_name) = stream.tables.get(&table).map(|known| &known.schema.name) else { return Ok(()) };
    let Some((old, new)) = stream.policy.capturing_rule(old_name).zip(stream.policy.capturing_rule(&schema.name))
    else {
        return Ok(());
    };
    let projection = |rule| Projection::of(rule, table, schema, catalog);
    if !projection(new).reveals_more_than(&projection(old), schema) {
        return Ok(());
    }
    Err(Error::failed(format!(
        "{old_name} was renamed to {}, and would now send rows or columns that {} holds back",
        schema.name, old.place
    ))
    .fix("give the new name a [[table]] with the same `rows` and `exclude_columns`, here and at the destinations"))
}

/// The chunk is part of the transaction that is being written, if there is one.
pub(super) fn truncate(stream: &mut Stream, table: TableId, as_of: LogPosition, store: &mut Store) -> Result<()> {
    let Some(view) = stream.views.get(&table) else { return Ok(()) };
    stream.handovers.note_emptied(view);
    // A destination forgets its doubts of a table that is emptied.
    stream.doubted_in_pass.remove(&table);
    if view.operations.delete {
        let ((range, audience, changes), continues) = (Default::default(), stream.writer.is_midway);
        let chunk = Chunk { table, purpose: ChunkPurpose::Truncate, as_of, range, audience, continues, changes };
        stream.writer.add(Entry::Chunk(Box::new(chunk)), store)?;
        let entry = stream.writer.newest_entry();
        stream.routing.destinations.iter().for_each(|to| stream.sync.note_removing_entry(to, entry));
    }
    Ok(())
}
