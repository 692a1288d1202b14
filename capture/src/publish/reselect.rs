//! Reading from the table the values that the log doesn't give.
//!
//! A snapshot shows only a transaction's final values. So each row is followed through the transaction's later changes,
//! and read last.

use std::collections::btree_map::{BTreeMap, Entry};
use std::iter::repeat;

use redoferry_common::{Cell, Change, Error, Key, Op, Result, TableId};

use crate::source::send_row;
use crate::source::{RowId, SnapshotReader, TableView, Views, doubt_unless_transient, overlaid};

/// This many keys take about 300 MB.
const ROWS_MAX: usize = if cfg!(test) { 1000 } else { 1_000_000 };

pub(super) struct Reselect {
    pub row_id: Option<RowId>,
    pub key: Vec<Cell>,
    pub columns: Vec<u16>,
}

/// The rows to read at the end of the transaction, by the key that each has now.
pub(super) struct Reselects {
    rows: BTreeMap<(TableId, Key), Vec<Reselect>>,
    pub can_read_tables: bool,
}

impl Reselects {
    pub(super) fn new(can_read_tables: bool) -> Self {
        Self { rows: BTreeMap::new(), can_read_tables }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn ask(&mut self, view: &TableView, Reselect { row_id, key, mut columns }: Reselect) -> Result<()> {
        columns.retain(|id| view.schema.column(*id).is_some());
        let Some(first) = columns.first().and_then(|id| view.schema.column(*id)) else { return Ok(()) };
        let refuse = |obstacle: &str| {
            let (column, row) = (&first.name, view.schema.describe(&key));
            let cause = format!("column {column} of row ({row}) can only be read from the table, and {obstacle}");
            Err(Error::needs_resync(cause))
        };
        if !self.can_read_tables {
            return refuse("an export has none");
        }
        if self.rows.len() >= ROWS_MAX {
            return refuse(&format!("{ROWS_MAX} rows of this transaction wait for that already"));
        }
        columns.extend(self.take(view, row_id, &key).into_iter().flat_map(|earlier| earlier.columns));
        columns.sort_unstable();
        columns.dedup();
        self.rows.entry(view.identity(&key)).or_default().push(Reselect { row_id, key, columns });
        Ok(())
    }

    fn take(&mut self, view: &TableView, row_id: Option<RowId>, row: &[Cell]) -> Option<Reselect> {
        let identity = view.identity(row);
        let rows = self.rows.get_mut(&identity)?;
        let index = rows.iter().position(|it| it.row_id.zip(row_id).is_none_or(|(own, other)| own == other))?;
        let reselect = rows.remove(index);
        if rows.is_empty() {
            self.rows.remove(&identity);
        }
        Some(reselect)
    }

    /// Follows a change to a row. Returns whether reading the row makes that change needless.
    pub(super) fn follow(
        &mut self,
        view: &TableView,
        row_id: Option<RowId>,
        op: Op,
        before: &[Cell],
        set: &[Cell],
    ) -> bool {
        if self.rows.is_empty() {
            return false;
        }
        let Some(mut reselect) = self.take(view, row_id, before) else { return false };
        // A patch needs the old value, which the target doesn't have yet.
        let is_needless = op.is_lob_patch() && set.iter().all(|cell| reselect.columns.contains(&cell.column));
        if op != Op::Delete {
            reselect.key = view.key_of(&overlaid(before, set));
            self.rows.entry(view.identity(&reselect.key)).or_default().push(reselect);
        }
        is_needless
    }

    /// Reads and sends each row. Returns the first failure of each table, after which its other rows are left out.
    pub(super) fn run(
        &mut self,
        reader: &mut dyn SnapshotReader,
        views: &Views,
        send: &mut dyn FnMut(Change) -> Result<()>,
    ) -> BTreeMap<TableId, Error> {
        let mut failures = BTreeMap::new();
        let rows = std::mem::take(&mut self.rows).into_iter().flat_map(|((table, _), rows)| repeat(table).zip(rows));
        for (table, Reselect { key, columns, .. }) in rows {
            let Entry::Vacant(failure) = failures.entry(table) else { continue };
            let (view, mut count, mut unsent) = (&views[&table], 0, None);
            let columns = Vec::from_iter(columns.iter().filter_map(|id| view.schema.column(*id)));
            let read = reader.find_rows(view, &columns, &key, &mut |row| {
                count += 1;
                // An error of the outbox is no reason for a since the entry may be half written.
                send_row(view, row, Some(&key), &mut |change| send(change).inspect_err(|it| unsent = Some(it.clone())))
            });
            if let Err(error) = read.and_then(|()| check_one_row(count)) {
                let task = format!("cannot read row ({}) as of its commit", view.schema.describe(&key));
                failure.insert(unsent.unwrap_or_else(|| doubt_unless_transient(task, error)));
            }
        }
        failures
    }
}

/// A row that is not found must never become NULL.
fn check_one_row(count: usize) -> Result<()> {
    if count == 1 { Ok(()) } else { Err(Error::failed(format!("{count} rows match, not one"))) }
}

/// The columns of a row that the log never shows unchanged, each read whole.
pub(super) fn large_values(reader: &mut dyn SnapshotReader, view: &TableView, key: &[Cell]) -> Result<Vec<Cell>> {
    let columns = Vec::from_iter(view.schema.columns.iter().filter(|column| !column.column_type.is_comparable()));
    if columns.is_empty() {
        return Ok(Vec::new());
    }
    let (mut cells, mut count) = (Vec::new(), 0);
    reader.find_rows(view, &columns, key, &mut |row| {
        (cells, count) = (row.cells, count + 1);
        for (column, pieces) in row.lob_rests {
            let Some(cell) = cells.iter_mut().find(|cell| cell.column == column) else { continue };
            for piece in pieces {
                cell.value.append(&piece?);
            }
        }
        Ok(())
    })?;
    check_one_row(count).map(|()| cells)
}
