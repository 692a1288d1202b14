//! What one policy makes of each schema change.

use redoferry_common::{Chunk, ChunkPurpose, ControlEvent, Entry, Error, LogPosition, Result, TableId, TableSchema};

use super::{Context, Phase, Projection, Stream};
use crate::source::{Catalog, SchemaChange, Store, doubt};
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
            let had_rows = stream.tables.contains_key(table);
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
    let rule = stream.policy.capturing_rule(&schema.name);
    match stream.tables.get(&table) {
        _ if stream.views.contains_key(&table) => stream.announce(table, schema, context)?,
        Some(known) => {
            let rule = rule.filter(|_| known.phase != Phase::Suspended);
            let projection =
                rule.map_or(known.projection.clone(), |it| Projection::of(it, table, schema, context.source));
            stream.put(table, schema, projection, known.phase);
        }
        None if rule.is_some() => {
            let cause =
                format!("a table was renamed to that, with rows that never travelled in policy {}", stream.policy.name);
            return Err(doubt(&schema.name, cause));
        }
        None => {}
    }
    Ok(())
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

fn truncate(stream: &mut Stream, table: TableId, as_of: LogPosition, store: &mut Store) -> Result<()> {
    let Some(view) = stream.views.get(&table) else { return Ok(()) };
    stream.handovers.note_emptied(view);
    if view.operations.delete {
        let (range, audience, continues, changes) = Default::default();
        let chunk = Chunk { table, purpose: ChunkPurpose::Truncate, as_of, range, audience, continues, changes };
        stream.writer.add(Entry::Chunk(Box::new(chunk)), store)?;
        let entry = stream.writer.newest_entry();
        stream.routing.destinations.iter().for_each(|to| stream.sync.note_removing_entry(to, entry));
    }
    Ok(())
}
