//! Putting a stream's tables in doubt. Their changes go on flowing, and each destination is resynced.

use redoferry_common::config::OnDoubt;
use redoferry_common::{ErrorKind, Result, TableDoubt, TableId};

use super::Stream;
use crate::source::{Doubt, Source};

/// Doubts the live tables that the source means. A source with no tables to read again stops capture instead.
pub(super) fn follow(streams: &mut [Stream], doubt: Doubt, source: &dyn Source) -> Result<()> {
    if !source.can_read_tables() {
        return Err(doubt.into_error());
    }
    for stream in streams {
        let is_meant = |id: &TableId| doubt.ids.contains(id) || doubt.names.contains(&stream.views[id].schema.name);
        let tables = Vec::from_iter(stream.views.keys().copied().filter(is_meant));
        raise(stream, tables, &doubt.cause, stream.policy.on_doubt);
    }
    Ok(())
}

/// Turns the failure of some work on a live table into a doubt, if a resync makes up for that work.
pub(super) fn absorb(stream: &mut Stream, table: TableId, outcome: Result<()>, source: &dyn Source) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NeedsResync => {
            let doubt = Doubt::of(&stream.views[&table].schema.name, error.message());
            follow(std::slice::from_mut(stream), doubt, source)
        }
        other => other,
    }
}

/// The doubt goes out with the open transaction, or else at the next [`crate::writer::StreamWriter::write_doubts`].
pub(super) fn raise(stream: &mut Stream, mut tables: Vec<TableId>, cause: &str, on_doubt: OnDoubt) {
    // No digest comes between two doubts of one pass, so the first stands for both.
    tables.retain(|table| stream.doubted_in_pass.insert(*table));
    tables.sort_unstable();
    let Some(first) = tables.first().map(|table| &stream.tables[table].schema.name) else { return };
    let cause = String::from_iter(cause.chars().take(TableDoubt::CAUSE_CHARACTERS_MAX));
    let names = if tables.len() == 1 { format!("{first} is") } else { format!("{} tables are", tables.len()) };
    for to in &stream.routing.destinations {
        stream.sync.note_doubt(to, &tables, &cause);
    }
    tracing::info!("policy {}: {names} in doubt: {}", stream.policy.name, redoferry_common::printable(&cause));
    stream.writer.doubts.push(TableDoubt { tables, cause, stops: on_doubt == OnDoubt::Stop });
}
