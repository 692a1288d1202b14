//! Tables that come into a stream and leave it again, and that the target never had, such as a DBA's scratch copy.
//!
//! Such a table holds the stream only until its end is in the inbox. Its entries are then passed over.

use std::borrow::Cow;

use redoferry_common::{ControlEvent, Entry, Result, StreamPosition, TableId};

use crate::inbox_reader::InboxReader;
use crate::state::{ApplyState, Tables};
use crate::target::Target;

/// How far the inbox was searched, so that each retry of a held entry reads only what has come since.
#[derive(Default)]
pub(crate) struct Search {
    held_entry: u64,
    searched_through: StreamPosition,
}

fn departing_table(entry: &Entry) -> Option<TableId> {
    let Entry::ControlEvent(event) = entry else { return None };
    match **event {
        ControlEvent::TableDropped { table } | ControlEvent::LoadCancelled { table } => Some(table),
        _ => None,
    }
}

impl Search {
    /// Returns whether the held entry brings in such a table, which is passed over from now on.
    pub(crate) fn release(
        &mut self,
        target: &mut dyn Target,
        state: &mut ApplyState,
        reader: &mut InboxReader,
    ) -> Result<bool> {
        // An entry that can't be read is what holds the stream then.
        let Ok((Entry::ControlEvent(event), held)) = reader.entry_after(state.checkpoint.position) else {
            return Ok(false);
        };
        let ControlEvent::Schema { table, schema } = &**event else { return Ok(false) };
        let (table, name) =
            (*table, state.tables.policy.rule_for(&schema.name).map(|rule| rule.target_of(&schema.name)));
        // If the target can't say, the entry's own failure is the one to report.
        if state.tables.name_of(table).is_some() || name.is_some_and(|name| target.has_table(&name).unwrap_or(true)) {
            return Ok(false);
        }
        if std::mem::replace(&mut self.held_entry, held.entry) != held.entry {
            self.searched_through = held;
        }
        while let Ok((entry, position)) = reader.entry_after(self.searched_through) {
            if departing_table(entry) == Some(table) {
                state.tables.histories.set_passed_over(table, true);
                return state.transact(target, |_, _| Ok(())).map(|()| true);
            }
            self.searched_through = position;
        }
        Ok(false)
    }
}

/// The entry without what it says of those tables. `None` if nothing is left of it.
pub(crate) fn without_passed_over<'a>(tables: &mut Tables, entry: &'a Entry) -> Option<Cow<'a, Entry>> {
    let passed_over = tables.histories.passed_over();
    if passed_over.is_empty() {
        return Some(Cow::Borrowed(entry));
    }
    if let Some(table) = departing_table(entry).filter(|table| passed_over.contains(table)) {
        tables.histories.set_passed_over(table, false);
        return None;
    }
    let (is_kept, mut entry) = (|table: &TableId| !passed_over.contains(table), entry.clone());
    match &mut entry {
        Entry::Transaction(transaction) => {
            transaction.changes.retain(|change| is_kept(&change.table));
            transaction.doubts.iter_mut().for_each(|doubt| doubt.tables.retain(is_kept));
            transaction.doubts.retain(|doubt| !doubt.tables.is_empty());
        }
        Entry::Chunk(chunk) if !is_kept(&chunk.table) => return None,
        Entry::Chunk(_) => {}
        Entry::ControlEvent(event) => match &mut **event {
            ControlEvent::Schema { table, .. } | ControlEvent::DefaultFilled { table, .. } if !is_kept(table) => {
                return None;
            }
            ControlEvent::Digests(digests) if !is_kept(&digests.table) => return None,
            ControlEvent::LoadBegins { tables, .. } | ControlEvent::MendBegins { tables, .. } => {
                tables.retain(|(table, _)| is_kept(table));
            }
            _ => {}
        },
    }
    Some(Cow::Owned(entry))
}
