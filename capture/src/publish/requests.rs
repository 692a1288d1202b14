//! What `redoferry reload`, `verify` and `mend` do to the streams that they select.

use std::collections::BTreeSet;

use redoferry_common::{ControlEvent, Error, Result, TableId, shell_word};
use redoferry_queue::Outbox;

use super::admission::Occasion;
use super::publisher::Publisher;
use super::reset::{is_stuck, reset};
use super::schema_changes::refuse_revealing_rename;
use super::stream::Context;
use super::table::{Phase, Projection};
use crate::selection::Selection;
use crate::source::{RereadTable, Source, rule_in};
use crate::sync::{ForeignKeys, Mode};

/// Which of the selected destinations a mend is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MendScope {
    All,
    Stuck,
}

/// Refuses a repair, mend or load that might delete the only copy of a row whose handover was lost.
///
/// Returns whether some destination may have such a row, and no comparison has told yet.
pub(crate) fn guard_lost_handovers(publisher: &Publisher, selection: &Selection, outbox: &Outbox) -> Result<bool> {
    let mut is_open = false;
    for stream in publisher.streams.iter().filter(|stream| selection.takes_policy(&stream.policy)) {
        for delivery in stream.subscribers(outbox)?.deliveries {
            is_open |= selection.takes_destination(&delivery.destination) && stream.lost_handovers.guard(&delivery)?;
        }
    }
    Ok(is_open)
}

/// Makes tables that the source has looked up again wait to go live, in every stream that names them.
pub(crate) fn take_in_again(
    publisher: &mut Publisher,
    reread: &[RereadTable],
    occasion: Occasion,
    source: &dyn Source,
) -> Result<()> {
    for stream in &mut publisher.streams {
        for RereadTable { table, former_id } in reread {
            former_id.map_or(Ok(()), |id| refuse_revealing_rename(stream, id, &table.schema, source))?;
        }
        stream.carried().into_iter().filter(|(id, _)| source.is_dropped(*id)).for_each(|(id, _)| stream.suspend(id));
        for RereadTable { table, .. } in reread {
            let Some(rule) = rule_in(&stream.policy, &table.schema.name) else { continue };
            let projection = Projection::of(rule, table.id, &table.schema, source);
            stream.put(table.id, &table.schema, projection, Phase::Waiting(occasion.join_point(table, source)));
        }
    }
    Ok(())
}

/// Reloads what is selected, and the `reread` tables wherever they are. Returns notes for the operator.
pub(crate) fn reload(
    publisher: &mut Publisher,
    selection: &Selection,
    reread: &BTreeSet<TableId>,
    given_by: &str,
    context: &mut Context,
) -> Result<Vec<String>> {
    let (mut notes, mut found) = (Vec::new(), Vec::new());
    for stream in &mut publisher.streams {
        let is_selected = selection.takes_policy(&stream.policy);
        let is_meant = |(id, name): &(TableId, _)| reread.contains(id) || is_selected && selection.takes(name);
        let (ids, names): (_, Vec<_>) = stream.carried().into_iter().filter(is_meant).unzip();
        let resets_by = is_selected.then_some(given_by);
        notes.extend(super::reload::reload(stream, ids, selection.to.as_deref(), resets_by, context)?);
        found.extend(names);
    }
    selection.check_found(&found).map(|()| notes)
}

pub(crate) fn verify(
    publisher: &mut Publisher,
    request: u64,
    selection: &Selection,
    mode: Mode,
    context: &mut Context,
) -> Result<()> {
    let mut found = Vec::new();
    for stream in publisher.streams.iter_mut().filter(|stream| selection.takes_policy(&stream.policy)) {
        let mut tables = stream.carried();
        tables.retain(|(_, name)| selection.takes(name));
        let foreign_keys = ForeignKeys::read(&mut *context.source.snapshot(context.published)?, &tables)?;
        let ordered = foreign_keys.parents_first(&tables.iter().map(|(id, _)| *id).collect());
        let tables = Vec::from_iter(ordered.into_iter().map(|id| (id, stream.tables[&id].schema.name.clone())));
        for delivery in stream.subscribers(&context.store.outbox)?.deliveries.iter().filter(|it| !it.is_detached()) {
            let to = &delivery.destination;
            // A mend has comparisons of its own under way.
            if !tables.is_empty() && selection.takes_destination(to) && !stream.sync.is_mending(to) {
                stream.sync.begin_verifying(request, to, &tables, mode);
            }
        }
        found.extend(tables.into_iter().map(|(_, name)| name));
    }
    selection.check_found(&found)
}

/// Returns notes for the operator.
pub(crate) fn mend(
    publisher: &mut Publisher,
    request: u64,
    selection: &Selection,
    scope: MendScope,
    given_by: &str,
    context: &mut Context,
) -> Result<Vec<String>> {
    let (store, mut notes) = (&mut *context.store, Vec::new());
    for stream in publisher.streams.iter_mut().filter(|stream| selection.takes_policy(&stream.policy)) {
        let subscribers = stream.subscribers(&store.outbox)?;
        // This warns a destination that has no route now, or that is later restored to before this entry.
        if scope == MendScope::All && selection.to.is_none() {
            stream.writer.add(ControlEvent::RedoLost, store)?;
        }
        for delivery in subscribers.deliveries.iter().filter(|it| selection.takes_destination(&it.destination)) {
            let (to, queued) = (&delivery.destination, &subscribers.stream);
            if stream.routing.is_one_way(to) {
                if scope == MendScope::All {
                    let flag =
                        selection.to.as_ref().map_or("--from-now".to_owned(), |to| format!("--to {}", shell_word(to)));
                    return Err(Error::usage(format!("what differs at {to} can't come back over a diode"))
                        .fix(format!("run `redoferry reload {flag}` instead")));
                }
            } else if scope == MendScope::All || is_stuck(stream, delivery, queued) {
                reset(stream, delivery, queued, given_by, store)?;
                stream.sync.begin_mend(request, to, stream.carried_schemas()?, &mut stream.writer, store)?;
            } else if delivery.heard_at_unix_seconds.is_none() {
                notes.push(format!(
                    "{to} has not been heard from on {}; `redoferry status` shows if it needs mending once it is",
                    queued.policy
                ));
            }
        }
    }
    Ok(notes)
}
