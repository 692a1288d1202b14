//! Values in a `rows` filter that match no row only because of their letter case.

use std::collections::BTreeMap;

use redoferry_common::config::Policy;
use redoferry_common::{Cell, Class, Error, LogPosition, Result, RowFilter, TableId, Value};
use serde::{Deserialize, Serialize};

use crate::source::{SnapshotReader, Source, TableView, Views};

#[derive(Default, Serialize, Deserialize)]
struct Watch {
    filter: RowFilter,
    is_surveyed: bool,
    /// The texts that no row has had yet, by column and in upper case, each with the spelling that rows do have.
    unmatched: BTreeMap<(u16, String), Option<String>>,
}

impl Watch {
    fn new(filter: &RowFilter) -> Self {
        let cells = filter.iter().flat_map(|(column, values)| values.iter().map(|value| (*column, value)));
        let texts = cells.filter_map(|(column, value)| Some((column, text_of(value)?)));
        let cased = texts.filter(|(_, text)| text.to_uppercase() != text.to_lowercase());
        let unmatched = cased.map(|(column, text)| ((column, text.to_uppercase()), None)).collect();
        Self { filter: filter.clone(), is_surveyed: false, unmatched }
    }

    /// Notes a value that a row has. Returns whether that changed anything.
    fn see(&mut self, Cell { column, value }: &Cell) -> bool {
        let (Some((_, allowed)), Some(text)) = (self.filter.iter().find(|(id, _)| id == column), text_of(value)) else {
            return false;
        };
        let key = (*column, text.to_uppercase());
        match self.unmatched.get_mut(&key) {
            Some(_) if allowed.contains(value) => self.unmatched.remove(&key).is_some(),
            Some(spelling @ None) => spelling.replace(text.to_owned()).is_none(),
            _ => false,
        }
    }

    fn survey(&mut self, view: &TableView, reader: &mut dyn SnapshotReader) -> Result<()> {
        for column in view.filter.iter().filter_map(|(id, _)| view.schema.column(*id)) {
            let texts =
                Vec::from_iter(self.unmatched.keys().filter(|(id, _)| *id == column.id).map(|(_, it)| it.clone()));
            if texts.is_empty() {
                continue;
            }
            for value in reader.spellings(&view.schema.name, column, &texts)? {
                self.see(&Cell::new(column.id, value));
            }
        }
        Ok(())
    }

    fn warning(&self, view: &TableView) -> Option<Error> {
        let ((column, _), found) = self.unmatched.iter().find_map(|(key, found)| Some((key, found.as_ref()?)))?;
        let (column, table, found) = (&view.schema.column(*column)?.name, &view.schema.name, found.trim_end());
        let message =
            format!("a value in `rows` matches no row of {table} because of its letter case: {column} is \"{found}\"");
        Some(Error::usage(message).fix(format!("write \"{found}\" in `rows`, at both ends")))
    }
}

fn text_of(value: &Value) -> Option<&str> {
    if let Value::Text(text) = value { Some(text) } else { None }
}

/// A stream's filtered tables. Each filter is compared with its table once, and after that with the changes.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct LetterCases {
    watches: BTreeMap<TableId, Watch>,
    #[serde(skip)]
    pub is_changed: bool,
}

impl LetterCases {
    pub(super) fn watch(&mut self, view: &TableView) {
        if self.watches.get(&view.table).map_or(!view.filter.is_empty(), |watch| watch.filter != view.filter) {
            self.watches.insert(view.table, Watch::new(&view.filter));
            self.is_changed = true;
        }
    }

    pub(super) fn see<'a>(&mut self, table: TableId, cells: impl Iterator<Item = &'a Cell>) {
        if let Some(watch) = self.watches.get_mut(&table).filter(|watch| !watch.unmatched.is_empty()) {
            cells.for_each(|cell| self.is_changed |= watch.see(cell));
        }
    }

    /// Compares each new filter with its table. One that can't be read is passed over, since only a warning is at stake.
    pub(super) fn survey(&mut self, views: &Views, source: &mut dyn Source, position: LogPosition) -> Result<()> {
        for (table, watch) in self.watches.iter_mut().filter(|(_, watch)| !watch.is_surveyed) {
            let Some(view) = views.get(table) else { continue };
            (watch.is_surveyed, self.is_changed) = (true, true);
            match watch.survey(view, &mut *source.snapshot(position)?) {
                Err(error) if error.class() != Class::Transient => {
                    tracing::debug!("cannot compare `rows` with {}: {error}", view.schema.name);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    pub(super) fn warning(&self, policy: &Policy, views: &Views) -> Option<Error> {
        self.watches.iter().find_map(|(table, watch)| {
            let view = views.get(table)?;
            Some(watch.warning(view)?.within(&policy.capturing_rule(&view.schema.name)?.place))
        })
    }
}
