//! Handing the events of one read to the publisher.

use redoferry_common::config::InitialSync;
use redoferry_common::{Commit, LogPosition, Result, TableName};
use redoferry_queue::Severity;

use super::state::{APPLY_WRITES_HERE_STATE, State, show};
use crate::publish::{Context, Occasion};
use crate::source::{Author, Event, doubt, rule_in};

/// Publishes every event. After an error, `open` is the transaction that it was in, if any.
pub(super) fn publish_all(state: &mut State, open: &mut Option<Commit>, context: &mut Context) -> Result<()> {
    while let Some(event) = context.source.next_event(&state.publisher.live_tables(), context.store)? {
        let publisher = &mut state.publisher;
        match event {
            Event::Begin { commit, author } => {
                *open = Some(commit);
                if author == Author::Apply && !std::mem::replace(&mut state.apply_writes_here, true) {
                    context.store.pass.save(APPLY_WRITES_HERE_STATE, &true);
                }
                publisher.begin(commit, author);
            }
            Event::Changes(changes) => changes.into_iter().try_for_each(|it| publisher.publish_change(it, context))?,
            Event::Commit { tables, schema_changes } => {
                publisher.commit(&tables, context)?;
                publisher.publish_schema_changes(&schema_changes, open.unwrap_or_default().position, context)?;
                *open = None;
            }
            Event::Rollback { tables } => {
                publisher.roll_back(&tables, context)?;
                *open = None;
            }
            Event::SchemaChanges(changes) => publisher.publish_schema_changes(&changes, LogPosition::ZERO, context)?,
            Event::TablesAppeared(names) => take_in(&names, state, context)?,
            Event::Doubt(doubt) => return Err(doubt.into_error()),
            Event::Warning { subject, error } => show(&context.store.outbox, subject, Severity::Warning, Some(&error))?,
        }
    }
    Ok(())
}

/// Takes in tables that have appeared, like tables that are added to a policy.
fn take_in(names: &[TableName], state: &mut State, context: &mut Context) -> Result<()> {
    let without_sync = || state.config.captured_policies().filter(|policy| policy.initial_sync == InitialSync::Never);
    match names.iter().find(|name| without_sync().any(|policy| rule_in(policy, name).is_some())) {
        Some(name) => Err(doubt(name, "its changes were not captured until now, and `initial_sync` is false")),
        None => state.publisher.follow_policies(Occasion::UnderWay, context),
    }
}
