//! What a table was under earlier names and policies, and the rows that a narrowed filter leaves behind.

use redoferry_common::{Class, Result, RowFilter, TableId, TableSchema, is_within, unix_seconds};
use serde::{Deserialize, Serialize};

use crate::books::Books;
use crate::drift::Cause;
use crate::tables::Tables;
use crate::target::Table;
use crate::target::{RowSet, Target};

/// The longest that a row which is handed over may take to reach its new owner.
const HANDOVER_SECONDS_MAX: u64 = 30 * 86_400;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// By column id. An exclusion under any of them still holds.
    pub previous_names: Vec<(u16, String)>,
    /// Each filter under which the stream may have rows in the table.
    filters: Vec<RowFilter>,
    /// The origin's policy was edited since the filters were last one. A slip at this end alone deletes nothing.
    is_edited_at_origin: bool,
    /// Leftovers were deleted since the last load, so a filter that widens again takes in rows that are missing.
    has_lost_leftovers: bool,
    /// When rows were last deleted for a load or repair, or changes passed over, if this node owns other rows.
    removed_at_unix_seconds: Option<i64>,
    removals: u16,
}

impl History {
    pub(crate) fn has_leftovers(&self) -> bool {
        self.filters.len() > 1
    }
}

impl Tables {
    /// For a load that begins. What earlier edits did to the table's rows no longer matters.
    pub(crate) fn start_afresh(&mut self, target: &mut dyn Target, table: &Table) -> Result<()> {
        self.delete_leftovers(target, table)?;
        let history = self.histories.edit(table.id);
        (history.is_edited_at_origin, history.has_lost_leftovers) = (false, false);
        Ok(())
    }

    /// Clears the stream's rows for a load, a repair or a TRUNCATE.
    pub(crate) fn clear(&mut self, target: &mut dyn Target, table: &Table) -> Result<()> {
        if table.is_shared && target.has_rows(table, RowSet::owned(table))? {
            self.note_removal(table);
        }
        target.delete_rows(table, RowSet::owned(table))
    }

    pub(crate) fn note_removal(&mut self, table: &Table) {
        if table.is_shared {
            let history = self.histories.edit(table.id);
            history.removed_at_unix_seconds = Some(unix_seconds());
            history.removals = history.removals.wrapping_add(1);
        }
    }

    /// For changes that will never be applied.
    pub(crate) fn note_passed_over(&mut self, id: TableId, cause: Cause) {
        self.drifts.suspect(id, cause);
        if let Ok(table) = self.get(id) {
            self.note_removal(&table);
        }
    }

    pub(crate) fn recent_removals(&self) -> Option<u16> {
        let histories = || self.histories.all().values();
        let mut times = histories().filter_map(|history| history.removed_at_unix_seconds);
        let is_recent = times.any(|at| unix_seconds().abs_diff(at) < HANDOVER_SECONDS_MAX);
        is_recent.then(|| histories().map(|history| history.removals).fold(0, u16::wrapping_add))
    }

    pub(crate) fn note_filter(&mut self, table: &Table) {
        let known = self.histories.get(table.id);
        if known.is_some_and(|history| history.filters.contains(&table.owned_rows)) {
            return;
        }
        if known
            .is_some_and(|it| it.has_lost_leftovers && !it.filters.iter().any(|old| is_within(&table.owned_rows, old)))
        {
            self.drifts.suspect(table.id, Cause::Gap);
        }
        self.histories.edit(table.id).filters.push(table.owned_rows.clone());
    }

    /// Takes a schema from the stream. One that changes nothing follows an edit of the origin's policy.
    pub(crate) fn announce(&mut self, target: &mut dyn Target, id: TableId, schema: &TableSchema) -> Result<()> {
        let is_edit = self.schema_of(id) == Some(schema);
        self.reshape(target, id, schema, false)?;
        if is_edit {
            self.histories.edit(id).is_edited_at_origin = true;
            let table = self.get(id)?;
            self.delete_leftovers(target, &table)?;
        }
        Ok(())
    }

    pub(crate) fn forget_leftovers(&mut self, table: &Table) {
        let history = self.histories.edit(table.id);
        (history.filters, history.is_edited_at_origin) = (vec![table.owned_rows.clone()], false);
    }

    /// Deletes the rows that the stream wrote under an earlier filter, and that no stream owns now.
    fn delete_leftovers(&mut self, target: &mut dyn Target, table: &Table) -> Result<()> {
        if self.histories.get(table.id).is_some_and(History::has_leftovers) {
            for within in &Vec::from_iter(self.former_filters(table).cloned()) {
                let leftovers = RowSet { within, except: &table.owners };
                if target.has_rows(table, leftovers)? {
                    target.delete_rows(table, leftovers)?;
                    self.histories.edit(table.id).has_lost_leftovers = true;
                }
            }
            self.forget_leftovers(table);
        }
        Ok(())
    }

    /// A table without `delete` keeps its rows, and one without a filter owns them all.
    fn former_filters<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a RowFilter> {
        let can_leave = table.rule.operations.delete && !table.owned_rows.is_empty();
        let filters = self.histories.get(table.id).into_iter().flat_map(|history| &history.filters);
        filters.filter(move |filter| {
            can_leave && **filter != table.owned_rows && filter.iter().all(|(id, _)| table.schema.column(*id).is_some())
        })
    }

    fn review_filter(&mut self, target: &mut dyn Target, table: &Table) -> Result<()> {
        self.note_filter(table);
        if self.histories.get(table.id).is_some_and(|history| history.is_edited_at_origin) {
            return self.delete_leftovers(target, table);
        }
        for within in self.former_filters(table) {
            if target.has_rows(table, RowSet { within, except: &table.owners })? {
                return Ok(());
            }
        }
        self.forget_leftovers(table);
        Ok(())
    }
}

/// Follows an edit of `rows` in this node's own policy. Rows that can't be removed yet stay listed as leftovers.
pub(crate) fn review_filters(target: &mut dyn Target, books: &mut Books) -> Result<()> {
    for id in books.tables.ids() {
        let Ok(table) = books.tables.get(id) else { continue };
        if books.tables.histories.get(id).is_some_and(|it| it.filters == std::slice::from_ref(&table.owned_rows)) {
            continue;
        }
        target.begin(books.checkpoint.position)?;
        match books.tables.review_filter(target, &table).and_then(|()| books.commit(target, books.checkpoint)) {
            Err(error) if error.class() == Class::Failed => {
                tracing::warn!("cannot remove the rows of {} that have left `rows`: {error}", table.target);
                books.roll_back(target)?;
                books.tables.note_filter(&table);
                target.begin(books.checkpoint.position)?;
                books.commit(target, books.checkpoint)?;
            }
            outcome => outcome?,
        }
    }
    Ok(())
}
